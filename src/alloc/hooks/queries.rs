//! Answers a template's questions to Nomad's catalog and to Consul.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use crate::alloc::backend::{Backend, ReadError};
use crate::alloc::scope::TaskScope;
use crate::alloc::task_runner::env;
use crate::model::ServiceRegistration;
use crate::template::ConsulResource;
use crate::variables::Identity;
use crate::watch::Subscriber;

/// The registrations, as Nomad's API has them.
pub(super) fn nomad_services(
    scope: &TaskScope,
    task: &Identity,
    name: Option<&str>,
    subscriber: &mut Subscriber,
) -> Result<Option<Arc<Json>>, ReadError> {
    let as_json = |it: &ServiceRegistration| {
        json!({
            "ID": it.id, "ServiceName": it.name, "Namespace": it.namespace, "NodeID": it.node_id,
            "Datacenter": it.datacenter, "JobID": it.job_id, "AllocID": it.alloc_id,
            "Tags": it.tags, "Address": it.address, "Port": it.port,
        })
    };
    let copies =
        scope.shared.backend(&scope.alloc.record()).read_services(task, name, subscriber)?;
    Ok(copies.map(|all| Arc::new(all.iter().map(as_json).collect())))
}

pub(super) fn consul(
    scope: &TaskScope,
    task: &Identity,
    resource: &ConsulResource,
    parameters: &[(&'static str, String)],
    subscriber: &mut Subscriber,
) -> Result<Option<Arc<Json>>, ReadError> {
    let (host, own) = (&scope.shared.host, scope.snapshot());
    let Some(consul) = &host.consul else {
        let backend = &**scope.shared.backend(&own.alloc);
        let answer = in_place_of_consul(scope, backend, task, resource, parameters, subscriber)?;
        return Ok(answer.map(Arc::new));
    };
    let block = own.spec().consul.as_ref().or(own.alloc.spec.group.consul.as_ref());
    consul
        .check_namespace(block.and_then(|it| it.namespace.as_deref()))
        .map_err(ReadError::Refused)?;
    // A local job is the operator's, and can get no token of its own.
    let may_use_agents =
        host.client.use_client_consul_token.unwrap_or(own.alloc.spec.cluster.is_none());
    let token = consul.token_of(&own.assigned().task_id, may_use_agents);
    Ok(consul.query(resource, parameters, token, subscriber)?)
}

/// What Consul would say, on a node that has none.
fn in_place_of_consul(
    scope: &TaskScope,
    backend: &dyn Backend,
    task: &Identity,
    resource: &ConsulResource,
    parameters: &[(&str, String)],
    subscriber: &mut Subscriber,
) -> Result<Option<Json>, ReadError> {
    let no_consul =
        || ReadError::Refused("it needs Consul: add a consul block to the agent file".into());
    let node = env::properties(&scope.shared, &scope.shared.node());
    let property = |name: &str| node.get(name).map_or("", String::as_str);
    let is_local = |(name, value): &(&str, String)| match *name {
        "dc" => value == property("node.datacenter"),
        other => matches!(other, "passing" | "near"),
    };
    if !backend.stands_in_for_consul() || !parameters.iter().all(is_local) {
        return Err(no_consul());
    }
    let name = match resource {
        ConsulResource::Service(name) => Some(name.as_str()),
        ConsulResource::Services => None,
        _ => return Err(no_consul()),
    };
    let Some(copies) = backend.read_services(task, name, subscriber)? else { return Ok(None) };
    if name.is_none() {
        let mut tags = BTreeMap::<_, Vec<_>>::new();
        for copy in copies {
            tags.entry(copy.name).or_default().extend(copy.tags);
        }
        return Ok(Some(json!(tags)));
    }
    // Otherwise a restart of the host would take healthy copies out of the file, and put them back.
    if copies.iter().flat_map(|copy| &copy.checks).any(|check| check.is_recovering) {
        return Ok(None);
    }
    let meta = node.iter().filter_map(|(name, value)| Some((name.strip_prefix("meta.")?, value)));
    let own_node = json!({
        "ID": property("node.unique.id"), "Node": property("node.unique.name"),
        "Address": property("attr.unique.network.ip-address"), "Meta": BTreeMap::from_iter(meta),
    });
    let only_passing = parameters.iter().any(|(name, _)| *name == "passing");
    let wanted = copies.iter().filter(|copy| copy.is_healthy() || !only_passing);
    Ok(Some(wanted.map(|copy| health_entry(&own_node, copy)).collect()))
}

fn health_entry(node: &Json, copy: &ServiceRegistration) -> Json {
    let checks = copy.checks.iter().map(|check| {
        json!({
            "Node": node["Node"], "CheckID": check.id, "Name": check.check,
            "Status": check.status.consul_name(), "Output": check.output, "ServiceID": copy.id,
            "ServiceName": copy.name, "ServiceTags": copy.tags,
        })
    });
    let service = json!({
        "ID": copy.id, "Service": copy.name, "Tags": copy.tags, "Meta": copy.meta,
        "Address": copy.address, "Port": copy.port, "Weights": { "Passing": 1, "Warning": 1 },
    });
    json!({ "Node": node, "Service": service, "Checks": Json::from_iter(checks) })
}
