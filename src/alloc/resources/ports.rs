//! Gives a group its ports on the host's networks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;

use crate::alloc::record::AllocRecord;
use crate::alloc::shared::Shared;
use crate::alloc::task_runner::{env, interpolate};
use crate::job::{Group, Port};
use crate::model::PortMapping;
use crate::sys::address::{DEFAULT_NETWORK, NodeAddress, read_interfaces};

/// Stands for every address.
const ANYWHERE: &str = "*";

/// The ports in use, each with where it is in use: addresses, [`DEFAULT_NETWORK`] or [`ANYWHERE`].
#[derive(Default)]
pub(super) struct PortsInUse(BTreeMap<i32, BTreeSet<String>>);

impl PortsInUse {
    pub(super) fn add_alloc(&mut self, alloc: &AllocRecord) {
        for (wanted, port) in alloc.spec.group.all_ports().zip(&alloc.ports) {
            self.add(wanted, port);
        }
    }

    /// For ports whose addresses are not known.
    pub(super) fn add_everywhere(&mut self, ports: &[PortMapping]) {
        for port in ports {
            self.0.entry(port.value).or_default().insert(ANYWHERE.into());
        }
    }

    /// The default network counts by its name too, since its address may change under a task.
    fn add(&mut self, wanted: &Port, port: &PortMapping) {
        let places = self.0.entry(port.value).or_default();
        places.insert(port.host_ip.clone());
        places.extend(is_default(wanted).then(|| DEFAULT_NETWORK.into()));
    }

    fn has(&self, wanted: &Port, number: u16, ip: IpAddr) -> bool {
        self.0.get(&number.into()).is_some_and(|places| {
            places.contains(ANYWHERE)
                || places.contains(&ip.to_string())
                || is_default(wanted) && places.contains(DEFAULT_NETWORK)
        })
    }
}

fn is_default(port: &Port) -> bool {
    port.host_network.as_deref().is_none_or(|name| name == DEFAULT_NETWORK)
}

/// The addresses of the host networks, each read at most once.
pub(super) struct HostNetworks<'a> {
    shared: &'a Shared,
    /// By the name that a job has written.
    found: BTreeMap<String, Vec<NodeAddress<'a>>>,
}

impl<'a> HostNetworks<'a> {
    pub(super) fn new(shared: &'a Shared) -> Self {
        Self { shared, found: BTreeMap::new() }
    }

    /// Where `port` can be, the best address first. The default network has only the node's own.
    fn of(&mut self, port: &Port) -> Result<&[NodeAddress<'a>], String> {
        let written = port.host_network.as_deref().unwrap_or(DEFAULT_NETWORK);
        if !self.found.contains_key(written) {
            let name = match written.contains("${") {
                true => {
                    let node = env::properties(self.shared, &self.shared.node());
                    interpolate::fill(written, &BTreeMap::new(), &node)?
                }
                false => written.into(),
            };
            let settings = &self.shared.host.client;
            let mut addresses = NodeAddress::all_among(&read_interfaces()?, settings, &name)?;
            addresses.truncate(if name == DEFAULT_NETWORK { 1 } else { usize::MAX });
            self.found.insert(written.into(), addresses);
        }
        Ok(&self.found[written])
    }

    /// Chooses the addresses and numbers of the group's ports, and adds them to `taken`.
    pub(super) fn assign(
        &mut self,
        group: &Group,
        taken: &mut PortsInUse,
    ) -> Result<Vec<PortMapping>, String> {
        let dynamic = self.shared.host.client.dynamic_ports();
        let mut ports = vec![PortMapping::default(); group.all_ports().count()];
        // The static ones come first, so that no dynamic one takes their numbers.
        for is_static in [true, false] {
            for (wanted, port) in group.all_ports().zip(&mut ports) {
                if wanted.fixed.is_some() == is_static {
                    let addresses =
                        self.of(wanted).map_err(|why| format!("port {:?}: {why}", wanted.label))?;
                    *port = choose(wanted, addresses, dynamic.clone(), taken)?;
                }
            }
        }
        Ok(ports)
    }
}

/// The address of each of the allocation's ports now, since the machine may have got others. A port
/// keeps the address that its network still has, and the one that a cluster's servers have chosen.
pub(in crate::alloc) fn current_host_ips(
    shared: &Shared,
    alloc: &AllocRecord,
) -> Result<Vec<String>, String> {
    let mut networks = HostNetworks::new(shared);
    let current = |(wanted, port): (&Port, &PortMapping)| {
        if alloc.spec.cluster.is_some() {
            return Ok(port.host_ip.clone());
        }
        let ips: Vec<_> = networks.of(wanted)?.iter().map(|it| it.ip.to_string()).collect();
        Ok(if ips.contains(&port.host_ip) { &port.host_ip } else { &ips[0] }.clone())
    };
    alloc.spec.group.all_ports().zip(&alloc.ports).map(current).collect()
}

