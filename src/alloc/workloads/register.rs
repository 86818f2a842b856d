//! Makes a catalog hold what a group or a task says now.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{at, select};

use super::checks::Reporter;
use crate::alloc::backend::Workload as IdentityOf;
use crate::alloc::record::AllocRecord;
use crate::alloc::scope::TaskScope;
use crate::alloc::service_state::{Owner, Service, ServiceState};
use crate::alloc::shared::Shared;
use crate::alloc::task_runner::env::{self, GroupEnv};
use crate::alloc::task_runner::handle;
use crate::alloc::task_runner::interpolate::{self, Map};
use crate::alloc::view::AllocEntry;
use crate::consul::{Login, Registration};
use crate::job::{self, ServiceProvider};
use crate::model::ServiceRegistration;
use crate::plugin::{Cancel, PluginError};
use crate::services::{Networks, Resolved, Workload};
use crate::sys::thread::lock;

/// How long a stop waits for a catalog to confirm a withdrawal.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(5);

/// An owner's services as its job has them.
pub(super) fn written(record: &AllocRecord, owner: Owner) -> &[job::Service] {
    let group = &record.spec.group;
    owner.map_or(&group.services, |index| &group.tasks[index].services)
}

fn workload_name(record: &AllocRecord, owner: Owner) -> String {
    let group = &record.spec.group;
    owner.map_or_else(|| format!("group-{}", group.name), |index| group.tasks[index].name.clone())
}

/// Does nothing if the owner's services are registered. With `is_recovering`, an earlier host has run
/// their checks.
pub(in crate::alloc) fn register(
    shared: &Arc<Shared>,
    alloc: &Arc<AllocEntry>,
    owner: Owner,
    is_recovering: bool,
) -> Result<(), PluginError> {
    let state = &mut *lock(&alloc.services);
    match state.owners.contains_key(&owner) {
        true => Ok(()),
        false => apply(&Reporter::new(shared, alloc, owner), shared, alloc, state, is_recovering),
    }
}

/// Follows an update in place. An owner whose new services cannot be registered keeps the old ones.
pub(in crate::alloc) fn update(
    shared: &Arc<Shared>,
    alloc: &Arc<AllocEntry>,
) -> Result<(), PluginError> {
    let state = &mut *lock(&alloc.services);
    let owners = Vec::from_iter(state.owners.keys().copied());
    let each = |owner| apply(&Reporter::new(shared, alloc, owner), shared, alloc, state, false);
    owners.into_iter().map(each).fold(Ok(()), Result::and)
}

/// Each token is cancelled when a catalog has been told.
pub(in crate::alloc) fn withdraw(shared: &Shared, alloc: &AllocEntry, owner: Owner) -> Vec<Cancel> {
    let (record, state) = (alloc.record(), &mut *lock(&alloc.services));
    let services = state.owners.remove(&owner).unwrap_or_default();
    let key = format!("{}/{}", alloc.id, workload_name(&record, owner));
    let mut tokens = Vec::new();
    if services.iter().any(|service| !service.is_in_consul) {
        tokens.push(shared.backend(&record).set_services(&key, Vec::new()));
    }
    if let Some(consul) =
        shared.host.consul.as_ref().filter(|_| services.iter().any(|it| it.is_in_consul))
    {
        tokens.push(consul.set_services(&key, Vec::new()));
    }
    if !services.is_empty() {
        super::checks::announce(shared, alloc);
    }
    tokens
}

pub(in crate::alloc) fn wait_for_withdrawal(tokens: &[Cancel], cancel: &Cancel) {
    let deadline = Instant::now() + WITHDRAWAL_TIMEOUT;
    for token in tokens {
        select! {
            recv(token.channel()) -> _ => {}
            recv(cancel.channel()) -> _ => return,
            recv(at(deadline)) -> _ => return,
        }
    }
}

/// Fills in an owner's services. Also returns the node's properties.
fn resolve(
    shared: &Arc<Shared>,
    alloc: &Arc<AllocEntry>,
    record: &AllocRecord,
    owner: Owner,
) -> Result<(Vec<Resolved>, Map), PluginError> {
    if written(record, owner).is_empty() {
        return Ok(Default::default());
    }
    let task = alloc.snapshot(owner.unwrap_or(0));
    let (of_group, mut of_tasks) = task.ports_by_owner();
    let mut networks = Networks::default();
    if let Some(network) = alloc.network() {
        networks.alloc_ipv4.clone_from(&network.address);
        networks.alloc_ipv6.clone_from(&network.address_ipv6);
    }
    let (variables, properties) = match owner {
        Some(index) => {
            networks.own_ports = of_tasks.swap_remove(index);
            networks.other_ports = of_group;
            networks.driver.clone_from(&task.record.network);
            let scope = TaskScope { shared: shared.clone(), alloc: alloc.clone(), index };
            (handle::unpack(&scope).0.config.env, env::properties(shared, &shared.node()))
        }
        None => {
            networks.own_ports = of_group;
            let GroupEnv { env, properties } = GroupEnv::new(shared, &task, &Map::new())?;
            (env, properties)
        }
    };
    let workload = Workload {
        alloc_id: &alloc.id,
        name: &workload_name(record, owner),
        is_canary: record.spec.is_canary,
        networks,
        fill: &|text| interpolate::fill(text, &variables, &properties),
    };
    // As in a catalog, the last of two services with one id counts.
    let by_id =
        written(record, owner).iter().map(|it| workload.resolve(it).map(|it| (it.id.clone(), it)));
    let by_id: Result<BTreeMap<_, _>, _> = by_id.collect();
    Ok((by_id.map_err(PluginError::invalid)?.into_values().collect(), properties))
}

