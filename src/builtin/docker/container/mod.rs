//! Works out a task's container from its config, and refuses what the plugin's config forbids.
//! Nothing here calls the engine.

mod enforced;
mod identity;
mod limits;
mod mounts;
mod network;
mod plan;
mod security;
#[cfg(test)]
mod tests;

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

pub(super) use enforced::dropped_limit;
pub(super) use identity::{
    ALLOC_LABEL, OWNER_LABEL, RUN_LABEL, SANDBOX_PREFIX, TASK_PREFIX, own_labels, sandbox_name,
    task_name,
};
pub(super) use limits::{limits, shared_cpuset};
pub(super) use mounts::{archive_path, pin_sources};
pub(super) use network::{SANDBOX_HOSTNAME_KEY, SANDBOX_KEY};
use plan::refuse;
pub(super) use plan::{Plan, Request};

use super::images::Reference;
use super::settings::{ATTEMPTS, check_range};
use crate::plugin::PluginError;

impl Plan {
    /// Changes nothing, and needs no directory to exist.
    pub(super) fn new(request: Request) -> Result<Self, PluginError> {
        let Request { task, options, .. } = request;
        if let Some(timeout) = &options.image_pull_timeout {
            timeout.check("image_pull_timeout", Duration::ZERO)?;
        }
        check_range("container_exists_attempts", options.container_exists_attempts, ATTEMPTS)?;
        if !options.isolation.is_empty() {
            return refuse("isolation is not supported: it is for Windows containers".into());
        }
        if !options.load.is_empty() {
            archive_path(task, &options.load)?;
        }
        let mut plan = Self { name: identity::task_name(task), ..Self::default() };
        plan.process(request)?;
        plan.logging(request);
        plan.config.set(json!({ "Labels": identity::labels(request)? }));
        limits::plan(&mut plan, request)?;
        security::plan(&mut plan, request)?;
        mounts::plan(&mut plan, request)?;
        network::plan(&mut plan, request)?;
        Ok(plan)
    }

    fn process(&mut self, Request { task, options, .. }: Request) -> Result<(), PluginError> {
        let command = &options.command;
        if command.trim() != command {
            return refuse(format!("command {command:?} has white space around it: remove that"));
        }
        let command = Some(command).filter(|command| !command.is_empty());
        let mut env = task.env.clone();
        for (label, port) in &options.port_map {
            let label = label.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
            env.insert(format!("NOMAD_PORT_{label}"), port.to_string());
        }
        self.config.set(json!({
            "Image": Reference::parse("image", &options.image)?.as_written(),
            "Cmd": command.into_iter().chain(&options.args).collect::<Vec<_>>(),
            "Env": env.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
            "User": task.user,
            "WorkingDir": options.work_dir,
            "Hostname": options.hostname,
            "Tty": options.tty,
            "OpenStdin": options.interactive,
            "Healthcheck": options.healthchecks.disable.then(|| json!({ "Test": ["NONE"] })),
        }));
        self.config.0.insert("Entrypoint".into(), json!(options.entrypoint));
        self.host.set(json!({ "Init": options.init }));
        Ok(())
    }

    fn logging(&mut self, Request { settings, options, .. }: Request) {
        let own = &options.logging;
        let (kind, config) = match [&own.r#type, &own.driver].into_iter().find(|it| !it.is_empty())
        {
            Some(kind) => (kind, &own.config),
            None if !own.config.is_empty() => (&own.r#type, &own.config),
            None => (&settings.logging.r#type, &settings.logging.config),
        };
        self.host.set(json!({ "LogConfig": { "Type": kind, "Config": config } }));
    }

    /// Reads and writes the files that it needs, and gives the body of the request to create it.
    pub(super) fn prepare(mut self) -> Result<Value, PluginError> {
        for (path, text) in &self.files {
            write_new(path, text).map_err(|cause| {
                PluginError::other(format!("cannot write {path:?}: {cause}")).caused_by(cause)
            })?;
        }
        for path in &self.profiles {
            let options = self.host.0.entry("SecurityOpt").or_insert_with(|| json!([]));
            if let Value::Array(options) = options {
                options.push(format!("seccomp={}", security::read_profile(path)?).into());
            }
        }
        self.host.set(json!({ "Mounts": self.mounts }));
        self.config.set(json!({ "HostConfig": self.host.0 }));
        Ok(self.config.0.into())
    }
}

/// Replaces what is at `path` without following it: an earlier run may have left a link there.
fn write_new(path: &Path, text: &str) -> io::Result<()> {
    let _ = fs::remove_file(path);
    let mut file = OpenOptions::new().write(true).create_new(true).open(path)?;
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    file.write_all(text.as_bytes())
}
