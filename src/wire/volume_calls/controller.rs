//! The calls of a controller service.

use super::client::{Code, VolumeCallError, VolumeClient, explain};
use super::data::{
    Capability, CapacityRange, Map, NewVolume, Page, RemoteVolume, Snapshot, VolumeReport, hashed,
};
use crate::model::shorten;
use crate::plugin::PluginError;
use crate::wire::codec::methods;
use crate::wire::proto::csi_volumes as pb;

methods!("csi.v1.Controller":
    CREATE = "CreateVolume", DELETE = "DeleteVolume", VALIDATE = "ValidateVolumeCapabilities",
    ATTACH = "ControllerPublishVolume", DETACH = "ControllerUnpublishVolume",
    EXPAND = "ControllerExpandVolume", LIST = "ListVolumes", CREATE_SNAPSHOT = "CreateSnapshot",
    DELETE_SNAPSHOT = "DeleteSnapshot", LIST_SNAPSHOTS = "ListSnapshots");

impl VolumeClient<'_> {
    pub(crate) fn create(
        &self,
        volume: &RemoteVolume,
        new: &NewVolume,
    ) -> Result<VolumeReport, VolumeCallError> {
        let mut request = pb::CreateVolumeRequest {
            name: new.name.clone(),
            capacity_range: new.capacity.message(),
            volume_capabilities: volume.capabilities.iter().map(Capability::message).collect(),
            parameters: hashed(&volume.parameters),
            secrets: hashed(&volume.secrets),
            ..Default::default()
        };
        if !new.snapshot_id.is_empty() {
            let source = request.volume_content_source.mut_or_insert_default();
            source.snapshot.mut_or_insert_default().id = new.snapshot_id.clone();
        } else if !new.clone_id.is_empty() {
            let source = request.volume_content_source.mut_or_insert_default();
            source.volume.mut_or_insert_default().id = new.clone_id.clone();
        }
        if !new.required_topologies.is_empty() || !new.preferred_topologies.is_empty() {
            let topology = |it: &Map| pb::Topology { segments: hashed(it), ..Default::default() };
            let wanted = request.accessibility_requirements.mut_or_insert_default();
            wanted.requisite = new.required_topologies.iter().map(topology).collect();
            wanted.preferred = new.preferred_topologies.iter().map(topology).collect();
        }
        let reply: pb::CreateVolumeResponse = self.call(CREATE, &request, volume)?;
        match report(reply.volume.unwrap_or_default()) {
            report if report.id.is_empty() => Err(refusal(CREATE, "it names no volume", volume)),
            report => Ok(report),
        }
    }

    /// A volume that does not exist counts as deleted.
    pub(crate) fn delete(&self, volume: &RemoteVolume) -> Result<(), VolumeCallError> {
        self.delete_by(DELETE, volume)
    }

    /// The same, for the snapshot whose id `snapshot` has.
    pub(crate) fn delete_snapshot(&self, snapshot: &RemoteVolume) -> Result<(), VolumeCallError> {
        self.delete_by(DELETE_SNAPSHOT, snapshot)
    }

    fn delete_by(&self, path: &'static str, it: &RemoteVolume) -> Result<(), VolumeCallError> {
        let (id, secrets) = (it.id.clone(), hashed(&it.secrets));
        unless_gone(self.call(path, &pb::DeleteRequest { id, secrets, ..Default::default() }, it))
    }

    /// Fails if the plugin says that the volume lacks a capability. It may also say nothing.
    pub(crate) fn validate(&self, volume: &RemoteVolume) -> Result<(), VolumeCallError> {
        let request = pb::ValidateVolumeCapabilitiesRequest {
            volume_id: volume.id.clone(),
            volume_context: hashed(&volume.context),
            volume_capabilities: volume.capabilities.iter().map(Capability::message).collect(),
            parameters: hashed(&volume.parameters),
            secrets: hashed(&volume.secrets),
            ..Default::default()
        };
        let reply: pb::ValidateVolumeCapabilitiesResponse =
            match self.call(VALIDATE, &request, volume) {
                Err(error) if error.code == Code::Unimplemented => return Ok(()),
                other => other?,
            };
        let confirmed = &reply.confirmed.volume_capabilities;
        let is_confirmed = |wanted: &Capability| {
            confirmed.iter().any(|it| {
                let other_type =
                    if wanted.is_block { it.mount.is_some() } else { it.block.is_some() };
                [0, wanted.access_mode].contains(&it.access_mode.mode) && !other_type
            })
        };
        let is_silent =
            confirmed.is_empty() && (reply.confirmed.is_some() || reply.message.is_empty());
        if is_silent || volume.capabilities.iter().all(is_confirmed) {
            return Ok(());
        }
        let why =
            format!("it does not confirm every capability. {}", shorten(&reply.message, 1024));
        Err(refusal(VALIDATE, why.trim_end_matches(['.', ' ']), volume))
    }

    /// Returns the publish context.
    pub(crate) fn attach(
        &self,
        volume: &RemoteVolume,
        node_id: &str,
        readonly: bool,
    ) -> Result<Map, VolumeCallError> {
        let request = pb::ControllerPublishVolumeRequest {
            volume_id: volume.id.clone(),
            node_id: node_id.into(),
            volume_capability: volume.capability(),
            readonly,
            secrets: hashed(&volume.secrets),
            volume_context: hashed(&volume.context),
            ..Default::default()
        };
        let reply: pb::ControllerPublishVolumeResponse = self.call(ATTACH, &request, volume)?;
        Ok(reply.publish_context.into_iter().collect())
    }

    /// A volume or a node that does not exist counts as detached.
    pub(crate) fn detach(
        &self,
        volume: &RemoteVolume,
        node_id: &str,
    ) -> Result<(), VolumeCallError> {
        let request = pb::ControllerUnpublishVolumeRequest {
            volume_id: volume.id.clone(),
            node_id: node_id.into(),
            secrets: hashed(&volume.secrets),
            ..Default::default()
        };
        unless_gone(self.call(DETACH, &request, volume))
    }

    /// Returns the new capacity, and whether a node must expand the volume too.
    pub(crate) fn expand(
        &self,
        volume: &RemoteVolume,
        capacity: CapacityRange,
    ) -> Result<(i64, bool), VolumeCallError> {
        let request = pb::ControllerExpandVolumeRequest {
            volume_id: volume.id.clone(),
            capacity_range: capacity.message(),
            secrets: hashed(&volume.secrets),
            volume_capability: volume.capability(),
            ..Default::default()
        };
        let reply: pb::ExpandVolumeResponse = self.call(EXPAND, &request, volume)?;
        Ok((reply.capacity_bytes, reply.node_expansion_required))
    }

    pub(crate) fn list(
        &self,
        most: i32,
        token: &str,
    ) -> Result<Page<VolumeReport>, VolumeCallError> {
        let none = RemoteVolume::default();
        let reply: pb::ListVolumesResponse =
            self.call(LIST, &list_request(most, token, &none), &none)?;
        let entry = |entry: pb::list_volumes_response::Entry| VolumeReport {
            attached_nodes: entry.status.published_node_ids.clone(),
            is_abnormal: entry.status.volume_condition.abnormal,
            condition: entry.status.volume_condition.message.clone(),
            ..report(entry.volume.unwrap_or_default())
        };
        Ok((reply.entries.into_iter().map(entry).collect(), reply.next_token))
    }

    pub(crate) fn create_snapshot(
        &self,
        volume: &RemoteVolume,
        name: &str,
    ) -> Result<Snapshot, VolumeCallError> {
        let request = pb::CreateSnapshotRequest {
            source_volume_id: volume.id.clone(),
            name: name.into(),
            secrets: hashed(&volume.secrets),
            parameters: hashed(&volume.parameters),
            ..Default::default()
        };
        match snapshot(self.call(CREATE_SNAPSHOT, &request, volume)?) {
            made if made.id.is_empty() => {
                Err(refusal(CREATE_SNAPSHOT, "it names no snapshot", volume))
            }
            made => Ok(made),
        }
    }

    /// Of `with`, only the secrets count.
    pub(crate) fn list_snapshots(
        &self,
        most: i32,
        token: &str,
        with: &RemoteVolume,
    ) -> Result<Page<Snapshot>, VolumeCallError> {
        let reply: pb::ListSnapshotsResponse =
            self.call(LIST_SNAPSHOTS, &list_request(most, token, with), with)?;
        Ok((reply.entries.into_iter().map(snapshot).collect(), reply.next_token))
    }
}

