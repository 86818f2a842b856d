//! Creates and starts one container.

use serde_json::Value;

use super::container::{ALLOC_LABEL, OWNER_LABEL, dropped_limit};
use super::engine::{Container, Created, EngineError, RETRY_PAUSE, found};
use super::shared::Shared;
use crate::model::printable;
use crate::plugin::{Cancel, PluginError};

/// A container that is to run.
pub(super) struct Launch<'a> {
    pub name: &'a str,
    /// The request to create it.
    pub body: &'a Value,
    /// How often it is created while an earlier container still has its name.
    pub attempts: u32,
    /// Gets the container's id before it starts, and whether it is new. An error fails the launch.
    pub before_start: &'a dyn Fn(&str, bool) -> Result<(), PluginError>,
    /// Gets each of the engine's warnings.
    pub report: &'a dyn Fn(String),
    pub cancel: &'a Cancel,
}

impl Launch<'_> {
    /// Gives the running container, and whether it is new. If ours of that name runs already,
    /// since a host died before it could store the handle, that one is given.
    pub(super) fn run(&self, shared: &Shared) -> Result<(Container, bool), PluginError> {
        let mut attempts_left = self.attempts;
        let created = loop {
            if let Some(running) = self.adopt_or_remove_earlier(shared)? {
                (self.before_start)(&running.id, false)?;
                return Ok((running, false));
            }
            attempts_left = attempts_left.saturating_sub(1);
            match shared.engine.create(self.name, self.body) {
                // The name stays taken until the engine has finished a removal.
                Err(error) if error.is_conflict() && attempts_left > 0 => {
                    if self.cancel.wait(RETRY_PAUSE) {
                        return Err(self.failed(EngineError::Cancelled));
                    }
                }
                created => break created.map_err(|error| self.failed(error))?,
            }
        };
        let started = self.start(shared, &created);
        // If the removal fails too, the next start or the janitor finds the container.
        Ok((started.inspect_err(|_| drop(shared.engine.remove(&created.id)))?, true))
    }

    fn adopt_or_remove_earlier(&self, shared: &Shared) -> Result<Option<Container>, PluginError> {
        let name = self.name;
        let earlier = found(shared.engine.container(name)).map_err(|error| self.failed(error))?;
        let Some(earlier) = earlier else { return Ok(None) };
        let label = |key| earlier.config.labels.get(key).map(String::as_str);
        let same = |key| label(key) == self.body["Labels"][key].as_str();
        // A served driver of release 0.1.0 gave its network containers an empty owner.
        if !(same(OWNER_LABEL) || label(OWNER_LABEL) == Some("")) || !same(ALLOC_LABEL) {
            let message = format!("container {name} exists, and is not this host's: rename it");
            return Err(PluginError::other(message));
        }
        if !earlier.state.running {
            shared.engine.remove(&earlier.id).map_err(|error| self.failed(error))?;
            return Ok(None);
        }
        if shared.is_known(&earlier.id) {
            return Err(PluginError::invalid(format!("container {name} is already started")));
        }
        Ok(Some(earlier))
    }

    fn start(&self, shared: &Shared, created: &Created) -> Result<Container, PluginError> {
        let Created { id, warnings } = created;
        let kept = shared.engine.container(id).map_err(|error| self.failed(error))?.host_config;
        if let Some(why) = dropped_limit(&self.body["HostConfig"], &kept, warnings) {
            return Err(PluginError::other(why));
        }
        for warning in warnings {
            log::warn!(
                "the Docker engine warns of container {}: {}",
                self.name,
                printable(warning)
            );
            (self.report)(format!("The Docker engine warns: {warning}"));
        }
        (self.before_start)(id, true)?;
        let start = shared.engine.post(&["containers", id, "start"]);
        start.run().map_err(|error| self.failed(error))?;
        // It runs now, so an engine that cannot be asked is no reason to remove it.
        loop {
            match shared.engine.container(id) {
                Err(error) if error.is_transient() && !self.cancel.wait(RETRY_PAUSE) => {}
                inspected => return inspected.map_err(|error| self.failed(error)),
            }
        }
    }

    fn failed(&self, error: EngineError) -> PluginError {
        // The image may have gone since it was pulled, or the name or a port not yet be free.
        let is_transient =
            matches!(error, EngineError::ErrorStatus { status: 404 | 409 | 500, .. });
        let error = error.doing(format_args!("start container {}", self.name));
        if is_transient { error.recoverable() } else { error }
    }
}
