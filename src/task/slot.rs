//! One task, as its thread and its callers share it.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::record::{Stage, TaskRecord};
use crate::model::Capabilities;
use crate::plugin::{Cancel, Canceller, TaskHandle};
use crate::sys::thread::lock;

/// A run that its driver has started or found again.
#[derive(Clone)]
pub(super) struct Live {
    pub(super) handle: Arc<dyn TaskHandle>,
    pub(super) capabilities: Capabilities,
}

pub(super) struct State {
    pub(super) record: TaskRecord,
    pub(super) live: Option<Live>,
    /// Whether the task's thread has yet to end.
    pub(super) attended: bool,
    pub(super) interrupt: Option<Canceller>,
    pub(super) hurry: Option<Canceller>,
}

pub(super) struct Slot {
    pub(super) name: String,
    state: Mutex<State>,
    changed: Condvar,
    /// Held while the record is written, so that writes keep their order and readers do not wait.
    pub(super) saving: Mutex<()>,
    /// Cancelled when the task is to stop, or the host leaves it.
    pub(super) interrupt: Cancel,
    /// Cancelled when a start or a graceful stop is not to be waited for.
    pub(super) hurry: Cancel,
}

impl Slot {
    pub(super) fn new(record: TaskRecord) -> Arc<Self> {
        let ((interrupter, interrupt), (hurrier, hurry)) = (Cancel::new(), Cancel::new());
        let name = record.task.name.clone();
        let state = State {
            live: None,
            attended: !record.is_finished(),
            interrupt: Some(interrupter).filter(|_| !record.stop),
            hurry: Some(hurrier),
            record,
        };
        let (state, changed, saving) = (Mutex::new(state), Condvar::new(), Mutex::new(()));
        Arc::new(Self { name, state, changed, saving, interrupt, hurry })
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&TaskRecord) -> T) -> T {
        look(&lock(&self.state).record)
    }

    /// Changes it in memory, and wakes who waits.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }

    pub(super) fn say(&self, text: &str) {
        self.change(|state| state.record.say(text));
    }

    /// Waits for at most `timeout` until `done`, or until the task's thread has ended.
    pub(super) fn wait(
        &self,
        timeout: Duration,
        done: impl Fn(&State) -> bool,
    ) -> MutexGuard<'_, State> {
        let waits = |state: &mut State| state.attended && !done(state);
        let waited = self.changed.wait_timeout_while(lock(&self.state), timeout, waits);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// The current run. One that is being started or recovered is waited for.
    pub(super) fn live(&self, timeout: Duration) -> Option<Live> {
        let settled = |state: &State| match state.record.stage {
            Stage::Due(_) => state.record.restarts > 0,
            Stage::Starting | Stage::Running => state.live.is_some(),
            _ => true,
        };
        self.wait(timeout, settled).live.clone()
    }
}
