//! Why a job cannot run, or a task cannot be acted on.

use std::io;

use crate::manager::DispenseError;
use crate::plugin::PluginError;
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
    /// The node lacks what a task needs now: a healthy driver, a free device or a port.
    #[error("{0}")]
    Unplaced(String),
    /// No task has this name or id.
    #[error("no task has the name or id {0:?}: list the tasks to see theirs")]
    NotFound(String),
    /// Several tasks have this name, or ids that begin with it.
    #[error("{name:?} fits several tasks: use one of the ids {}", ids.join(", "))]
    #[non_exhaustive]
    Ambiguous {
        /// What was asked for.
        name: String,
        /// The first few that fit.
        ids: Vec<String>,
    },
    /// The task of this name is not running.
    #[error("task {0:?} is not running")]
    NotRunning(String),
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
