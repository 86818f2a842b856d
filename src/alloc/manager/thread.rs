//! The thread that owns the set of allocations: it places them, gives each a runner, and collects
//! those that have finished. It never calls a plugin.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use crate::alloc::command::AllocCommand;
use crate::alloc::event::EventKind;
use crate::alloc::record::{AllocRecord, AllocSpec, Origin, StoredTask, UnacceptedRun};
use crate::alloc::shared::Shared;
use crate::alloc::view::AllocEntry;
use crate::alloc::{TaskError, gc, hooks, resources, runner};
use crate::job::JobId;
use crate::model::{Node, sort};
use crate::store::StoreError;
use crate::sys::thread::{Thread, lock};

/// The wait before a removal or the start of a thread that has failed is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub(super) type PlacementResult = Result<Vec<Arc<AllocEntry>>, TaskError>;

/// Allocations that are placed all together, or not at all.
pub(crate) struct Placement {
    pub(crate) specs: Vec<AllocSpec>,
    pub(crate) node: Node,
    /// Is shown each allocation before it starts.
    pub(crate) before_start: Box<dyn FnMut(&AllocRecord) + Send>,
}

impl Placement {
    pub(crate) fn new(specs: Vec<AllocSpec>, node: Node) -> Self {
        Self { specs, node, before_start: Box::new(|_| ()) }
    }
}

pub(super) enum Command {
    Place(Placement, Sender<PlacementResult>),
    /// A change that no placement may overlap.
    Run(Box<dyn FnOnce(&Shared) + Send>),
    /// Lets garbage collection have these allocations.
    Unpin(Vec<String>),
    /// Removes a job's finished allocations now, and says whether it has none left.
    Purge(JobId, Sender<bool>),
    /// The same for the allocations with these ids.
    Remove(BTreeSet<String>, Sender<bool>),
    /// Starts the runners of the stored allocations.
    Resume,
    RunnerEnded(String),
    /// Places nothing more, and sends each runner what `command` makes. Answers when all have ended.
    Drain(fn() -> AllocCommand, Sender<()>),
    Exit,
}

pub(super) struct State {
    shared: Arc<Shared>,
    own: Sender<Command>,
    on_finished: Box<dyn Fn(JobId) + Send>,
    next_serial: u64,
    /// Allocations that are yet to get a runner.
    unstarted: Vec<(Arc<AllocEntry>, Receiver<AllocCommand>)>,
    runners: BTreeMap<String, Thread>,
    /// In the order in which they finished.
    finished: Vec<Arc<AllocEntry>>,
    pinned: BTreeSet<String>,
    /// Allocations whose removal has failed, and has been reported.
    unremovable: BTreeSet<String>,
    is_resumed: bool,
    /// Who waits for the runners to end. Once it is set, nothing is placed.
    draining: Option<Vec<Sender<()>>>,
}

impl State {
    pub(super) fn new(
        shared: &Arc<Shared>,
        own: Sender<Command>,
        on_finished: Box<dyn Fn(JobId) + Send>,
        stored: Vec<(AllocRecord, Vec<StoredTask>)>,
    ) -> Self {
        let mut state = Self {
            shared: shared.clone(),
            own,
            on_finished,
            next_serial: 0,
            unstarted: Vec::new(),
            runners: BTreeMap::new(),
            finished: Vec::new(),
            pinned: BTreeSet::new(),
            unremovable: BTreeSet::new(),
            is_resumed: false,
            draining: None,
        };
        for (record, tasks) in stored {
            let alloc = state.add(record, tasks);
            if let Err(error) = hooks::task_dir::close_if_open(&alloc) {
                log::warn!("other users can still enter allocation {}: {error}", alloc.id);
            }
        }
        sort::by_key(&mut state.finished, |alloc| alloc.record().finished_at);
        state
    }

    pub(super) fn run(mut self, commands: &Receiver<Command>) {
        loop {
            let must_retry =
                self.is_resumed && !self.unstarted.is_empty() || !self.unremovable.is_empty();
            let first =
                commands.recv_timeout(if must_retry { RETRY_INTERVAL } else { Duration::MAX });
            for command in first.into_iter().chain(commands.try_iter()) {
                if !self.handle(command) {
                    return;
                }
            }
            self.start_runners();
            match &mut self.draining {
                Some(waiting) if self.runners.is_empty() => {
                    waiting.drain(..).for_each(|it| _ = it.send(()))
                }
                Some(_) => {}
                None if self.is_resumed => {
                    let collectable = gc::collectable(&self.shared, &self.finished, &self.pinned);
                    self.unremovable.retain(|id| collectable.iter().any(|alloc| alloc.id == *id));
                    self.remove(&collectable);
                }
                None => {}
            }
        }
    }