/// The error for a reply that is not the one that was needed.
fn refusal(path: &str, why: &str, volume: &RemoteVolume) -> VolumeCallError {
    explain(path, &PluginError::other(why), volume)
}

fn unless_gone(reply: Result<pb::Empty, VolumeCallError>) -> Result<(), VolumeCallError> {
    match reply {
        Err(error) if error.code != Code::NotFound => Err(error),
        _ => Ok(()),
    }
}

fn list_request(max_entries: i32, token: &str, with: &RemoteVolume) -> pb::ListRequest {
    let secrets = hashed(&with.secrets);
    pb::ListRequest { max_entries, starting_token: token.into(), secrets, ..Default::default() }
}

fn report(volume: pb::Volume) -> VolumeReport {
    let topologies = volume.accessible_topology.into_iter();
    VolumeReport {
        id: volume.volume_id,
        capacity: volume.capacity_bytes,
        context: volume.volume_context.into_iter().collect(),
        topologies: topologies.map(|it| it.segments.into_iter().collect()).collect(),
        snapshot_id: volume.content_source.snapshot.id.clone(),
        clone_id: volume.content_source.volume.id.clone(),
        ..Default::default()
    }
}

fn snapshot(entry: pb::SnapshotEntry) -> Snapshot {
    let snapshot = entry.snapshot.unwrap_or_default();
    Snapshot {
        created_at: snapshot.creation_time.seconds,
        id: snapshot.snapshot_id,
        volume_id: snapshot.source_volume_id,
        size: snapshot.size_bytes,
        is_ready: snapshot.ready_to_use,
    }
}
