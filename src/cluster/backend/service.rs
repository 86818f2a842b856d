//! A service's registration, as the servers take it and give it.

use serde::{Deserialize, Serialize};

use crate::model::ServiceRegistration;

/// In a list of services, only the name and the tags are set.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(in crate::cluster) struct WireService {
    #[serde(rename = "ID")]
    pub(super) id: String,
    service_name: String,
    pub(super) namespace: String,
    #[serde(rename = "NodeID")]
    node_id: String,
    datacenter: String,
    #[serde(rename = "JobID")]
    job_id: String,
    #[serde(rename = "AllocID")]
    alloc_id: String,
    tags: Vec<String>,
    address: String,
    port: i64,
}

impl WireService {
    pub(super) fn new(service: ServiceRegistration, node_id: &str) -> Self {
        Self {
            id: service.id,
            service_name: service.name,
            namespace: service.namespace,
            node_id: node_id.into(),
            datacenter: service.datacenter,
            job_id: service.job_id,
            alloc_id: service.alloc_id,
            tags: service.tags,
            address: service.address,
            port: service.port.into(),
        }
    }
}

impl From<WireService> for ServiceRegistration {
    fn from(wire: WireService) -> Self {
        Self {
            id: wire.id,
            name: wire.service_name,
            namespace: wire.namespace,
            node_id: wire.node_id,
            datacenter: wire.datacenter,
            job_id: wire.job_id,
            alloc_id: wire.alloc_id,
            tags: wire.tags,
            address: wire.address,
            port: wire.port.try_into().unwrap_or(0),
            ..Self::default()
        }
    }
}
