//! An allocation's thread. It takes commands, and starts and stops its tasks in lifecycle order.

mod commands;
mod requeue;
mod verdict;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::alloc_hooks::{Goal, HookWorker};
use super::command::{AllocCommand, RestartRequest};
use super::event::EventKind;
use super::health::HealthTracker;
use super::lifecycle::{self, Cause, GroupState, Progress, Steps};
use super::record::{AllocRecord, Halt, Stage, StopRequest, TaskRecord};
use super::scope::TaskScope;
use super::shared::Shared;
use super::view::AllocEntry;
use super::{TaskError, task_runner};
use crate::sys::thread::Thread;

/// The wait before a task whose thread could not start, or has panicked, gets another.
const RESPAWN_DELAY: Duration = Duration::from_secs(1);

/// A stop of the whole group that is under way.
struct GroupStop {
    halt: Halt,
    request: StopRequest,
    /// When the group's `shutdown_delay` began.
    since: Instant,
}

struct AllocRunner {
    shared: Arc<Shared>,
    view: Arc<AllocEntry>,
    /// For each task, its runner's thread. While it has none, this thread writes its record.
    threads: Vec<Option<Thread>>,
    hooks: HookWorker,
    health: Option<HealthTracker>,
    halting: Option<GroupStop>,
    /// Stopped tasks that are to run again once they have finished.
    to_revive: BTreeSet<usize>,
    /// When a restart of the running tasks was asked for, while it waits for the withdrawal of the
    /// group's services and for its `shutdown_delay`.
    delayed_restart: Option<Instant>,
    /// The last such request.
    restart_request: RestartRequest,
    /// Whether the runs that it ends are still there, so that the services stay withdrawn.
    is_restarting: bool,
    no_spawn_until: Option<Instant>,
    is_detaching: bool,
}

/// Returns when the allocation has finished, or has been told to detach or to shut down.
pub(super) fn run(shared: Arc<Shared>, view: Arc<AllocEntry>, commands: Receiver<AllocCommand>) {
    let mut runner = AllocRunner {
        threads: view.tasks.iter().map(|_| None).collect(),
        hooks: HookWorker::new(shared.clone(), view.clone()),
        shared,
        view,
        health: None,
        halting: None,
        to_revive: BTreeSet::new(),
        delayed_restart: None,
        restart_request: RestartRequest::default(),
        is_restarting: false,
        no_spawn_until: None,
        is_detaching: false,
    };
    runner.note_reboot();
    loop {
        commands.try_iter().for_each(|command| runner.handle(command));
        let wake_after = if runner.is_detaching { None } else { runner.advance() };
        if runner.is_done() {
            break;
        }
        match commands.recv_timeout(wake_after.unwrap_or(Duration::MAX)) {
            Ok(command) => runner.handle(command),
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
        }
    }
    if runner.have_tasks_finished() && runner.hooks.is_torn_down() {
        let mut record = runner.view.record();
        Arc::make_mut(&mut record).finished_at = Some(SystemTime::now());
        runner.view.publish(record);
    }
}

impl AllocRunner {
    fn scope(&self, index: usize) -> TaskScope {
        TaskScope { shared: self.shared.clone(), alloc: self.view.clone(), index }
    }

    fn indexes(&self) -> std::ops::Range<usize> {
        0..self.threads.len()
    }

    fn record_of(&self, index: usize) -> Arc<TaskRecord> {
        self.view.tasks[index].record()
    }

    fn is_idle(&self) -> bool {
        self.threads.iter().all(Option::is_none)
    }

    fn halt(&self) -> Option<Halt> {
        self.halting.as_ref().map(|halting| halting.halt)
    }

    fn is_done(&self) -> bool {
        self.is_idle()
            && (self.is_detaching
                || self.halt() == Some(Halt::Shutdown)
                    && !self.progress().contains(&Progress::Busy)
                || self.have_tasks_finished() && self.hooks.is_torn_down())
    }

    fn have_tasks_finished(&self) -> bool {
        self.indexes().all(|index| self.record_of(index).outcome().is_some())
    }

