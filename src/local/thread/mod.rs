//! The thread that owns the declared jobs.

mod deployments;
mod launches;
mod purge;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, Sender, select};
use deployments::Deadlines;
use launches::Schedule;

use super::command::{Command, Submission};
use super::observed::observe;
use super::reconcile::{Difference, compare, reconcile};
use super::record::JobRecord;
use super::rollout;
use super::view::{Blocked, JobProgress, JobSnapshot, Views};
use crate::alloc::{
    self, AllocCommand, AllocEntry, AllocSpec, DeviceWait, Interest, Manager, Placement, Shortage,
    StopRequest, TaskError,
};
use crate::job::{Job, JobId};
use crate::model::Node;
use crate::sys::throttle::Throttle;

/// The wait before a placement, a launch or a purge that has failed is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The record that to declare `job` over `old` would give.
pub(crate) fn next_record(manager: &Manager, old: &JobRecord, job: Arc<Job>) -> JobRecord {
    rollout::declare(old, job, &observe(&manager.shared.allocs_of(&old.id)))
}

/// What it would take in all to make the allocations match `record`, and whether the node has room
/// for that and for the canaries before it. With room, it may still lack a device that the job
/// would wait for.
pub(crate) fn dry_run(
    manager: &Manager,
    record: &JobRecord,
    node: &Node,
) -> (Difference, Result<Option<TaskError>, TaskError>) {
    let allocs = observe(&manager.shared.allocs_of(&record.id));
    let check_room = |difference: &Difference| {
        let specs = [&difference.to_place[..], &difference.to_place_later].concat();
        manager.check_room(specs, node, &difference.to_stop)
    };
    let mut at_once = record.clone();
    at_once.deployments.retain(|deployment| !deployment.phase.is_active());
    let mut whole = compare(&at_once, &allocs, &|_| false);
    let mut room = check_room(&whole);
    let first_step = compare(record, &allocs, &|_| false);
    for (group, counts) in &first_step.counts {
        whole.count(group).canary = counts.canary;
    }
    if room.is_ok()
        && whole.counts.values().any(|counts| counts.canary > 0)
        && let Err(TaskError::Unplaced { lacks, reason }) = check_room(&first_step)
    {
        room = Err(lacks.because(format!(
            "its canaries cannot run beside the copies that they replace, so set canary = 0 or make room: {reason}"
        )));
    }
    (whole, room)
}

pub(super) struct State {
    manager: Arc<Manager>,
    own: Sender<Command>,
    views: Arc<Views>,
    /// The jobs to compare with their allocations next.
    changed: BTreeSet<JobId>,
    /// When each job that waits for something is to be compared again.
    wake_at: BTreeMap<JobId, Instant>,
    /// When each failed allocation is to be replaced, by a clock that nobody can set.
    reschedule_at: BTreeMap<JobId, BTreeMap<String, Instant>>,
    /// When each deployment fails for lack of progress.
    deadlines: BTreeMap<JobId, Deadlines>,
    /// The jobs that are blocked for a device, and are woken by a change of devices alone.
    device_waits: BTreeMap<JobId, DeviceWait>,
    /// The periodic jobs that are neither stopped nor disabled.
    schedules: BTreeMap<JobId, Schedule>,
    /// The jobs with nothing left to do, and since when.
    dead: BTreeMap<JobId, SystemTime>,
}

impl State {
    /// Goes on with the stored jobs. It tells the allocations that none of them wants any more to
    /// stop, before any of those runs.
    pub(super) fn new(
        manager: Arc<Manager>,
        own: Sender<Command>,
        views: Arc<Views>,
        stored: impl Iterator<Item = JobRecord>,
    ) -> Self {
        let mut state = Self {
            manager,
            own,
            views,
            changed: BTreeSet::new(),
            wake_at: BTreeMap::new(),
            reschedule_at: BTreeMap::new(),
            deadlines: BTreeMap::new(),
            device_waits: BTreeMap::new(),
            schedules: BTreeMap::new(),
            dead: BTreeMap::new(),
        };
        for record in stored {
            let allocs = state.manager.shared.allocs_of(&record.id);
            send_stops(&record, &allocs, &reconcile(&record, &allocs));
            state.publish(record);
        }
        state.note_stored_launches();
        state
    }

