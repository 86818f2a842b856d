//! Reads the `service` and `consul` blocks of a group or a task.

use std::collections::BTreeMap;
use std::time::Duration;

use super::blocks::{at_most_one, choice, flag, required_text, single};
use super::{keys, tokens};
use crate::config::cursor::Parsed;
use crate::config::section::Section;
use crate::job::{
    AddressMode, CheckKind, CheckRestart, Consul, Group, InitialStatus, OnUpdate, Service,
    ServiceCheck, ServiceProvider, ServiceWeights, check_services,
};

const ANY: i64 = i32::MAX as i64;
/// Nomad's least interval and timeout. A check that is built in code may be quicker.
const MIN_TIME: Duration = Duration::from_secs(1);

pub(super) fn consul(parent: Section<'_>) -> Parsed<Option<Consul>> {
    let Some(block) = single(parent, "consul", &keys::CONSUL)? else { return Ok(None) };
    Ok(Some(Consul {
        cluster: block.text("cluster")?.unwrap_or(Consul::default().cluster),
        namespace: block.text("namespace")?,
        partition: block.text("partition")?,
    }))
}

/// Adds the services in `parent` to the task of `group` at `task_index`, or else to the group.
pub(super) fn add_all(
    group: &mut Group,
    task_index: Option<usize>,
    parent: Section<'_>,
    job_name: &str,
) -> Parsed<()> {
    for block in parent.blocks("service")? {
        let task = task_index.map(|index| &group.tasks[index]);
        let task_name = task.map(|task| task.name.as_str());
        let service = service(block, name(block, job_name, &group.name, task_name)?, task_name)?;
        let earlier = task.map_or(&group.services, |task| &task.services);
        check_services::service(&service, earlier, group, task).map_err(|problem| {
            block.node.place.error(format!("service {:?}: {problem}", service.name))
        })?;
        match task_index {
            Some(index) => group.tasks[index].services.push(service),
            None => group.services.push(service),
        }
    }
    Ok(())
}

fn name(block: Section<'_>, job: &str, group: &str, task: Option<&str>) -> Parsed<String> {
    let Some(name) = block.text("name")? else {
        return Ok(Vec::from_iter([job, group].into_iter().chain(task)).join("-"));
    };
    let task = task.unwrap_or("group");
    let name = name.replace("${BASE}", "${JOB}-${TASKGROUP}-${TASK}");
    Ok(name.replace("${JOB}", job).replace("${TASKGROUP}", group).replace("${TASK}", task))
}

/// `owner` is the task that has the block.
fn service(block: Section<'_>, name: String, owner: Option<&str>) -> Parsed<Service> {
    keys::SERVICE.only(block)?;
    let mut it = Service::new(name);
    it.provider = choice(block, "provider", ServiceProvider::NAMES)?.unwrap_or(it.provider);
    it.port = block.text("port")?;
    it.address = block.text("address")?;
    it.address_mode = choice(block, "address_mode", AddressMode::NAMES)?.unwrap_or(it.address_mode);
    it.tags = block.texts("tags")?.unwrap_or_default();
    it.canary_tags = block.texts("canary_tags")?.unwrap_or_default();
    it.meta = block.map("meta")?;
    it.canary_meta = block.map("canary_meta")?;
    it.tagged_addresses = block.map("tagged_addresses")?;
    it.enable_tag_override = flag(block, "enable_tag_override")?;
    it.on_update = choice(block, "on_update", OnUpdate::NAMES)?.unwrap_or(it.on_update);
    it.task = block.text("task")?.filter(|task| Some(task.as_str()) != owner);
    it.cluster = block.text("cluster")?.filter(|cluster| cluster != "default");
    it.kind = block.text("kind")?;
    if let Some(weights) = single(block, "weights", &keys::WEIGHTS)? {
        let weight = |key| weights.number(key, 0, ANY).map(|it| it.unwrap_or(0u32).max(1));
        it.weights = Some(ServiceWeights::new(weight("passing")?, weight("warning")?));
    }
    if let Some(identity) = at_most_one(block, "identity")? {
        // A cluster's servers give it a name of their own.
        it.identity = Some(tokens::identity(identity, "consul-service")?);
    }
    let restart = check_restart(block, None)?;
    for check_block in block.blocks("check")? {
        let mut check = check(check_block, &it)?;
        check.task.take_if(|task| Some(task.as_str()) == owner.or(it.task.as_deref()));
        check.check_restart = check_restart(check_block, restart)?;
        it.checks.push(check);
    }
    Ok(it)
}

