//! `raw_exec`: a process on the host, with no isolation and no limits.

use std::sync::Arc;

use serde::Deserialize;

use super::{Program, Supervisor, VERSION};
use crate::model::{Capabilities, DriverFingerprint, NetworkMode, StoredHandle, TaskConfig};
use crate::plugin::{Cancel, Driver, Plugin, PluginError, Started, TaskContext, TaskHandle};
use crate::schema::{Spec, Type};

/// `no_cgroups` is taken, and always holds: the keeper finds a task's processes without them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    enabled: bool,
    #[serde(rename = "no_cgroups")]
    _no_cgroups: serde::de::IgnoredAny,
}

/// A task's `command` and `args`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CommandLine {
    command: String,
    args: Vec<String>,
}

impl CommandLine {
    pub(super) fn schema() -> [(&'static str, Spec); 2] {
        [
            ("command", Spec::attr(Type::String).required()),
            ("args", Spec::attr(Type::list(Type::String))),
        ]
    }

    pub(super) fn program(task: &TaskConfig) -> Result<Program, PluginError> {
        let Self { command, args } = task.decode()?;
        if command.is_empty() {
            return Err(PluginError::invalid("command is empty: name the program to run"));
        }
        let argv = [command].into_iter().chain(args).collect();
        Ok(Program { prefer_local: true, ..Program::new(task, argv) })
    }
}

pub(super) fn plugin() -> Plugin {
    let off = || Spec::attr(Type::Bool).default(false);
    Plugin::driver("raw_exec", VERSION, |Config { enabled, .. }, context| {
        Ok(RawExec { enabled, supervisor: Supervisor::new(context) })
    })
    .schema(Spec::object([("enabled", off()), ("no_cgroups", off())]))
}

struct RawExec {
    enabled: bool,
    supervisor: Supervisor,
}

impl Driver for RawExec {
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
        if !self.enabled {
            return Ok(DriverFingerprint::undetected("disabled"));
        }
        Ok(self.supervisor.checked(DriverFingerprint::healthy().attribute("driver.raw_exec", true)))
    }

    fn task_schema(&self) -> Result<Option<Spec>, PluginError> {
        Ok(Some(Spec::object(CommandLine::schema())))
    }

    fn capabilities(&self) -> Result<Capabilities, PluginError> {
        let network_modes = vec![NetworkMode::Host, NetworkMode::Group];
        Ok(Capabilities { signals: true, exec: true, network_modes, ..Capabilities::default() })
    }

    fn validate(&self, task: &TaskConfig) -> Result<(), PluginError> {
        CommandLine::program(task).map(drop)
    }

    fn start(&self, task: &TaskContext, cancel: &Cancel) -> Result<Started, PluginError> {
        if !self.enabled {
            return Err(PluginError::invalid(
                "raw_exec is disabled: set enabled = true in its plugin block's config",
            ));
        }
        let program = CommandLine::program(task.config())?;
        Ok(Started::new(self.supervisor.start(task.config(), program, cancel)?))
    }

    fn open(&self, stored: &StoredHandle) -> Result<Arc<dyn TaskHandle>, PluginError> {
        Ok(self.supervisor.open(stored)?)
    }

    fn abandon(&self, stored: &StoredHandle) -> Result<(), PluginError> {
        self.supervisor.abandon(stored)
    }
}