    /// Whether all tasks are to end at once, with no poststop task. So it is after a forced stop, and
    /// after a stop that comes before the allocation's first set-up has ended.
    fn is_cut_short(&self) -> bool {
        self.halting.as_ref().is_some_and(|GroupStop { halt, request, .. }| {
            request.force
                || *halt == Halt::Stop
                    && self.view.hooks.is_pending()
                    && self
                        .indexes()
                        .map(|index| self.record_of(index))
                        .all(|task| task.started_at.is_none() && task.stage != Stage::Starting)
        })
    }

    /// Moves the hooks on. Returns whether a stop waits for them, and when to look again.
    fn advance_hooks(&mut self, is_cut_short: bool) -> (bool, Option<Duration>) {
        let has_old_run = |task: &super::view::TaskEntry| {
            task.record().stage == Stage::Running && task.inbox.read(|it| it.halt.is_some())
        };
        self.is_restarting &= self.view.tasks.iter().any(has_old_run);
        let is_leaving =
            self.halting.is_some() || self.delayed_restart.is_some() || self.is_restarting;
        let goal = match is_leaving {
            _ if self.is_idle() && self.have_tasks_finished() => Goal::TornDown,
            _ if is_cut_short => Goal::Idle,
            true => Goal::Withdrawn,
            false => Goal::SetUp,
        };
        let was_held = self.hooks.holds_the_stop();
        let retry_after = self.hooks.advance(goal);
        let is_held = self.hooks.holds_the_stop();
        // The group's `shutdown_delay` begins when its services have been withdrawn.
        if was_held || is_held {
            let delays = self.halting.iter_mut().map(|it| &mut it.since);
            delays.chain(&mut self.delayed_restart).for_each(|since| *since = Instant::now());
        }
        (is_held, retry_after)
    }

    /// Changes the allocation's record. After an error it is stored as soon as it can be.
    fn save(&self, change: impl FnOnce(&mut AllocRecord)) {
        let mut record = self.view.record();
        change(Arc::make_mut(&mut record));
        if let Err(error) = self.shared.writer.put(&record.id, &*record) {
            log::warn!("allocation {}: {error}", record.id);
        }
        self.view.publish(record);
    }

    fn progress(&self) -> Vec<Progress> {
        let of = |index: usize| match (self.record_of(index).stage, self.threads[index].is_some()) {
            (Stage::Waiting, false) => Progress::Waiting,
            (Stage::Finished(outcome), false) => Progress::Finished(outcome),
            (Stage::Running, _) if self.view.tasks[index].live().is_some() => Progress::Running,
            _ => Progress::Busy,
        };
        self.indexes().map(of).collect()
    }

    /// Takes every step that can be taken now. Returns when to look again without a command.
    fn advance(&mut self) -> Option<Duration> {
        self.revive_tasks();
        if self.halt() == Some(Halt::Requeue) && self.is_idle() {
            self.halting = None;
            self.requeue_finished(|_| true);
        }
        let is_recovering = self.requeue_after_interruption();
        let (record, progress) = (self.view.record(), self.progress());
        let group = GroupState { tasks: &record.spec.group.tasks, progress: &progress };
        if let Some(request) = record.stop {
            self.begin_halt(Halt::Stop, request);
        } else if let Some(cause) = group.cause_to_stop().filter(|_| self.halting.is_none()) {
            self.announce(cause, &group);
            self.begin_halt(Halt::Stop, StopRequest::default());
        }

        let is_cut_short = self.is_cut_short();
        let (is_held, hooks_after) = self.advance_hooks(is_cut_short);
        let restart_after = if is_held { None } else { self.restart_when_due() };
        let delay_left = self.shutdown_delay_left();
        let Steps { start, mut halt } = match &self.halting {
            Some(_) if is_cut_short => Steps { start: Vec::new(), halt: self.indexes().collect() },
            Some(_) if is_held || delay_left.is_some() => Steps::default(),
            Some(halting) => group.next_to_halt(halting.halt),
            None if is_recovering => Steps::default(),
            None => Steps { start: group.next_to_start(), halt: Vec::new() },
        };
        halt.retain(|&index| !matches!(progress[index], Progress::Finished(_)));
        if let Some(GroupStop { halt: reason, request, .. }) = self.halting {
            halt.iter().for_each(|&index| self.halt_task(index, reason, request));
        }
        let stopped = record.stopped_tasks.iter().copied();
        for index in stopped.filter(|&index| !matches!(progress[index], Progress::Finished(_))) {
            self.halt_task(index, Halt::Stop, StopRequest::default());
            halt.push(index);
        }
        let resumed = self.indexes().filter(|&index| progress[index] == Progress::Busy);
        let respawn_after = self.spawn_task_threads(start.into_iter().chain(halt).chain(resumed));
        let verdict_after = self.judge_health();
        let times = [hooks_after, delay_left, restart_after, respawn_after, verdict_after];
        times.into_iter().flatten().min()
    }

