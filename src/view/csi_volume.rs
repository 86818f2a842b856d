//! The JSON form of a CSI volume, with the names of Nomad's API. It has no secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::alloc::AllocView;
use super::csi::TopologyView;
use super::time::nanoseconds;
use super::volume::CapabilityView;
use crate::model::CsiInfo;
use crate::task::{CsiVolumeCapability, CsiVolumeInfo};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CsiVolumeView {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "ExternalID")]
    pub external_id: String,
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    pub provider: String,
    pub provider_version: String,
    pub schedulable: bool,
    pub controller_required: bool,
    pub controllers_healthy: u8,
    pub controllers_expected: u8,
    pub nodes_healthy: u8,
    pub nodes_expected: u8,
    /// It is empty while the volume has no claim, and so is the next.
    pub access_mode: String,
    pub attachment_mode: String,
    pub mount_options: MountOptionsView,
    pub parameters: BTreeMap<String, String>,
    pub context: BTreeMap<String, String>,
    pub capacity: u64,
    pub requested_capacity_min: u64,
    pub requested_capacity_max: u64,
    pub requested_capabilities: Vec<CapabilityView>,
    pub topologies: Vec<TopologyView>,
    #[serde(rename = "CloneID")]
    pub clone_id: String,
    #[serde(rename = "SnapshotID")]
    pub snapshot_id: String,
    pub current_readers: usize,
    pub current_writers: usize,
    pub create_time: u64,
    pub modify_time: u64,
    pub allocations: Vec<AllocView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MountOptionsView {
    #[serde(rename = "FSType")]
    pub fs_type: String,
    /// As in Nomad, `[REDACTED]` stands for all of them.
    #[serde(rename = "MountFlags")]
    pub mount_flags: Vec<String>,
}

impl From<CsiVolumeInfo> for CsiVolumeView {
    fn from(info: CsiVolumeInfo) -> Self {
        let capability = |it: &CsiVolumeCapability| CapabilityView {
            access_mode: it.access_mode,
            attachment_mode: it.attachment_mode,
        };
        let healthy = |it: &Option<CsiInfo>| u8::from(it.as_ref().is_some_and(|it| it.healthy));
        let plugin = info.node_plugin.as_ref().or(info.controller_plugin.as_ref());
        let readers = info.claims.values().filter(|only_reads| **only_reads).count();
        let (schedulable, spec) = (info.is_schedulable(), info.spec);
        Self {
            provider: plugin.map(|it| it.provider.clone()).unwrap_or_default(),
            provider_version: plugin.map(|it| it.provider_version.clone()).unwrap_or_default(),
            schedulable,
            controller_required: info.requires_controller,
            controllers_healthy: healthy(&info.controller_plugin),
            controllers_expected: (info.requires_controller || info.controller_plugin.is_some())
                .into(),
            nodes_healthy: healthy(&info.node_plugin),
            nodes_expected: 1,
            access_mode: info.in_use_as.map(|it| it.access_mode.to_string()).unwrap_or_default(),
            attachment_mode: (info.in_use_as.map(|it| it.attachment_mode.to_string()))
                .unwrap_or_default(),
            mount_options: MountOptionsView {
                fs_type: spec.mount_options.fs_type.unwrap_or_default(),
                mount_flags: Vec::from_iter(info.has_mount_flags.then(|| "[REDACTED]".into())),
            },
            requested_capacity_min: spec.capacity_min.unwrap_or(0),
            requested_capacity_max: spec.capacity_max.unwrap_or(0),
            requested_capabilities: spec.capabilities.iter().map(capability).collect(),
            id: spec.id,
            name: spec.name,
            namespace: spec.namespace,
            external_id: info.external_id,
            plugin_id: spec.plugin_id,
            parameters: spec.parameters,
            context: spec.context,
            capacity: info.capacity,
            topologies: (info.topologies.into_iter())
                .map(|segments| TopologyView { segments })
                .collect(),
            clone_id: spec.clone_id.unwrap_or_default(),
            snapshot_id: spec.snapshot_id.unwrap_or_default(),
            current_readers: readers,
            current_writers: info.claims.len() - readers,
            create_time: nanoseconds(info.created_at),
            modify_time: nanoseconds(info.modified_at),
            allocations: info.allocations.into_iter().map(AllocView::from).collect(),
        }
    }
}
