//! Gives a group a network of its own, in two steps.
//!
//! The namespace is made by the driver that must make it, and otherwise by the host. Then the CNI
//! plugins configure it. Both outlive the host, so ports stay mapped while it is down.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::select;
use serde::{Deserialize, Serialize};

use super::{AllocHook, Step};
use crate::alloc::hook_state::AllocOutput;
use crate::alloc::hooks::check_cancel;
use crate::alloc::record::{AllocRecord, Stage};
use crate::alloc::shared::Shared;
use crate::alloc::task_runner::env::GroupEnv;
use crate::alloc::{group_network, resources};
use crate::job::NetworkMode;
use crate::model::{self, AllocNetwork, HostsEntry, NetworkIsolation, PortMapping};
use crate::network::{self, Attachment, NetworkConfig, Owner, namespace};
use crate::plugin::{Driver, ErrorKind, PluginError};
use crate::plugin_manager::DispenseError;

/// The labels in which Docker's driver names its pause container, and that container's hostname.
const SANDBOX_LABEL: &str = "docker_sandbox_container_id";
const HOSTNAME_LABEL: &str = "docker_sandbox_hostname";
/// A run that its driver has found again, and that has not ended within this time, is alive.
const SURVIVAL_TIME: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Network {
    owner: Option<Owner>,
}

/// Each part is stored before the step that needs it undone.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// The driver that makes the namespace, unless the host does.
    maker: Option<String>,
    isolation: NetworkIsolation,
    planned: Option<Attachment>,
    /// The host address of each port, if the ports are mapped on those alone.
    host_ips: Option<Vec<String>>,
}

impl AllocHook for Network {
    fn name(&self) -> &'static str {
        "network"
    }

    fn is_needed(&self, _: &Shared, alloc: &AllocRecord) -> bool {
        alloc.spec.group.network.mode != NetworkMode::Host
    }

    fn set_up(&mut self, step: &Step<'_>) -> Result<AllocOutput, PluginError> {
        let (id, settings) = (&step.alloc.id, &step.shared.host.client);
        let mut state = match step.stored::<State>()? {
            Some(state) => state,
            None => begin(step)?,
        };
        if !step.shared.host.durable && self.owner.is_none() && rustix::process::geteuid().is_root()
        {
            self.owner = Some(Owner::claim(id)?);
        }
        let old_path = state.isolation.path.clone();
        let has_vanished = !old_path.is_empty() && namespace::is_gone(Path::new(&old_path));
        if has_vanished {
            // They are still inside it, and their ports still work.
            if has_survivors(step)? {
                return Ok(output(state, step.alloc.network().as_deref()));
            }
            detach(step, &mut state)?;
        }

        let isolation = make_namespace(step, state.maker.as_deref())?;
        let is_same = isolation.path == old_path;
        if is_same
            && state.planned.is_some()
            && let Some(status) = Attachment::find(id)?.and_then(|it| it.status())
        {
            return publish(step, state, status);
        }
        detach(step, &mut state)?;
        state.isolation = isolation;
        let group = &step.alloc.record().spec.group;
        let Some(config) = group_network::config(step.shared, group).map_err(PluginError::other)?
        else {
            step.store(&state)?;
            return Ok(output(state, None));
        };
        network::remove_abandoned(settings);
        let attachment = plan(step, config, &mut state)?;
        step.store(&state)?;
        let status = attachment.add(step.cancel)?;
        publish(step, state, status)
    }

    fn tear_down(&mut self, step: &Step<'_>) -> Result<(), PluginError> {
        let Some(mut state) = step.stored::<State>().unwrap_or_else(|_| Some(State::default()))
        else {
            return Ok(());
        };
        detach(step, &mut state)?;
        match &state.maker {
            None => namespace::remove(&step.alloc.id)?,
            Some(name) => destroy_through_driver(step, name, &state.isolation)?,
        }
        Owner::release(&step.alloc.id);
        Ok(())
    }
}