    pub(super) fn run(mut self, commands: &Receiver<Command>) {
        let verdicts = self.manager.shared.verdicts.listen(Interest::All);
        loop {
            let (now, throttle) = (Instant::now(), Throttle::start());
            self.changed.extend(verdicts.take().jobs);
            self.changed
                .extend(self.wake_at.extract_if(.., |_, time| *time <= now).map(|(id, _)| id));
            while let Some(id) = self.changed.pop_first() {
                self.converge(&id);
            }
            self.purge_oldest_dead();
            // Only now is it known which children have finished.
            let next_launch = self.launch_due();
            let next = self.wake_at.values().min().map(|time| time.saturating_duration_since(now));
            let next = next.into_iter().chain(next_launch).min();
            let timeout = if self.changed.is_empty() {
                next.unwrap_or(Duration::MAX)
            } else {
                Duration::ZERO
            };
            let pause = throttle.pause().min(timeout);
            std::thread::sleep(pause);
            let first = select! {
                recv(commands) -> command => command.ok(),
                recv(verdicts.woken) -> _ => None,
                default(timeout - pause) => None,
            };
            for command in first.into_iter().chain(commands.try_iter()) {
                match command {
                    Command::Submit(submission, reply) => _ = reply.send(self.submit(submission)),
                    Command::Stop { id, purge, skip_delay, reply } => {
                        _ = reply.send(self.stop(id, purge, skip_delay))
                    }
                    Command::Replace { id, alloc_ids, skip_delay, reply } => {
                        let _ = reply.send(self.replace(&id, alloc_ids, skip_delay));
                    }
                    Command::Deployment { job, id, action, reply } => {
                        let _ = reply.send(self.act_on_deployment(&job, &id, &action));
                    }
                    Command::ForceLaunch(id, reply) => _ = reply.send(self.force_launch(&id)),
                    Command::Dispatch { parent, child, token, reply } => {
                        let _ = reply.send(self.dispatch(&parent, *child, token));
                    }
                    Command::Recheck(id) => _ = self.changed.insert(id),
                    Command::Exit => return,
                }
            }
        }
    }

    fn record(&self, id: &JobId) -> Option<Arc<JobRecord>> {
        self.views.get(id).map(|view| view.record)
    }

    fn publish(&mut self, record: JobRecord) {
        let id = record.id.clone();
        self.plan_launch(&record);
        self.views.insert(JobSnapshot {
            record: Arc::new(record),
            blocked: None,
            progress: self.views.get(&id).map(|old| old.progress).unwrap_or_default(),
            next_launch: self.schedules.get(&id).and_then(|schedule| schedule.next),
        });
        self.notify(&id);
        self.changed.insert(id);
    }

    /// Wakes those who wait for a job, and for its parent, whose status lists it.
    fn notify(&self, id: &JobId) {
        for id in [Some(id), id.parent().as_ref()].into_iter().flatten() {
            self.manager.shared.changes.notify(id);
        }
    }

    /// Takes a record only if it can be stored. The caller is then to find the allocations that
    /// need no other to stop first.
    fn accept(&mut self, record: JobRecord) -> Result<(), TaskError> {
        let id = record.id.clone();
        self.manager.shared.writer.try_put(&record.key(), &record)?;
        self.publish(record);
        self.converge(&id);
        Ok(())
    }

    /// Takes a record that cannot be refused. On a full disk it is stored as soon as it can be.
    fn save(&mut self, record: JobRecord) {
        if let Err(error) = self.manager.shared.writer.put(&record.key(), &record) {
            log::warn!("job {:?}: {error}", record.id.to_string());
        }
        self.publish(record);
    }

    fn submit(
        &mut self,
        Submission { job, node, expected, is_from_file }: Submission,
    ) -> Result<(u64, bool), TaskError> {
        let id = JobId::from(&*job);
        let old = self.record(&id);
        let version = old.as_ref().and_then(|old| old.latest()).map(|latest| latest.version);
        if old.is_some() && version.is_none() {
            return Err(TaskError::Refused(format!(
                "job {:?} is being purged: run it when it is gone",
                id.to_string()
            )));
        }
        if expected.is_some_and(|expected| expected != version) {
            let now = version
                .map_or("is not declared".into(), |version| format!("is at version {version}"));
            return Err(TaskError::Refused(format!(
                "job {:?} {now}, which was not expected: plan it again",
                id.to_string()
            )));
        }
        let old = old.unwrap_or_else(|| Arc::new(JobRecord::empty(id.clone())));
        let from_file = is_from_file.then(|| job.clone()).or_else(|| old.from_file.clone());
        if let Some(version) = version.filter(|_| old.runs(&job)) {
            if from_file != old.from_file {
                self.save(JobRecord { from_file, ..JobRecord::clone(&old) });
            }
            return Ok((version, false));
        }
        old.check_successor(&job).map_err(TaskError::Refused)?;
        let mut record = JobRecord { from_file, ..next_record(&self.manager, &old, job) };
        // The times that passed while it was stopped or had another schedule are not made up for.
        record.launched_until = record.launched_until.max(Some(SystemTime::now()));
        dry_run(&self.manager, &record, &node).1?;
        self.accept(record)?;
        Ok((version.map_or(0, |version| version + 1), true))
    }

