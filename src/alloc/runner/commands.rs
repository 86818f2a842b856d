//! What an allocation's runner does with each command.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{AllocRunner, RESPAWN_DELAY};
use crate::alloc::command::{AllocCommand, RestartRequest};
use crate::alloc::event::EventKind;
use crate::alloc::inbox::Requests;
use crate::alloc::lifecycle::Progress;
use crate::alloc::record::{AllocSpec, Halt, Outcome, Stage, StopRequest};
use crate::alloc::{TaskError, task_runner};
use crate::model::sort;

impl AllocRunner {
    pub(super) fn handle(&mut self, command: AllocCommand) {
        match command {
            AllocCommand::Update(spec) => self.update(spec),
            AllocCommand::Stop(request, reply) => {
                let stop = self.view.record().stop;
                let merged = Some(stop.map_or(request, |earlier| earlier.and(request)));
                if merged != stop {
                    self.save(|record| record.stop = merged);
                }
                reply.map(|reply| reply.send(Ok(())));
            }
            AllocCommand::StopTask { index, force, reply } => {
                self.to_revive.remove(&index);
                if self.record_of(index).outcome().is_none() {
                    self.save(|record| _ = record.stopped_tasks.insert(index));
                    self.halt_task(index, Halt::Stop, StopRequest { force, skip_delay: force });
                }
                let _ = reply.send(Ok(()));
            }
            AllocCommand::Restart(request, reply) => {
                // With no answer, its source replaces it.
                if !self.is_ending() {
                    let _ = reply.send(self.restart(&request));
                }
            }
            AllocCommand::ChangeTask { index, change, reply } => match self.threads[index] {
                Some(_) => {
                    self.view.tasks[index].inbox.change(|it| it.changes.push_back((change, reply)))
                }
                None => _ = reply.send(task_runner::apply_change(&self.scope(index), &change)),
            },
            AllocCommand::SetHealth(health, reply) => {
                self.set_health(health, None);
                let _ = reply.send(Ok(()));
            }
            AllocCommand::Shutdown { skip_delay } => {
                self.begin_halt(Halt::Shutdown, StopRequest { skip_delay, force: false })
            }
            AllocCommand::Detach => {
                self.is_detaching = true;
                self.view.tasks.iter().for_each(|task| task.inbox.change(|it| it.detach = true));
            }
            AllocCommand::TaskChanged => {}
            AllocCommand::TaskEnded(index) => {
                self.threads[index]
                    .take()
                    .map(|thread| thread.join(Instant::now() + RESPAWN_DELAY));
                let inbox = &self.view.tasks[index].inbox;
                let Requests { changes, .. } = inbox.change(std::mem::take);
                for (change, reply) in changes.into_iter().filter(|_| !self.is_detaching) {
                    let _ = reply.send(task_runner::apply_change(&self.scope(index), &change));
                }
                let task = self.view.snapshot(index);
                if !task.holds_resources() && !task.devices().is_empty() {
                    self.shared.devices.notify_freed();
                }
                if !matches!(self.record_of(index).stage, Stage::Waiting | Stage::Finished(_)) {
                    self.no_spawn_until = Some(Instant::now() + RESPAWN_DELAY);
                }
            }
        }
    }

    /// Whether the group is on its way to finishing, with no way back.
    pub(super) fn is_ending(&self) -> bool {
        self.halt() >= Some(Halt::Shutdown)
            || self.view.record().stop.is_some()
            || self.hooks.is_tearing_down()
    }

    fn update(&mut self, mut spec: AllocSpec) {
        let record = self.view.record();
        let is_new_version = spec.origin != record.spec.origin;
        let is_new_deployment = spec.deployment_id != record.spec.deployment_id;
        let is_new = is_new_version || is_new_deployment || spec.is_canary != record.spec.is_canary;
        // One that is ending keeps its version, so that its source replaces it.
        if !is_new || self.is_ending() {
            return;
        }
        let place = |name: &String| self.view.tasks.iter().position(|task| task.name == *name);
        sort::by_key(&mut Arc::make_mut(&mut spec.group).tasks, |task| place(&task.name));
        if is_new_version {
            self.to_revive.extend(&record.stopped_tasks);
        }
        self.health.take_if(|_| is_new_deployment);
        self.save(|record| {
            record.health.take_if(|_| is_new_deployment);
            record.spec = spec;
        });
    }

    fn restart(&mut self, request: &RestartRequest) -> Result<(), TaskError> {
        let (record, skip_delay) = (self.view.record(), request.skip_delay);
        let is_declared = record.spec.has_source();
        let has_lost_resources = |index| !self.view.snapshot(index).holds_resources();
        let is_stopped = |index: &usize| record.stopped_tasks.contains(index);
        if let Some(&index) = request.tasks.iter().find(|&&index| {
            let is_busy = self.progress()[index] != Progress::Waiting
                && self.record_of(index).outcome().is_none();
            !if is_stopped(&index) { is_declared } else { is_busy }
        }) {
            return Err(TaskError::NotRunning { task: self.view.tasks[index].name.clone() });
        }
        if request.all_tasks && self.indexes().any(has_lost_resources) {
            let why = "a task of this one-off run has finished for good: run the job again";
            return Err(TaskError::Refused(why.into()));
        }
        let group = &record.spec.group;
        let is_delayed = request.tasks.is_empty()
            && !request.all_tasks
            && (!skip_delay && !group.shutdown_delay.is_zero() || !group.services.is_empty());
        if request.tasks.is_empty() {
            self.restart_request = request.clone();
            let since = self.delayed_restart.unwrap_or_else(Instant::now);
            self.delayed_restart = is_delayed.then_some(since);
        }
        let chosen = |index: &usize| request.tasks.is_empty() || request.tasks.contains(index);
        for index in self.indexes().filter(chosen) {
            if is_stopped(&index) {
                self.to_revive.extend(is_declared.then_some(index));
            } else if request.all_tasks {
                // A task that has not finished adds this event itself.
                if self.record_of(index).outcome() == Some(Outcome::Complete) {
                    self.view.add_event(
                        index,
                        EventKind::RestartSignaled,
                        "a restart was asked for",
                    );
                }
            } else if !is_delayed && self.threads[index].is_some() {
                self.halt_task(index, Halt::Restart, StopRequest { skip_delay, force: false });
            }
        }
        if request.all_tasks {
            self.begin_halt(Halt::Requeue, StopRequest { skip_delay, force: false });
        }
        Ok(())
    }

    /// Carries out a delayed restart if its time has come. Otherwise returns what is left of it.
    pub(super) fn restart_when_due(&mut self) -> Option<Duration> {
        let since = self.delayed_restart.filter(|_| self.halting.is_none())?;
        let RestartRequest { skip_delay, ref failure, .. } = self.restart_request;
        let left = self.view.record().spec.group.shutdown_delay.checked_sub(since.elapsed());
        let left = left.filter(|_| !skip_delay);
        if left.is_none() {
            for index in self.indexes().filter(|&index| self.threads[index].is_some()) {
                match failure.clone() {
                    Some(why) if self.record_of(index).stage == Stage::Running => {
                        self.view.tasks[index].inbox.change(|requests| requests.fail_because(why));
                    }
                    // It is not cut off from the delay of a failure of its own.
                    Some(_) => {}
                    None => self.halt_task(
                        index,
                        Halt::Restart,
                        StopRequest { skip_delay, force: false },
                    ),
                }
            }
            self.delayed_restart = None;
            self.is_restarting = true;
            // If no task has a run, nothing else would bring the services back.
            self.view.send(AllocCommand::TaskChanged);
        }
        left
    }
}
