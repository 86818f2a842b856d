//! What the comparison of a job with its allocations knows of each of them.

use std::sync::Arc;
use std::time::SystemTime;

use crate::alloc::{AllocEntry, AllocSpec, Health, Origin};

/// One allocation, as it was when the comparison began.
#[derive(Clone, Debug)]
pub(super) struct Observed {
    pub(super) id: String,
    pub(super) serial: u64,
    pub(super) spec: AllocSpec,
    pub(super) is_told_to_stop: bool,
    pub(super) has_stopped_tasks: bool,
    pub(super) finished_at: Option<SystemTime>,
    /// Whether it has finished with a failed task.
    pub(super) has_failed: bool,
    pub(super) health: Option<Health>,
}

pub(super) fn observe(allocs: &[Arc<AllocEntry>]) -> Vec<Observed> {
    let one = |view: &Arc<AllocEntry>| {
        let record = view.record();
        Observed {
            id: record.id.clone(),
            serial: record.serial,
            spec: record.spec.clone(),
            is_told_to_stop: record.stop.is_some(),
            has_stopped_tasks: !record.stopped_tasks.is_empty(),
            finished_at: record.finished_at,
            has_failed: record.is_finished() && view.has_failed(),
            health: record.health.clone(),
        }
    };
    allocs.iter().map(one).collect()
}

impl Observed {
    pub(super) fn version(&self) -> Option<u64> {
        match self.spec.origin {
            Origin::Declared(version) => Some(version),
            _ => None,
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.finished_at.is_some()
    }

    /// Whether it runs, or is about to.
    pub(super) fn is_live(&self) -> bool {
        !self.is_finished() && !self.is_told_to_stop
    }

    pub(super) fn is_in(&self, deployment_id: &str) -> bool {
        self.spec.deployment_id.as_deref() == Some(deployment_id)
    }

    /// The verdict of its runner, which does not change.
    pub(super) fn verdict(&self) -> Option<bool> {
        self.health.as_ref().map(|health| health.is_healthy)
    }

    /// The same, but one that has failed since is unhealthy.
    pub(super) fn is_healthy(&self) -> Option<bool> {
        if self.has_failed && !self.is_told_to_stop { Some(false) } else { self.verdict() }
    }
}
