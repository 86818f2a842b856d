//! What an allocation's runner can be asked.

use std::time::Duration;

use crossbeam_channel::Sender;

use super::TaskError;
use super::record::{AllocSpec, Health, StopRequest};

/// Where a command's result goes. If it is dropped unanswered, the allocation has finished or the
/// host has ended.
pub(crate) type Reply = Sender<Result<(), TaskError>>;

pub(crate) enum AllocCommand {
    /// Takes a new version of its job that changes only what needs no new run, or a promotion.
    Update(AllocSpec),
    Stop(StopRequest, Option<Reply>),
    /// Stops the task at that place in the group, until a restart or an update.
    StopTask {
        index: usize,
        force: bool,
        reply: Reply,
    },
    Restart(RestartRequest, Reply),
    ChangeTask {
        index: usize,
        change: TaskChange,
        reply: Reply,
    },
    /// Takes an operator's verdict.
    SetHealth(Health, Reply),
    /// Stops the tasks in order, so that they run again after the machine's next boot.
    Shutdown {
        skip_delay: bool,
    },
    /// Ends the threads, and leaves the tasks as they are.
    Detach,
    /// A task's stage has changed.
    TaskChanged,
    /// The thread of the task at that place has ended.
    TaskEnded(usize),
}

/// Which of an allocation's tasks to restart.
#[derive(Clone, Debug, Default)]
pub(crate) struct RestartRequest {
    /// Their places in the group. With none, it is each that has not finished by itself.
    pub(crate) tasks: Vec<usize>,
    /// Whether to go through the whole lifecycle again.
    pub(crate) all_tasks: bool,
    pub(crate) skip_delay: bool,
    /// Why the running tasks count as failed, so that their restart policies apply.
    pub(crate) failure: Option<String>,
}

/// A change to a task, which holds for its later runs too. `None` leaves a setting as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskChange {
    /// How long it has to end when it is stopped.
    pub kill_timeout: Option<Duration>,
    /// Its `cpu`.
    pub cpu_mhz: Option<u32>,
    /// Its `memory`.
    pub memory_mb: Option<u32>,
    /// Its `memory_max`. Zero removes it.
    pub memory_max_mb: Option<u32>,
    /// Whether to set its `memory_max` to -1, which lifts its hard limit.
    pub no_memory_limit: bool,
}
