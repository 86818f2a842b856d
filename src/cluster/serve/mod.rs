//! What a node answers: the calls that servers pass on for users, and its HTTP listener.

mod acl;
mod allocs;
mod exec;
mod files;
mod frames;
mod host_stats;
mod http;
mod logs;
mod migrate_token;
mod node;
mod snapshots;
mod usage;

use std::sync::Arc;

pub(super) use http::BoundHttp;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(super) use snapshots::SnapshotClient;

use self::acl::Caller;
use super::member::Member;
use crate::plugin::Cancel;
use crate::rpc::{CallError, Calls, Channel, Message};

/// Every method that the node answers. The handlers hold `member` until its client is closed.
pub(super) fn calls(member: &Arc<Member>) -> Calls {
    let mut table = Table { calls: Calls::default(), member };
    table.add("Allocations.Checks", allocs::checks);
    table.add("Allocations.GarbageCollect", allocs::collect);
    table.add("Allocations.GarbageCollectAll", node::collect_all);
    table.add("Allocations.Restart", allocs::restart);
    table.add("Allocations.Signal", allocs::signal);
    table.add("Allocations.Stats", usage::of_alloc);
    table.add("ClientStats.Stats", host_stats::of_node);
    table.add("FileSystem.List", files::list);
    table.add("FileSystem.Stat", files::stat);
    table.add("NodeIdentity.Get", node::identity);
    table.add("NodeIdentity.Renew", node::renew_identity);
    table.add("NodeMeta.Apply", node::apply_meta);
    table.add("NodeMeta.Read", node::read_meta);
    table.add_stream("Allocations.Exec", exec::run);
    table.add_stream("FileSystem.Logs", logs::stream);
    table.add_stream("FileSystem.Stream", files::stream);
    super::storage::add_calls(&mut table.calls, member);
    table.calls
}

/// Gives each handler its [`Caller`], through which alone it reaches the node and its allocations.
struct Table<'a> {
    calls: Calls,
    member: &'a Arc<Member>,
}

impl Table<'_> {
    fn add<Request: DeserializeOwned + 'static, Reply: Serialize + 'static>(
        &mut self,
        method: &'static str,
        handler: fn(&Caller<'_>, Request) -> Result<Reply, CallError>,
    ) {
        let member = self.member.clone();
        self.calls.add(method, move |request: Message, cancel: &Cancel| {
            let answer = || handler(&Caller::of(&member, &request, cancel)?, request.decode()?);
            answer().map_err(String::from)
        });
    }

    fn add_stream<Request: DeserializeOwned + 'static>(
        &mut self,
        method: &'static str,
        handler: fn(&Caller<'_>, Request, &Channel) -> Result<(), CallError>,
    ) {
        let member = self.member.clone();
        self.calls.add_stream(method, move |request: Message, channel: &Channel| {
            handler(&Caller::of(&member, &request, channel.ended())?, request.decode()?, channel)
        });
    }
}
