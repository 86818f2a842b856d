//! A task's network.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Whose network a task is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NetworkMode {
    /// The host's network.
    #[default]
    Host,
    /// A network that the task's group shares.
    Group,
    /// A network of the task's own.
    Task,
    /// No network.
    None,
}

/// A network for tasks to join.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NetworkIsolation {
    /// Whose it is.
    pub mode: NetworkMode,
    /// The path of its namespace.
    pub path: String,
    /// Labels that the driver which made the network needs back.
    pub labels: BTreeMap<String, String>,
    /// A line for the task's `/etc/hosts`.
    pub hosts: Option<HostsEntry>,
}

/// A task's own name and address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HostsEntry {
    /// The name.
    pub hostname: String,
    /// The address.
    pub address: String,
}

/// The lines of a task's `/etc/resolv.conf`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DnsConfig {
    /// Name servers.
    pub servers: Vec<String>,
    /// Search domains.
    pub searches: Vec<String>,
    /// Resolver options.
    pub options: Vec<String>,
}

/// An allocation's place in a bridge or CNI network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AllocNetwork {
    /// The name of its interface, inside its namespace.
    pub interface: String,
    /// Its IPv4 address, or its IPv6 address if it has no other.
    pub address: String,
    /// Its IPv6 address. It may be empty.
    pub address_ipv6: String,
    /// The resolver that the network's plugins have named.
    pub dns: Option<DnsConfig>,
}

/// Where a driver says that a task can be reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TaskNetwork {
    /// The port inside the task, by label.
    pub port_map: BTreeMap<String, i32>,
    /// The task's address. It may be empty.
    pub address: String,
    /// Whether services should advertise that address, and not the host's.
    pub auto_advertise: bool,
}