    /// Returns whether to go on.
    fn handle(&mut self, command: Command) -> bool {
        match command {
            Command::Place(placement, reply) => {
                let placed = self.place(placement);
                self.start_runners();
                let _ = reply.send(placed);
            }
            Command::Run(change) => change(&self.shared),
            Command::Unpin(ids) => ids.iter().for_each(|id| _ = self.pinned.remove(id)),
            Command::Purge(job, reply) => {
                let of_job = self.finished.iter().filter(|alloc| {
                    alloc.record().spec.job.id == job && alloc.record().spec.cluster.is_none()
                });
                self.remove(&of_job.cloned().collect::<Vec<_>>());
                let _ = reply.send(self.shared.allocs_of(&job).is_empty());
            }
            Command::Remove(ids, reply) => {
                let named = self.finished.iter().filter(|alloc| ids.contains(&alloc.id));
                self.remove(&named.cloned().collect::<Vec<_>>());
                let _ = reply.send(ids.iter().all(|id| self.shared.alloc(id).is_none()));
            }
            Command::Resume => self.is_resumed = true,
            Command::RunnerEnded(id) => {
                self.runners.remove(&id).map(|thread| thread.join(Instant::now() + RETRY_INTERVAL));
                if let Some(alloc) = self.shared.alloc(&id).filter(|it| it.record().is_finished()) {
                    if alloc.record().assigned.iter().any(|task| !task.devices.is_empty()) {
                        self.shared.devices.notify_freed();
                    }
                    (self.on_finished)(alloc.record().spec.job.id.clone());
                    self.finished.push(alloc);
                }
            }
            Command::Drain(command, reply) => {
                self.start_runners();
                self.unstarted.clear();
                self.shared.allocs().iter().for_each(|alloc| alloc.send(command()));
                self.draining.get_or_insert_default().push(reply);
            }
            Command::Exit => return false,
        }
        true
    }

    fn place(&mut self, Placement { specs, node, mut before_start }: Placement) -> PlacementResult {
        if self.draining.is_some() {
            return Err(TaskError::HostEnded);
        }
        let shared = self.shared.clone();
        let _choosing = lock(&shared.devices.choosing);
        let records = resources::assign(&shared, &node, specs, self.next_serial)?;
        self.store(&records)?;
        let add = |record: AllocRecord| {
            before_start(&record);
            let tasks = record.assigned.iter().map(|_| StoredTask::default()).collect();
            let alloc = self.add(record, tasks);
            for index in 0..alloc.tasks.len() {
                alloc.add_event(index, EventKind::Received, "its allocation was placed");
            }
            alloc
        };
        Ok(records.into_iter().map(add).collect())
    }

    /// Stores all of `records` or none, even if the host is killed meanwhile.
    fn store(&self, records: &[AllocRecord]) -> Result<(), StoreError> {
        let writer = &self.shared.writer;
        let [first, _, ..] = records else {
            return records.iter().try_for_each(|record| writer.try_put(&record.id, record));
        };
        let marker = UnacceptedRun { alloc_ids: records.iter().map(|it| it.id.clone()).collect() };
        writer.try_put(&first.id, &marker)?;
        let stored = records.iter().try_for_each(|record| writer.try_put(&record.id, record));
        // After an error the marker stays, so that the next host removes what this one cannot.
        stored.and_then(|()| writer.try_remove::<UnacceptedRun>(&first.id)).inspect_err(|_| {
            marker.alloc_ids.iter().for_each(|id| _ = writer.remove::<AllocRecord>(id));
        })
    }

    fn add(&mut self, record: AllocRecord, tasks: Vec<StoredTask>) -> Arc<AllocEntry> {
        self.next_serial = self.next_serial.max(record.serial + 1);
        let is_of_own_cluster = record.spec.cluster.is_some() && self.shared.host.is_in_cluster();
        if matches!(record.spec.origin, Origin::Declared(_)) || is_of_own_cluster {
            self.pinned.insert(record.id.clone());
        }
        let is_finished = record.is_finished();
        let (alloc, commands) = AllocEntry::new(record, tasks, self.shared.changes.clone());
        self.shared.insert(&alloc);
        match is_finished {
            true => self.finished.push(alloc.clone()),
            false => self.unstarted.push((alloc.clone(), commands)),
        }
        alloc
    }

    fn start_runners(&mut self) {
        let waiting =
            if self.is_resumed { std::mem::take(&mut self.unstarted) } else { Vec::new() };
        for (alloc, commands) in waiting {
            let (shared, view, receiver) = (self.shared.clone(), alloc.clone(), commands.clone());
            let manager = self.own.clone();
            let run = move || {
                let _ended = RunnerEnded(manager, view.id.clone());
                runner::run(shared, view, receiver);
            };
            match Thread::spawn(&format!("alloc-{:.8}", alloc.id), run) {
                Ok(thread) => _ = self.runners.insert(alloc.id.clone(), thread),
                Err(cause) => {
                    log::warn!("allocation {}: {}", alloc.id, TaskError::Thread(cause));
                    self.unstarted.push((alloc, commands));
                }
            }
        }
    }

    fn remove(&mut self, allocs: &[Arc<AllocEntry>]) {
        let mut removed = BTreeSet::new();
        for alloc in allocs {
            match gc::remove(&self.shared, alloc) {
                Ok(()) => {
                    removed.insert(&alloc.id);
                    self.pinned.remove(&alloc.id);
                    self.unremovable.remove(&alloc.id);
                }
                Err(error) if self.unremovable.insert(alloc.id.clone()) => {
                    alloc.add_warning(
                        0,
                        &format!(
                            "its allocation could not be removed, which is tried again: {error}"
                        ),
                    );
                }
                Err(_) => {}
            }
        }
        self.finished.retain(|alloc| !removed.contains(&alloc.id));
    }
}

/// Tells the manager that a runner has ended, by a panic too.
struct RunnerEnded(Sender<Command>, String);

impl Drop for RunnerEnded {
    fn drop(&mut self) {
        let _ = self.0.send(Command::RunnerEnded(std::mem::take(&mut self.1)));
    }
}
