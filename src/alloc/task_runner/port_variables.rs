//! The variables that tell a task its own ports, its group's, and those of the other tasks.
//!
//! `driver` is what the driver reported of a task that has started.

use std::net::SocketAddr;

use super::interpolate::Map;
use crate::alloc::snapshot::TaskSnapshot;
use crate::model::{AllocNetwork, PortMapping, TaskNetwork};

fn setter(env: &mut Map) -> impl FnMut(&str, &str, &dyn ToString) {
    |name, label, value| _ = env.insert(format!("NOMAD_{name}_{label}"), value.to_string())
}

/// For the ports in the `resources` of `task`, and of the other tasks.
pub(super) fn of_tasks(task: &TaskSnapshot, driver: Option<&TaskNetwork>) -> Map {
    let mut env = Map::new();
    let mut set = setter(&mut env);
    let (_, of_tasks) = task.ports_by_owner();
    for port in &of_tasks[task.index] {
        set("ADDR", &port.label, &address(&port.host_ip, port.value));
        set("IP", &port.label, &port.host_ip);
        set("PORT", &port.label, &inside(port, driver));
        set("HOST_PORT", &port.label, &port.value);
    }
    for (index, other) in task.alloc.spec.group.tasks.iter().enumerate() {
        for port in of_tasks[index].iter().filter(|_| index != task.index) {
            let label = format!("{}_{}", other.name, port.label);
            set("ADDR", &label, &address(&port.host_ip, port.value));
            set("IP", &label, &port.host_ip);
            set("PORT", &label, &port.value);
        }
    }
    drop(set);
    env
}

/// For the ports of the group, whose own network is `own`.
pub(super) fn of_group(
    task: &TaskSnapshot,
    own: Option<&AllocNetwork>,
    driver: Option<&TaskNetwork>,
) -> Map {
    let mut env = Map::new();
    let mut set = setter(&mut env);
    for port in &task.ports_by_owner().0 {
        set("ADDR", &port.label, &address(&port.host_ip, port.value));
        set("HOST_ADDR", &port.label, &address(&port.host_ip, port.value));
        set("IP", &port.label, &port.host_ip);
        set("HOST_IP", &port.label, &port.host_ip);
        set("PORT", &port.label, &inside(port, driver));
        set("ALLOC_PORT", &port.label, &inside(port, driver));
        set("HOST_PORT", &port.label, &port.value);
        if let Some(own) = own {
            set("ALLOC_INTERFACE", &port.label, &own.interface);
            set("ALLOC_IP", &port.label, &own.address);
            set("ALLOC_ADDR", &port.label, &address(&own.address, inside(port, None)));
        }
    }
    drop(set);
    env
}

fn inside(port: &PortMapping, driver: Option<&TaskNetwork>) -> i32 {
    let mapped = driver.and_then(|network| network.port_map.get(&port.label));
    mapped.copied().or(Some(port.to)).filter(|&to| to > 0).unwrap_or(port.value)
}

fn address(ip: &str, port: i32) -> String {
    ip.parse().map(|ip| SocketAddr::new(ip, port as u16).to_string()).unwrap_or_default()
}
