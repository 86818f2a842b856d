//! What other threads see of the declared jobs. The jobs thread alone changes it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::record::JobRecord;
use crate::job::JobId;
use crate::sys::thread::lock;

#[derive(Clone)]
pub(crate) struct JobSnapshot {
    pub(crate) record: Arc<JobRecord>,
    /// Why an allocation that it needs cannot be placed.
    pub(crate) blocked: Option<Blocked>,
    /// As it was at its last comparison with its allocations.
    pub(crate) progress: JobProgress,
    pub(crate) next_launch: Option<SystemTime>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Blocked {
    pub(crate) why: String,
    pub(crate) is_for_device: bool,
}

impl Blocked {
    pub(crate) fn for_device(lack: &str) -> Self {
        Self { why: format!("it waits for a device: {lack}"), is_for_device: true }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum JobProgress {
    #[default]
    Pending,
    Running,
    Finished,
    /// It has finished, and the last allocation of one of its copies has failed.
    Failed,
}

#[derive(Default)]
pub(crate) struct Views(Mutex<BTreeMap<JobId, JobSnapshot>>);

impl Views {
    pub(crate) fn get(&self, id: &JobId) -> Option<JobSnapshot> {
        lock(&self.0).get(id).cloned()
    }

    pub(crate) fn ids(&self) -> Vec<JobId> {
        lock(&self.0).keys().cloned().collect()
    }

    /// The jobs that `parent` has launched, in order of id.
    pub(crate) fn children(&self, parent: &JobId) -> Vec<JobSnapshot> {
        // `0` is the character after the slash.
        let [first, end] =
            ['/', '0'].map(|it| JobId::new(&parent.namespace, format!("{}{it}", parent.id)));
        let is_child = |(id, _): &(&JobId, _)| !id.id[parent.id.len() + 1..].contains('/');
        lock(&self.0).range(first..end).filter(is_child).map(|(_, view)| view.clone()).collect()
    }

    pub(super) fn insert(&self, view: JobSnapshot) {
        lock(&self.0).insert(view.record.id.clone(), view);
    }

    pub(super) fn remove(&self, id: &JobId) {
        lock(&self.0).remove(id);
    }
}
