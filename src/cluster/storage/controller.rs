//! Passes the servers' calls on to a CSI controller that runs here.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::shapes::{Modes, Options, RETRYABLE, Range, capability};
use crate::csi_volumes::{CsiCatalog, CsiError, Plugin};
use crate::model::{CsiCapability, CsiKind};
use crate::plugin::Cancel;
use crate::rpc::Calls;
use crate::wire::volume_calls::{
    Capability, CapacityRange, Map, NewVolume, RemoteVolume, Snapshot, VolumeReport,
};

/// The fields of all the calls. Each has a few of them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Request {
    #[serde(rename = "PluginID")]
    plugin_id: String,
    /// The storage system's id of the volume, or of the snapshot.
    #[serde(rename = "VolumeID", alias = "ExternalVolumeID")]
    #[serde(alias = "ExternalSourceVolumeID", alias = "ID")]
    id: String,
    name: String,
    #[serde(rename = "ClientCSINodeID")]
    node_id: String,
    access_mode: String,
    attachment_mode: String,
    read_only: bool,
    volume_capabilities: Vec<Modes>,
    volume_capability: Option<NumberedCapability>,
    mount_options: Options,
    secrets: Map,
    parameters: Map,
    #[serde(alias = "VolumeContext")]
    context: Map,
    capacity_min: i64,
    capacity_max: i64,
    capacity_range: Range,
    #[serde(rename = "SnapshotID")]
    snapshot_id: String,
    #[serde(rename = "CloneID")]
    clone_id: String,
    requested_topologies: Topologies,
    max_entries: i32,
    starting_token: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct NumberedCapability {
    /// 1 is a block device.
    access_type: i32,
    access_mode: i32,
    mount_volume: Options,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Topologies {
    required: Vec<Topology>,
    preferred: Vec<Topology>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Topology {
    segments: Map,
}

/// One call, with the controller that it is for.
struct Call<'a> {
    request: Request,
    volume: RemoteVolume,
    plugin: Plugin,
    csi: &'a CsiCatalog,
    cancel: &'a Cancel,
}

type Answer = fn(Call<'_>) -> Result<Value, CsiError>;

const CALLS: [(&str, Answer); 10] = [
    ("CSI.ControllerValidateVolume", |it| done(it.plugin.client(it.cancel).validate(&it.volume))),
    ("CSI.ControllerAttachVolume", attach),
    ("CSI.ControllerDetachVolume", detach),
    ("CSI.ControllerCreateVolume", create),
    ("CSI.ControllerExpandVolume", expand),
    ("CSI.ControllerDeleteVolume", |it| done(it.plugin.client(it.cancel).delete(&it.volume))),
    ("CSI.ControllerListVolumes", list),
    ("CSI.ControllerCreateSnapshot", create_snapshot),
    ("CSI.ControllerDeleteSnapshot", |it| {
        done(it.plugin.client(it.cancel).delete_snapshot(&it.volume))
    }),
    ("CSI.ControllerListSnapshots", list_snapshots),
];

pub(super) fn add_calls(calls: &mut Calls, csi: &Arc<CsiCatalog>) {
    for (method, answer) in CALLS {
        let csi = csi.clone();
        calls.add(method, move |request: Request, cancel: &Cancel| {
            prepare(request, &csi, cancel).and_then(answer).map_err(|error| match error {
                // A server then tries another node's controller, and a claim is made again.
                CsiError::NoPlugin(_) | CsiError::Transient(_) | CsiError::Cancelled => {
                    format!("{method}: {RETRYABLE}: {error}")
                }
                CsiError::Refused(_) => format!("{method}: {error}"),
            })
        });
    }
}

fn prepare<'a>(
    request: Request,
    csi: &'a CsiCatalog,
    cancel: &'a Cancel,
) -> Result<Call<'a>, CsiError> {
    let listed =
        request.volume_capabilities.iter().map(|it| (&it.access_mode, &it.attachment_mode));
    let single =
        Some((&request.access_mode, &request.attachment_mode)).filter(|it| !it.0.is_empty());
    let named = listed.chain(single).map(|it| capability(it.0, it.1, &request.mount_options));
    let numbered = request.volume_capability.iter().map(|it| {
        let options = it.mount_volume.read();
        Ok(Capability {
            access_mode: it.access_mode,
            is_block: it.access_type == 1,
            fs_type: options.fs_type.unwrap_or_default(),
            mount_flags: options.mount_flags,
        })
    });
    let volume = RemoteVolume {
        id: request.id.clone(),
        capabilities: named.chain(numbered).collect::<Result<_, _>>().map_err(CsiError::Refused)?,
        context: request.context.clone(),
        parameters: request.parameters.clone(),
        secrets: request.secrets.clone(),
        ..Default::default()
    };
    let plugin = csi.plugins.get_soon(&request.plugin_id, CsiKind::Controller, cancel)?;
    Ok(Call { request, volume, plugin, csi, cancel })
}