fn is_reserved(address: &NodeAddress<'_>, number: u16) -> bool {
    address.reserved_ports.iter().any(|it| it.contains(number.into()))
}

fn choose(
    wanted: &Port,
    addresses: &[NodeAddress<'_>],
    dynamic: RangeInclusive<u16>,
    taken: &mut PortsInUse,
) -> Result<PortMapping, String> {
    let label = &wanted.label;
    let (ip, number) = match wanted.fixed {
        Some(fixed) => {
            let mut allowed = addresses.iter().filter(|it| !is_reserved(it, fixed)).peekable();
            if allowed.peek().is_none() {
                return Err(format!(
                    "port {label:?} needs {fixed}, which the agent's reserved_ports keeps from tasks: choose another, or leave out static"
                ));
            }
            let free =
                allowed.find(|it| wanted.ignore_collision || !taken.has(wanted, fixed, it.ip));
            free.map(|address| (address.ip, fixed)).ok_or_else(|| {
                format!(
                    "port {label:?} needs {fixed}, which another task has: stop that task, or leave out static"
                )
            })?
        }
        None => {
            let (address, (min, max)) = (&addresses[0], dynamic.clone().into_inner());
            free_number(address, dynamic, taken).map(|it| (address.ip, it)).ok_or_else(|| {
                format!(
                    "no port from {min} to {max} is free at {} for {label:?}: stop a task, or raise max_dynamic_port",
                    address.ip
                )
            })?
        }
    };
    let (to, host_ip) = (wanted.to.map_or(0, i32::from), ip.to_string());
    let port = PortMapping { label: label.clone(), value: number.into(), to, host_ip };
    taken.add(wanted, &port);
    Ok(port)
}

/// A number that no task has at any address, since a task may listen on all of them.
fn free_number(
    address: &NodeAddress<'_>,
    dynamic: RangeInclusive<u16>,
    taken: &PortsInUse,
) -> Option<u16> {
    let skipped = crate::sys::random() as usize % dynamic.len();
    // A link-local address cannot be bound without its interface, so all of them are tried.
    let tried = match address.ip {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => Ipv6Addr::UNSPECIFIED.into(),
        other => other,
    };
    dynamic.clone().skip(skipped).chain(dynamic.take(skipped)).find(|&number| {
        !taken.0.contains_key(&number.into())
            && !is_reserved(address, number)
            && TcpListener::bind((tried, number)).is_ok()
            && UdpSocket::bind((tried, number)).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_port_is_given_twice() {
        let (reserved, last) = ("22,31981-31989".parse().unwrap(), 32_000);
        let at = |ip: [u8; 4]| NodeAddress {
            ip: ip.into(),
            interface: "lo".into(),
            reserved_ports: vec![&reserved],
        };
        let (here, mut taken) = ([at([127, 0, 0, 1]), at([127, 0, 0, 2])], PortsInUse::default());
        let others = (0..last - 20).filter(|&number| number != 8080);
        taken.add_everywhere(&Vec::from_iter(
            others.map(|value| PortMapping { value, ..Default::default() }),
        ));
        let mut choose = |port: &Port| choose(port, &here, 20_000..=32_000, &mut taken);

        let fixed = |number| Port { fixed: Some(number), ..Port::new("web") };
        assert!(choose(&fixed(22)).unwrap_err().contains("reserved_ports"));
        assert_eq!(choose(&fixed(8080)).unwrap().value, 8080);
        assert!(choose(&fixed(8080)).unwrap_err().contains("another task"));
        let named = Port { host_network: Some("two".into()), ..fixed(8080) };
        assert_eq!(choose(&named).unwrap().host_ip, "127.0.0.2");
        assert!(choose(&named).unwrap_err().contains("another task"));
        assert_eq!(choose(&Port { ignore_collision: true, ..named }).unwrap().host_ip, "127.0.0.1");

        let given: Vec<_> =
            std::iter::from_fn(|| choose(&Port::new("any")).ok()).map(|it| it.value).collect();
        assert_eq!(BTreeSet::from_iter(&given).len(), given.len());
        assert!(
            !given.is_empty() && given.iter().all(|&it| it == last - 20 || it >= last - 10),
            "{given:?}"
        );
        assert!(choose(&Port::new("any")).unwrap_err().contains("max_dynamic_port"));
    }
}