fn check(block: Section<'_>, service: &Service) -> Parsed<ServiceCheck> {
    keys::CHECK.only(block)?;
    if flag(block, "expose")? {
        let error = block.error("expose", "Consul Connect is not supported");
        return Err(error.with_help("remove it"));
    }
    let time = |key| match block.duration(key)? {
        None => Err(block.missing(key)),
        Some(time) if time < MIN_TIME => Err(block.error(key, "expected 1s at least")),
        Some(time) => Ok(time),
    };
    let text = |key| block.text(key).map(Option::unwrap_or_default);
    let count = |key| block.number::<u32>(key, 0, ANY).map(Option::unwrap_or_default);
    let name = block.text("name")?.unwrap_or_else(|| format!("service: {:?} check", service.name));
    let mut it = ServiceCheck::new(name, kind(block)?, time("interval")?, time("timeout")?);
    it.port = block.text("port")?;
    it.address_mode = choice(block, "address_mode", AddressMode::NAMES)?;
    it.path = text("path")?;
    // As in Nomad, only an HTTP check reads it.
    it.https = it.kind == CheckKind::Http && is_https(block)?;
    it.method = block.text("method")?;
    it.headers = headers(block)?;
    it.body = text("body")?;
    it.tls_server_name = block.text("tls_server_name")?;
    it.tls_skip_verify = flag(block, "tls_skip_verify")?;
    it.grpc_service = text("grpc_service")?;
    it.grpc_use_tls = flag(block, "grpc_use_tls")?;
    it.command = text("command")?;
    it.args = block.texts("args")?.unwrap_or_default();
    it.task = block.text("task")?;
    it.initial_status = choice(block, "initial_status", InitialStatus::NAMES)?;
    it.success_before_passing = count("success_before_passing")?;
    it.failures_before_critical = count("failures_before_critical")?;
    it.failures_before_warning = count("failures_before_warning")?;
    it.on_update = choice(block, "on_update", OnUpdate::NAMES)?.unwrap_or(service.on_update);
    it.notes = text("notes")?;
    Ok(it)
}

/// Nomad takes a check's type in any case.
fn kind(check: Section<'_>) -> Parsed<CheckKind> {
    let written = required_text(check, "type")?;
    match CheckKind::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&written)) {
        Some((_, kind)) => Ok(*kind),
        None => choice(check, "type", CheckKind::NAMES)?.ok_or_else(|| check.missing("type")),
    }
}

fn is_https(check: Section<'_>) -> Parsed<bool> {
    match check.text("protocol")?.map(|it| it.to_lowercase()).as_deref() {
        None | Some("http") => Ok(false),
        Some("https") => Ok(true),
        Some(other) => {
            Err(check.error("protocol", format!("expected http or https, found {other:?}")))
        }
    }
}

fn headers(check: Section<'_>) -> Parsed<BTreeMap<String, Vec<String>>> {
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for block in check.blocks("header")? {
        for entry in block.node.entries() {
            let values = block.texts(&entry.key)?.unwrap_or_default();
            headers.entry(entry.key.clone()).or_default().extend(values);
        }
    }
    Ok(headers)
}

/// `inherited`, with what the block in `parent` sets. As in Nomad, 0 and `false` set nothing.
fn check_restart(
    parent: Section<'_>,
    inherited: Option<CheckRestart>,
) -> Parsed<Option<CheckRestart>> {
    let Some(block) = single(parent, "check_restart", &keys::CHECK_RESTART)? else {
        return Ok(inherited);
    };
    let mut it = inherited.unwrap_or(CheckRestart::new(0));
    it.limit = block.number("limit", 0, ANY)?.filter(|limit| *limit > 0).unwrap_or(it.limit);
    it.grace = block.duration("grace")?.unwrap_or(it.grace);
    it.ignore_warnings |= flag(block, "ignore_warnings")?;
    Ok(Some(it))
}
