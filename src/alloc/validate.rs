//! Judges a job before anything is placed: by its drivers, and against the node.

use std::sync::Arc;

use super::hooks::{self, HookOutput};
use super::record::{AllocRecord, AllocSpec, JobHeader, Origin};
use super::shared::Shared;
use super::snapshot::TaskSnapshot;
use super::task_runner::config::ConfigSources;
use super::task_runner::env;
use super::{Shortage, TaskError, resources};
use crate::job::{Group, Job, NetworkMode, Task, check, constraint};
use crate::model::{Node, PluginState, PortMapping, printable, shorten};
use crate::plugin::ErrorKind;
use crate::plugin_manager::DispenseError;
use crate::schema::ConfigError;
use crate::schema::eval::Budget;

/// Checks a job, and each task's config with its driver. It starts and changes nothing.
pub(crate) fn validate(shared: &Shared, job: &Job) -> Result<(), TaskError> {
    check::job(job).map_err(ConfigError::new)?;
    // Its tasks run as its children's, which have variables of their own.
    let child = job.launcher_block().map(|_| job.periodic_child(std::time::UNIX_EPOCH));
    let header = Arc::new(JobHeader::from(child.as_ref().unwrap_or(job)));
    let (budget, has_all_meta) = (Budget::default(), job.parameterized.is_none());
    let meta_bytes = |meta| rmp_serde::to_vec(meta).map_or(0, |stored| stored.len());
    for group in &job.groups {
        let alloc = Arc::new(placeholder_alloc(shared, &header, group));
        for (index, task) in group.tasks.iter().enumerate() {
            let snapshot = TaskSnapshot { alloc: alloc.clone(), index, record: Arc::default() };
            let bytes = validate_task(shared, snapshot, has_all_meta)?
                + meta_bytes(&job.meta)
                + meta_bytes(&group.meta);
            // Placement refuses more copies than that.
            let copies = (group.count as usize).clamp(1, resources::MAX_TASKS);
            if budget.spend(bytes.saturating_mul(copies)).is_err() {
                let message = format!("task {:?}: {}", task.name, Budget::exceeded());
                let help = "each copy of a task counts: put large values in files";
                return Err(task.config.refused(message).with_help(help).into());
            }
        }
        #[cfg(feature = "jobs")]
        validate_network(shared, group)?;
    }
    Ok(())
}

/// Refuses a group whose drivers cannot share its network.
#[cfg(feature = "jobs")]
fn validate_network(shared: &Shared, group: &Group) -> Result<(), TaskError> {
    let mut capabilities = Vec::new();
    for task in group.tasks.iter().filter(|_| group.network.mode != NetworkMode::Host) {
        let driver = shared.host.registry.driver(&task.driver, shared.host.timing.call)?;
        let failed = |source| TaskError::Driver { task: task.name.clone(), source };
        capabilities.push(driver.capabilities().map_err(failed)?);
    }
    let refused = |why| ConfigError::new(format!("group {:?}: {why}", group.name));
    super::group_network::maker(group, &capabilities).map_err(refused)?;
    Ok(())
}

/// An allocation of `group`, with ports and cores that stand in for the real ones.
fn placeholder_alloc(shared: &Shared, job: &Arc<JobHeader>, group: &Group) -> AllocRecord {
    let spec = AllocSpec::new(job.clone(), Arc::new(group.clone()), 0, Origin::OneOff);
    let mut alloc = resources::unassigned(shared, spec, 0);
    alloc.ports.extend(group.all_ports().zip(20_000..).map(|(port, number)| PortMapping {
        label: port.label.clone(),
        value: port.fixed.map_or(number, i32::from),
        to: port.to.map_or(0, i32::from),
        host_ip: "127.0.0.1".into(),
    }));
    for (task, assigned) in group.tasks.iter().zip(&mut alloc.assigned) {
        assigned.cores.extend((task.resources.cores > 0).then_some(0));
    }
    alloc
}

