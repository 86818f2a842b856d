//! The address and the port that an `address_mode` gives.

use std::fmt;

use crate::job::AddressMode;
use crate::model::{PortMapping, TaskNetwork};

/// An empty host is the node, and port 0 is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// The networks of a group or of a task.
#[derive(Default)]
pub(crate) struct Networks {
    /// Its own: a group's, or those of a task's `resources`.
    pub(crate) own_ports: Vec<PortMapping>,
    /// For a task, those of its group.
    pub(crate) other_ports: Vec<PortMapping>,
    pub(crate) driver: Option<TaskNetwork>,
    /// The addresses of the allocation's namespace. Each is empty if it has none.
    pub(crate) alloc_ipv4: String,
    pub(crate) alloc_ipv6: String,
}

impl Networks {
    /// `custom` is a service's `address`, and `port` a label or a number.
    pub(super) fn endpoint(
        &self,
        mode: AddressMode,
        custom: Option<&str>,
        port: Option<&str>,
    ) -> Result<Endpoint, String> {
        let mut all_ports = self.other_ports.iter().chain(&self.own_ports);
        let mapping = all_ports.find(|it| Some(&*it.label) == port);
        let outside = mapping.map(|it| it.value);
        let inside = mapping.map(|it| if it.to > 0 { it.to } else { it.value });
        let lacks = |what: &str| format!("the address_mode \"{mode}\" needs {what}");
        let advertises = self.driver.as_ref().is_some_and(|it| it.auto_advertise);
        let (host, known) = match (mode, custom) {
            (AddressMode::Auto, Some(custom)) => (custom.trim_matches(['[', ']']), outside),
            (_, Some(_)) => {
                return Err(format!("the address_mode \"{mode}\" excludes an address: remove one"));
            }
            (AddressMode::Auto | AddressMode::Driver, None)
                if advertises || mode == AddressMode::Driver =>
            {
                let network = self.driver.as_ref().filter(|it| !it.address.is_empty());
                let network = network
                    .ok_or_else(|| lacks("a driver that reports a network, as Docker's does"))?;
                let mapped = port.and_then(|label| network.port_map.get(label).copied());
                let to = mapping.map(|it| it.to).filter(|to| *to > 0);
                (&*network.address, to.or(mapped).or(outside))
            }
            (AddressMode::Alloc | AddressMode::AllocIpv6, None) => {
                let (address, what) = match mode {
                    AddressMode::Alloc => (&self.alloc_ipv4, "a bridge or a CNI network"),
                    _ => (&self.alloc_ipv6, "a bridge or a CNI network with IPv6"),
                };
                if address.is_empty() {
                    return Err(lacks(what));
                }
                (&**address, inside)
            }
            _ => {
                let any_own = self.own_ports.first().filter(|_| port.is_none());
                (mapping.or(any_own).map_or("", |it| &*it.host_ip), outside)
            }
        };
        let number = |label: &str| {
            let known = known.and_then(|it| u16::try_from(it).ok());
            known.or(label.parse().ok()).filter(|it| *it > 0).ok_or_else(|| {
                "its port is neither a label of the network block nor a number from 1 to 65535"
                    .to_owned()
            })
        };
        Ok(Endpoint { host: host.into(), port: port.map(number).transpose()?.unwrap_or(0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mode_gives_its_address_and_port() {
        use AddressMode::{Alloc, AllocIpv6, Auto, Driver, Host};
        let port = |label: &str, value, to| PortMapping {
            label: label.into(),
            value,
            to,
            host_ip: "10.0.0.1".into(),
        };
        let mut networks = Networks {
            own_ports: vec![port("mapped", 21000, 80), port("plain", 21001, 0)],
            alloc_ipv4: "172.26.64.2".into(),
            alloc_ipv6: "fd00::2".into(),
            ..Networks::default()
        };
        let shown = |networks: &Networks, mode, custom, port| {
            networks.endpoint(mode, custom, port).map_or_else(|why| why, |it| it.to_string())
        };
        assert!(shown(&networks, Driver, None, None).contains("needs a driver"));
        assert_eq!(shown(&networks, Auto, None, Some("mapped")), "10.0.0.1:21000");
        networks.driver = Some(TaskNetwork {
            port_map: [("plain".into(), 81)].into(),
            address: "172.17.0.2".into(),
            auto_advertise: true,
        });
        for (mode, custom, port, expected) in [
            (Host, None, None, "10.0.0.1:0"),
            (Host, None, Some("8080"), ":8080"),
            (Host, None, Some("nosuch"), "neither a label"),
            (Host, Some("a.example"), None, "excludes an address"),
            (Auto, Some("a.example"), Some("mapped"), "a.example:21000"),
            (Auto, None, Some("mapped"), "172.17.0.2:80"),
            (Driver, None, Some("plain"), "172.17.0.2:81"),
            (Driver, None, Some("70000"), "neither a label"),
            (Alloc, None, Some("plain"), "172.26.64.2:21001"),
            (AllocIpv6, None, Some("mapped"), "[fd00::2]:80"),
        ] {
            let found = shown(&networks, mode, custom, port);
            assert!(found.contains(expected), "{mode} {port:?}: {found}");
        }
    }
}
