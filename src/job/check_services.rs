//! What is wrong with the services of a group and of its tasks, on any node.

use std::collections::BTreeSet;

use super::{
    AddressMode, CheckKind, Group, OnUpdate, Service, ServiceCheck, ServiceProvider, Task, feature,
};

const LONGEST_NAME: usize = 63;
/// The most services of a group with those of its tasks, and the most checks of one service.
const MAX_COUNT: usize = 1000;
const KINDS: [&str; 5] =
    ["api-gateway", "connect-proxy", "ingress-gateway", "mesh-gateway", "terminating-gateway"];
const METHODS: [&str; 9] =
    ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"];

/// Checks every service of `group` and of its tasks.
pub(super) fn all(group: &Group) -> Result<(), String> {
    if group.all_services().count() > MAX_COUNT {
        return Err(format!("a group can have {MAX_COUNT} services: split it"));
    }
    let of_tasks = group.tasks.iter().map(|task| (Some(task), &task.services));
    for (task, services) in [(None, &group.services)].into_iter().chain(of_tasks) {
        for (index, it) in services.iter().enumerate() {
            service(it, &services[..index], group, task)
                .map_err(|problem| format!("service {:?}: {problem}", it.name))?;
        }
    }
    Ok(())
}

/// Checks a service of `task`, or else of `group`. `earlier` are its owner's other services.
pub(crate) fn service(
    service: &Service,
    earlier: &[Service],
    group: &Group,
    task: Option<&Task>,
) -> Result<(), String> {
    feature::require_jobs()?;
    name(&service.name)?;
    if earlier.len() >= MAX_COUNT || service.checks.len() > MAX_COUNT {
        return Err(format!("the limit is {MAX_COUNT} services, and as many checks in each"));
    }
    if earlier.iter().any(|other| other.name == service.name && other.port == service.port) {
        return Err("two services have this name and port: rename one".into());
    }
    if group.all_services().next().is_some_and(|first| first.provider != service.provider) {
        return Err("the services of a group have one provider: give all the same".into());
    }
    if service.address.is_some() && service.address_mode != AddressMode::Auto {
        return Err("it has both an address and an address_mode: remove one".into());
    }
    if let Some(kind) = service.kind.as_deref().filter(|kind| !KINDS.contains(kind)) {
        return Err(format!("kind is {kind:?}: use one of {}", KINDS.join(", ")));
    }
    if let Some(identity) = &service.identity {
        // The servers make its name from the service's, which may have any character.
        let identity = super::Identity { name: "service".into(), ..identity.clone() };
        identity.check().map_err(|problem| format!("identity: {problem}"))?;
    }
    let owner = Owner { group, task };
    owner.task(service.task.as_deref())?;
    owner.address(service.address_mode, service.port.as_deref())?;
    let mut names = BTreeSet::new();
    for it in &service.checks {
        // Nomad takes two checks of one name in a group's service.
        if !names.insert(&it.name) && task.is_some() {
            return Err(format!("two checks are named {:?}: give each a name", it.name));
        }
        check(it, service, owner).map_err(|problem| format!("check {:?}: {problem}", it.name))?;
    }
    Ok(())
}

/// A name is a label of DNS once its `${...}` are filled in.
fn name(name: &str) -> Result<(), String> {
    let (mut filled, mut rest) = (String::new(), name);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((_, after)) = after.split_once('}')
    {
        filled += before;
        filled += "x";
        rest = after;
    }
    filled += rest;
    let is_valid = (1..=LONGEST_NAME).contains(&filled.len())
        && filled.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && filled.trim_matches('-') == filled;
    match is_valid {
        true => Ok(()),
        false => Err(format!(
            "use a name of 1 to {LONGEST_NAME} letters, digits and dashes, with no dash at an end"
        )),
    }
}

/// The task that has a service, or else the group.
#[derive(Clone, Copy)]
struct Owner<'a> {
    group: &'a Group,
    task: Option<&'a Task>,
}

