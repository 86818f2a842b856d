//! Services and the results of checks, with the field names of Nomad's API.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::model::{CheckResult, ServiceRegistration};

/// Nomad's `ServiceRegistration`, and three fields that it lacks.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ServiceView {
    #[serde(rename = "ID")]
    pub id: String,
    pub service_name: String,
    pub namespace: String,
    #[serde(rename = "NodeID")]
    pub node_id: String,
    pub datacenter: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    #[serde(rename = "AllocID")]
    pub alloc_id: String,
    pub tags: Vec<String>,
    pub address: String,
    pub port: u16,
    pub meta: BTreeMap<String, String>,
    /// `passing`, `warning`, `pending` or `critical`.
    pub status: String,
    pub checks: Vec<CheckJson>,
}

impl From<ServiceRegistration> for ServiceView {
    fn from(service: ServiceRegistration) -> Self {
        Self {
            status: service.status().to_string(),
            checks: service.checks.iter().map(Into::into).collect(),
            id: service.id,
            service_name: service.name,
            namespace: service.namespace,
            node_id: service.node_id,
            datacenter: service.datacenter,
            job_id: service.job_id,
            alloc_id: service.alloc_id,
            tags: service.tags,
            address: service.address,
            port: service.port,
            meta: service.meta,
        }
    }
}

/// Nomad's `CheckQueryResult`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CheckJson {
    #[serde(rename = "ID")]
    pub id: String,
    /// `healthiness` or `readiness`.
    pub mode: String,
    /// `success`, `warning`, `pending` or `failure`.
    pub status: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status_code: Option<u16>,
    pub output: String,
    /// In seconds since 1970.
    pub timestamp: u64,
    pub group: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    pub service: String,
    pub check: String,
}

impl From<&CheckResult> for CheckJson {
    fn from(result: &CheckResult) -> Self {
        Self {
            id: result.id.clone(),
            mode: if result.is_readiness { "readiness" } else { "healthiness" }.into(),
            status: result.status.nomad_name().into(),
            status_code: result.status_code,
            output: result.output.clone(),
            timestamp: result.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            group: result.group.clone(),
            task: result.task.clone(),
            service: result.service.clone(),
            check: result.check.clone(),
        }
    }
}
