//! Claims volumes at the servers, which have their controllers attach them.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::shapes::{Options, RETRYABLE};
use crate::cluster::backend::LateMember;
use crate::csi_volumes::{ClaimRequest, ClaimedVolume, Claims, CsiError};
use crate::plugin::Cancel;
use crate::rpc::{Call, Ignored, RpcError};
use crate::wire::volume_calls::{Map, RemoteVolume};

/// A server answers once a controller has, which may take minutes.
const TIMEOUT: Duration = Duration::from_mins(7);
/// The state of a claim whose volume the node has unmounted by itself.
const UNPUBLISHING: u8 = 4;
/// What a server says while another claim is in the way, or a plugin is yet to be healthy.
const TRANSIENT: [&str; 8] = [
    RETRYABLE,
    "volume max claims reached",
    "volume is currently unschedulable",
    "plugin not found",
    "has not fingerprinted",
    "failed to find clients running controller plugin",
    "no path to node",
    "FailedPrecondition",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Claimed {
    publish_context: Map,
    volume: Volume,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Volume {
    #[serde(rename = "ExternalID")]
    external_id: String,
    #[serde(rename = "PluginID")]
    plugin_id: String,
    mount_options: Options,
    secrets: Map,
    context: Map,
}

impl Claims for LateMember {
    fn claim(&self, request: &ClaimRequest, cancel: &Cancel) -> Result<ClaimedVolume, CsiError> {
        let arguments = |node_id: &str| {
            json!({
                "VolumeID": request.name.id,
                "AllocationID": request.alloc_id,
                "NodeID": node_id,
                "Claim": u8::from(!request.read_only),
                "AccessMode": request.capability.access_mode,
                "AttachmentMode": request.capability.attachment_mode,
            })
        };
        let Claimed { publish_context, volume } =
            call(self, "CSIVolume.Claim", request, &arguments, cancel).map_err(
                |error| match error {
                    RpcError::Cancelled => CsiError::Cancelled,
                    _ if is_unanswered(&error) || TRANSIENT.iter().any(|it| error.mentions(it)) => {
                        CsiError::Transient(error.to_string())
                    }
                    _ => CsiError::Refused(error.to_string()),
                },
            )?;
        if volume.plugin_id.is_empty() {
            return Err(CsiError::Refused("the server's answer names no plugin".into()));
        }
        let id = Some(volume.external_id).filter(|id| !id.is_empty());
        let remote = RemoteVolume {
            id: id.unwrap_or_else(|| request.name.id.clone()),
            context: volume.context,
            secrets: volume.secrets,
            publish_context,
            ..Default::default()
        };
        let mount_options = volume.mount_options.read();
        Ok(ClaimedVolume { plugin_id: volume.plugin_id, remote, mount_options })
    }

    fn release(&self, request: &ClaimRequest, cancel: &Cancel) -> Result<(), CsiError> {
        let arguments = |node_id: &str| {
            let claim = json!({
                "AllocationID": request.alloc_id,
                "NodeID": node_id,
                "Mode": u8::from(!request.read_only),
                "State": UNPUBLISHING,
            });
            json!({"VolumeID": request.name.id, "Claim": claim})
        };
        match call::<Ignored>(self, "CSIVolume.Unpublish", request, &arguments, cancel) {
            Ok(_) => Ok(()),
            Err(RpcError::Cancelled) => Err(CsiError::Cancelled),
            Err(error) if is_unanswered(&error) => Err(CsiError::Transient(error.to_string())),
            // The servers go on by themselves with the claims of an allocation that has ended.
            Err(error) => {
                log::warn!("CSI volume {:?} is yet to be released: {error}", request.name.id);
                Ok(())
            }
        }
    }
}

fn is_unanswered(error: &RpcError) -> bool {
    error.is_transient() || matches!(error, RpcError::Tls(_))
}

fn call<Reply: DeserializeOwned>(
    member: &LateMember,
    method: &str,
    request: &ClaimRequest,
    arguments: &dyn Fn(&str) -> Value,
    cancel: &Cancel,
) -> Result<Reply, RpcError> {
    let member = member.get().map_err(RpcError::Unreachable)?;
    // Until then the servers may refuse the node's token.
    crossbeam_channel::select! {
        recv(member.first_heartbeat.channel()) -> _ => {}
        recv(cancel.channel()) -> _ => return Err(RpcError::Cancelled),
    }
    let token = member.token();
    let call = Call::new(method, &token).namespace(&request.name.namespace).timeout(TIMEOUT);
    member.client.call(call, &arguments(member.node_id()), cancel)
}
