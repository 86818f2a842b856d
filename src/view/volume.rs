//! The JSON form of a host volume, with the names of Nomad's API.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::alloc::AllocView;
use super::time::nanoseconds;
use crate::task::{VolumeAccessMode, VolumeAttachmentMode, VolumeInfo};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct VolumeView {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    #[serde(rename = "NodeID")]
    pub node_id: String,
    pub node_pool: String,
    /// A directory has no size of its own, so it is 0.
    pub capacity_bytes: u64,
    pub requested_capabilities: Vec<CapabilityView>,
    pub parameters: BTreeMap<String, String>,
    pub host_path: String,
    pub state: String,
    pub create_time: u64,
    pub modify_time: u64,
    pub allocations: Vec<AllocView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CapabilityView {
    pub access_mode: VolumeAccessMode,
    pub attachment_mode: VolumeAttachmentMode,
}

impl From<VolumeInfo> for VolumeView {
    fn from(info: VolumeInfo) -> Self {
        let capability = |&access_mode: &VolumeAccessMode| CapabilityView {
            access_mode,
            attachment_mode: VolumeAttachmentMode::FileSystem,
        };
        let spec = info.spec;
        let ids = [("uid", spec.uid), ("gid", spec.gid)].into_iter();
        let ids = ids.filter_map(|(name, id)| Some((name.into(), id?.to_string())));
        Self {
            id: info.id,
            plugin_id: "mkdir".into(),
            node_id: info.node_id,
            node_pool: info.node_pool,
            capacity_bytes: 0,
            requested_capabilities: spec.access_modes.iter().map(capability).collect(),
            parameters: ids.chain([("mode".into(), format!("{:04o}", spec.mode))]).collect(),
            name: spec.name,
            namespace: spec.namespace,
            host_path: info.path.to_string_lossy().into_owned(),
            state: if info.is_ready { "ready" } else { "unavailable" }.into(),
            create_time: nanoseconds(info.created_at),
            modify_time: nanoseconds(info.modified_at),
            allocations: info.allocations.into_iter().map(AllocView::from).collect(),
        }
    }
}
