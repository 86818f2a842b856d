//! Why a job cannot run, or a task cannot be acted on.

use std::io;

use crate::job::JobId;
use crate::plugin::PluginError;
use crate::plugin_manager::DispenseError;
use crate::schema::ConfigError;
use crate::store::StoreError;

/// Why a job cannot run, or a task cannot be acted on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// The job is wrong, or a driver refuses a task's config.
    #[error(transparent)]
    Invalid(#[from] ConfigError),
    /// A task's driver is not running.
    #[error(transparent)]
    Dispense(#[from] DispenseError),
    /// The job is sound, and the node lacks something that it needs now.
    #[error("{reason}")]
    #[non_exhaustive]
    Unplaced {
        /// What the node lacks.
        lacks: Shortage,
        /// Which task or group needs it, and what there is.
        reason: String,
    },
    /// No task has this name or id.
    #[error("no task has the name or id {name:?}: list the tasks to see theirs")]
    #[non_exhaustive]
    NotFound {
        /// What was asked for.
        name: String,
    },
    /// No job has this id.
    #[error("no job has the id {:?}: list the jobs to see theirs", id.to_string())]
    #[non_exhaustive]
    JobNotFound {
        /// What was asked for.
        id: JobId,
    },
    /// No allocation has an id that begins so.
    #[error("no allocation has the id {id:?}: its job's status lists them")]
    #[non_exhaustive]
    AllocNotFound {
        /// What was asked for.
        id: String,
    },
    /// The request does not fit the job or the allocation as it is now.
    #[error("{0}")]
    Refused(String),
    /// Several tasks or allocations have this name, or ids that begin with it.
    #[error("{name:?} fits several tasks or allocations: use one of the ids {}", ids.join(", "))]
    #[non_exhaustive]
    Ambiguous {
        /// What was asked for.
        name: String,
        /// The first few that fit.
        ids: Vec<String>,
    },
    /// The call needs the task to be running.
    #[error("task {task:?} is not running")]
    #[non_exhaustive]
    NotRunning {
        /// The task's name.
        task: String,
    },
    /// The driver has refused a call, or failed in it.
    #[error("task {task:?}: {source}")]
    #[non_exhaustive]
    Driver {
        /// The task's name.
        task: String,
        /// The driver's error.
        source: PluginError,
    },
    /// The state cannot be written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The system has no thread to spare.
    #[error("a thread cannot be started ({0}): raise the limit on processes")]
    Thread(#[source] io::Error),
    /// The host has been shut down or detached.
    #[error("the host has ended")]
    HostEnded,
}

/// What a node lacks to run a job: see [`TaskError::Unplaced`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shortage {
    /// A task's driver is not healthy, or is switched off.
    Driver,
    /// Too few devices are healthy, free and as the task asks.
    Device,
    /// A static port is reserved or another task's, no port is free, or a host network is missing.
    Port,
    /// The host would have more tasks, allocations, CPU, memory or disk in use than it allows.
    Room,
    /// Too few cores are free.
    Core,
    /// The node does not meet a constraint.
    Constraint,
    /// A host volume is missing, or cannot be had as the group asks.
    Volume,
    /// A CNI network, its plugins or the right to run them are missing.
    Network,
}

impl Shortage {
    pub(crate) fn because(self, reason: String) -> TaskError {
        TaskError::Unplaced { lacks: self, reason }
    }
}
