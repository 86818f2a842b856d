//! A group's network, and its ports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::feature;
use crate::model::check_name;

/// A group's `network`, but for its ports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Network {
    /// Which network its tasks are in.
    pub mode: NetworkMode,
    /// The host name of tasks that have a network namespace.
    pub hostname: Option<String>,
    /// The resolver settings of its tasks. Without them, the host's or the CNI plugins'.
    pub dns: Option<NetworkDns>,
    /// The `args` of its `cni` block, which are added to `CNI_ARGS`.
    pub cni_args: BTreeMap<String, String>,
}

impl Network {
    /// Refuses what is wrong with it on any node. `ports` are its group's.
    pub(crate) fn check(&self, ports: &[Port]) -> Result<(), String> {
        if *self != Self::default() {
            feature::require_jobs()?;
        }
        if let NetworkMode::Cni(name) = &self.mode {
            check_name(name).map_err(|problem| format!("mode \"cni/NAME\": {problem}"))?;
        }
        if let Some(name) = self.hostname.as_ref().filter(|it| !it.contains("${")) {
            let is_label = |label: &str| (1..=63).contains(&label.len());
            if name.len() > 253
                || name.contains(|c: char| c.is_whitespace() || c.is_control())
                || !name.strip_suffix('.').unwrap_or(name).split('.').all(is_label)
            {
                return Err(format!("hostname is {name:?}: use a name that DNS allows"));
            }
        }
        let mut dns =
            self.dns.iter().flat_map(|it| [&it.servers, &it.searches, &it.options]).flatten();
        if let Some(text) = dns.find(|text| text.contains(char::is_control)) {
            return Err(format!("dns has {text:?}: remove the control character"));
        }
        let is_unfit = |(key, value): &(&String, &String)| {
            key.is_empty() || key.contains([';', '=', '\0']) || value.contains([';', '\0'])
        };
        if let Some((key, _)) = self.cni_args.iter().find(is_unfit) {
            return Err(format!(
                "cni has the argument {key:?}: use no \";\", and no \"=\" in a name"
            ));
        }
        match ports.iter().find(|port| port.ignore_collision) {
            Some(Port { label, .. }) if self.mode != NetworkMode::Host => Err(format!(
                "port {label:?} has ignore_collision, which needs the mode \"host\": remove it"
            )),
            _ => Ok(()),
        }
    }
}

/// A network's `mode`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NetworkMode {
    /// The host's.
    #[default]
    Host,
    /// A namespace with only a loopback interface.
    None,
    /// A namespace on the host's bridge.
    Bridge,
    /// A namespace that the CNI network of this name configures: `cni/NAME`.
    Cni(String),
}

/// As a job file spells it.
impl std::fmt::Display for NetworkMode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Host => f.pad("host"),
            Self::None => f.pad("none"),
            Self::Bridge => f.pad("bridge"),
            Self::Cni(name) => f.pad(&format!("cni/{name}")),
        }
    }
}

/// A network's `dns`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NetworkDns {
    /// The name servers.
    pub servers: Vec<String>,
    /// The search domains.
    pub searches: Vec<String>,
    /// The resolver's options.
    pub options: Vec<String>,
}

/// A `port` of a `network`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// The `LABEL` of `NOMAD_PORT_LABEL`.
    pub label: String,
    /// The host's port: `static`. Without it, the runner picks a free one.
    pub fixed: Option<u16>,
    /// The port inside a container. Without it, the same as the host's.
    pub to: Option<u16>,
    /// The agent's `host_network` whose address it is on. Without it, the default one.
    #[serde(default)]
    pub host_network: Option<String>,
    /// Whether other allocations may have the same `fixed` port.
    #[serde(default)]
    pub ignore_collision: bool,
}

impl Port {
    /// A port that the runner picks.
    pub fn new(label: impl Into<String>) -> Self {
        Self {
            label: label.into(),
            fixed: None,
            to: None,
            host_network: None,
            ignore_collision: false,
        }
    }
}