    fn begin_halt(&mut self, halt: Halt, request: StopRequest) {
        self.halting = Some(match self.halting.take() {
            Some(earlier) => GroupStop {
                halt: earlier.halt.max(halt),
                request: earlier.request.and(request),
                since: earlier.since,
            },
            None => GroupStop { halt, request, since: Instant::now() },
        });
    }

    /// What is left of the group's `shutdown_delay`, while a task runs that it holds back.
    fn shutdown_delay_left(&self) -> Option<Duration> {
        let halting =
            self.halting.as_ref().filter(|it| !it.request.skip_delay && !it.request.force)?;
        let group = &self.view.record().spec.group;
        // A run that an earlier host has left counts before its driver has recovered it.
        let is_needed = self.indexes().any(|index| {
            self.record_of(index).stage == Stage::Running
                && !lifecycle::is_poststop(&group.tasks[index])
        });
        group.shutdown_delay.checked_sub(halting.since.elapsed()).filter(|_| is_needed)
    }

    /// Tells the tasks that are about to be stopped why that is.
    fn announce(&self, cause: Cause, group: &GroupState<'_>) {
        let since = |what, index: usize| {
            format!("it is stopped, since {what} {:?} has ended", group.tasks[index].name)
        };
        let (kind, text) = match cause {
            Cause::Failed(index) => (EventKind::SiblingFailed, since("the failed task", index)),
            Cause::LeaderEnded(index) => (EventKind::LeaderDead, since("its leader", index)),
            Cause::PrestartStopped(index) => {
                (EventKind::Message, since("the prestart task", index))
            }
            Cause::OnlySidecarsLeft => (EventKind::MainDead, "the main tasks have ended".into()),
        };
        for (index, task) in group.tasks.iter().enumerate() {
            let record = self.record_of(index);
            if record.outcome().is_none()
                && record.halt != Some(Halt::Stop)
                && !lifecycle::is_poststop(task)
            {
                self.view.add_event(index, kind, &text);
            }
        }
    }

    fn halt_task(&self, index: usize, halt: Halt, request: StopRequest) {
        self.view.tasks[index].inbox.change(|requests| {
            requests.halt = requests.halt.max(Some(halt));
            requests.skip_delay |= request.skip_delay;
            requests.force |= request.force;
        });
    }

    /// Gives a thread to each of those tasks that has none. Returns when to try again, if it must.
    fn spawn_task_threads(&mut self, indexes: impl Iterator<Item = usize>) -> Option<Duration> {
        for index in indexes {
            if self.threads[index].is_some() {
                continue;
            }
            let now = Instant::now();
            if let Some(left) = self.no_spawn_until.and_then(|it| it.checked_duration_since(now)) {
                return Some(left);
            }
            let scope = self.scope(index);
            match Thread::spawn(&format!("task-{}", self.view.tasks[index].name), || {
                task_runner::run(scope)
            }) {
                Ok(thread) => self.threads[index] = Some(thread),
                Err(cause) => {
                    if self.no_spawn_until.replace(now + RESPAWN_DELAY).is_none() {
                        self.view.add_warning(index, &TaskError::Thread(cause).to_string());
                    }
                    return Some(RESPAWN_DELAY);
                }
            }
        }
        None
    }
}
