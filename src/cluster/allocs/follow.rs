//! The thread that makes the node's allocations what the servers want. It never calls a server.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, select, unbounded};

use super::convert::{self, Converter};
use super::fetched::{Fetched, has_ended};
use super::report::{Reported, Request};
use super::status::Status;
use super::watch::{AllocUpdate, Item};
use super::{earlier, pressure};
use crate::alloc::{
    AllocCommand, AllocEntry, AllocSpec, EventKind, Held, Interest, Placement, StopRequest,
    TaskError,
};
use crate::cluster::member::Member;
use crate::plugin::Canceller;
use crate::sys::thread::lock;

/// The pause before a placement or a removal that could not be made is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after each look at the allocations, during which their changes gather.
const BATCH_DELAY: Duration = Duration::from_millis(20);
const GC_INTERVAL: Duration = Duration::from_mins(1);

/// An allocation that is yet to be placed.
struct Waiting {
    spec: AllocSpec,
    /// The allocations that it replaces or has preempted.
    after: Vec<String>,
    elsewhere: RemotePrevious,
    /// What the servers were last told that it waits for.
    last_reported: String,
}

/// The wait for the allocation that one replaces, if this node does not have that.
enum RemotePrevious {
    NotAsked,
    Watching(#[expect(dead_code, reason = "dropping it ends the watch")] Canceller),
    Ended,
}

struct Follower {
    member: Arc<Member>,
    reports: Sender<Request>,
    converter: Converter,
    waiting: BTreeMap<String, Waiting>,
    ended_elsewhere: Sender<String>,
    /// Allocations that the servers no longer list, until they are removed.
    dropped: BTreeSet<String>,
    /// Dropped at the first list, which lets the stored allocations start tasks again.
    first_listing: Option<Canceller>,
    next_gc: Instant,
}

pub(in crate::cluster) fn run(
    member: Arc<Member>,
    news: &Receiver<AllocUpdate>,
    reports: Sender<Request>,
    first_listing: Option<Canceller>,
) {
    let (ended_elsewhere, ends) = unbounded();
    let changes = member.shared().changes.listen(Interest::All);
    let mut follower = Follower {
        member: member.clone(),
        reports,
        converter: Converter::default(),
        waiting: BTreeMap::new(),
        ended_elsewhere,
        dropped: BTreeSet::new(),
        first_listing,
        next_gc: Instant::now(),
    };
    loop {
        drop(changes.take());
        follower.place_what_can_be();
        follower.remove_dropped();
        let mut pause = follower.stop_if_cut_off().min(follower.collect_if_due());
        let mut woken = crossbeam_channel::never();
        if !follower.waiting.is_empty() || !follower.dropped.is_empty() {
            pause = pause.min(RETRY_INTERVAL);
            woken = changes.woken.clone();
        }
        select! {
            recv(member.ended.channel()) -> _ => break,
            recv(news) -> news => match news {
                Ok(AllocUpdate(Item::Changed(allocs))) => allocs.iter().for_each(|it| follower.take(it)),
                Ok(AllocUpdate(Item::Listed(ids))) => follower.take_list(&ids),
                Err(_) => break,
            },
            recv(ends) -> id => {
                if let Some(waiting) = id.ok().and_then(|id| follower.waiting.get_mut(&id)) {
                    waiting.elsewhere = RemotePrevious::Ended;
                }
            }
            recv(woken) -> _ => {
                member.ended.wait(BATCH_DELAY);
            }
            default(pause) => {}
        }
    }
}

impl Follower {
    fn take(&mut self, fetched: &Fetched) {
        match self.member.cluster_alloc(&fetched.id) {
            Some(alloc) if fetched.is_wanted() => self.update(&alloc, fetched),
            Some(alloc) => self.stop(&alloc, fetched.desired_transition.no_shutdown_delay),
            None if lock(&self.member.reported).contains(&fetched.id) => {}
            None if fetched.is_wanted() => self.add(fetched),
            None => {
                self.waiting.remove(&fetched.id);
                let status = match has_ended(&fetched.client_status) {
                    true => None,
                    false => Some(Status::never_started(convert::task_names(fetched))),
                };
                self.report(&fetched.id, status);
            }
        }
    }

    fn report(&self, id: &str, status: Option<Status>) {
        let _ = self.reports.send(Request::Unplaced(id.to_owned(), status.map(Box::new)));
    }

    fn add(&mut self, fetched: &Fetched) {
        let known = self.waiting.remove(&fetched.id);
        let spec = match self.converter.spec(fetched, &self.member.shared().host.key) {
            Ok(spec) => spec,
            Err(why) => return self.refuse(&fetched.id, convert::task_names(fetched), &why),
        };
        let after = spec.previous.iter().chain(&fetched.preempted_allocations).cloned().collect();
        let elsewhere = known.map_or(RemotePrevious::NotAsked, |known| known.elsewhere);
        self.waiting.insert(
            fetched.id.clone(),
            Waiting { spec, after, elsewhere, last_reported: String::new() },
        );
    }

