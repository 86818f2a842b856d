//! A storage plugin's record, as Nomad's `CSIInfo`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{CsiCapability, CsiInfo, format_time};

const CONTROLLER_FLAGS: [(&str, CsiCapability); 15] = [
    ("SupportsCreateDelete", CsiCapability::CreateDeleteVolume),
    ("SupportsAttachDetach", CsiCapability::PublishUnpublishVolume),
    ("SupportsListVolumes", CsiCapability::ListVolumes),
    ("SupportsGetCapacity", CsiCapability::GetCapacity),
    ("SupportsCreateDeleteSnapshot", CsiCapability::CreateDeleteSnapshot),
    ("SupportsListSnapshots", CsiCapability::ListSnapshots),
    ("SupportsClone", CsiCapability::CloneVolume),
    ("SupportsReadOnlyAttach", CsiCapability::PublishReadonly),
    ("SupportsExpand", CsiCapability::ExpandVolume),
    ("SupportsListVolumesAttachedNodes", CsiCapability::ListVolumesPublishedNodes),
    ("SupportsCondition", CsiCapability::VolumeCondition),
    ("SupportsGet", CsiCapability::GetVolume),
    ("SupportsSingleNodeMultiWriter", CsiCapability::SingleNodeMultiWriter),
    ("SupportsModify", CsiCapability::ModifyVolume),
    ("SupportsGetSnapshot", CsiCapability::GetSnapshot),
];

const NODE_FLAGS: [(&str, CsiCapability); 6] = [
    ("RequiresNodeStageVolume", CsiCapability::StageUnstageVolume),
    ("SupportsStats", CsiCapability::GetVolumeStats),
    ("SupportsExpand", CsiCapability::ExpandVolume),
    ("SupportsCondition", CsiCapability::VolumeCondition),
    ("SupportsSingleNodeMultiWriter", CsiCapability::SingleNodeMultiWriter),
    ("SupportsMountGroup", CsiCapability::VolumeMountGroup),
];

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CsiView {
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    #[serde(rename = "AllocID")]
    pub alloc_id: String,
    pub healthy: bool,
    pub health_description: String,
    pub update_time: String,
    pub provider: String,
    pub provider_version: String,
    pub requires_controller_plugin: bool,
    pub requires_topologies: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller_info: Option<BTreeMap<String, bool>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_info: Option<CsiNodeView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CsiNodeView {
    #[serde(rename = "ID")]
    pub id: String,
    /// The largest `i64` stands for no limit.
    pub max_volumes: u64,
    pub accessible_topology: Option<TopologyView>,
    #[serde(flatten)]
    pub flags: BTreeMap<String, bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TopologyView {
    pub segments: BTreeMap<String, String>,
}

fn flags(names: &[(&str, CsiCapability)], has: &BTreeSet<CsiCapability>) -> BTreeMap<String, bool> {
    names.iter().map(|(name, ability)| ((*name).to_owned(), has.contains(ability))).collect()
}

pub(crate) fn records(records: BTreeMap<&str, &CsiInfo>) -> BTreeMap<String, CsiView> {
    records.into_iter().map(|(id, info)| (id.to_owned(), record(id, info))).collect()
}

fn record(id: &str, info: &CsiInfo) -> CsiView {
    CsiView {
        plugin_id: id.to_owned(),
        alloc_id: info.alloc_id.clone().unwrap_or_default(),
        healthy: info.healthy,
        health_description: info.health_description.clone(),
        update_time: format_time(info.update_time),
        provider: info.provider.clone(),
        provider_version: info.provider_version.clone(),
        requires_controller_plugin: info.requires_controller_plugin,
        requires_topologies: info.requires_topologies,
        controller_info: (info.controller.as_ref())
            .map(|it| flags(&CONTROLLER_FLAGS, &it.capabilities)),
        node_info: info.node.as_ref().map(|node| CsiNodeView {
            id: node.id.clone(),
            max_volumes: node.max_volumes.unwrap_or(i64::MAX.unsigned_abs()),
            accessible_topology: node.topology.clone().map(|segments| TopologyView { segments }),
            flags: flags(&NODE_FLAGS, &node.capabilities),
        }),
    }
}