/// Decides who makes the namespace, and refuses what the node lacks before anything is made.
fn begin(step: &Step<'_>) -> Result<State, PluginError> {
    let (group, mut capabilities) = (&step.alloc.record().spec.group, Vec::new());
    group_network::config(step.shared, group).map_err(PluginError::other)?;
    for task in &group.tasks {
        let found = driver(step, &task.driver).map_err(from_dispense)?;
        capabilities.push(found.capabilities().map_err(from_driver)?);
    }
    let maker = group_network::maker(group, &capabilities).map_err(PluginError::invalid)?;
    if maker.is_none() && !rustix::process::geteuid().is_root() {
        let text = "a network namespace needs root: run hostler as root, or use the mode \"host\"";
        return Err(PluginError::other(text));
    }
    let state = State { maker: maker.map(Into::into), ..State::default() };
    step.store(&state)?;
    Ok(state)
}

/// Waits until each run of an earlier host has ended or is known to be alive, and says if one is.
fn has_survivors(step: &Step<'_>) -> Result<bool, PluginError> {
    let mut all_alive_since = Instant::now();
    loop {
        let tasks = step.alloc.tasks.iter();
        let runs: Vec<_> = tasks
            .filter(|it| matches!(it.record().stage, Stage::Starting | Stage::Running))
            .collect();
        if runs.iter().any(|task| task.live().is_none()) {
            all_alive_since = Instant::now();
        }
        if runs.is_empty() || all_alive_since.elapsed() > SURVIVAL_TIME {
            return Ok(!runs.is_empty());
        }
        step.cancel.wait(POLL_INTERVAL);
        check_cancel(step.cancel)?;
    }
}

/// Makes the namespace, or finds it.
fn make_namespace(step: &Step<'_>, maker: Option<&str>) -> Result<NetworkIsolation, PluginError> {
    let Some(name) = maker else {
        let path = namespace::create(&step.alloc.id)?.display().to_string();
        return Ok(NetworkIsolation {
            mode: model::NetworkMode::Group,
            path,
            ..Default::default()
        });
    };
    let hostname = match &step.alloc.record().spec.group.network.hostname {
        Some(written) => hostname(&step.env()?, written)?,
        None => String::new(),
    };
    let maker = driver(step, name).map_err(from_dispense)?;
    let (isolation, _) = maker.create_network(&step.alloc.id, &hostname).map_err(|error| {
        let text = format!("the driver {name:?} cannot make the network: {}", error.message());
        from_driver(PluginError::new(error.kind(), text))
    })?;
    if isolation.path.is_empty() {
        let text = format!("the driver {name:?} has not said where the network's namespace is");
        return Err(PluginError::other(text));
    }
    Ok(isolation)
}

fn hostname(env: &GroupEnv, written: &str) -> Result<String, PluginError> {
    let name = env.fill(written)?;
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    };
    match name.strip_suffix('.').unwrap_or(&name).split('.').all(is_label) {
        true => Ok(name),
        false => {
            Err(PluginError::invalid(format!("hostname is {name:?}: use a name that DNS allows")))
        }
    }
}

fn plan(
    step: &Step<'_>,
    config: NetworkConfig,
    state: &mut State,
) -> Result<Attachment, PluginError> {
    let (record, env, settings) = (step.alloc.record(), step.env()?, &step.shared.host.client);
    let mut args = String::from("IgnoreUnknown=true");
    for name in ["NAMESPACE", "JOB_ID", "GROUP_NAME", "ALLOC_ID", "REGION"] {
        // `CNI_ARGS` has no escapes.
        let value = env.env.get(&format!("NOMAD_{name}")).filter(|it| !it.contains([';', '=']));
        args.extend(value.map(|value| format!(";NOMAD_{name}={value}")));
    }
    for (written, value) in &record.spec.group.network.cni_args {
        let (key, value) = (env.fill(written)?, env.fill(value)?);
        if key.contains([';', '=']) || value.contains(';') {
            let text =
                format!("the cni argument {written:?} has \";\" or \"=\" in it: remove that");
            return Err(PluginError::invalid(text));
        }
        args += &format!(";{key}={value}");
    }
    // As in Nomad, a port is mapped on every address unless the agent has named host networks.
    let is_wildcard = settings.binds_wildcard != Some(false) && settings.host_networks.is_empty();
    let ips = (!is_wildcard).then(|| resources::current_host_ips(step.shared, &record));
    state.host_ips = ips.transpose().map_err(|why| PluginError::other(why).recoverable())?;
    let mapped = |(index, port): (usize, &PortMapping)| {
        let host_ip = state.host_ips.as_ref().and_then(|ips| ips.get(index).cloned());
        PortMapping { host_ip: host_ip.unwrap_or_default(), ..port.clone() }
    };
    let of_group = record.ports.iter().take(record.spec.group.ports.len());
    let ports: Vec<_> = of_group.enumerate().map(mapped).collect();
    let path = &state.isolation.path;
    let attachment = Attachment::new(&record.id, config, path, &ports, args, settings);
    state.planned = Some(attachment.clone());
    Ok(attachment)
}

