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
    /// The default workload identities. They and the next are encrypted under the allocation's id.
    pub(crate) sealed_tokens: BTreeMap<String, Vec<u8>>,
    /// Opens the data of the allocation that it replaces, on another node.
    pub(crate) sealed_migrate_token: Option<Vec<u8>>,
}

#[cfg(feature = "cluster")]
impl ClusterAlloc {
    /// A task's default workload identity.
    pub(crate) fn token(&self, task: &str, key: &crate::variables::KeyFile) -> Option<String> {
        key.open_token(&self.id, self.sealed_tokens.get(task)?).ok()
    }

    pub(super) fn migrate_token(&self, key: &crate::variables::KeyFile) -> Option<String> {
        key.open_token(&self.id, self.sealed_migrate_token.as_ref()?).ok()
    }
}

/// Without the tokens.
impl fmt::Debug for ClusterAlloc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterAlloc").field("id", &self.id).finish_non_exhaustive()
    }
}
