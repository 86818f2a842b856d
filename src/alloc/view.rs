//! What every thread can see of an allocation and its tasks.

use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::TaskError;
use super::changes::{Change, Changes, Event};
use super::command::{AllocCommand, Reply};
use super::event::{EventKind, NewEvent, TaskMessage};
use super::hook_state::{HookRecord, HookState};
use super::inbox::Inbox;
use super::record::{AllocRecord, Outcome, StoredTask, TaskRecord};
use super::redaction::Redaction;
use super::snapshot::TaskSnapshot;
use crate::model::{AllocNetwork, Capabilities};
use crate::plugin::{Driver, TaskHandle};
use crate::sys::thread::lock;

/// A run that its driver has started or found again.
#[derive(Clone)]
pub(crate) struct LiveRun {
    pub(crate) handle: Arc<dyn TaskHandle>,
    pub(crate) capabilities: Capabilities,
    /// The instance of the driver that the handle belongs to.
    pub(crate) driver: Arc<dyn Driver>,
}

pub(crate) struct TaskEntry {
    pub(crate) name: String,
    state: Mutex<StoredTask>,
    live: Mutex<Option<LiveRun>>,
    pub(super) inbox: Inbox,
    pub(super) redaction: Redaction,
}

impl TaskEntry {
    pub(crate) fn record(&self) -> Arc<TaskRecord> {
        lock(&self.state).record.clone()
    }

    pub(crate) fn live(&self) -> Option<LiveRun> {
        lock(&self.live).clone()
    }

    pub(crate) fn unlogged_bytes(&self) -> u64 {
        lock(&self.state).journal.unlogged_bytes
    }

    /// Raises the count of unlogged bytes, and says whether `bytes` was more.
    pub(super) fn raise_unlogged_bytes(&self, bytes: u64) -> bool {
        let known = &mut lock(&self.state).journal.unlogged_bytes;
        bytes > std::mem::replace(known, bytes.max(*known))
    }

    pub(super) fn stored(&self) -> StoredTask {
        let state = lock(&self.state);
        StoredTask { record: state.record.clone(), journal: state.journal.clone() }
    }

    /// Has its runner open the run again, through the driver's current instance.
    pub(crate) fn request_reopen(&self) {
        self.inbox.change(|requests| requests.reopen = true);
    }
}

pub(crate) struct AllocEntry {
    pub(crate) id: String,
    record: Mutex<Arc<AllocRecord>>,
    /// In the group's order.
    pub(crate) tasks: Vec<TaskEntry>,
    commands: Sender<AllocCommand>,
    pub(crate) changes: Changes,
    /// Those of the whole host.
    all_changes: Arc<Changes>,
    /// A caller that holds a clone keeps the allocation from garbage collection.
    pub(crate) lease: Arc<()>,
    /// Held while one of its tasks makes, moves or opens up its directories.
    pub(super) changing_dirs: Mutex<()>,
    #[cfg(feature = "jobs")]
    pub(super) services: Mutex<super::service_state::ServiceState>,
    pub(super) hooks: HookState,
}

impl AllocEntry {
    /// Also returns the commands that its runner is to take.
    pub(super) fn new(
        record: AllocRecord,
        tasks: Vec<StoredTask>,
        all_changes: Arc<Changes>,
    ) -> (Arc<Self>, Receiver<AllocCommand>) {
        let task = |(spec, stored): (&crate::job::Task, StoredTask)| TaskEntry {
            name: spec.name.clone(),
            state: Mutex::new(stored),
            live: Mutex::default(),
            inbox: Inbox::default(),
            redaction: Redaction::default(),
        };
        let (commands, receiver) = unbounded();
        let view = Self {
            id: record.id.clone(),
            tasks: record.spec.group.tasks.iter().zip(tasks).map(task).collect(),
            record: Mutex::new(Arc::new(record)),
            commands,
            changes: Changes::default(),
            all_changes,
            lease: Arc::default(),
            changing_dirs: Mutex::default(),
            #[cfg(feature = "jobs")]
            services: Mutex::default(),
            hooks: HookState::default(),
        };
        (Arc::new(view), receiver)
    }

    pub(crate) fn record(&self) -> Arc<AllocRecord> {
        lock(&self.record).clone()
    }

