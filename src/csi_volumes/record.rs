//! What the store keeps of a registered volume, and of a volume that is mounted here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::spec::{CsiVolumeCapability, CsiVolumeSpec};
use crate::store::Record;
use crate::wire::volume_calls::Map;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct VolumeName {
    /// A cluster's volume and one of this host may have the same id.
    pub(crate) is_in_cluster: bool,
    pub(crate) namespace: String,
    pub(crate) id: String,
}

impl VolumeName {
    pub(crate) fn local(namespace: &str, id: &str) -> Self {
        Self { is_in_cluster: false, namespace: namespace.into(), id: id.into() }
    }

    /// The key of its records.
    pub(super) fn key(&self) -> String {
        let owner = if self.is_in_cluster { "cluster" } else { "local" };
        format!("{owner}/{}/{}", self.namespace, self.id)
    }
}

/// A volume that is registered on this host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CsiVolume {
    /// It has no secrets and no mount flags.
    pub(crate) spec: CsiVolumeSpec,
    /// Those two, encrypted, if it has any.
    pub(super) sealed: Option<Vec<u8>>,
    pub(crate) has_mount_flags: bool,
    /// In bytes, or zero if the plugin has not said.
    pub(crate) capacity: u64,
    /// The places from which it can be reached. With none, that is everywhere.
    pub(crate) topologies: Vec<Map>,
    /// Whether its controller has been seen to attach volumes, so that a claim must wait for that.
    pub(crate) needs_controller: bool,
    /// Whether the controller has expanded it, and a node is yet to.
    pub(super) needs_node_expansion: bool,
    pub(crate) created_at: SystemTime,
    pub(crate) modified_at: SystemTime,
    pub(crate) usage: Option<VolumeUsage>,
}

impl Record for CsiVolume {
    const KIND: &'static str = "csi_volume";
}

impl CsiVolume {
    pub(crate) fn name(&self) -> VolumeName {
        VolumeName::local(&self.spec.namespace, &self.spec.id)
    }
}

/// A volume's use, from its first claim until the last is released.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct VolumeUsage {
    /// That of the first claim, which decides who else may have the volume.
    pub(crate) capability: CsiVolumeCapability,
    /// Whether each allocation only reads, by its id.
    pub(crate) claims: BTreeMap<String, bool>,
    /// The storage system's ids of this machine, to which it may be attached.
    pub(super) attached_to: BTreeSet<String>,
}

/// A volume that the node plugin may have staged or published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct MountedVolume {
    pub(super) name: VolumeName,
    pub(super) plugin_id: String,
    pub(super) external_id: String,
    pub(super) is_staged: bool,
    /// The ids of the allocations.
    pub(super) users: BTreeSet<String>,
}

impl Record for MountedVolume {
    const KIND: &'static str = "csi_mount";
}
