//! What a cluster's servers have decided for an allocation.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::device_use::DeviceIds;
use crate::model::PortMapping;

/// The part of an allocation that the manager would choose for a local job, and its tokens.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ClusterAlloc {
    pub(crate) id: String,
    pub(crate) create_index: u64,
    pub(crate) job_version: u64,
    /// How often the servers have lost track of it.
    pub(crate) disconnections: usize,
    /// In the order of `Group::all_ports`.
    pub(crate) ports: Vec<PortMapping>,
    /// By task name, as are the next two.
    pub(crate) devices: BTreeMap<String, DeviceIds>,
    pub(crate) cores: BTreeMap<String, Vec<u32>>,
    /// The default workload identities.
    pub(crate) tokens: BTreeMap<String, String>,
    /// Opens the data of the allocation that it replaces, on another node.
    pub(crate) migrate_token: Option<String>,
}

/// Without the tokens.
impl fmt::Debug for ClusterAlloc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterAlloc").field("id", &self.id).finish_non_exhaustive()
    }
}
