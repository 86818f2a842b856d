//! A service that a group or a task registers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::named::named;
use super::{AddressMode, Identity, OnUpdate, ServiceCheck};

/// A `service` of a group or of a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Service {
    /// Its name. A job file's `${JOB}`, `${TASKGROUP}`, `${TASK}` and `${BASE}` are filled in.
    pub name: String,
    /// The catalog that holds it. The default is Consul's.
    pub provider: ServiceProvider,
    /// A port's label, or a number.
    pub port: Option<String>,
    /// The address to register, in place of the one that `address_mode` gives.
    pub address: Option<String>,
    /// Whose address and port are registered.
    pub address_mode: AddressMode,
    /// Its tags.
    pub tags: Vec<String>,
    /// The tags of a canary. If there are none, a canary has `tags`.
    pub canary_tags: Vec<String>,
    /// Its metadata.
    pub meta: BTreeMap<String, String>,
    /// The metadata of a canary. If there is none, a canary has `meta`.
    pub canary_meta: BTreeMap<String, String>,
    /// Further addresses for Consul, by their names.
    pub tagged_addresses: BTreeMap<String, String>,
    /// Its weights in Consul's DNS answers.
    pub weights: Option<ServiceWeights>,
    /// Whether others may change its tags in Consul.
    pub enable_tag_override: bool,
    /// The default of its checks' [`ServiceCheck::on_update`].
    pub on_update: OnUpdate,
    /// The task that a group's service belongs to.
    pub task: Option<String>,
    /// The name of the agent's `consul` block. Without it, that of its task or group.
    pub cluster: Option<String>,
    /// Its kind in Consul, such as `api-gateway`.
    pub kind: Option<String>,
    /// The workload identity with which a cluster node registers it in Consul.
    pub identity: Option<Identity>,
    /// Its checks, in the order written.
    pub checks: Vec<ServiceCheck>,
}

/// The catalog that holds a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ServiceProvider {
    /// Consul's, or the local one on a machine with no Consul configured.
    Consul,
    /// The cluster's, or the local one.
    Nomad,
}

/// A service's `weights`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServiceWeights {
    /// While its checks pass.
    pub passing: u32,
    /// While a check warns.
    pub warning: u32,
}

named!(ServiceProvider { Consul: "consul", Nomad: "nomad" });

impl Service {
    /// A service with Nomad's defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            provider: ServiceProvider::Consul,
            port: None,
            address: None,
            address_mode: AddressMode::Auto,
            tags: Vec::new(),
            canary_tags: Vec::new(),
            meta: BTreeMap::new(),
            canary_meta: BTreeMap::new(),
            tagged_addresses: BTreeMap::new(),
            weights: None,
            enable_tag_override: false,
            on_update: OnUpdate::RequireHealthy,
            task: None,
            cluster: None,
            kind: None,
            identity: None,
            checks: Vec::new(),
        }
    }
}

impl ServiceWeights {
    /// These weights.
    pub fn new(passing: u32, warning: u32) -> Self {
        Self { passing, warning }
    }
}
