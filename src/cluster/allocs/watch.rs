//! The thread that waits for the servers' list of the node's allocations to change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use serde::Deserialize;
use serde_json::json;

use super::fetched::Fetched;
use crate::alloc::Origin;
use crate::cluster::member::Member;
use crate::cluster::retry::Retry;
use crate::model::sort;
use crate::rpc::{Call, RpcError};
use crate::sys::thread::lock;

/// Each allocation comes with its whole job.
const BATCH: usize = 32;
/// The most allocations in a list, finished ones included.
const MAX_LISTED: usize = 100_000;
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// The least time between two requests, whatever the servers answer.
const INTERVAL: Duration = Duration::from_millis(20);
/// The same after an answer that is no news.
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

pub(in crate::cluster) struct AllocUpdate(pub(super) Item);

pub(super) enum Item {
    /// Allocations that are new, or have changed.
    Changed(Vec<Fetched>),
    /// All that the servers list. Those of them that the node knew have been sent if they have
    /// changed, and new ones follow.
    Listed(BTreeSet<String>),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Listing {
    index: u64,
    allocs: BTreeMap<String, u64>,
    migrate_tokens: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Allocs {
    allocs: Vec<Fetched>,
}

struct Watch<'a> {
    member: &'a Member,
    news: Sender<AllocUpdate>,
    /// The `AllocModifyIndex` at which each allocation was last fetched.
    known: BTreeMap<String, u64>,
    /// That of the last list that was taken whole. At 0, only the leader may answer.
    index: u64,
}

pub(in crate::cluster) fn run(member: &Member, news: Sender<AllocUpdate>) {
    let stored =
        member.cluster_allocs().into_iter().map(|alloc| match alloc.record().spec.origin {
            Origin::Cluster(index) => (alloc.id.clone(), index),
            _ => (alloc.id.clone(), 0),
        });
    let mut watch = Watch { member, news, known: stored.collect(), index: 0 };
    let mut retry = Retry::new("watch the node's allocations", log::Level::Info, LONGEST_PAUSE);
    // Servers that do not know the node would list nothing, and so stop everything.
    if !member.wait_for_heartbeat() {
        return;
    }
    loop {
        let began = Instant::now();
        let pause = match watch.next() {
            Ok(is_news) => {
                retry.succeeded();
                (if is_news { INTERVAL } else { IDLE_INTERVAL }).saturating_sub(began.elapsed())
            }
            Err(RpcError::Cancelled) => return,
            Err(error) => {
                // The servers may have lost their state meanwhile, and count from the start.
                watch.index = 0;
                retry.failed(&error)
            }
        };
        if member.ended.wait(pause) {
            return;
        }
    }
}

impl Watch<'_> {
    /// Returns whether the answer was newer than the last.
    fn next(&mut self) -> Result<bool, RpcError> {
        let (member, token) = (self.member, self.member.token());
        let call =
            Call::new("Node.GetClientAllocs", &token).blocking(self.index).stale(self.index > 0);
        let arguments = json!({"NodeID": member.node_id(), "SecretID": member.secret()});
        let listing: Listing = member.client.call(call, &arguments, &member.ended)?;
        // A server that lags has an older list, which may lack allocations that run.
        if listing.index <= self.index {
            return Ok(false);
        }
        if listing.allocs.len() > MAX_LISTED {
            return Err(RpcError::OverLimit(format!("{MAX_LISTED} allocations")));
        }
        if !listing.allocs.keys().all(|id| is_uuid(id)) {
            return Err(RpcError::Malformed("a list has an id that is no UUID".into()));
        }
        self.known.retain(|id, _| listing.allocs.contains_key(id));
        let reported = lock(&member.reported).clone();
        let mut changed = Vec::from_iter(listing.allocs.iter().filter(|(id, index)| {
            !reported.contains(*id) && self.known.get(*id).is_none_or(|known| known < *index)
        }));
        // New work does not wait behind what has long ended.
        sort::by_key(&mut changed, |(_, index)| std::cmp::Reverse(**index));
        let (old, new): (Vec<_>, Vec<_>) =
            changed.into_iter().map(|(id, _)| id).partition(|id| self.known.contains_key(*id));
        // What is to stop is told so first, so that its replacement waits for its ports.
        old.chunks(BATCH).try_for_each(|ids| self.fetch(ids, &listing))?;
        self.send(Item::Listed(listing.allocs.keys().cloned().collect()))?;
        new.chunks(BATCH).try_for_each(|ids| self.fetch(ids, &listing))?;
        self.index = listing.index;
        Ok(true)
    }

    /// The leader answers, since a server that lags may take finished work for new.
    fn fetch(&mut self, ids: &[&String], listing: &Listing) -> Result<(), RpcError> {
        let mut allocs = match (self.member.call("Alloc.GetAllocs", &json!({"AllocIDs": ids})), ids)
        {
            (Ok(Allocs { allocs }), _) => allocs,
            // To ask for it again would keep every later allocation from the node.
            (Err(RpcError::OverLimit(limit)), [id]) => {
                vec![Fetched::over_limit(id, listing.allocs[*id], limit)]
            }
            (Err(RpcError::OverLimit(_)), _) => {
                return ids
                    .chunks(ids.len().div_ceil(2))
                    .try_for_each(|ids| self.fetch(ids, listing));
            }
            (Err(error), _) => return Err(error),
        };
        if !allocs.iter().map(|alloc| &alloc.id).eq(ids.iter().copied()) {
            return Err(RpcError::Refused("the leader lacks an allocation that was listed".into()));
        }
        for alloc in &mut allocs {
            alloc.migrate_token = listing.migrate_tokens.get(&alloc.id).cloned();
            self.known.insert(alloc.id.clone(), alloc.alloc_modify_index);
        }
        self.send(Item::Changed(allocs))
    }

    fn send(&self, item: Item) -> Result<(), RpcError> {
        self.news.send(AllocUpdate(item)).map_err(|_| RpcError::Cancelled)
    }
}

/// An allocation's id names its directory, its cgroups and its network.
fn is_uuid(id: &str) -> bool {
    id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && id.bytes().all(|letter| matches!(letter, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
