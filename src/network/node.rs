//! The networks that the node offers to a cluster's servers.

use std::net::IpAddr;

use super::config::{NetworkConfig, bridge_name};
use crate::job::NetworkMode;
use crate::model::ClientSettings;
use crate::sys::address::{DEFAULT_NETWORK, NodeAddress, read_interfaces};

/// One network mode that the node offers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NodeNetwork {
    /// `host`, `bridge` or `cni/NAME`.
    pub(crate) mode: String,
    pub(crate) device: String,
    pub(crate) addresses: Vec<NetworkAddress>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NetworkAddress {
    pub(crate) ip: IpAddr,
    /// `default`, or the name of its `host_network`.
    pub(crate) alias: String,
    /// Those of its `host_network`.
    pub(crate) reserved_ports: String,
}

/// The host's interfaces with their best addresses first, and each mode whose plugins are there.
pub(crate) fn node_networks(settings: &ClientSettings) -> Result<Vec<NodeNetwork>, String> {
    let interfaces = read_interfaces()?;
    let mut networks = Vec::<NodeNetwork>::new();
    let named = settings.host_networks.keys().map(String::as_str);
    for alias in
        std::iter::once(DEFAULT_NETWORK).chain(named.filter(|name| *name != DEFAULT_NETWORK))
    {
        let reserved = settings.host_networks.get(alias).map(|it| it.reserved_ports.to_string());
        // One whose interface is down now is not offered.
        let found = NodeAddress::all_among(&interfaces, settings, alias).unwrap_or_default();
        for NodeAddress { ip, interface: device, .. } in found {
            let reserved_ports = reserved.clone().unwrap_or_default();
            let address = NetworkAddress { ip, alias: alias.into(), reserved_ports };
            match networks.iter_mut().find(|network| network.device == device) {
                Some(network) => network.addresses.push(address),
                None => {
                    let (mode, addresses) = ("host".into(), vec![address]);
                    networks.push(NodeNetwork { mode, device, addresses });
                }
            }
        }
    }
    let files = NetworkConfig::all(settings).into_iter();
    let cni = files.map(|config| (NetworkMode::Cni(config.name), "cni", ""));
    for (mode, fingerprinter, device) in
        cni.chain([(NetworkMode::Bridge, "bridge", bridge_name(settings))])
    {
        let network =
            NodeNetwork { mode: mode.to_string(), device: device.into(), addresses: Vec::new() };
        if settings.runs_fingerprinter(fingerprinter)
            && rustix::process::geteuid().is_root()
            && NetworkConfig::of(&mode, settings).is_ok()
            && !networks.contains(&network)
        {
            networks.push(network);
        }
    }
    Ok(networks)
}
