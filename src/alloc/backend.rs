//! How hooks reach what is outside an allocation. They never know which backend they have.

use std::time::SystemTime;

use crossbeam_channel::Receiver;

use super::record::AllocRecord;
use crate::variables::{Identity, Variable, VariableMetadata};

pub(crate) trait Backend: Send + Sync {
    /// The variables, as one task may see them.
    fn variables(&self, task: Identity) -> Box<dyn VariableReader>;

    /// A token that is valid now, for the workload's identity of that name. There is none without a
    /// cluster, or if the job has no such identity. It makes at most one call to a server.
    fn identity(
        &self,
        _alloc: &AllocRecord,
        _of: Workload<'_>,
        _name: &str,
    ) -> Result<Option<SignedIdentity>, ReadError> {
        Ok(None)
    }
}

/// What has an identity, by its name.
#[derive(Clone, Copy)]
pub(crate) enum Workload<'a> {
    Task(&'a str),
    Service(&'a str),
}

#[derive(Clone)]
pub(crate) struct SignedIdentity {
    pub(crate) jwt: String,
    /// When to ask for the next, if this one expires.
    pub(crate) renew_at: Option<SystemTime>,
}

/// Reads variables, and watches all that it has read.
pub(crate) trait VariableReader: Send {
    fn get(&mut self, namespace: &str, path: &str) -> Result<Option<Variable>, ReadError>;

    /// Those that the task may read, by path. The namespace may be `*`.
    fn list(&mut self, namespace: &str, prefix: &str) -> Result<Vec<VariableMetadata>, ReadError>;

    /// Has a message when an answer may have changed.
    fn changed(&self) -> &Receiver<()>;

    /// Stops watching what has been read so far.
    fn forget(&mut self);

    /// Whether any variable can change, so that a missing one is worth waiting for.
    fn can_change(&self) -> bool;
}

/// Each has the cause and the fix, and no value.
#[derive(Debug)]
pub(crate) enum ReadError {
    /// The task may not have it.
    Refused(String),
    /// Nothing is known of it just now. The read is to be made again.
    Unavailable(String),
}
