//! What a driver is told about the task that it starts.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::{StoredHandle, TaskConfig, TaskEvent, TaskState};
use crate::plugin::config::decode;
use crate::plugin::{Context, PluginError};

/// A task, the agent and the node that it starts on, and a way to emit its events.
#[derive(Clone)]
pub struct TaskContext {
    config: TaskConfig,
    agent: Context,
    node: BTreeMap<String, String>,
    listener: Option<Arc<dyn Fn(TaskEvent) + Send + Sync>>,
}

impl TaskContext {
    /// A context for `config`, with a default agent and no node.
    pub fn new(config: TaskConfig) -> Self {
        Self { config, agent: Context::default(), node: BTreeMap::new(), listener: None }
    }

    /// Sets the agent's config. The task's events go where that context's go.
    #[must_use]
    pub fn with_agent(self, agent: Context) -> Self {
        Self { agent, ..self }
    }

    /// Sets the node's attributes.
    #[must_use]
    pub fn with_node(self, node: BTreeMap<String, String>) -> Self {
        Self { node, ..self }
    }

    /// Gives the task's events to `listener`, and not to the agent. A driver in another process
    /// never sees this context: its events reach the host on a stream of their own.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(TaskEvent) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// The task, with the names of its job, group and allocation.
    pub fn config(&self) -> &TaskConfig {
        &self.config
    }

    /// The agent's config.
    pub fn agent(&self) -> &Context {
        &self.agent
    }

    /// The node's attributes. Only an in-process driver is told them.
    pub fn node(&self) -> &BTreeMap<String, String> {
        &self.node
    }

    /// Tells the user something about the task.
    pub fn emit(&self, message: impl Into<String>) {
        self.emit_event(self.config.event(message));
    }

    /// Emits an event from [`TaskConfig::event`], such as one with annotations.
    pub fn emit_event(&self, event: TaskEvent) {
        match &self.listener {
            Some(listener) => listener(event),
            None => self.agent.emit(event),
        }
    }
}

impl fmt::Debug for TaskContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskContext").field("id", &self.config.id).finish_non_exhaustive()
    }
}

impl TaskConfig {
    /// Reads the task's `config` block into the driver's struct. What the user left out is a
    /// missing field, so `#[serde(default)]` applies.
    pub fn decode<C: DeserializeOwned>(&self) -> Result<C, PluginError> {
        decode(&self.driver_config)
    }
}

impl StoredHandle {
    /// The stored form of a running task, with the driver's `state` in version 1.
    pub fn new(config: &TaskConfig, state: &impl Serialize) -> Result<Self, PluginError> {
        let driver_state = rmp_serde::to_vec_named(state).map_err(|cause| {
            PluginError::other(format!("the driver's state cannot be stored: {cause}"))
                .caused_by(cause)
        })?;
        Ok(Self { version: 1, config: config.clone(), state: TaskState::Running, driver_state })
    }

    /// Reads the state that was given to [`new`](Self::new).
    pub fn decode<S: DeserializeOwned>(&self) -> Result<S, PluginError> {
        rmp_serde::from_slice(&self.driver_state).map_err(|cause| {
            let id = &self.config.id;
            PluginError::invalid(format!("the handle of task {id:?} is not this driver's: {cause}"))
                .caused_by(cause)
        })
    }
}
