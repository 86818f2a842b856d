//! What is wrong with a job on any node. A job need not have come from a file, which is checked.

use std::collections::BTreeSet;

use super::constraint::{self, Condition};
use super::{
    Action, Constraint, Group, Identity, Job, JobKind, Lifecycle, LifecycleHook, Port,
    ResourceRequest, Secret, SecretProvider, Task, check_services,
};
use crate::model::check_name;
use crate::sys::isolation::signal;

const LONGEST_ACTION_NAME: usize = 128;
/// The most secrets of one task, with those of its group and its job.
const MAX_SECRETS: usize = 100;
const MAX_IDENTITIES: usize = 100;

pub(crate) fn job(job: &Job) -> Result<(), String> {
    names(job)?;
    if let Some(periodic) = &job.periodic {
        periodic.check(job.kind).map_err(|problem| format!("periodic: {problem}"))?;
    }
    if let Some(parameterized) = &job.parameterized {
        parameterized.check(job.kind).map_err(|problem| format!("parameterized: {problem}"))?;
    }
    if job.groups.is_empty() {
        return Err(format!("job {:?} has no group: add one", job.id));
    }
    constraints(&job.constraints, false)?;
    let mut names = BTreeSet::new();
    for it in &job.groups {
        if !names.insert(&it.name) {
            return Err(format!("two groups are named {:?}: rename one", it.name));
        }
        group(it, job.kind).map_err(|problem| format!("group {:?}: {problem}", it.name))?;
    }
    Ok(())
}

/// Checks a job's id, name and namespace. Only a launched job has a slash in the first two.
pub(crate) fn names(job: &Job) -> Result<(), String> {
    let check = |key, name: &str, is_path: bool| {
        let checked = match is_path {
            true => name.split('/').try_for_each(check_name),
            false => check_name(name),
        };
        checked.map_err(|problem| format!("job {key} {name:?}: {problem}"))
    };
    let Job { id, name, namespace, parent_id, .. } = job;
    if let Some(parent) = parent_id.as_ref().filter(|parent| !is_launched_by(id, parent)) {
        return Err(format!(
            "job id {id:?}: a job that {parent:?} launched has the id PARENT/NAME"
        ));
    }
    check("id", id, parent_id.is_some())?;
    check("name", name, parent_id.is_some())?;
    check("namespace", namespace, false)
}

/// Whether `id` is that of a job which the job `parent` launched.
pub(crate) fn is_launched_by(id: &str, parent: &str) -> bool {
    id.rsplit_once('/').is_some_and(|(before, _)| before == parent)
}

fn group(group: &Group, kind: JobKind) -> Result<(), String> {
    check_name(&group.name)?;
    count(group.count, kind)?;
    constraints(&group.constraints, false)?;
    if let Some(policy) = &group.reschedule {
        policy.check(kind).map_err(|problem| format!("reschedule: {problem}"))?;
    }
    if let Some(strategy) = &group.update {
        strategy.check(kind).map_err(|problem| format!("update: {problem}"))?;
    }
    if let Some(strategy) = &group.migrate {
        strategy.check(kind).map_err(|problem| format!("migrate: {problem}"))?;
    }
    group.network.check(&group.ports).map_err(|problem| format!("network: {problem}"))?;
    if group.tasks.is_empty() {
        return Err("it has no task: add one".into());
    }
    if group.tasks.iter().filter(|task| task.leader).count() > 1 {
        return Err("only one of its tasks may be the leader".into());
    }
    ports(group)?;
    let mut names = BTreeSet::new();
    let mut volumes = BTreeSet::new();
    for it in &group.volumes {
        if !volumes.insert(it.name.as_str()) {
            return Err(format!("two volumes are named {:?}: rename one", it.name));
        }
        let checked =
            check_name(&it.name).map_err(String::from).and_then(|()| it.check(group, kind));
        checked.map_err(|problem| format!("volume {:?}: {problem}", it.name))?;
    }
    for it in &group.tasks {
        if !names.insert(&it.name) {
            return Err(format!("two tasks are named {:?}: rename one", it.name));
        }
        let checked = task(it).and_then(|()| inputs(it, &volumes));
        checked.map_err(|problem| format!("task {:?}: {problem}", it.name))?;
    }
    check_services::all(group)
}

