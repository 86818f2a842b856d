//! What the driver, its tasks and its janitor have in common.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::container::{ALLOC_LABEL, OWNER_LABEL};
use super::engine::{Container, Endpoint, Engine, EngineError, found};
use super::images::Images;
use super::settings::Settings;
use crate::model::{Gather, TaskConfig};
use crate::plugin::{Context, PluginError};
use crate::sys::thread::lock;

pub(super) struct Shared {
    pub settings: Arc<Settings>,
    pub context: Context,
    pub engine: Arc<Engine>,
    pub images: Arc<Images>,
    /// The driver has been shut down.
    pub stopped: AtomicBool,
    /// The containers of the runs that were started or opened, and not destroyed.
    known: Mutex<BTreeSet<String>>,
    /// The ids under which this driver makes containers.
    owners: Mutex<BTreeSet<String>>,
}

impl Shared {
    pub(super) fn new(settings: Arc<Settings>, endpoint: Endpoint, context: &Context) -> Self {
        let engine = Arc::new(Engine::new(endpoint));
        Self {
            images: Arc::new(Images::new(engine.clone(), settings.clone())),
            owners: Mutex::new(context.host_id().into_iter().map(Into::into).gather()),
            stopped: AtomicBool::new(false),
            known: Mutex::default(),
            context: context.clone(),
            settings,
            engine,
        }
    }

    pub(super) fn cores(&self) -> usize {
        match self.context.topology().cores.len() {
            0 => std::thread::available_parallelism().map_or(1, Into::into),
            cores => cores,
        }
    }

    /// The host's id. A driver that is served learns it only from the tasks that it is given.
    pub(super) fn owner<'a>(&'a self, task: &'a TaskConfig) -> &'a str {
        self.context.host_id().unwrap_or(&task.node_id)
    }

    pub(super) fn owners(&self) -> Vec<String> {
        lock(&self.owners).iter().filter(|owner| !owner.is_empty()).cloned().collect()
    }

    pub(super) fn remember(&self, container: &str, task: &TaskConfig) {
        lock(&self.known).insert(container.into());
        lock(&self.owners).insert(self.owner(task).into());
    }

    pub(super) fn forget(&self, container: &str) {
        lock(&self.known).remove(container);
    }

    pub(super) fn is_known(&self, container: &str) -> bool {
        lock(&self.known).contains(container)
    }

    /// Creates and starts a container, and says whether it did. If ours of that name runs
    /// already, since a host died before it could store the handle, that one is given instead.
    pub(super) fn launch(
        &self,
        name: &str,
        body: &Value,
    ) -> Result<(Container, bool), PluginError> {
        let failed = |error: EngineError| {
            // The image may have gone since it was pulled, or the name or a port not yet be free.
            let passing = matches!(error, EngineError::Refused { status: 404 | 409 | 500, .. });
            let error = error.doing(format_args!("start container {name}"));
            if passing { error.recoverable() } else { error }
        };
        if let Some(earlier) = found(self.engine.container(name)).map_err(failed)? {
            let same = |key| {
                earlier.config.labels.get(key).map(String::as_str) == body["Labels"][key].as_str()
            };
            if !same(OWNER_LABEL) || !same(ALLOC_LABEL) {
                let message = format!("container {name} exists, and is not this host's: rename it");
                return Err(PluginError::other(message));
            }
            match earlier.state.running {
                true if self.is_known(&earlier.id) => {
                    return Err(PluginError::invalid(format!(
                        "container {name} is already started"
                    )));
                }
                true => return Ok((earlier, false)),
                false => self.engine.remove(&earlier.id).map_err(failed)?,
            }
        }
        let id = self.engine.create(name, body).map_err(failed)?;
        let started = self.engine.post(&["containers", &id, "start"]).run();
        match started.and_then(|()| self.engine.container(&id)) {
            Ok(container) => Ok((container, true)),
            Err(error) => {
                // If this fails too, the next start or the janitor finds it.
                let _ = self.engine.remove(&id);
                Err(failed(error))
            }
        }
    }
}
