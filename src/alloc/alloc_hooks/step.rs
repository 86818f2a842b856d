//! What an allocation's hook can see and do during one step.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::alloc::event::EventKind;
use crate::alloc::hook_state::{AllocOutput, HookRecord};
use crate::alloc::shared::Shared;
use crate::alloc::task_runner::env::GroupEnv;
use crate::alloc::view::AllocEntry;
use crate::plugin::{Cancel, PluginError};

#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) shared: &'a Arc<Shared>,
    pub(super) alloc: &'a Arc<AllocEntry>,
    pub(super) cancel: &'a Cancel,
    /// What the hooks before this one have given.
    pub(super) earlier: &'a AllocOutput,
    /// The hook's name.
    pub(super) name: &'static str,
}

impl Step<'_> {
    /// What this hook has stored, under this host or an earlier one.
    pub(super) fn stored<T: DeserializeOwned>(&self) -> Result<Option<T>, PluginError> {
        let value = self.alloc.hooks.record().and_then(|it| it.hooks.get(self.name).cloned());
        serde_json::from_value(value.unwrap_or_default()).map_err(|cause| {
            PluginError::other(format!("the stored {} cannot be decoded: {cause}", self.name))
        })
    }

    /// Replaces what this hook has stored. After an error nothing has changed.
    pub(super) fn store<T: Serialize>(&self, state: &T) -> Result<(), PluginError> {
        let value = serde_json::to_value(state).map_err(|it| PluginError::other(it.to_string()))?;
        self.save(|record| _ = record.hooks.insert(self.name.into(), value))
    }

    /// Stores a change before it publishes it.
    pub(super) fn save(&self, change: impl FnOnce(&mut HookRecord)) -> Result<(), PluginError> {
        let mut record = self.alloc.hooks.record().map(Arc::unwrap_or_clone).unwrap_or_default();
        change(&mut record);
        let saved = self.shared.writer.try_put(&self.alloc.id, &record);
        saved.map_err(|it| PluginError::other(it.to_string()).caused_by(it).recoverable())?;
        self.alloc.publish_hooks(Some(record));
        Ok(())
    }

    /// Adds an event to each task that has not finished.
    pub(super) fn add_event(&self, kind: EventKind, text: &str) {
        for (index, task) in self.alloc.tasks.iter().enumerate() {
            if task.record().outcome().is_none() {
                self.alloc.add_event(index, kind, text);
            }
        }
    }

    /// The variables that the group's own blocks can name.
    pub(super) fn env(&self) -> Result<GroupEnv, PluginError> {
        GroupEnv::new(self.shared, &self.alloc.snapshot(0), &self.earlier.variables)
    }
}
