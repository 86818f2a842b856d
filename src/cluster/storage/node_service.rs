//! The servers' calls about a CSI volume that an allocation has mounted here.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::shapes::{Options, Range, capability};
use crate::alloc::Shared;
use crate::csi_volumes::CsiError;
use crate::plugin::Cancel;
use crate::rpc::Calls;
use crate::wire::volume_calls::RemoteVolume;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Request {
    #[serde(rename = "VolumeID")]
    volume_id: String,
    #[serde(rename = "ExternalID")]
    external_id: String,
    #[serde(rename = "AllocID")]
    alloc_id: String,
    capacity: Range,
    claim: Claim,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Claim {
    #[serde(rename = "AllocationID")]
    alloc_id: String,
    access_mode: String,
    attachment_mode: String,
}

type Answer = fn(&Shared, Request, &Cancel) -> Result<Value, CsiError>;

pub(super) fn add_calls(calls: &mut Calls, shared: &Arc<Shared>) {
    let all: [(&str, Answer); 2] =
        [("CSI.NodeDetachVolume", detach), ("CSI.NodeExpandVolume", expand)];
    for (method, answer) in all {
        let shared = shared.clone();
        calls.add(method, move |request: Request, cancel: &Cancel| {
            answer(&shared, request, cancel).map_err(|error| format!("{method}: {error}"))
        });
    }
}

/// The allocation's own tear-down has usually done it.
fn detach(shared: &Shared, request: Request, cancel: &Cancel) -> Result<Value, CsiError> {
    let (csi, alloc_id) = (&shared.host.csi, &request.alloc_id);
    if shared
        .alloc(alloc_id)
        .is_some_and(|alloc| alloc.tasks.iter().any(|task| task.record().outcome().is_none()))
    {
        return Err(CsiError::Transient(format!("allocation {alloc_id:.8} still has tasks")));
    }
    if let Some(name) = csi.cluster_volume_of(alloc_id, &request.volume_id) {
        csi.unpublish(&name, alloc_id, cancel)?;
    }
    Ok(json!({}))
}

fn expand(shared: &Shared, request: Request, cancel: &Cancel) -> Result<Value, CsiError> {
    let (csi, Claim { alloc_id, access_mode, attachment_mode }) =
        (&shared.host.csi, &request.claim);
    let name = csi.cluster_volume_of(alloc_id, &request.volume_id).ok_or_else(|| {
        CsiError::Refused(format!("allocation {alloc_id:.8} has not mounted the volume"))
    })?;
    let remote = RemoteVolume {
        id: request.external_id,
        capabilities: Vec::from_iter(capability(access_mode, attachment_mode, &Options::default())),
        ..Default::default()
    };
    let bytes = csi.expand_mounted(&name, alloc_id, &remote, request.capacity.into(), cancel)?;
    Ok(json!({"CapacityBytes": bytes}))
}