impl Owner<'_> {
    /// Checks the `task` of a service or a check.
    fn task(self, named: Option<&str>) -> Result<(), String> {
        let Some(named) = named else { return Ok(()) };
        match self.task {
            Some(own) if own.name != named => {
                Err(format!("task is {named:?}, but a task's service can name only its own"))
            }
            None if self.group.tasks.iter().all(|task| task.name != named) => {
                Err(format!("the group has no task {named:?}: correct the name"))
            }
            _ => Ok(()),
        }
    }

    /// As in Nomad, the port of a group's service is looked up only when it is registered.
    fn address(self, mode: AddressMode, port: Option<&str>) -> Result<(), String> {
        let task = match (self.task, mode) {
            (None, AddressMode::Driver) => {
                return Err("a group has no driver: use another address_mode".into());
            }
            (None, _) => return Ok(()),
            (Some(_), AddressMode::Alloc | AddressMode::AllocIpv6) => {
                return Err(format!("address_mode \"{mode}\" is for a group's service: move it"));
            }
            (Some(task), _) => task,
        };
        let Some(port) = port else { return Ok(()) };
        let mut known = self.group.ports.iter().chain(task.resources.ports());
        let is_number = mode == AddressMode::Driver && port.parse::<u16>().is_ok();
        match is_number || known.any(|it| it.label == port) {
            true => Ok(()),
            false => Err(format!(
                "the network has no port {port:?}: add it, or give a number with address_mode \"driver\""
            )),
        }
    }
}

fn check(check: &ServiceCheck, service: &Service, owner: Owner<'_>) -> Result<(), String> {
    if check.interval.is_zero() || check.timeout.is_zero() {
        return Err("its interval and its timeout must be more than 0".into());
    }
    if check.address_mode == Some(AddressMode::Auto) {
        return Err("address_mode \"auto\" is for services: remove it".into());
    }
    owner.task(check.task.as_deref())?;
    if check.kind == CheckKind::Script {
        script(check, owner.task.is_some() || service.task.is_some())?;
    } else {
        let port = check.port.as_deref().or(service.port.as_deref());
        port.ok_or("it needs a port: give it one, or its service")?;
        owner.address(check.address_mode.unwrap_or(AddressMode::Host), port)?;
    }
    if check.kind == CheckKind::Http {
        request(check)?;
    }
    match (check.check_restart, check.on_update) {
        (Some(_), OnUpdate::Ignore) => {
            return Err("it has both check_restart and on_update \"ignore\": remove one".into());
        }
        (Some(restart), OnUpdate::IgnoreWarnings) if !restart.ignore_warnings => {
            return Err("on_update ignores warnings: set ignore_warnings in check_restart".into());
        }
        _ => {}
    }
    match needs_consul(check).filter(|_| service.provider == ServiceProvider::Nomad) {
        Some(what) => Err(format!("{what} needs the provider \"consul\": use that, or remove it")),
        None => Ok(()),
    }
}

fn has_thresholds(check: &ServiceCheck) -> bool {
    check.success_before_passing > 0
        || check.failures_before_critical > 0
        || check.failures_before_warning > 0
}

fn script(check: &ServiceCheck, service_has_task: bool) -> Result<(), String> {
    if check.command.is_empty() {
        return Err("it has no command: add one".into());
    }
    if !service_has_task && check.task.is_none() {
        return Err("it needs a task to run in: set task".into());
    }
    if has_thresholds(check) {
        return Err("a script check counts no successes or failures: remove the threshold".into());
    }
    Ok(())
}

fn request(check: &ServiceCheck) -> Result<(), String> {
    let path = &check.path;
    if path.is_empty() {
        return Err("it needs a path, such as \"/health\"".into());
    }
    let start = path.split(['/', '?', '#']).next().unwrap_or_default();
    if start.contains(':') || path.contains(char::is_control) {
        return Err(format!("path is {path:?}: give only the path and query of a URL"));
    }
    Ok(())
}

/// The first setting of `check` that Nomad's own provider does not take.
fn needs_consul(check: &ServiceCheck) -> Option<&'static str> {
    let is_known = |method: &String| METHODS.iter().any(|it| it.eq_ignore_ascii_case(method));
    let ignores_warnings = check.on_update == OnUpdate::IgnoreWarnings
        || check.check_restart.is_some_and(|restart| restart.ignore_warnings);
    [
        (matches!(check.kind, CheckKind::Grpc | CheckKind::Script), "this type"),
        (has_thresholds(check), "a threshold of successes or failures"),
        (ignores_warnings, "ignore_warnings"),
        (check.address_mode == Some(AddressMode::Driver), "address_mode \"driver\""),
        (check.tls_server_name.is_some(), "tls_server_name"),
        (check.kind == CheckKind::Http && !check.method.iter().all(is_known), "this method"),
    ]
    .into_iter()
    .find_map(|(is_set, what)| is_set.then_some(what))
}
