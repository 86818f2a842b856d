//! What the jobs thread can be asked.

use std::sync::Arc;

use crossbeam_channel::Sender;

use super::rollout::Action;
use crate::alloc::TaskError;
use crate::job::{Job, JobId};
use crate::model::Node;

/// A valid job that is to be declared.
pub(crate) struct Submission {
    pub(crate) job: Arc<Job>,
    /// The node, with all that the job depends on.
    pub(crate) node: Node,
    /// If it is set, the version that must be the latest, or that there must be none.
    pub(crate) expected: Option<Option<u64>>,
    /// Whether the job directory declares it.
    pub(crate) is_from_file: bool,
}

/// The answer to a request for a launch.
pub(crate) struct Child {
    pub(crate) id: JobId,
    pub(crate) is_new: bool,
}

pub(super) type Reply<T> = Sender<Result<T, TaskError>>;

pub(super) enum Command {
    /// Answers with the latest version, and whether it is new.
    Submit(Submission, Reply<(u64, bool)>),
    Stop {
        id: JobId,
        purge: bool,
        skip_delay: bool,
        reply: Reply<()>,
    },
    Replace {
        id: JobId,
        alloc_ids: Vec<String>,
        skip_delay: bool,
        reply: Reply<()>,
    },
    Deployment {
        job: JobId,
        id: String,
        action: Action,
        reply: Reply<()>,
    },
    ForceLaunch(JobId, Reply<Child>),
    Dispatch {
        parent: JobId,
        child: Box<Job>,
        token: Option<String>,
        reply: Reply<Child>,
    },
    /// An allocation of the job has finished, or a device that it waits for may have come.
    Recheck(JobId),
    Exit,
}
