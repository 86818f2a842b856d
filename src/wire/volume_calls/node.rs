//! The calls of a node service. Each path is as the plugin sees it, and an empty one is none.

use super::client::{VolumeCallError, VolumeClient};
use super::data::{CapacityRange, RemoteVolume, hashed};
use crate::wire::codec::methods;
use crate::wire::proto::csi_volumes as pb;

methods!("csi.v1.Node":
    STAGE = "NodeStageVolume", UNSTAGE = "NodeUnstageVolume", PUBLISH = "NodePublishVolume",
    UNPUBLISH = "NodeUnpublishVolume", EXPAND = "NodeExpandVolume");

impl VolumeClient<'_> {
    pub(crate) fn stage(
        &self,
        volume: &RemoteVolume,
        staging: &str,
    ) -> Result<(), VolumeCallError> {
        let request = pb::NodeStageVolumeRequest {
            volume_id: volume.id.clone(),
            publish_context: hashed(&volume.publish_context),
            staging_target_path: staging.into(),
            volume_capability: volume.capability(),
            secrets: hashed(&volume.secrets),
            volume_context: hashed(&volume.context),
            ..Default::default()
        };
        self.call::<pb::Empty>(STAGE, &request, volume).map(drop)
    }

    pub(crate) fn publish(
        &self,
        volume: &RemoteVolume,
        staging: &str,
        target: &str,
        readonly: bool,
    ) -> Result<(), VolumeCallError> {
        let request = pb::NodePublishVolumeRequest {
            volume_id: volume.id.clone(),
            publish_context: hashed(&volume.publish_context),
            staging_target_path: staging.into(),
            target_path: target.into(),
            volume_capability: volume.capability(),
            readonly,
            secrets: hashed(&volume.secrets),
            volume_context: hashed(&volume.context),
            ..Default::default()
        };
        self.call::<pb::Empty>(PUBLISH, &request, volume).map(drop)
    }

    pub(crate) fn unpublish(&self, id: &str, target: &str) -> Result<(), VolumeCallError> {
        self.undo(UNPUBLISH, id, target)
    }

    pub(crate) fn unstage(&self, id: &str, staging: &str) -> Result<(), VolumeCallError> {
        self.undo(UNSTAGE, id, staging)
    }

    fn undo(&self, call: &'static str, id: &str, path: &str) -> Result<(), VolumeCallError> {
        let request =
            pb::NodeUndoRequest { volume_id: id.into(), path: path.into(), ..Default::default() };
        self.call::<pb::Empty>(call, &request, &RemoteVolume::default()).map(drop)
    }

    /// Returns the new capacity, or zero if the plugin does not say.
    pub(crate) fn expand_on_node(
        &self,
        volume: &RemoteVolume,
        staging: &str,
        target: &str,
        capacity: CapacityRange,
    ) -> Result<i64, VolumeCallError> {
        let request = pb::NodeExpandVolumeRequest {
            volume_id: volume.id.clone(),
            volume_path: target.into(),
            capacity_range: capacity.message(),
            staging_target_path: staging.into(),
            volume_capability: volume.capability(),
            secrets: hashed(&volume.secrets),
            ..Default::default()
        };
        let reply: pb::ExpandVolumeResponse = self.call(EXPAND, &request, volume)?;
        Ok(reply.capacity_bytes)
    }
}