    fn refuse(&self, id: &str, tasks: Vec<String>, why: &str) {
        let text = format!("hostler cannot run it: {why}");
        log::warn!("allocation {id}: {}", crate::model::printable(&text));
        self.report(id, Some(Status::refused(tasks, &text)));
    }

    fn update(&mut self, alloc: &AllocEntry, fetched: &Fetched) {
        let record = alloc.record();
        let names = |spec: &AllocSpec| {
            BTreeSet::from_iter(spec.group.tasks.iter().map(|task| task.name.clone()))
        };
        let spec = self.converter.spec(fetched, &self.member.shared().host.key).and_then(|spec| {
            let is_alike = names(&spec) == names(&record.spec)
                && spec.job.id == record.spec.job.id
                && spec.group.all_ports().count() == record.ports.len();
            is_alike.then_some(spec).ok_or("its tasks or ports cannot change in place".into())
        });
        match spec {
            Ok(spec) => alloc.send(AllocCommand::Update(spec)),
            // To run on as it is would pass for a healthy copy of the new version.
            Err(why) if !record.is_finished() => {
                let text = format!("hostler cannot run the new version of its job: {why}");
                add_event(alloc, EventKind::SetupFailure, &text);
                alloc.send(AllocCommand::Stop(StopRequest::default(), None));
            }
            Err(_) => {}
        }
        if record
            .spec
            .cluster
            .as_ref()
            .is_some_and(|it| it.disconnections < fetched.disconnections())
        {
            add_event(alloc, EventKind::Reconnected, "its node has reached the servers again");
            self.member.must_report_all.notify();
        }
    }

    /// Returns once the request is in the allocation's record.
    fn stop(&self, alloc: &AllocEntry, skip_delay: bool) {
        lock(&self.member.unwanted).insert(alloc.id.clone());
        let request = StopRequest { skip_delay, force: false };
        alloc.ask(|reply| AllocCommand::Stop(request, Some(reply)));
    }

    fn take_list(&mut self, listed: &BTreeSet<String>) {
        self.waiting.retain(|id, _| listed.contains(id));
        self.dropped.retain(|id| !listed.contains(id));
        for alloc in self.member.cluster_allocs() {
            if !listed.contains(&alloc.id) && self.dropped.insert(alloc.id.clone()) {
                self.stop(&alloc, true);
            }
        }
        let is_kept = |id: &String| listed.contains(id) || self.dropped.contains(id);
        lock(&self.member.unwanted).retain(is_kept);
        Reported::forget(&self.member, |id| !is_kept(id));
        let _ = self.reports.send(Request::Listed(listed.clone()));
        self.first_listing = None;
    }

    fn remove_dropped(&mut self) {
        let has_finished = |id: &&String| {
            self.member.cluster_alloc(id).is_some_and(|it| it.record().is_finished())
        };
        let finished = Vec::from_iter(self.dropped.iter().filter(has_finished).cloned());
        if !finished.is_empty() {
            self.member.jobs.0.manager.remove(finished);
        }
        let (member, before) = (&self.member, self.dropped.clone());
        self.dropped.retain(|id| member.cluster_alloc(id).is_some());
        Reported::forget(member, |id| before.contains(id) && !self.dropped.contains(id));
    }

    fn place_what_can_be(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        let stopping = self.member.shared().allocs().into_iter().filter(|it| is_stopping(it));
        let stopping = Vec::from_iter(stopping.map(|it| (it.id.clone(), Held::by(&it.record()))));
        let unplaced = BTreeSet::from_iter(self.waiting.keys().cloned());
        for (id, mut waiting) in std::mem::take(&mut self.waiting) {
            let blocking_reason = self.blocking_reason(&id, &mut waiting, &unplaced, &stopping);
            let Some(why) = blocking_reason.or_else(|| self.place(&id, &waiting.spec)) else {
                continue;
            };
            if why != waiting.last_reported {
                self.report(&id, Some(Status::waiting(task_names(&waiting.spec), &why)));
                waiting.last_reported = why;
            }
            self.waiting.insert(id, waiting);
        }
    }

