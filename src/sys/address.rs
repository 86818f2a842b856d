//! Chooses the node's addresses, on which its tasks get their ports.

use std::net::{IpAddr, Ipv4Addr};

use super::interface::{Address, Interfaces};
use super::sockaddr;
use crate::model::{ClientSettings, HostNetwork, IdSet};

/// The host network of a port that names none.
pub(crate) const DEFAULT_NETWORK: &str = "default";

/// One of the node's addresses, and the ports there that no task may have.
#[derive(Debug)]
pub(crate) struct NodeAddress<'a> {
    pub(crate) ip: IpAddr,
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    pub(crate) interface: String,
    pub(crate) reserved_ports: Vec<&'a IdSet>,
}

impl<'a> NodeAddress<'a> {
    /// The address as it is now. An error names the setting that no address fits.
    pub(crate) fn find(settings: &'a ClientSettings) -> Result<Self, String> {
        Self::among(&read_interfaces()?, settings)
    }

    fn among(interfaces: &Interfaces, settings: &'a ClientSettings) -> Result<Self, String> {
        Ok(Self::all_among(interfaces, settings, DEFAULT_NETWORK)?.swap_remove(0))
    }

    /// The addresses of the host network `name`, the best first. There is at least one.
    pub(crate) fn all_among(
        interfaces: &Interfaces,
        settings: &'a ClientSettings,
        name: &str,
    ) -> Result<Vec<Self>, String> {
        let named = |interface: &String| HostNetwork {
            interface: Some(interface.clone()),
            ..HostNetwork::default()
        };
        let configured = match (settings.host_networks.get(name), &settings.network_interface) {
            (Some(network), _) => Some((format!("host_network {name:?}"), network.clone())),
            _ if name != DEFAULT_NETWORK => {
                let known = Vec::from_iter(settings.host_networks.keys().take(20));
                return Err(format!(
                    "the agent has no host_network {name:?}, only {known:?}: add it to its client block"
                ));
            }
            (None, Some(name)) => Some((format!("network_interface {name:?}"), named(name))),
            (None, None) => None,
        };
        let chosen = match configured {
            Some((setting, network)) => {
                let members = members(&network, interfaces);
                let members = members.map_err(|cause| format!("{setting}: {cause}"))?;
                let usable = Some(ranked(members, settings)).filter(|it| !it.is_empty());
                usable.ok_or_else(|| no_address(&setting, interfaces))?
            }
            None => {
                let interface = interfaces.default.as_deref().unwrap_or("lo");
                let own = interfaces.addresses.iter().filter(|it| it.interface == interface);
                ranked(own.collect(), settings)
            }
        };
        let at = |ip, interface: &str| Self {
            ip,
            interface: interface.into(),
            reserved_ports: Vec::from_iter(&settings.reserved_ports),
        };
        let mut found: Vec<_> = chosen.iter().map(|it| at(it.ip, &it.interface)).collect();
        for (name, network) in &settings.host_networks {
            if network.reserved_ports.highest().is_some() {
                let members = members(network, interfaces);
                let members = members.map_err(|cause| format!("host_network {name:?}: {cause}"))?;
                for (address, _) in
                    found.iter_mut().zip(&chosen).filter(|it| members.contains(it.1))
                {
                    address.reserved_ports.push(&network.reserved_ports);
                }
            }
        }
        if found.is_empty() {
            found.push(at(Ipv4Addr::LOCALHOST.into(), "lo"));
        }
        Ok(found)
    }
}

pub(crate) fn read_interfaces() -> Result<Interfaces, String> {
    Interfaces::read().map_err(|cause| format!("the network interfaces cannot be listed: {cause}"))
}