fn apply(
    reporter: &Reporter,
    shared: &Arc<Shared>,
    alloc: &Arc<AllocEntry>,
    state: &mut ServiceState,
    is_recovering: bool,
) -> Result<(), PluginError> {
    let (record, owner) = (alloc.record(), reporter.owner);
    let (resolved, node) = resolve(shared, alloc, &record, owner)?;
    let old = state.owners.get(&owner).map_or(&[][..], Vec::as_slice);
    if old.iter().map(|service| &service.resolved).eq(&resolved) {
        state.owners.entry(owner).or_default();
        return Ok(());
    }
    let had = [false, true].map(|place| old.iter().any(|service| service.is_in_consul == place));
    let places = resolved.iter().map(|service| is_for_consul(shared, &record, owner, service));
    let places = places.collect::<Result<Vec<_>, _>>().map_err(PluginError::invalid)?;
    let services = reporter.attach_checks(
        shared,
        &record,
        state,
        resolved.into_iter().zip(places),
        is_recovering,
    )?;

    let key = format!("{}/{}", alloc.id, workload_name(&record, owner));
    let (in_consul, in_backend): (Vec<_>, Vec<_>) = services.iter().partition(|it| it.is_in_consul);
    if had[0] || !in_backend.is_empty() {
        let all = in_backend.iter().map(|service| registration(&record, &node, service));
        shared.backend(&record).set_services(&key, all.collect());
    }
    if let Some(consul) = shared.host.consul.as_ref().filter(|_| had[1] || !in_consul.is_empty()) {
        let each = |service: &&Service| {
            let login = login(shared, &record, &service.resolved);
            Registration::new(&service.resolved, login, reporter.consul_listener(service))
        };
        consul.set_services(&key, in_consul.iter().map(each).collect());
    }
    state.names.extend(services.iter().map(|service| service.resolved.spec.name.clone()));
    state.owners.insert(owner, services);
    super::checks::announce(shared, alloc);
    Ok(())
}

fn is_for_consul(
    shared: &Shared,
    record: &AllocRecord,
    owner: Owner,
    service: &Resolved,
) -> Result<bool, String> {
    let group = &record.spec.group;
    let block =
        owner.and_then(|index| group.tasks[index].consul.as_ref()).or(group.consul.as_ref());
    match (service.spec.provider, &shared.host.consul) {
        (ServiceProvider::Nomad, _) => Ok(false),
        (_, Some(consul)) => {
            consul.check_namespace(block.and_then(|it| it.namespace.as_deref())).map(|()| true)
        }
        (_, None) if shared.backend(record).stands_in_for_consul() => Ok(false),
        (_, None) => Err(format!(
            "service {:?} needs Consul: add a consul block to the node's agent file, or set provider = \"nomad\"",
            service.written_name
        )),
    }
}

fn registration(record: &AllocRecord, node: &Map, service: &Service) -> ServiceRegistration {
    let Resolved { id, spec, endpoint, .. } = &service.resolved;
    let property = |name: &str| node.get(name).cloned().unwrap_or_default();
    // Consul gives a service with no address that of its node.
    let is_nodes = endpoint.host.is_empty() && spec.provider == ServiceProvider::Consul;
    ServiceRegistration {
        id: id.clone(),
        name: spec.name.clone(),
        namespace: record.spec.job.id.namespace.clone(),
        node_id: property("node.unique.id"),
        datacenter: property("node.datacenter"),
        job_id: record.spec.job.id.id.clone(),
        alloc_id: record.id.clone(),
        tags: spec.tags.clone(),
        meta: spec.meta.clone(),
        address: if is_nodes {
            property("attr.unique.network.ip-address")
        } else {
            endpoint.host.clone()
        },
        port: endpoint.port,
        checks: service.checks.iter().map(|check| check.result.clone()).collect(),
    }
}

fn login(shared: &Shared, record: &Arc<AllocRecord>, service: &Resolved) -> Option<Login> {
    let identity = service.spec.identity.as_ref()?.name.clone();
    let (backend, record, name) =
        (shared.backend(record).clone(), record.clone(), service.written_name.clone());
    let filled = service.spec.name.clone();
    Some(Arc::new(move || {
        backend.login_token(&record, IdentityOf::Service(&name, &filled), &identity)
    }))
}
