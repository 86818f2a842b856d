//! Tells the threads that wait for jobs, allocations and tasks that something has been published.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::event::EventKind;
use crate::batcher::BACKLOG;
use crate::job::JobId;
use crate::sys::thread::lock;
use crate::sys::throttle::Throttle;

/// A task's event, as a subscriber gets it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The task's job.
    pub job: JobId,
    /// The id of the task's allocation.
    pub alloc_id: String,
    /// The task's name.
    pub task: String,
    /// When it happened.
    pub time: SystemTime,
    /// What kind of thing happened.
    pub kind: EventKind,
    /// What happened, with no control characters.
    pub text: String,
}

/// What has been published.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub(super) job: &'a JobId,
    /// The task's place in its group, if the change is to one task alone.
    pub(super) task: Option<usize>,
    pub(super) event: Option<&'a Event>,
}

/// Which of the changes of a host or of an allocation a [`Listener`] is told of.
pub(crate) enum Interest {
    All,
    Job(JobId),
    /// The task at that place in its group.
    Task(usize),
}

/// The changes that a [`Listener`] has yet to take.
#[derive(Default)]
pub(crate) struct Pending {
    pub(crate) jobs: BTreeSet<JobId>,
    pub(crate) events: VecDeque<Event>,
    /// How many events came before those, and were dropped.
    pub(crate) missed: u64,
}

/// Collects changes for one thread, until it is dropped.
pub(crate) struct Listener {
    interest: Interest,
    pending: Mutex<Pending>,
    wake: Sender<()>,
    /// Has a message after each change, and after the host's end.
    pub(crate) woken: Receiver<()>,
}

impl Listener {
    pub(crate) fn take(&self) -> Pending {
        std::mem::take(&mut lock(&self.pending))
    }

    fn add(&self, change: Change<'_>) {
        let is_wanted = match &self.interest {
            Interest::All => true,
            Interest::Job(job) => job == change.job,
            Interest::Task(index) => change.task.is_none_or(|task| task == *index),
        };
        if !is_wanted {
            return;
        }
        let mut pending = lock(&self.pending);
        pending.jobs.insert(change.job.clone());
        pending.events.extend(change.event.cloned());
        if pending.events.len() > BACKLOG {
            pending.events.pop_front();
            pending.missed += 1;
        }
        let _ = self.wake.try_send(());
    }
}

/// The changes of one allocation, or of the whole host.
#[derive(Default)]
pub(crate) struct Changes {
    count: Mutex<u64>,
    raised: Condvar,
    listeners: Mutex<Vec<Weak<Listener>>>,
}

impl Changes {
    /// Says that something of a job has changed, other than its allocations' records.
    pub(crate) fn notify(&self, job: &JobId) {
        self.publish(Change { job, task: None, event: None });
    }

    pub(super) fn publish(&self, change: Change<'_>) {
        self.wake(|listener| listener.add(change));
    }

    /// Wakes every thread, because the host has ended.
    pub(super) fn notify_end(&self) {
        self.wake(|listener| {
            let _ = listener.wake.try_send(());
        });
    }

    fn wake(&self, tell: impl Fn(&Listener)) {
        lock(&self.listeners).retain(|it| it.upgrade().map(|listener| tell(&listener)).is_some());
        *lock(&self.count) += 1;
        self.raised.notify_all();
    }

    pub(crate) fn listen(&self, interest: Interest) -> Arc<Listener> {
        let (wake, woken) = bounded(1);
        let listener = Arc::new(Listener { interest, pending: Mutex::default(), wake, woken });
        let mut listeners = lock(&self.listeners);
        listeners.retain(|known| known.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        listener
    }

    /// Waits for at most `timeout` until `done`, which is asked after each burst of changes.
    pub(crate) fn wait_until(&self, timeout: Duration, mut done: impl FnMut() -> bool) -> bool {
        let began = Instant::now();
        loop {
            let (seen, throttle) = (*lock(&self.count), Throttle::start());
            if done() {
                return true;
            }
            let Some(left) = timeout.checked_sub(began.elapsed()) else { return false };
            std::thread::sleep(throttle.pause().min(left));
            let left = timeout.saturating_sub(began.elapsed());
            let waited =
                self.raised.wait_timeout_while(lock(&self.count), left, |now| *now == seen);
            drop(waited.unwrap_or_else(PoisonError::into_inner));
        }
    }
}