    fn stop(&mut self, id: JobId, purge: bool, skip_delay: bool) -> Result<(), TaskError> {
        let (old, allocs) = (self.record(&id), self.manager.shared.allocs_of(&id));
        if old.is_none() && allocs.is_empty() {
            return Err(TaskError::JobNotFound { id });
        }
        if purge {
            self.purge_dead_children(&id);
        }
        let stopped = old.as_ref().map(|old| match old.running() {
            Some(latest) => old.with_version(latest.job.clone(), true),
            None => JobRecord::clone(old),
        });
        if let Some(record) = if purge { Some(JobRecord::empty(id)) } else { stopped } {
            self.save(JobRecord { skip_delay, ..record });
        }
        // Those of an undeclared job have only their own records to say that they are to stop.
        for alloc in allocs {
            alloc.ask(|reply| {
                AllocCommand::Stop(StopRequest { skip_delay, force: false }, Some(reply))
            });
        }
        Ok(())
    }

    fn replace(
        &mut self,
        id: &JobId,
        alloc_ids: Vec<String>,
        skip_delay: bool,
    ) -> Result<(), TaskError> {
        let old = self.record(id).filter(|old| old.running().is_some()).ok_or_else(|| {
            TaskError::Refused(format!(
                "job {:?} is stopped, or was never declared: run it",
                id.to_string()
            ))
        })?;
        let mut record = JobRecord { skip_delay, ..JobRecord::clone(&old) };
        let current = reconcile(&old, &self.manager.shared.allocs_of(id)).current;
        record.to_replace.extend(alloc_ids);
        record.to_replace.retain(|id| current.contains(id));
        self.save(record);
        self.converge(id);
        Ok(())
    }

    /// Makes one job's allocations match it, as far as that can be done now.
    fn converge(&mut self, id: &JobId) {
        self.changed.remove(id);
        self.wake_at.remove(id);
        self.device_waits.remove(id);
        let allocs = self.manager.shared.allocs_of(id);
        let observed = observe(&allocs);
        let deadline = self.advance_deployment(id, &observed);
        let Some(record) = self.record(id) else { return };
        let now = Instant::now();
        let mut timers = self.reschedule_at.remove(id).unwrap_or_default();
        let mut difference =
            compare(&record, &observed, &|id| timers.get(id).is_some_and(|time| *time <= now));
        timers.retain(|id, _| difference.current.contains(id));
        for (id, (time, delay)) in &difference.reschedules {
            let left = time.duration_since(SystemTime::now()).unwrap_or_default().min(*delay);
            timers.entry(id.clone()).or_insert(now + left);
        }
        let mut wake_at = difference.reschedules.keys().map(|id| timers[id]).min();
        self.reschedule_at.insert(id.clone(), timers);

        send_stops(&record, &allocs, &difference);
        for alloc in &allocs {
            if let Some(spec) = difference.to_update.remove(&alloc.id) {
                alloc.send(AllocCommand::Update(spec));
            }
        }
        let launches = record.running().is_some_and(|it| it.job.launcher_block().is_some());
        let is_dead = !launches
            && !difference.needs_placement()
            && wake_at.is_none()
            && observed.iter().all(|it| it.is_finished());
        let device_wait = self.wait_for_devices(id, &difference.to_place);
        let refusals = self.place(&record, &difference.to_place);
        if refusals.iter().any(lacks_device) {
            self.device_waits.extend(device_wait.map(|wait| (id.clone(), wait)));
        }
        if !refusals.iter().all(lacks_device)
            || record.latest().is_none() && difference.to_stop.is_empty() && !self.purge(&record)
        {
            wake_at = wake_at.into_iter().chain([now + RETRY_INTERVAL]).min();
        }
        self.wake_at.extend(wake_at.into_iter().chain(deadline).min().map(|it| (id.clone(), it)));
        let newest = |allocs: &[Arc<AllocEntry>]| allocs.last().map(|alloc| alloc.record().serial);
        if record.active_deployment().is_some()
            && newest(&self.manager.shared.allocs_of(id)) > newest(&allocs)
        {
            // The deployment has yet to count what has just been placed.
            self.changed.insert(id.clone());
        }
        let (current, outdated): (Vec<_>, Vec<_>) =
            allocs.iter().partition(|alloc| difference.current.contains(&alloc.id));
        self.manager.unpin(outdated.iter().map(|alloc| alloc.id.clone()).collect());
        let runs = || self.manager.shared.allocs_of(id).iter().any(|it| !it.record().is_finished());
        let progress = match is_dead {
            true if current.iter().any(|alloc| alloc.has_failed()) => JobProgress::Failed,
            true => JobProgress::Finished,
            false if launches || runs() => JobProgress::Running,
            false => JobProgress::Pending,
        };
        // An allocation that is still stopping may hold what is lacking.
        self.set_progress(id, progress, refusals.first().filter(|_| difference.to_stop.is_empty()));
        self.dead.remove(id);
        if let Some(latest) = record.latest().filter(|_| is_dead) {
            let ends = allocs.iter().filter_map(|alloc| alloc.record().finished_at);
            self.dead.insert(id.clone(), ends.fold(latest.submitted_at, Ord::max));
            if let Some(parent) = id.parent() {
                self.collect_children(&parent);
            }
        }
    }

