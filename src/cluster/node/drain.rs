//! Has the servers move the node's allocations away, and waits until they have ended.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use crate::cluster::Drain;
use crate::cluster::member::Member;
use crate::plugin::Cancel;
use crate::rpc::{Call, Ignored, RpcError};
use crate::sys::thread::lock;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long past the deadline the servers have to stop what is left, and the tasks to end.
const GRACE: Duration = Duration::from_secs(40);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reply {
    node: Node,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Node {
    drain_strategy: Option<Ignored>,
}

pub(in crate::cluster) fn run(
    member: &Member,
    drain: Drain,
    cancel: &Cancel,
) -> Result<(), String> {
    let deadline: i64 =
        if drain.force { -1 } else { drain.deadline.as_nanos().try_into().unwrap_or(0) };
    let request = json!({
        "NodeID": member.node_id(),
        "DrainStrategy": {"Deadline": deadline, "IgnoreSystemJobs": drain.ignore_system_jobs},
        "Meta": {"message": "shutting down"},
    });
    let token = member.token();
    let asked =
        member.client.call::<Ignored>(Call::new("Node.UpdateDrain", &token), &request, cancel);
    asked.map_err(|error| error.to_string())?;
    let limit = match (drain.force, drain.deadline) {
        (true, _) => GRACE,
        (false, Duration::ZERO) => Duration::MAX,
        (false, deadline) => deadline.saturating_add(GRACE),
    };
    let began = Instant::now();
    while !is_drained(member, drain, cancel).unwrap_or(false) {
        if cancel.wait(POLL_INTERVAL) || member.ended.is_cancelled() {
            return Err("the wait for it was cancelled".into());
        } else if began.elapsed() > limit {
            return Err("allocations are left after its deadline".into());
        }
    }
    Ok(())
}

fn is_drained(member: &Member, drain: Drain, cancel: &Cancel) -> Result<bool, RpcError> {
    let may_stay = |alloc: &crate::alloc::AllocEntry| {
        drain.ignore_system_jobs && alloc.record().spec.job.kind.is_system()
            || lock(&member.reported).contains(&alloc.id)
    };
    if !member.cluster_allocs().iter().all(|alloc| may_stay(alloc)) {
        return Ok(false);
    }
    let (token, request) = (member.token(), json!({"NodeID": member.node_id()}));
    let reply: Reply = member.client.call(Call::new("Node.GetNode", &token), &request, cancel)?;
    Ok(reply.node.drain_strategy.is_none())
}