/// Has the plugins undo what they have made, if they were ever run.
fn detach(step: &Step<'_>, state: &mut State) -> Result<(), PluginError> {
    let (id, settings) = (&step.alloc.id, &step.shared.host.client);
    if state.planned.is_some() || rustix::process::geteuid().is_root() {
        let removed = Attachment::remove(id, state.planned.as_ref(), settings, step.cancel);
        removed.map_err(PluginError::recoverable)?;
    }
    state.planned = None;
    Ok(())
}

fn publish(
    step: &Step<'_>,
    state: State,
    status: AllocNetwork,
) -> Result<AllocOutput, PluginError> {
    if step.alloc.network().as_deref() != Some(&status) {
        step.save(|record| record.network = Some(Arc::new(status.clone())))?;
    }
    Ok(output(state, Some(&status)))
}

fn output(
    State { mut isolation, host_ips, .. }: State,
    status: Option<&AllocNetwork>,
) -> AllocOutput {
    // A container that has no hostname of its own is called by its short id.
    let short_id = || Some(format!("{:.12}", isolation.labels.get(SANDBOX_LABEL)?));
    let hostname = isolation.labels.get(HOSTNAME_LABEL).cloned().or_else(short_id);
    if let Some((hostname, status)) = hostname.zip(status) {
        isolation.hosts = Some(HostsEntry { hostname, address: status.address.clone() });
    }
    AllocOutput { isolation: Some(isolation), host_ips, ..AllocOutput::default() }
}

/// A driver that has been removed cannot be waited for, and a forced stop waits for none.
fn destroy_through_driver(
    step: &Step<'_>,
    name: &str,
    isolation: &NetworkIsolation,
) -> Result<(), PluginError> {
    let found = driver(step, name);
    let is_removed = matches!(found, Err(DispenseError::DriverNotFound { .. }));
    let destroyed =
        found.map_err(from_dispense).and_then(|it| it.destroy_network(&step.alloc.id, isolation));
    let record = step.alloc.record();
    match destroyed {
        // A driver that has made nothing may refuse to destroy it, with no code of its own.
        Err(error) if isolation.path.is_empty() && !from_driver(error.clone()).is_recoverable() => {
            Ok(())
        }
        Err(error)
            if !step.cancel.is_cancelled()
                && (is_removed
                    || record.stop.is_some_and(|it| it.force)
                    || namespace::is_gone(Path::new(&isolation.path))
                        && !from_driver(error.clone()).is_recoverable()) =>
        {
            let text = format!("the driver {name:?} may not have removed its network: {error}");
            step.alloc.add_warning(0, &text);
            Ok(())
        }
        other => other,
    }
}

/// Waits for a driver that is starting.
fn driver(step: &Step<'_>, name: &str) -> Result<Arc<dyn Driver>, DispenseError> {
    let (host, began) = (&step.shared.host, Instant::now());
    loop {
        let change = host.registry.next_change();
        let left = host.timing.first_batch.saturating_sub(began.elapsed());
        match host.registry.driver(name, Duration::ZERO) {
            Err(DispenseError::NotRunning { .. })
                if !left.is_zero() && !step.cancel.is_cancelled() =>
            {
                select! {
                    recv(change.channel()) -> _ => {}
                    recv(step.cancel.channel()) -> _ => {}
                    default(left) => {}
                }
            }
            other => return other,
        }
    }
}

fn from_dispense(error: DispenseError) -> PluginError {
    match error {
        DispenseError::DriverNotFound { .. } => PluginError::other(error.to_string()),
        _ => PluginError::new(ErrorKind::Unavailable, error.to_string()).recoverable(),
    }
}

/// Only an outage of the driver is waited out. After any other error the allocation is replaced.
fn from_driver(error: PluginError) -> PluginError {
    match error.kind() {
        ErrorKind::Unavailable => error.recoverable(),
        kind => PluginError::new(kind, error.message()),
    }
}