fn done(result: Result<(), impl Into<CsiError>>) -> Result<Value, CsiError> {
    result.map(|()| json!({})).map_err(Into::into)
}

fn attach(Call { request, volume, plugin, cancel, .. }: Call<'_>) -> Result<Value, CsiError> {
    let read_only = request.read_only && plugin.can(CsiCapability::PublishReadonly);
    let context = plugin.client(cancel).attach(&volume, &request.node_id, read_only)?;
    Ok(json!({"PublishContext": context}))
}

fn detach(Call { request, volume, plugin, csi, cancel }: Call<'_>) -> Result<Value, CsiError> {
    // To a server, an allocation that it has told to stop needs its volume no longer.
    let own = csi.plugins.get(&request.plugin_id, CsiKind::Node).ok().and_then(|it| it.info.node);
    if own.is_some_and(|own| own.id == request.node_id)
        && csi.has_mounted(&request.plugin_id, &volume.id)
    {
        return Err(CsiError::Refused(
            "another allocation of the node still has it mounted".into(),
        ));
    }
    done(plugin.client(cancel).detach(&volume, &request.node_id))
}

fn create(Call { request, volume, plugin, cancel, .. }: Call<'_>) -> Result<Value, CsiError> {
    let segments = |all: Vec<Topology>| all.into_iter().map(|it| it.segments).collect();
    let new = NewVolume {
        name: request.name,
        capacity: CapacityRange { required: request.capacity_min, limit: request.capacity_max },
        snapshot_id: request.snapshot_id,
        clone_id: request.clone_id,
        required_topologies: segments(request.requested_topologies.required),
        preferred_topologies: segments(request.requested_topologies.preferred),
    };
    let made = plugin.client(cancel).create(&volume, &new)?;
    Ok(json!({
        "ExternalVolumeID": made.id,
        "CapacityBytes": made.capacity,
        "VolumeContext": made.context,
        "Topologies": Value::from_iter(made.topologies.iter().map(|it| json!({"Segments": it}))),
    }))
}

fn expand(Call { request, volume, plugin, cancel, .. }: Call<'_>) -> Result<Value, CsiError> {
    let (bytes, on_node) = plugin.client(cancel).expand(&volume, request.capacity_range.into())?;
    Ok(json!({"CapacityBytes": bytes, "NodeExpansionRequired": on_node}))
}

fn list(Call { request, plugin, cancel, .. }: Call<'_>) -> Result<Value, CsiError> {
    let (volumes, next) =
        plugin.client(cancel).list(request.max_entries, &request.starting_token)?;
    let entry = |it: &VolumeReport| {
        json!({
            "ExternalID": it.id,
            "CapacityBytes": it.capacity,
            "VolumeContext": it.context,
            "CloneID": it.clone_id,
            "SnapshotID": it.snapshot_id,
            "PublishedExternalNodeIDs": it.attached_nodes,
            "IsAbnormal": it.is_abnormal,
            "Status": it.condition,
        })
    };
    Ok(json!({"Entries": Value::from_iter(volumes.iter().map(entry)), "NextToken": next}))
}

fn snapshot(it: &Snapshot, plugin_id: &str) -> Value {
    json!({
        "ID": it.id,
        "ExternalSourceVolumeID": it.volume_id,
        "SizeBytes": it.size,
        "CreateTime": it.created_at,
        "IsReady": it.is_ready,
        "PluginID": plugin_id,
    })
}

fn create_snapshot(call: Call<'_>) -> Result<Value, CsiError> {
    let made = call.plugin.client(call.cancel).create_snapshot(&call.volume, &call.request.name)?;
    Ok(snapshot(&made, &call.request.plugin_id))
}

fn list_snapshots(call: Call<'_>) -> Result<Value, CsiError> {
    let Request { max_entries, starting_token, plugin_id, .. } = &call.request;
    let client = call.plugin.client(call.cancel);
    let (snapshots, next) = client.list_snapshots(*max_entries, starting_token, &call.volume)?;
    let entries = Value::from_iter(snapshots.iter().map(|it| snapshot(it, plugin_id)));
    Ok(json!({"Entries": entries, "NextToken": next}))
}
