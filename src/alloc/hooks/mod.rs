//! The steps that prepare a task for each start, and undo that when it has finished.
//!
//! A hook is one step, in one file. Both of its halves are safe to repeat, and `tear_down` needs no
//! record of how far `set_up` came.

mod address;
#[cfg(feature = "jobs")]
mod artifacts;
mod background;
pub(super) mod cgroup;
#[cfg(feature = "jobs")]
mod change_mode;
mod chroot;
#[cfg(feature = "jobs")]
mod consul;
pub(super) mod csi;
mod devices;
pub(super) mod dirs;
mod from_alloc;
#[cfg(feature = "cluster")]
mod identity;
#[cfg(feature = "jobs")]
mod inputs;
pub(super) mod logs;
mod paths;
mod payload;
#[cfg(feature = "jobs")]
mod queries;
#[cfg(feature = "jobs")]
mod secrets;
#[cfg(feature = "cluster")]
mod servers;
pub(super) mod sticky;
pub(super) mod task_dir;
mod task_env;
#[cfg(feature = "jobs")]
mod templates;
mod unveil;
pub(super) mod user;
#[cfg(feature = "jobs")]
pub(super) mod vault;
pub(super) mod volumes;
#[cfg(all(feature = "csi", feature = "jobs"))]
mod volumes_dir;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub(super) use background::Background;
#[cfg(feature = "jobs")]
pub(super) use change_mode::wait_for_run;
pub(super) use csi::CsiRegistration;
pub(super) use sticky::source_of as sticky_source_of;

use self::paths::TaskPath;
use self::task_env::TaskEnv;
use super::event::EventKind;
use super::hook_state::AllocOutput;
use super::scope::TaskScope;
use super::task_runner::env::HookVariables;
use crate::model::{Capabilities, DeviceNode, TaskMount};
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::sys::backoff::doubled;

/// Polling interval for the few waits that cannot select on a cancellation token.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What hooks give a task beyond its own config.
#[derive(Clone, Default)]
pub(super) struct HookOutput {
    pub(super) variables: HookVariables,
    pub(super) mounts: Vec<TaskMount>,
    pub(super) device_nodes: Vec<DeviceNode>,
    /// What the allocation's hooks have given. A task's hook leaves it as it is.
    pub(super) alloc: Arc<AllocOutput>,
}

impl HookOutput {
    fn extend(&mut self, later: Self) {
        self.variables.extend(later.variables);
        self.mounts.extend(later.mounts);
        self.device_nodes.extend(later.device_nodes);
    }
}

/// What a hook is told about the start that it prepares.
struct Start<'a> {
    scope: &'a TaskScope,
    capabilities: &'a Capabilities,
    cancel: &'a Cancel,
    /// What the hooks before this one have given.
    earlier: &'a HookOutput,
}

impl Start<'_> {
    /// The task's variables, as far as the earlier hooks have set them.
    fn env(&self) -> Result<TaskEnv, PluginError> {
        TaskEnv::new(self.scope, self.capabilities.fs_isolation, &self.earlier.variables)
    }

    /// Takes a step that writes to `destination`, unless the task's record has `key` from an earlier
    /// start. A step is taken again if its result was in memory, and has gone.
    fn once(
        &self,
        key: &str,
        destination: &TaskPath,
        step: impl FnOnce() -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        if self.has_finished(key) {
            return Ok(());
        }
        step()?;
        let in_memory = destination.is_in_memory();
        self.scope.save_first(|record| _ = record.finished_steps.insert(key.into(), in_memory))
    }

    fn has_finished(&self, key: &str) -> bool {
        self.scope.record().finished_steps.contains_key(key)
    }
}

trait TaskHook: Send {
    fn set_up(&mut self, start: &Start<'_>) -> Result<HookOutput, PluginError>;

    /// Starts what goes on beside a run. After a restart of the host, no `set_up` comes before it.
    fn while_running(&mut self, _scope: &TaskScope) -> io::Result<Option<Background>> {
        Ok(None)
    }

    fn tear_down(&mut self, _scope: &TaskScope) -> io::Result<()> {
        Ok(())
    }

    /// The kind of the event that tells of a failed `set_up`.
    fn failure_kind(&self) -> EventKind {
        EventKind::SetupFailure
    }
}

/// One task's hooks, in the order in which they are set up.
pub(super) struct Hooks(Vec<Box<dyn TaskHook>>);

impl Hooks {
    pub(super) fn new() -> Self {
        Self(vec![
            #[cfg(feature = "cluster")]
            Box::new(servers::AskServers),
            Box::new(address::Address),
            Box::new(user::TaskUser),
            Box::new(task_dir::TaskDir),
            Box::new(sticky::StickyDisk),
            Box::new(unveil::UnveilMounts),
            Box::new(chroot::Chroot),
            Box::new(csi::CsiSocket),
            Box::new(cgroup::TaskCgroup),
            Box::new(logs::Logs),
            Box::new(devices::Devices::default()),
            Box::new(volumes::Volumes),
            #[cfg(feature = "cluster")]
            Box::new(identity::Identities::default()),
            #[cfg(feature = "jobs")]
            Box::new(consul::ConsulToken),
            #[cfg(feature = "jobs")]
            Box::new(vault::VaultToken),
            #[cfg(feature = "jobs")]
            Box::new(secrets::Secrets),
            Box::new(payload::Payload),
            #[cfg(feature = "jobs")]
            Box::new(artifacts::Artifacts),
            #[cfg(feature = "jobs")]
            Box::new(templates::Templates::default()),
        ])
    }

    pub(super) fn set_up(
        &mut self,
        scope: &TaskScope,
        capabilities: &Capabilities,
        cancel: &Cancel,
    ) -> Result<HookOutput, (EventKind, PluginError)> {
        let mut output =
            from_alloc::wait(scope, cancel).map_err(|error| (EventKind::SetupFailure, error))?;
        for hook in &mut self.0 {
            let start = Start { scope, capabilities, cancel, earlier: &output };
            let made = check_cancel(cancel).and_then(|()| hook.set_up(&start));
            output.extend(made.map_err(|error| (hook.failure_kind(), error))?);
        }
        Ok(output)
    }

    pub(super) fn while_running(&mut self, scope: &TaskScope) -> io::Result<Vec<Background>> {
        self.0.iter_mut().filter_map(|hook| hook.while_running(scope).transpose()).collect()
    }

    /// Tears every hook down, in reverse, and returns the first error.
    pub(super) fn tear_down(&mut self, scope: &TaskScope) -> io::Result<()> {
        let results: Vec<_> = self.0.iter_mut().rev().map(|hook| hook.tear_down(scope)).collect();
        results.into_iter().collect()
    }
}

/// The pause before a step that must succeed is tried again, after that many failures in a row.
pub(super) fn step_retry_pause(failures: u32) -> Duration {
    doubled(Duration::from_millis(50), failures, Duration::from_secs(30))
}

pub(super) fn check_cancel(cancel: &Cancel) -> Result<(), PluginError> {
    match cancel.is_cancelled() {
        true => Err(PluginError::new(ErrorKind::Cancelled, "the start was cancelled")),
        false => Ok(()),
    }
}

/// Waits until every plugin has reported, or has had its time to.
pub(super) fn wait_for_first_batch(scope: &TaskScope, cancel: &Cancel) -> Result<(), PluginError> {
    while scope.shared.host.feed.first_batch(POLL_INTERVAL).is_none() {
        check_cancel(cancel)?;
    }
    Ok(())
}