    /// What it waits for.
    fn blocking_reason(
        &self,
        id: &str,
        waiting: &mut Waiting,
        unplaced: &BTreeSet<String>,
        stopping: &[(String, Held)],
    ) -> Option<String> {
        let member = &self.member;
        let waits_for = |other: &str| format!("it waits for allocation {other:.8} to end");
        let runs = |other: &&String| {
            member.cluster_alloc(other).is_some_and(|it| !it.record().is_finished())
        };
        if let Some(other) = waiting.after.iter().find(runs) {
            return Some(waits_for(other));
        }
        let is_here = |other: &&String| {
            member.cluster_alloc(other).is_some() || lock(&member.reported).contains(*other)
        };
        if let Some(previous) = waiting.spec.previous.as_ref().filter(|it| !is_here(it)) {
            if matches!(waiting.elsewhere, RemotePrevious::NotAsked) && !unplaced.contains(previous)
            {
                let done = self.ended_elsewhere.clone();
                let watch = earlier::watch(member, previous.clone(), id.to_owned(), done);
                waiting.elsewhere =
                    watch.map_or(RemotePrevious::NotAsked, RemotePrevious::Watching);
            }
            if !matches!(waiting.elsewhere, RemotePrevious::Ended) {
                return Some(waits_for(previous));
            }
        }
        let given = waiting.spec.cluster.as_ref()?;
        stopping.iter().find_map(|(other, held)| {
            Some(format!("{}, which has {}", waits_for(other), held.clash(given)?.1))
        })
    }

    /// Returns why it is to be tried again, if it is.
    fn place(&self, id: &str, spec: &AllocSpec) -> Option<String> {
        let placement = Placement::new(vec![spec.clone()], self.member.shared().node());
        match self.member.jobs.0.manager.place(placement) {
            Ok(_) => None,
            Err(error @ (TaskError::Store(_) | TaskError::HostEnded | TaskError::Thread(_))) => {
                Some(format!("it waits until the host can take it: {error}"))
            }
            Err(error) => {
                self.refuse(id, task_names(spec), &error.to_string());
                self.member.node_changed();
                None
            }
        }
    }

    /// Obeys `stop_on_client_after`. Returns when to look again.
    fn stop_if_cut_off(&self) -> Duration {
        let (contact, mut pause) = (*lock(&self.member.contact), Duration::MAX);
        for alloc in self.member.cluster_allocs() {
            let record = alloc.record();
            let limit = record.spec.group.disconnect.stop_on_client_after;
            let Some(limit) = limit.filter(|_| !record.is_finished() && record.stop.is_none())
            else {
                continue;
            };
            // A node whose next heartbeat is not due yet is not cut off.
            match limit.max(contact.ttl).checked_sub(contact.time.elapsed()) {
                Some(left) => pause = pause.min(left).min(limit.max(RETRY_INTERVAL)),
                None => {
                    let shown = crate::model::format_duration(limit);
                    let text = format!("it is stopped, since no server has answered for {shown}");
                    add_event(&alloc, EventKind::Message, &text);
                    alloc.ask(|reply| AllocCommand::Stop(StopRequest::default(), Some(reply)));
                }
            }
        }
        pause
    }

    /// Removes finished allocations, oldest first, while the disk is too full. The manager holds
    /// their number down. Returns when to look again.
    fn collect_if_due(&mut self) -> Duration {
        let (member, now) = (&self.member, Instant::now());
        if now >= self.next_gc {
            let interval = member.settings.file.gc_interval.unwrap_or(GC_INTERVAL);
            self.next_gc = now + interval.clamp(BATCH_DELAY, Duration::from_hours(8760));
            let mut finished = Vec::from_iter(member.cluster_allocs().iter().map(|it| it.record()));
            // A sticky disk's data may be yet to move, here or to another node.
            finished.retain(|record| {
                let disk = record.spec.group.ephemeral_disk;
                let age = record.finished_at.map(|time| time.elapsed().unwrap_or_default());
                age.is_some_and(|age| age > 10 * GC_INTERVAL || !disk.sticky && !disk.migrate)
            });
            finished.sort_by_key(|record| record.finished_at);
            for record in finished {
                if pressure::is_too_full(&record.dir, &member.settings.file)
                    && member.collect(&record.id).is_ok()
                {
                    log::info!(
                        "allocation {} is removed, since its disk is nearly full",
                        record.id
                    );
                }
            }
        }
        self.next_gc.saturating_duration_since(now)
    }
}

/// Whether it still holds its resources, and will free them without being asked again.
fn is_stopping(alloc: &AllocEntry) -> bool {
    let record = alloc.record();
    !record.is_finished() && (record.stop.is_some() || alloc.has_failed())
}

fn task_names(spec: &AllocSpec) -> Vec<String> {
    spec.group.tasks.iter().map(|task| task.name.clone()).collect()
}

fn add_event(alloc: &AllocEntry, kind: EventKind, text: &str) {
    for (index, task) in alloc.tasks.iter().enumerate() {
        if task.record().outcome().is_none() {
            alloc.add_event(index, kind, text);
        }
    }
}
