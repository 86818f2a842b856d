//! The right to write one task's record. Its runner has it, or with none its allocation's.

use std::sync::Arc;

use super::event::{EventKind, NewEvent};
use super::record::TaskRecord;
use super::shared::Shared;
use super::snapshot::TaskSnapshot;
use super::view::{AllocEntry, TaskEntry};
use crate::plugin::PluginError;
use crate::store::StoreError;

#[derive(Clone)]
pub(super) struct TaskScope {
    pub(super) shared: Arc<Shared>,
    pub(super) alloc: Arc<AllocEntry>,
    /// The task's place in its group.
    pub(super) index: usize,
}

impl TaskScope {
    pub(super) fn view(&self) -> &TaskEntry {
        &self.alloc.tasks[self.index]
    }

    pub(super) fn record(&self) -> Arc<TaskRecord> {
        self.view().record()
    }

    pub(super) fn snapshot(&self) -> TaskSnapshot {
        self.alloc.snapshot(self.index)
    }

    pub(super) fn add_event(&self, kind: EventKind, text: &str) -> String {
        self.alloc.add_event(self.index, kind, text)
    }

    pub(super) fn add_message(&self, text: &str) {
        self.add_event(EventKind::Message, text);
    }

    /// Changes the record in memory. The next save stores that too.
    pub(super) fn change(&self, change: impl FnOnce(&mut TaskRecord)) {
        let mut record = self.record();
        change(Arc::make_mut(&mut record));
        self.alloc.publish_task(self.index, record, None);
    }

    /// Changes the record and stores it, before a step that must not be taken unless that holds.
    pub(super) fn save_first(
        &self,
        change: impl FnOnce(&mut TaskRecord),
    ) -> Result<(), PluginError> {
        self.try_save(None, change)
            .map_err(|cause| PluginError::other(cause.to_string()).caused_by(cause).recoverable())
    }

    /// Changes the record, and stores it now or as soon as that can be done.
    pub(super) fn save(&self, change: impl FnOnce(&mut TaskRecord)) {
        self.warn_unsaved(self.try_save(None, change));
    }

    /// The same, with an event that no reader sees before the change, nor the change before it.
    pub(super) fn save_with_event(
        &self,
        kind: EventKind,
        text: &str,
        change: impl FnOnce(&mut TaskRecord),
    ) {
        self.warn_unsaved(self.try_save(Some(NewEvent::now(kind, text)), change));
    }

    fn warn_unsaved(&self, saved: Result<(), StoreError>) {
        if let Err(error) = saved
            && !self.shared.has_ended()
        {
            log::warn!("task {:?}: {error}", self.view().name);
        }
    }

    /// Stores the change before it publishes it, so that what a caller has seen survives a crash.
    fn try_save(
        &self,
        event: Option<NewEvent>,
        change: impl FnOnce(&mut TaskRecord),
    ) -> Result<(), StoreError> {
        let mut stored = self.view().stored();
        change(Arc::make_mut(&mut stored.record));
        if let Some(event) = &event {
            stored.journal.events.add(event);
        }
        let saved = self.shared.writer.put(&self.alloc.record().task_key(self.index), &stored);
        self.alloc.publish_task(self.index, stored.record, event);
        saved
    }
}