    /// Has the job compared again when a device that `specs` ask for may have come.
    fn wait_for_devices(&self, id: &JobId, specs: &[AllocSpec]) -> Option<DeviceWait> {
        let tasks = specs.iter().flat_map(|spec| &spec.group.tasks);
        let requests = tasks.flat_map(|task| &task.resources.devices);
        let names = BTreeSet::from_iter(requests.map(|request| request.name.clone()));
        let (shared, own, id) = (&self.manager.shared, self.own.clone(), id.clone());
        let wake = move || _ = own.send(Command::Recheck(id.clone()));
        (!names.is_empty()).then(|| shared.devices.wait_for(&shared.host.feed, names, wake))
    }

    /// Places each group's allocations, and returns the refusals.
    fn place(&self, record: &JobRecord, specs: &[AllocSpec]) -> Vec<TaskError> {
        let Some(latest) = record.running().filter(|_| !specs.is_empty()) else {
            return Vec::new();
        };
        let node = match alloc::check_node(&self.manager.shared, &latest.job, false) {
            Ok(node) => node,
            Err(refusal) => return vec![refusal],
        };
        let place = |specs: &[AllocSpec]| {
            self.manager.place(Placement::new(specs.to_vec(), node.clone())).map(drop)
        };
        let place_group = |specs: &[AllocSpec]| match place(specs) {
            // As many copies run as there are devices for.
            Err(refusal) if lacks_device(&refusal) && specs.len() > 1 => {
                specs.chunks(1).try_for_each(place)
            }
            placed => placed,
        };
        let groups = specs.chunk_by(|a, b| a.group.name == b.group.name);
        groups.map(place_group).filter_map(Result::err).collect()
    }

    fn set_progress(&self, id: &JobId, progress: JobProgress, refusal: Option<&TaskError>) {
        let blocked = refusal.and_then(|refusal| match refusal {
            TaskError::HostEnded => None,
            _ if lacks_device(refusal) => Some(Blocked::for_device(&refusal.to_string())),
            _ => Some(Blocked { why: refusal.to_string(), is_for_device: false }),
        });
        let is_outdated =
            |view: &JobSnapshot| (&view.blocked, view.progress) != (&blocked, progress);
        let Some(view) = self.views.get(id).filter(is_outdated) else { return };
        if let Some(Blocked { why, .. }) = blocked.as_ref().filter(|_| view.blocked != blocked) {
            log::warn!("job {:?} is blocked: {why}", id.to_string());
        }
        self.views.insert(JobSnapshot { blocked, progress, ..view });
        self.notify(id);
    }
}

fn lacks_device(refusal: &TaskError) -> bool {
    matches!(refusal, TaskError::Unplaced { lacks: Shortage::Device, .. })
}

fn send_stops(record: &JobRecord, allocs: &[Arc<AllocEntry>], difference: &Difference) {
    let request = StopRequest { skip_delay: record.skip_delay, force: false };
    let unwanted = allocs.iter().filter(|alloc| difference.to_stop.contains(&alloc.id));
    for alloc in unwanted.filter(|alloc| alloc.record().stop.is_none()) {
        alloc.send(AllocCommand::Stop(request, None));
    }
}