/// Returns the bytes that one copy of the task takes, with its variables filled in.
fn validate_task(
    shared: &Shared,
    snapshot: TaskSnapshot,
    has_all_meta: bool,
) -> Result<usize, TaskError> {
    let (host, task) = (&shared.host, snapshot.spec());
    let in_task =
        |error: ConfigError| TaskError::Invalid(error.within(&format!("task {:?}", task.name)));
    hooks::user::check(&host.client, task).map_err(|why| in_task(task.config.refused(why)))?;
    if let Some(identity) = task.identities.iter().find(|it| it.env || it.file) {
        let why = format!("identity {:?}: only a cluster's servers sign one", identity.name);
        let help = "remove env and file, or run the job through a cluster";
        return Err(in_task(task.config.refused(why).with_help(help)));
    }
    #[cfg(feature = "jobs")]
    for artifact in &task.artifacts {
        crate::artifact::check(artifact).map_err(|why| {
            let shown = crate::artifact::without_credentials(&artifact.source);
            in_task(task.config.refused(format!("artifact {shown:?}: {why}")))
        })?;
    }
    let failed = |source| TaskError::Driver { task: task.name.clone(), source };
    let driver =
        host.registry.driver(&task.driver, host.timing.call).map_err(|error| match error {
            DispenseError::NotRunning { .. } => error.into(),
            wrong => in_task(task.config.refused(wrong.to_string()).with_cause(wrong)),
        })?;
    let schema = driver.task_schema().map_err(failed)?;
    let capabilities = driver.capabilities().map_err(failed)?;
    task.config.validate(schema.as_ref()).map_err(in_task)?;

    let mut from_hooks: HookOutput = hooks::csi::output(&snapshot, capabilities.fs_isolation);
    let mounts =
        hooks::volumes::requested(&snapshot.alloc.spec.group, task, &capabilities, |text| {
            Ok(text.into())
        });
    let mounts = mounts.map_err(|why| in_task(task.config.refused(why.message().into())))?;
    from_hooks.mounts.extend(mounts.into_iter().map(|(_, mount)| mount));
    let sources = ConfigSources {
        shared,
        task: snapshot.clone(),
        capabilities: &capabilities,
        schema: schema.as_ref(),
        from_hooks: &from_hooks,
    };
    if sources.may_need_first_batch() {
        host.feed.first_batch(host.timing.first_batch * 2);
    }
    let (variables, _) = sources.variables(None).map_err(in_task)?;
    // Every task has the host's variables, whatever its job says.
    let own = variables.env.iter().filter(|(name, value)| {
        std::env::var_os(name).is_none_or(|inherited| inherited != value.as_str())
    });
    let bytes: usize = own.map(|(name, value)| name.len() + value.len()).sum();
    let bytes = bytes + rmp_serde::to_vec(task).map_or(0, |stored| stored.len());
    let has_own_network = snapshot.alloc.spec.group.network.mode != NetworkMode::Host;
    let config = match sources.config(variables) {
        Err(_) if has_late_variables(task) || has_own_network || !has_all_meta => return Ok(bytes),
        other => other.map_err(in_task)?,
    };
    driver.validate(&config).map_err(|error| match error.kind() {
        ErrorKind::Unavailable | ErrorKind::TimedOut => failed(error),
        _ => in_task(task.config.refused(error.to_string()).with_cause(error)),
    })?;
    Ok(bytes + config.driver_config.len())
}

/// Whether some of the variables that its config can name are known only when it starts.
fn has_late_variables(task: &Task) -> bool {
    !task.resources.devices.is_empty()
        || !task.secrets.is_empty()
        || task.vault.is_some()
        || task.templates.iter().any(|template| template.env)
}

/// Refuses a job whose drivers are not healthy, or whose constraints the node does not meet. With
/// `waits`, plugins get their time to report what the job depends on. Returns the node.
pub(crate) fn check_node(shared: &Shared, job: &Job, waits: bool) -> Result<Node, TaskError> {
    let groups = || job.groups.iter().filter(|group| group.count > 0);
    let size = |group: &Group| (group.count as usize).saturating_mul(group.tasks.len());
    resources::check_task_count(groups().map(size).fold(0, usize::saturating_add))?;
    let tasks = || groups().flat_map(|group| &group.tasks);
    let needs_devices = tasks().any(|task| !task.resources.devices.is_empty());
    let (feed, timeout) =
        (&shared.host.feed, shared.host.timing.first_batch * 2 * u32::from(waits));
    let mut node = feed.preview(timeout, |node| {
        !needs_devices && tasks().all(|task| node.driver(&task.driver).is_some())
    });
    tasks().try_for_each(|task| check_driver(&node, task))?;
    #[cfg(feature = "jobs")]
    groups().try_for_each(|group| super::group_network::check_node(shared, group))?;
    #[cfg(feature = "jobs")]
    tasks().try_for_each(|task| hooks::vault::check_node(shared, task))?;
    if waits {
        hooks::logs::check_keeper(shared, tasks())?;
    }
    let check = |node: &Node| constraint::check_node(job, &env::properties(shared, node));
    if check(&node).is_err() {
        node = feed.preview(timeout, |_| false);
        check(&node).map_err(|why| Shortage::Constraint.because(why))?;
    }
    super::workloads::check_node(shared, job)?;
    Ok(node)
}

fn check_driver(node: &Node, Task { name, driver, .. }: &Task) -> Result<(), TaskError> {
    // One that is just restarting has answered the validation, and is yet to report.
    let is_restarting = || {
        node.plugins()
            .into_iter()
            .any(|it| it.name == *driver && it.state == PluginState::Restarting)
    };
    let why = match node.driver(driver) {
        Some(info) if info.healthy || is_restarting() => return Ok(()),
        Some(info) if info.health_description == "disabled" => {
            format!("it is disabled: set enabled = true in the config of plugin {driver:?}")
        }
        Some(info) => printable(&shorten(&info.health_description, 1024)).into_owned(),
        None => "it has not reported yet".into(),
    };
    Err(Shortage::Driver
        .because(format!("task {name:?}: the driver {driver:?} cannot run tasks here: {why}")))
}