    pub(crate) fn snapshot(&self, index: usize) -> TaskSnapshot {
        TaskSnapshot { alloc: self.record(), index, record: self.tasks[index].record() }
    }

    /// A snapshot, and the task's events at the same moment.
    pub(crate) fn snapshot_with_events(&self, index: usize) -> (TaskSnapshot, Vec<TaskMessage>) {
        let alloc = self.record();
        let state = lock(&self.tasks[index].state);
        (TaskSnapshot { alloc, index, record: state.record.clone() }, state.journal.events.all())
    }

    /// Its place in a network of its own, from the set-up until the tear-down.
    pub(crate) fn network(&self) -> Option<Arc<AllocNetwork>> {
        self.hooks.record()?.network.clone()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.tasks.iter().any(|task| task.record().outcome() == Some(Outcome::Failed))
    }

    /// Sends its runner a command. One that has ended takes none.
    pub(crate) fn send(&self, command: AllocCommand) {
        let _ = self.commands.send(command);
    }

    /// Sends its runner a command, and waits for the result. There is none if the runner has ended.
    pub(crate) fn ask(
        &self,
        command: impl FnOnce(Reply) -> AllocCommand,
    ) -> Option<Result<(), TaskError>> {
        let (reply, result) = bounded(1);
        self.send(command(reply));
        result.recv().ok()
    }

    /// Adds an event to the task at `index`, and returns its text as it is kept.
    pub(crate) fn add_event(&self, index: usize, kind: EventKind, text: &str) -> String {
        self.add_event_at(log_level(kind), index, kind, text)
    }

    /// The same for a fault, which is logged as a warning.
    pub(super) fn add_warning(&self, index: usize, text: &str) {
        self.add_event_at(log::Level::Warn, index, EventKind::Message, text);
    }

    fn add_event_at(&self, level: log::Level, index: usize, kind: EventKind, text: &str) -> String {
        let event = NewEvent::now(kind, &self.tasks[index].redaction.apply(kind, text));
        lock(&self.tasks[index].state).journal.events.add(&event);
        self.announce(level, index, event)
    }

    /// Logs an event that has been added, tells the subscribers, and returns its text.
    fn announce(&self, level: log::Level, index: usize, event: NewEvent) -> String {
        let NewEvent { time, kind, text } = event;
        let (record, task) = (self.record(), self.tasks[index].name.clone());
        log::log!(level, "task {task:?} ({}): {text}", record.assigned[index].task_id);
        let job = record.spec.job.id.clone();
        let event = Event { job, alloc_id: self.id.clone(), task, time, kind, text };
        self.notify(Some(index), Some(&event));
        event.text
    }

    pub(super) fn publish(&self, record: Arc<AllocRecord>) {
        *lock(&self.record) = record;
        self.notify(None, None);
    }

    pub(super) fn publish_hooks(&self, record: Option<HookRecord>) {
        self.hooks.set_record(record);
        self.notify(None, None);
    }

    /// Publishes a task's record, and in the same step the event that reports the change.
    pub(super) fn publish_task(
        &self,
        index: usize,
        record: Arc<TaskRecord>,
        event: Option<NewEvent>,
    ) {
        let mut state = lock(&self.tasks[index].state);
        let is_new_stage = state.record.stage != record.stage;
        state.record = record;
        if let Some(event) = &event {
            state.journal.events.add(event);
        }
        drop(state);
        if is_new_stage {
            self.send(AllocCommand::TaskChanged);
        }
        match event {
            Some(event) => drop(self.announce(log_level(event.kind), index, event)),
            None => self.notify(Some(index), None),
        }
    }

    pub(super) fn publish_live(&self, index: usize, live: Option<LiveRun>) {
        // The old handle may be the last, and is dropped outside the lock.
        let old = std::mem::replace(&mut *lock(&self.tasks[index].live), live);
        drop(old);
        self.send(AllocCommand::TaskChanged);
        self.notify(Some(index), None);
    }

    fn notify(&self, task: Option<usize>, event: Option<&Event>) {
        let record = self.record();
        let change = Change { job: &record.spec.job.id, task, event };
        self.changes.publish(change);
        self.all_changes.publish(change);
    }
}

fn log_level(kind: EventKind) -> log::Level {
    if kind.is_routine() { log::Level::Debug } else { log::Level::Info }
}
