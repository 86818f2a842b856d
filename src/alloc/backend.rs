//! How hooks reach what is outside an allocation. They never know which backend they have.

use std::time::SystemTime;

use crossbeam_channel::Receiver;

use super::record::AllocRecord;
use crate::model::{CheckResult, ServiceRegistration};
use crate::plugin::Cancel;
use crate::variables::{Identity, Variable, VariableMetadata};
use crate::watch::Subscriber;

pub(crate) trait Backend: Send + Sync {
    /// The variables, as one task may see them.
    fn variables(&self, task: Identity) -> Box<dyn VariableReader>;

    /// Where CSI volumes are claimed.
    #[cfg(feature = "csi")]
    fn csi_claims(&self) -> &dyn crate::csi_volumes::Claims;

    /// Replaces all that a workload, `ALLOCATION/TASK` or `ALLOCATION/group-NAME`, has registered. It
    /// must not block. The token is cancelled once the catalog has been told, or could not be.
    fn set_services(&self, workload: &str, services: Vec<ServiceRegistration>) -> Cancel;

    /// Takes the new status of the check at `index` in a service, if its catalog keeps any.
    fn note_check(&self, _service_id: &str, _index: usize, _result: &CheckResult) {}

    /// The copies of a service in the task's namespace, unless there is no answer yet. With no name
    /// it is those of all services, of which only the names and the tags are read.
    fn read_services(
        &self,
        task: &Identity,
        name: Option<&str>,
        subscriber: &mut Subscriber,
    ) -> Result<Option<Vec<ServiceRegistration>>, ReadError>;

    /// Whether its catalog takes Consul's services, and answers for Consul, on a node that has none.
    fn stands_in_for_consul(&self) -> bool {
        false
    }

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

impl dyn Backend {
    /// The token of [`Backend::identity`], for a login to Consul, which treats every error alike.
    pub(super) fn login_token(
        &self,
        alloc: &AllocRecord,
        of: Workload<'_>,
        name: &str,
    ) -> Result<Option<String>, String> {
        match self.identity(alloc, of, name) {
            Ok(signed) => Ok(signed.map(|signed| signed.jwt)),
            Err(ReadError::Refused(why) | ReadError::Unavailable(why)) => Err(why),
        }
    }
}

/// What has an identity, by its name.
#[derive(Clone, Copy)]
pub(crate) enum Workload<'a> {
    Task(&'a str),
    /// As its job has it, and with its variables filled in.
    Service(&'a str, &'a str),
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

#[cfg(feature = "jobs")]
impl From<crate::watch::QueryError> for ReadError {
    fn from(error: crate::watch::QueryError) -> Self {
        match error {
            crate::watch::QueryError::Failed(why) => Self::Unavailable(why),
            crate::watch::QueryError::OutOfAttempts(why) => Self::Refused(format!(
                "{why}, and no attempt is left: raise `attempts` in the agent file's `template` block"
            )),
        }
    }
}
