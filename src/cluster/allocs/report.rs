//! The thread that tells the servers how the allocations are, in batches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};
use serde::{Deserialize, Serialize};

use super::status::Status;
use crate::alloc::Interest;
use crate::cluster::member::Member;
use crate::cluster::retry::Retry;
use crate::job::JobId;
use crate::rpc::{Ignored, RpcError};
use crate::store::{Record, StateStore, StoreError};
use crate::sys::thread::lock;

/// Changes gather for this long, and no two batches begin closer than the interval.
const BATCH_DELAY: Duration = Duration::from_millis(20);
const INTERVAL: Duration = Duration::from_millis(100);
/// The most allocations in one call.
const BATCH: usize = 256;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(in crate::cluster) enum Request {
    /// The status of an allocation that the manager does not have, or that there is none to report.
    Unplaced(String, Option<Box<Status>>),
    /// All the allocations that the servers have.
    Listed(BTreeSet<String>),
}

/// Says that the servers have been told of an allocation's end. It outlasts the allocation's own
/// records until the servers drop it too, so that it can never be taken for new.
#[derive(Serialize, Deserialize)]
pub(in crate::cluster) struct Reported {}

impl Record for Reported {
    const KIND: &'static str = "cluster_ended";
}

impl Reported {
    pub(in crate::cluster) fn load(store: &dyn StateStore) -> Result<BTreeSet<String>, StoreError> {
        Ok(store.list(Self::KIND)?.into_iter().map(|(id, _)| id).collect())
    }

    pub(super) fn forget(member: &Member, is_gone: impl Fn(&String) -> bool) {
        let gone = Vec::from_iter(lock(&member.reported).extract_if(.., |id| is_gone(id)));
        // A removal that fails is made again.
        gone.iter().for_each(|id| _ = member.shared().writer.remove::<Self>(id));
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Updates<'a> {
    alloc: Vec<Update<'a>>,
}

#[derive(Serialize)]
struct Update<'a> {
    #[serde(rename = "ID")]
    id: &'a str,
    #[serde(rename = "NodeID")]
    node_id: &'a str,
    #[serde(flatten)]
    status: &'a Status,
}

#[derive(Default)]
struct Reporter {
    /// Nothing is sent before the first list, which says what the servers have stopped meanwhile.
    listed: Option<BTreeSet<String>>,
    unplaced: BTreeMap<String, Status>,
    /// What the servers have of each allocation that has not ended.
    sent: BTreeMap<String, Status>,
    /// The jobs whose allocations may have changed since.
    changed: BTreeSet<JobId>,
    /// Whether the servers keep the node from being ready until they have heard of its allocations.
    is_returning: bool,
}

pub(in crate::cluster) fn run(member: &Member, requests: &Receiver<Request>) {
    let (mut reporter, changes) =
        (Reporter::default(), member.shared().changes.listen(Interest::All));
    let mut retry = Retry::new("report the allocations", log::Level::Info, LONGEST_PAUSE);
    let (mut must_retry, mut not_before) = (false, Instant::now());
    reporter.is_returning = true;
    member.jobs.0.manager.unpin(lock(&member.reported).iter().cloned().collect());
    loop {
        select! {
            recv(member.ended.channel()) -> _ => return,
            recv(requests) -> request => match request {
                Ok(request) => reporter.take(request),
                Err(_) => return,
            },
            recv(changes.woken) -> _ => {}
            recv(member.must_report_all.woken) -> _ => {
                reporter.sent.clear();
                reporter.is_returning = true;
            }
            default(if must_retry { Duration::ZERO } else { Duration::MAX }) => {}
        }
        if member.ended.wait(not_before.saturating_duration_since(Instant::now()).max(BATCH_DELAY))
        {
            return;
        }
        requests.try_iter().for_each(|request| reporter.take(request));
        reporter.changed.append(&mut changes.take().jobs);
        not_before = Instant::now() + INTERVAL;
        must_retry = match reporter.send(member) {
            Ok(()) => {
                retry.succeeded();
                false
            }
            Err(RpcError::Cancelled) => return,
            Err(error) => {
                not_before = Instant::now() + retry.failed(&error);
                true
            }
        };
    }
}

impl Reporter {
    fn take(&mut self, request: Request) {
        match request {
            Request::Unplaced(id, Some(status)) => _ = self.unplaced.insert(id, *status),
            Request::Unplaced(id, None) => _ = self.unplaced.remove(&id),
            Request::Listed(ids) => {
                self.unplaced.retain(|id, _| ids.contains(id));
                self.sent.retain(|id, _| ids.contains(id));
                self.listed = Some(ids);
            }
        }
    }

    /// Each status that the servers do not have yet.
    fn unreported(&mut self, member: &Member) -> Vec<(String, Status)> {
        let Some(listed) = &self.listed else { return Vec::new() };
        let mut allocs = member.cluster_allocs();
        allocs.iter().for_each(|alloc| _ = self.unplaced.remove(&alloc.id));
        let reported = lock(&member.reported);
        allocs.retain(|alloc| {
            listed.contains(&alloc.id)
                && !reported.contains(&alloc.id)
                && (!self.sent.contains_key(&alloc.id)
                    || self.changed.contains(&alloc.record().spec.job.id))
        });
        drop(reported);
        let placed = allocs.iter().map(|alloc| {
            let is_wanted = !lock(&member.unwanted).contains(&alloc.id);
            (alloc.id.clone(), Status::of(alloc, is_wanted))
        });
        let all = placed.chain(self.unplaced.clone());
        all.filter(|(id, status)| self.sent.get(id) != Some(status)).collect()
    }

    fn send(&mut self, member: &Member) -> Result<(), RpcError> {
        let (unreported, node_id) = (self.unreported(member), member.node_id());
        for batch in unreported.chunks(BATCH) {
            let alloc = batch.iter().map(|(id, status)| Update { id, node_id, status }).collect();
            member.call::<Ignored>("Node.UpdateAlloc", &Updates { alloc })?;
            for (id, status) in batch {
                match status.has_ended() {
                    true => self.note_end(member, id),
                    false => _ = self.sent.insert(id.clone(), status.clone()),
                }
            }
        }
        self.changed.clear();
        if !unreported.is_empty() && std::mem::take(&mut self.is_returning) {
            member.must_beat.notify();
        }
        Ok(())
    }

    fn note_end(&mut self, member: &Member, id: &String) {
        self.sent.remove(id);
        self.unplaced.remove(id);
        let stored = member.shared().writer.put(id, &Reported {});
        lock(&member.reported).insert(id.clone());
        match stored {
            Ok(()) => member.jobs.0.manager.unpin(vec![id.clone()]),
            Err(error) => log::warn!("allocation {id}: {error}"),
        }
    }
}