/// Checks the ports of a group and of its tasks. Two tasks may use one label.
pub(crate) fn ports(group: &Group) -> Result<(), String> {
    let shared = BTreeSet::from_iter(group.ports.iter().map(|port| &port.label));
    let of_tasks = group.tasks.iter().map(|task| (task.resources.ports(), true));
    let mut numbers = BTreeSet::new();
    for (ports, is_of_task) in [(&group.ports[..], false)].into_iter().chain(of_tasks) {
        let mut labels = BTreeSet::new();
        for Port { label, fixed, to, host_network, .. } in ports {
            if !labels.insert(label) || (is_of_task && shared.contains(label)) {
                return Err(format!("two ports are labelled {label:?}: rename one"));
            }
            if is_of_task && to.is_some() {
                return Err(format!("port {label:?} has a `to`: move it to the group's network"));
            }
            match fixed {
                Some(0) => {
                    return Err(format!(
                        "port {label:?} is fixed at 0: leave it to the host to pick"
                    ));
                }
                Some(number) if !numbers.insert((host_network, number)) => {
                    return Err(format!("two ports are fixed at {number}: change one"));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn task(task: &Task) -> Result<(), String> {
    let name = &task.name;
    if check_name(name).is_err() || name == "alloc" || name.starts_with('.') {
        return Err(
            "its name is that of its directory: use up to 200 bytes with no slash and no leading dot, and not \"alloc\"".into()
        );
    }
    if task.driver.is_empty() {
        return Err("it has no driver: name one, such as \"raw_exec\"".into());
    }
    task.lifecycle.map(lifecycle).transpose()?;
    constraints(&task.constraints, true)?;
    let mut action_names = BTreeSet::new();
    for it in &task.actions {
        if !action_names.insert(&it.name) {
            return Err(format!("two actions are named {:?}: rename one", it.name));
        }
        action(it)?;
    }
    let unfit = |(name, value): &(&String, &String)| {
        name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
    };
    if let Some((name, _)) = task.env.iter().find(unfit) {
        return Err(format!(
            "env has {name:?}: a name cannot be empty or hold \"=\", and nothing can hold a NUL"
        ));
    }
    if task.csi_plugin.is_some() && !cfg!(feature = "csi") {
        return Err("csi_plugin needs a build of hostler with the feature csi".into());
    }
    if task.logs.max_files == 0 || task.logs.max_file_size_mb == 0 {
        return Err(
            "max_files and max_file_size must be more than 0: disable its logs instead".into()
        );
    }
    task.kill_signal.as_deref().map(signal_name).transpose()?;
    for device in &task.resources.devices {
        let preferred = device.affinities.iter().map(|affinity| &affinity.condition);
        for constraint in device.constraints.iter().chain(preferred) {
            Condition::parse(constraint)?;
        }
    }
    limits(&task.resources)
}

/// Checks what a task is given before it starts. `volumes` are the names of its group's.
fn inputs(task: &Task, volumes: &BTreeSet<&str>) -> Result<(), String> {
    for (artifact, number) in task.artifacts.iter().zip(1..) {
        // Its source may hold a password.
        artifact.check().map_err(|problem| format!("artifact {number}: {problem}"))?;
    }
    let mut destinations = BTreeSet::new();
    for template in &task.templates {
        let destination = &template.destination;
        template.check().map_err(|problem| format!("template {destination:?}: {problem}"))?;
        #[cfg(feature = "jobs")]
        template.check_data().map_err(|error| format!("template {destination:?}: {error}"))?;
        if !destinations.insert(destination) {
            return Err(format!("two templates have the destination {destination:?}: change one"));
        }
    }
    for mount in &task.volume_mounts {
        mount.check(volumes).map_err(|problem| format!("volume_mount: {problem}"))?;
    }
    if let Some(payload) = &task.dispatch_payload {
        payload.check().map_err(|problem| format!("dispatch_payload: {problem}"))?;
    }
    if let Some(vault) = &task.vault {
        vault.check().map_err(|problem| format!("vault: {problem}"))?;
    }
    identities(&task.identities)?;
    secrets(&task.secrets)?;
    vault_secrets(task)
}

pub(crate) fn identities(all: &[Identity]) -> Result<(), String> {
    if all.len() > MAX_IDENTITIES {
        return Err(format!("a task can have {MAX_IDENTITIES} identities: remove some"));
    }
    let mut names = BTreeSet::new();
    for it in all {
        it.check().map_err(|problem| format!("identity {:?}: {problem}", it.name))?;
        if !names.insert(&it.name) {
            return Err(format!("two identities are named {:?}: rename one", it.name));
        }
    }
    Ok(())
}

/// Refuses a secret in Vault, of a task that gets no token to read it with.
pub(crate) fn vault_secrets(task: &Task) -> Result<(), String> {
    match task.secrets.iter().find(|it| it.provider != SecretProvider::Nomad) {
        Some(Secret { name, .. }) if task.vault.is_none() => {
            Err(format!("secret {name:?} has the provider \"vault\": add a vault block"))
        }
        _ => Ok(()),
    }
}

pub(crate) fn secrets(all: &[Secret]) -> Result<(), String> {
    if all.len() > MAX_SECRETS {
        return Err(format!("a task can have {MAX_SECRETS} secrets: put more items in each"));
    }
    let mut names = BTreeSet::new();
    for it in all {
        it.check().map_err(|problem| format!("secret {:?}: {problem}", it.name))?;
        if !names.insert(&it.name) {
            return Err(format!("two secrets are named {:?}: rename one", it.name));
        }
    }
    Ok(())
}

fn constraints(all: &[Constraint], is_in_task: bool) -> Result<(), String> {
    all.iter().try_for_each(|it| {
        constraint::validate(it, is_in_task)
            .map_err(|problem| format!("the constraint {it}: {problem}"))
    })
}

pub(crate) fn count(count: u32, kind: JobKind) -> Result<(), String> {
    if kind == JobKind::System && count > 1 {
        return Err(format!("a {kind} job runs one copy of a group, not {count}: use 0 or 1"));
    }
    Ok(())
}

pub(crate) fn lifecycle(lifecycle: Lifecycle) -> Result<(), String> {
    if lifecycle.hook == LifecycleHook::Poststop && lifecycle.sidecar {
        return Err(
            "a poststop task runs after the main tasks, so it cannot be their sidecar: remove sidecar"
                .into(),
        );
    }
    Ok(())
}

pub(crate) fn action(Action { name, command, .. }: &Action) -> Result<(), String> {
    if !(1..=LONGEST_ACTION_NAME).contains(&name.chars().count())
        || name.contains(|c: char| c.is_ascii_whitespace() || c.is_control())
    {
        return Err(format!(
            "action {name:?}: use a name of 1 to {LONGEST_ACTION_NAME} characters with no space"
        ));
    }
    if command.is_empty() {
        return Err(format!("action {name:?} has no command: add one"));
    }
    Ok(())
}

pub(crate) fn limits(resources: &ResourceRequest) -> Result<(), String> {
    let ResourceRequest { cpu_mhz, memory_mb, memory_max_mb, .. } = *resources;
    match memory_max_mb {
        _ if cpu_mhz == 0 || memory_mb == 0 => Err("cpu and memory must be more than 0".into()),
        Some(_) if resources.no_memory_limit => {
            Err("it has both a memory_max and no memory limit: choose one".into())
        }
        Some(most) if most < memory_mb => {
            Err(format!("memory_max is {most}: it must be at least memory, which is {memory_mb}"))
        }
        _ => Ok(()),
    }
}

/// The name by which drivers know a signal. Some send SIGINT for any other.
pub(crate) fn signal_name(given: &str) -> Result<String, String> {
    signal::parse(given)?;
    Ok(format!("SIG{}", given.to_ascii_uppercase().trim_start_matches("SIG")))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::job::ReschedulePolicy;

    fn task_of(job: &mut Job) -> &mut Task {
        &mut job.groups[0].tasks[0]
    }

    #[test]
    fn a_job_that_is_built_in_code_is_checked_too() {
        let mut group = Group::new("g", [Task::new("t", "exec", Default::default())]);
        group.count = 2;
        let policy = ReschedulePolicy::default_for(JobKind::Batch);
        group.reschedule = Some(ReschedulePolicy { delay: Duration::from_millis(1), ..policy });
        let valid = Job::new("j", JobKind::Service, [group]);
        assert_eq!(job(&valid), Ok(()));
        let refused = |words: &str, damage: fn(&mut Job)| {
            let mut damaged = valid.clone();
            damage(&mut damaged);
            let error = job(&damaged).unwrap_err();
            assert!(error.contains(words), "{error}");
        };
        refused("job id \"\"", |job| job.id.clear());
        refused("slash", |job| job.namespace = "../a".into());
        refused("control character", |job| job.groups[0].name = "a\n".into());
        refused("two groups", |job| job.groups.push(job.groups[0].clone()));
        refused("one copy", |job| job.kind = JobKind::System);
        refused("unlimited", |job| job.groups[0].reschedule.as_mut().unwrap().unlimited = true);
        refused("operator", |job| job.constraints.push(Constraint::new("a", "~", "b")));
        refused("no driver", |job| task_of(job).driver.clear());
        refused("two actions", |job| task_of(job).actions = vec![Action::new("a", "b"); 2]);
        refused("move it", |job| {
            task_of(job).constraints.push(Constraint::new("", "distinct_hosts", ""));
        });
        refused("sidecar", |job| {
            task_of(job).lifecycle = Some(Lifecycle::new(LifecycleHook::Poststop, true));
        });
    }
}
