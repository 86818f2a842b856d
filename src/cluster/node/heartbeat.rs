//! The thread that sends heartbeats. So that nothing delays one, its only other call is to Consul,
//! when no server can be reached.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::select;
use serde::Deserialize;
use serde_json::json;

use crate::cluster::member::{LastHeartbeat, Member};
use crate::cluster::retry::Retry;
use crate::plugin::Canceller;
use crate::rpc::{Call, RpcError};
use crate::sys::thread::lock;

/// Servers wait ten seconds beyond the time that they give, so a pause must be well below that.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_TTL: Duration = Duration::from_millis(200);
const LONGEST_TTL: Duration = Duration::from_mins(30);

/// The answer to a registration or a heartbeat.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct NodeReply {
    #[serde(rename = "HeartbeatTTL")]
    heartbeat_ttl: i64,
    /// Zero unless the call has changed the node.
    node_modify_index: u64,
    servers: Vec<Server>,
    signed_identity: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    #[serde(rename = "RPCAdvertiseAddr")]
    address: String,
}

impl NodeReply {
    pub(super) fn apply(self, member: &Member) {
        member.credentials.accepted(self.signed_identity);
        if !self.servers.is_empty() {
            member.client.set_servers(self.servers.into_iter().map(|it| it.address).collect());
        }
    }
}

/// `first` is dropped at the first answer. `on_return` is called when the servers may have taken the node for lost.
pub(in crate::cluster) fn run(member: &Member, first: Canceller, on_return: impl Fn()) {
    let mut first = Some(first);
    let mut retry = Retry::new("send a heartbeat", log::Level::Warn, LONGEST_PAUSE);
    // A node that the servers know need not wait for its plugins to keep its allocations.
    let mut pause = if member.credentials.was_registered { Duration::ZERO } else { Duration::MAX };
    loop {
        select! {
            recv(member.ended.channel()) -> _ => return,
            recv(member.must_beat.woken) -> _ => {}
            default(pause) => {}
        }
        pause = match send_heartbeat(member) {
            Ok(reply) => {
                let ttl = Duration::from_nanos(reply.heartbeat_ttl.try_into().unwrap_or(0));
                let ttl = ttl.clamp(SHORTEST_TTL, LONGEST_TTL);
                *lock(&member.contact) = LastHeartbeat { time: Instant::now(), ttl };
                let (has_new_status, was_failing) =
                    (reply.node_modify_index > 0, retry.succeeded());
                reply.apply(member);
                if first.take().is_some() || was_failing {
                    let server = member.client.current_server().unwrap_or_default();
                    log::info!("node {} is in its cluster, through {server}", member.node_id());
                }
                if has_new_status || was_failing {
                    on_return();
                }
                ttl / 2
            }
            Err(RpcError::Cancelled) => return,
            Err(error) if error.is_permission_denied() && member.credentials.drop_identity() => {
                Duration::ZERO
            }
            Err(error) => {
                if error.is_permission_denied() || error.mentions("node not found") {
                    member.must_register.notify();
                }
                member.look_for_servers(&error);
                retry.failed(&error)
            }
        };
    }
}

fn send_heartbeat(member: &Member) -> Result<NodeReply, RpcError> {
    let renews = member.wants_new_identity.swap(false, Ordering::SeqCst);
    let arguments =
        json!({"NodeID": member.node_id(), "Status": "ready", "ForceIdentityRenewal": renews});
    let token = member.token();
    let call = Call::new("Node.UpdateStatus", &token).timeout(TIMEOUT);
    member.client.call(call, &arguments, &member.ended).inspect_err(|_| {
        member.wants_new_identity.fetch_or(renews, Ordering::SeqCst);
    })
}
