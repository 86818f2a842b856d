//! Reads the `network` of a group, and that of a task's `resources`.

use std::collections::BTreeSet;

use super::blocks::{flag, refuse, single, unique};
use super::keys;
use crate::config::cursor::Parsed;
use crate::config::section::Section;
use crate::job::{Network, NetworkDns, NetworkMode, Port};
use crate::model::sort;

pub(super) fn of_group(group: Section<'_>) -> Parsed<(Network, Vec<Port>)> {
    let Some(block) = single(group, "network", &keys::NETWORK)? else {
        return Ok(Default::default());
    };
    let cni = single(block, "cni", &keys::CNI)?;
    let network = Network {
        mode: mode(block)?,
        hostname: block.text("hostname")?,
        dns: dns(block)?,
        cni_args: cni.map(|cni| cni.map("args")).transpose()?.unwrap_or_default(),
    };
    let ports = ports(block)?;
    network.check(&ports).map_err(|problem| refuse(block, problem))?;
    Ok((network, ports))
}

/// As in Nomad, the `mode` of this older form has no effect, and neither has a port's `to`.
pub(super) fn of_task(resources: Section<'_>) -> Parsed<Option<Vec<Port>>> {
    let Some(network) = single(resources, "network", &keys::TASK_NETWORK)? else { return Ok(None) };
    Ok(Some(ports(network)?.into_iter().map(|port| Port { to: None, ..port }).collect()))
}

fn mode(network: Section<'_>) -> Parsed<NetworkMode> {
    if let Some(name) = network.text("mode")?.as_deref().and_then(|it| it.strip_prefix("cni/")) {
        return Ok(NetworkMode::Cni(name.to_owned()));
    }
    Ok(match network.one_of("mode", &["host", "none", "bridge", "cni/NAME"])?.as_deref() {
        Some("none") => NetworkMode::None,
        Some("bridge") => NetworkMode::Bridge,
        _ => NetworkMode::Host,
    })
}

/// An empty block is as good as none.
fn dns(network: Section<'_>) -> Parsed<Option<NetworkDns>> {
    let Some(block) = single(network, "dns", &keys::DNS)? else { return Ok(None) };
    let dns = NetworkDns {
        servers: block.texts("servers")?.unwrap_or_default(),
        searches: block.texts("searches")?.unwrap_or_default(),
        options: block.texts("options")?.unwrap_or_default(),
    };
    Ok(Some(dns).filter(|dns| *dns != NetworkDns::default()))
}

/// In the order of their labels.
fn ports(network: Section<'_>) -> Parsed<Vec<Port>> {
    let (mut ports, mut labels, mut taken) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (label, block) in network.labelled("port")? {
        keys::PORT.only(block)?;
        let mut port = Port::new(unique(&mut labels, "port", label)?);
        port.host_network = block.text("host_network")?.filter(|name| name != "default");
        port.ignore_collision = flag(block, "ignore_collision")?;
        port.fixed = block.number("static", 0, 65535)?.filter(|port| *port > 0);
        // Nomad's -1 means the same as the host's port.
        port.to = block
            .number::<i64>("to", -1, 65535)?
            .and_then(|to| u16::try_from(to).ok())
            .filter(|to| *to > 0);
        if port.fixed.is_some_and(|fixed| !taken.insert((port.host_network.clone(), fixed))) {
            return Err(block.error("static", "another port of this group has that number"));
        }
        ports.push(port);
    }
    sort::by(&mut ports, |a, b| a.label.cmp(&b.label));
    Ok(ports)
}
