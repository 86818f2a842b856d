//! `raw_exec`: a process on the host, with no isolation.

use std::sync::Arc;

use serde::Deserialize;

use super::cgroup::Overrides;
use super::denied_ids::DeniedIds;
use super::isolation::resolv_conf;
use super::supervisor::{Program, Supervisor, VERSION, work_dir};
use crate::builtin::runtime::glob;
use crate::model::{Capabilities, DriverFingerprint, NetworkMode, StoredHandle, TaskConfig};
use crate::plugin::{Cancel, Driver, Plugin, PluginError, Started, TaskContext, TaskHandle};
use crate::schema::{Spec, Type};

/// `no_cgroups` is taken, and changes nothing, as in Nomad since 1.7.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    enabled: bool,
    #[serde(rename = "no_cgroups")]
    _no_cgroups: serde::de::IgnoredAny,
    denied_envvars: Vec<String>,
    denied_host_uids: String,
    denied_host_gids: String,
}

/// A task's keys beside its command line.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    work_dir: String,
    oom_score_adj: Option<i64>,
    denied_envvars: Vec<String>,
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
    let own = [
        ("enabled", off()),
        ("no_cgroups", off()),
        ("denied_envvars", Spec::attr(Type::list(Type::String))),
    ];
    Plugin::driver("raw_exec", VERSION, |config: Config, context| {
        Ok(RawExec {
            enabled: config.enabled,
            denied_envvars: config.denied_envvars,
            denied_ids: DeniedIds::new(&config.denied_host_uids, &config.denied_host_gids)?,
            supervisor: Supervisor::new(context),
        })
    })
    .schema(Spec::object(own.into_iter().chain(DeniedIds::schema())))
}

struct RawExec {
    enabled: bool,
    denied_envvars: Vec<String>,
    denied_ids: DeniedIds,
    supervisor: Supervisor,
}

impl RawExec {
    fn program(&self, task: &TaskConfig) -> Result<Program, PluginError> {
        let (mut program, settings) = (CommandLine::program(task)?, task.decode::<Settings>()?);
        program.work_dir = work_dir(&settings.work_dir)?;
        program.denied_ids = self.denied_ids.clone();
        program.limits_memory = true;
        program.cgroup_overrides = task.decode()?;
        if task.dns.is_some() && !rustix::process::geteuid().is_root() {
            return Err(PluginError::invalid(
                "only root can give a task its network's dns: run the host as root, or remove dns",
            ));
        }
        program.resolv_conf = task.dns.as_ref().map(resolv_conf);
        if let Some(score) = settings.oom_score_adj {
            if !(0..=1000).contains(&score) {
                return Err(PluginError::invalid(format!(
                    "oom_score_adj is {score}: use a number from 0 to 1000"
                )));
            }
            program.oom_score_adj = score;
        }
        let denied = || self.denied_envvars.iter().chain(&settings.denied_envvars);
        program.env.retain(|name, _| !denied().any(|pattern| glob::matches(pattern, name)));
        Ok(program)
    }
}

impl Driver for RawExec {
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
        if !self.enabled {
            return Ok(DriverFingerprint::undetected("disabled"));
        }
        Ok(self
            .supervisor
            .require_keeper(DriverFingerprint::healthy().attribute("driver.raw_exec", true)))
    }

    fn task_schema(&self) -> Result<Option<Spec>, PluginError> {
        let own = [
            ("work_dir", Spec::attr(Type::String)),
            ("oom_score_adj", Spec::attr(Type::Number)),
            ("denied_envvars", Spec::attr(Type::list(Type::String))),
        ];
        let keys = CommandLine::schema().into_iter().chain(own).chain(Overrides::schema());
        Ok(Some(Spec::object(keys)))
    }

    fn capabilities(&self) -> Result<Capabilities, PluginError> {
        let network_modes = vec![NetworkMode::Host, NetworkMode::Group];
        Ok(Capabilities { signals: true, exec: true, network_modes, ..Capabilities::default() })
    }

    fn validate(&self, task: &TaskConfig) -> Result<(), PluginError> {
        self.program(task)?;
        self.denied_ids.check_name(&task.user)
    }

    fn start(&self, task: &TaskContext, cancel: &Cancel) -> Result<Started, PluginError> {
        if !self.enabled {
            return Err(PluginError::invalid(
                "raw_exec is disabled: set enabled = true in its plugin block's config",
            ));
        }
        let program = self.program(task.config())?;
        Ok(Started::new(self.supervisor.start(task.config(), program, cancel)?))
    }

    fn open(&self, stored: &StoredHandle) -> Result<Arc<dyn TaskHandle>, PluginError> {
        Ok(self.supervisor.open(stored)?)
    }

    fn find(&self, task: &TaskConfig) -> Result<Option<Started>, PluginError> {
        Ok(self.supervisor.find(task)?.map(|process| Started::new(process)))
    }

    fn abandon(&self, stored: &StoredHandle) -> Result<(), PluginError> {
        self.supervisor.abandon(stored)
    }
}
