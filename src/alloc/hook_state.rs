//! What an allocation's hooks have stored and given, as every thread can see it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::model::{AllocNetwork, NetworkIsolation, TaskMount};
use crate::plugin::{Cancel, Canceller, ErrorKind, PluginError};
use crate::store::Record;
use crate::sys::thread::lock;

/// Exists from before an allocation's first hook is set up until the last is torn down. The thread
/// of its hooks writes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct HookRecord {
    /// Each hook that is to be torn down, by name, with what it has stored or null.
    pub(super) hooks: BTreeMap<String, serde_json::Value>,
    pub(super) network: Option<Arc<AllocNetwork>>,
}

impl Record for HookRecord {
    const KIND: &'static str = "alloc_hooks";
}

/// What an allocation's hooks give its tasks.
#[derive(Clone, Debug, Default)]
pub(super) struct AllocOutput {
    /// The job may set them otherwise.
    pub(super) variables: BTreeMap<String, String>,
    /// Every task gets them.
    pub(super) mounts: Vec<TaskMount>,
    /// Where each volume is on the host, by its name in the group.
    pub(super) volumes: BTreeMap<String, PathBuf>,
    pub(super) isolation: Option<NetworkIsolation>,
    /// The host address of each port, if the network maps the ports on those alone.
    pub(super) host_ips: Option<Vec<String>>,
}

impl AllocOutput {
    pub(super) fn extend(&mut self, later: Self) {
        self.variables.extend(later.variables);
        self.mounts.extend(later.mounts);
        self.volumes.extend(later.volumes);
        self.host_ips = later.host_ips.or(self.host_ips.take());
        self.isolation = later.isolation.or(self.isolation.take());
    }
}

#[derive(Default)]
enum SetUp {
    #[default]
    NotNeeded,
    /// The token is cancelled when there is a result.
    Pending(#[expect(dead_code, reason = "dropping it wakes the tasks")] Canceller, Cancel),
    Done(Result<Arc<AllocOutput>, PluginError>),
}

#[derive(Default)]
pub(super) struct HookState {
    record: Mutex<Option<Arc<HookRecord>>>,
    set_up: Mutex<SetUp>,
}

impl HookState {
    /// There is one for as long as a tear-down is due.
    pub(super) fn record(&self) -> Option<Arc<HookRecord>> {
        lock(&self.record).clone()
    }

    pub(super) fn set_record(&self, record: Option<HookRecord>) {
        *lock(&self.record) = record.map(Arc::new);
    }

    /// Makes tasks wait with their starts.
    pub(super) fn begin_set_up(&self) {
        let (canceller, done) = Cancel::new();
        *lock(&self.set_up) = SetUp::Pending(canceller, done);
    }

    pub(super) fn end_set_up(&self, result: Result<AllocOutput, PluginError>) {
        *lock(&self.set_up) = SetUp::Done(result.map(Arc::new));
    }

    pub(super) fn is_pending(&self) -> bool {
        matches!(*lock(&self.set_up), SetUp::Pending(..))
    }

    /// Waits for the result of the set-up.
    pub(super) fn wait(&self, cancel: &Cancel) -> Result<Arc<AllocOutput>, PluginError> {
        while !cancel.is_cancelled() {
            let done = match &*lock(&self.set_up) {
                SetUp::NotNeeded => return Ok(Arc::default()),
                SetUp::Done(result) => return result.clone(),
                SetUp::Pending(_, done) => done.clone(),
            };
            crossbeam_channel::select! {
                recv(done.channel()) -> _ => {}
                recv(cancel.channel()) -> _ => {}
            }
        }
        Err(PluginError::new(ErrorKind::Cancelled, "the start was cancelled"))
    }
}