fn members<'a>(
    network: &HostNetwork,
    interfaces: &'a Interfaces,
) -> Result<Vec<&'a Address>, String> {
    let name = network.interface.as_ref().map(|name| sockaddr::interface_name(name, interfaces));
    let name = name.transpose()?;
    let is_member = |address: &&Address| {
        name.as_ref().is_none_or(|name| *name == address.interface)
            && (network.blocks.is_empty()
                || network.blocks.iter().any(|block| block.contains(address.ip)))
    };
    Ok(interfaces.addresses.iter().filter(is_member).collect())
}

/// Those of the preferred family come first. Link-local ones are a last resort, as in Nomad.
fn ranked<'a>(mut addresses: Vec<&'a Address>, settings: &ClientSettings) -> Vec<&'a Address> {
    let may_be_link_local =
        settings.disallow_link_local != Some(true) && addresses.iter().all(|it| it.is_link_local());
    addresses.retain(|it| may_be_link_local || !it.is_link_local());
    let wants_ipv6 = settings.prefers_ipv6 == Some(true);
    let (mut first, rest): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|it| it.ip.is_ipv6() == wants_ipv6);
    first.extend(rest);
    first
}

fn no_address(setting: &str, interfaces: &Interfaces) -> String {
    let mut names: Vec<_> = interfaces.addresses.iter().map(|it| it.interface.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    names.truncate(20);
    format!("{setting} has no usable address here: bring it up, or name one of {names:?}")
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::sys) fn machine() -> Interfaces {
        let address = |(interface, ip): (&str, &str)| Address {
            interface: interface.into(),
            ip: ip.parse().unwrap(),
            prefix: if ip.contains(':') { 64 } else { 24 },
            index: 0,
            flags: if interface == "down0" { 0 } else { libc::IFF_UP },
        };
        let addresses = [
            ("lo", "127.0.0.1"),
            ("down0", "192.168.9.1"),
            ("eth0", "169.254.0.7"),
            ("eth0", "10.0.0.2"),
            ("wan", "8.8.4.9"),
            ("eth1", "192.168.1.2"),
            ("eth0", "fe80::1"),
            ("eth0", "fd00::2"),
            ("usb0", "fe80::2"),
        ];
        Interfaces { addresses: addresses.map(address).into(), default: Some("eth0".into()) }
    }

    fn chosen(change: impl FnOnce(&mut ClientSettings)) -> String {
        let mut settings = ClientSettings::default();
        change(&mut settings);
        NodeAddress::among(&machine(), &settings).map_or_else(|why| why, |it| it.ip.to_string())
    }

    #[test]
    fn follows_the_interface_and_the_family() {
        assert_eq!(chosen(|_| ()), "10.0.0.2");
        assert_eq!(chosen(|it| it.prefers_ipv6 = Some(true)), "fd00::2");
        assert_eq!(chosen(|it| it.network_interface = Some("eth1".into())), "192.168.1.2");
        assert_eq!(chosen(|it| it.network_interface = Some("usb0".into())), "fe80::2");
        let refusal = chosen(|it| {
            it.network_interface = Some("usb0".into());
            it.disallow_link_local = Some(true);
        });
        assert!(refusal.starts_with("network_interface \"usb0\" has no usable"), "{refusal}");
    }

    #[test]
    fn a_host_networks_ports_are_reserved_only_on_its_addresses() {
        let network = |block: &str, ports: &str| HostNetwork {
            blocks: vec![block.parse().unwrap()],
            interface: None,
            reserved_ports: ports.parse().unwrap(),
        };
        let mut settings = ClientSettings::default();
        settings.host_networks.insert("near".into(), network("10.0.0.0/8", "22"));
        settings.host_networks.insert("far".into(), network("192.168.1.0/24", "80"));
        let reserved = |settings: &ClientSettings| {
            let found = NodeAddress::among(&machine(), settings).unwrap();
            found.reserved_ports.iter().flat_map(|ports| ports.iter()).collect::<Vec<_>>()
        };
        assert_eq!(reserved(&settings), [22]);
        settings.host_networks.insert("default".into(), network("192.168.1.0/24", ""));
        assert_eq!(reserved(&settings), [80]);
    }
}
