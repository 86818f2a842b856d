//! A task's thread. It takes the task from stage to stage until it has finished, must wait for its
//! turn again, or the host detaches.

mod change;
pub(super) mod config;
mod driver;
pub(super) mod env;
pub(super) mod handle;
mod hotplug;
pub(super) mod interpolate;
pub(super) mod next_stage;
mod port_variables;
pub(super) mod start;
mod supervise;

use std::time::{Duration, Instant, SystemTime};

pub(super) use change::apply_change;
use driver::{Detached, DriverLink, is_outage};
use hotplug::Hotplug;
use next_stage::RunEnd;
use start::StartError;

use super::command::AllocCommand;
use super::event::EventKind;
use super::hooks::Hooks;
use super::inbox::Requests;
use super::record::{Halt, Outcome, Stage};
use super::scope::TaskScope;
use super::view::LiveRun;
use crate::plugin::{ErrorKind, PluginError};
use crate::sys::shortage::{is_disk_full, is_shortage};

/// How often a driver is asked to remove what it made for a task, such as an image.
const CLEANUP_TRIES: u32 = 8;
/// The pause before a start that the host's own lack of space or descriptors has prevented.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(250);

struct TaskRunner {
    scope: TaskScope,
    link: DriverLink,
    hooks: Hooks,
    hotplug: Hotplug,
    /// Whether the run is one that an earlier host started, and that has not been seen alive since.
    is_recovering: bool,
    /// Whether it has said that the host lacks what a start needs.
    has_reported_shortage: bool,
}

pub(super) fn run(scope: TaskScope) {
    let record = scope.record();
    scope.view().inbox.change(|requests| requests.halt = requests.halt.max(record.halt));
    let mut runner = TaskRunner {
        link: DriverLink::new(scope.clone()),
        hotplug: Hotplug::new(scope.clone()),
        scope,
        hooks: Hooks::new(),
        is_recovering: matches!(record.stage, Stage::Starting | Stage::Running),
        has_reported_shortage: false,
    };
    if record.stage == Stage::Waiting {
        runner.scope.change(|record| {
            record.stage = Stage::Due(SystemTime::UNIX_EPOCH);
            record.interrupted = false;
        });
    }
    while !runner.scope.view().inbox.read(|requests| requests.detach) {
        let step = match runner.scope.record().stage {
            Stage::Due(time) => runner.start(time),
            Stage::Starting => runner.adopt(),
            Stage::Running => runner.supervise(),
            Stage::Exited => runner.destroy(),
            Stage::Ending(outcome) => runner.finish(outcome),
            Stage::Waiting | Stage::Finished(_) => break,
        };
        if step.is_err() {
            break;
        }
    }
}

impl Drop for TaskRunner {
    fn drop(&mut self) {
        self.scope.alloc.publish_live(self.scope.index, None);
        self.scope.alloc.send(AllocCommand::TaskEnded(self.scope.index));
    }
}

impl TaskRunner {
    /// Stores a request to end the run before anything is done about it, so that the next host does
    /// not take the exit that follows for the task's own.
    fn accept_halt(&self) -> Option<Halt> {
        let (halt, reason, is_failure) = (self.scope.view().inbox)
            .change(|it| (it.halt, it.reason.take(), std::mem::take(&mut it.is_failure)));
        if halt > self.scope.record().halt {
            let (kind, usual) = match halt? {
                Halt::Restart | Halt::Requeue => {
                    (EventKind::RestartSignaled, "a restart was asked for")
                }
                Halt::Shutdown => (EventKind::Killing, "the machine is shutting down"),
                Halt::Stop => (EventKind::Killing, "it was told to stop"),
            };
            let reason = reason.filter(|(asked, _)| Some(*asked) == halt).map(|(_, text)| text);
            let text = self.scope.add_event(kind, reason.as_deref().unwrap_or(usual));
            self.scope.save(|record| {
                record.halt = halt;
                let has_failed = reason.is_some() && (halt == Some(Halt::Stop) || is_failure);
                record.failure = has_failed.then_some(text);
            });
        }
        halt
    }

    fn serve_changes(&self) {
        while let Some((change, reply)) =
            self.scope.view().inbox.change(|it| it.changes.pop_front())
        {
            let _ = reply.send(apply_change(&self.scope, &change));
        }
    }

    /// Waits out a restart's delay, unless a request or an unplug ends the wait.
    fn wait_until_due(&self, time: SystemTime) -> Result<(), Detached> {
        let left = time.duration_since(SystemTime::now()).unwrap_or_default();
        let (delay, began, inbox) =
            (left.min(self.scope.record().delay), Instant::now(), &self.scope.view().inbox);
        loop {
            inbox.change(|requests| requests.reopen = false);
            self.serve_changes();
            self.link.check_attached()?;
            let left = delay.saturating_sub(began.elapsed());
            if self.hotplug.take_unplug()
                || inbox.read(|it| it.halt.is_some())
                || !inbox.token(Requests::any).wait(left)
            {
                return Ok(());
            }
        }
    }

    fn start(&mut self, time: SystemTime) -> Result<(), Detached> {
        self.wait_until_due(time)?;
        let has_devices = self.hotplug.wait_for_devices();
        if self.accept_halt().is_some() {
            next_stage::advance(&self.scope, RunEnd::NotStarted);
            return Ok(());
        } else if !has_devices {
            return Ok(());
        }
        let started = self.link.wait_for_start()?.map_err(StartError::Driver).and_then(|driver| {
            let (handle, capabilities) = start::start_run(&self.scope, &mut self.hooks, &*driver)?;
            Ok(LiveRun { handle, capabilities, driver })
        });
        let (kind, error) = match started {
            Ok(live) => {
                self.has_reported_shortage = false;
                self.scope.alloc.publish_live(self.scope.index, Some(live));
                return Ok(());
            }
            Err(StartError::Setup(kind, error)) => (kind, error),
            Err(StartError::Driver(error)) => (EventKind::DriverFailure, error),
            Err(StartError::Unstored(error)) => return self.wait_out_shortage(&error),
        };
        self.link.check_attached()?;
        if is_outage(&error) && self.scope.record().stage == Stage::Starting {
            // The driver may have gone on with the start.
            if self.find_run()? {
                return Ok(());
            }
        }
        if is_shortage(&error) || is_disk_full(&error) {
            return self.wait_out_shortage(&error);
        }
        if self.hotplug.wait_out_stale_device(&error) {
            return Ok(());
        }
        let end = match self.accept_halt() {
            Some(Halt::Restart) | None => {
                let text = format!("it could not start: {}", error.message());
                let text = self.scope.add_event(kind, &text);
                self.scope.change(|record| {
                    record.exit = None;
                    record.error = Some(text);
                });
                RunEnd::StartFailed { may_pass: error.is_recoverable() || is_outage(&error) }
            }
            Some(_) => RunEnd::NotStarted,
        };
        next_stage::advance(&self.scope, end);
        Ok(())
    }

    /// The host's own lack of disk space, memory or descriptors costs the task no restart attempt.
    fn wait_out_shortage(&mut self, error: &PluginError) -> Result<(), Detached> {
        if !std::mem::replace(&mut self.has_reported_shortage, true) {
            let text = format!("it waits until the host can start it: {}", error.message());
            self.scope.alloc.add_warning(self.scope.index, &text);
        }
        self.scope.change(|record| {
            record.stage = Stage::Due(SystemTime::now() + SHORTAGE_PAUSE);
            record.delay = SHORTAGE_PAUSE;
        });
        Ok(())
    }

    /// The host before this one ended during a start, and so never stored a handle.
    fn adopt(&mut self) -> Result<(), Detached> {
        if !self.find_run()? {
            self.scope.add_message("the host ended while it was starting, so it starts afresh");
            self.is_recovering = false;
            self.scope.save(|record| record.stage = Stage::Due(SystemTime::UNIX_EPOCH));
        }
        Ok(())
    }

    /// Asks the driver for a run whose start gave no handle, and takes it up if there is one. If
    /// not, whatever the start left is destroyed.
    fn find_run(&self) -> Result<bool, Detached> {
        let found =
            self.link.retry("it cannot be told whether it has started", |driver, stored| {
                let found = match driver.find(&stored.config) {
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::NotSupported | ErrorKind::TaskNotFound
                        ) =>
                    {
                        None
                    }
                    other => other?,
                };
                found.is_none().then(|| driver::abandon(driver, stored)).transpose()?;
                Ok(found)
            })?;
        let Some(started) = found.flatten() else { return Ok(false) };
        start::note_started(&self.scope, &started, None);
        Ok(true)
    }

    fn destroy(&mut self) -> Result<(), Detached> {
        let live = self.scope.view().live();
        self.scope.alloc.publish_live(self.scope.index, None);
        if !matches!(live.map(|live| live.handle.destroy(true)), Some(Ok(()))) {
            let is_lost = self.scope.record().exit.is_none();
            self.link.retry("its run could not be removed", |driver, stored| {
                if is_lost {
                    return driver::abandon(driver, stored);
                }
                match driver.open(stored).map(|handle| handle.destroy(true)) {
                    Ok(Err(error)) if error.kind() == ErrorKind::TaskNotFound => Ok(()),
                    Ok(destroyed) => destroyed,
                    Err(error) if is_outage(&error) || error.is_recoverable() => Err(error),
                    Err(_) => driver::abandon(driver, stored),
                }
            })?;
        }
        if let Err(error) = self.scope.snapshot().keeper().drain() {
            log::warn!("the last output of task {:?} may be late: {error}", self.scope.view().name);
        }
        self.accept_halt();
        next_stage::advance(&self.scope, RunEnd::Ended);
        Ok(())
    }

    fn finish(&mut self, outcome: Outcome) -> Result<(), Detached> {
        let runs_again =
            outcome == Outcome::Stopped && self.scope.record().halt == Some(Halt::Shutdown);
        if !runs_again && !self.scope.record().created.is_empty() {
            self.clean_up_driver()?;
        }
        let mut backoff =
            driver::StepRetry::new("it could not be cleaned up, which is tried again");
        while let Err(error) = self.hooks.tear_down(&self.scope) {
            backoff.pause(&self.scope, &error.to_string())?;
        }
        self.scope.save(|record| {
            record.dynamic_user = None;
            if runs_again {
                record.stage = Stage::Waiting;
                record.halt = None;
                record.interrupted = true;
            } else {
                record.stage = Stage::Finished(outcome);
                record.finished_at = Some(SystemTime::now());
                // It has the task's environment, secrets included.
                record.handle = None;
                record.sealed_handle = None;
            }
        });
        Ok(())
    }

    /// Has the driver remove what it made for the task. What is left is the driver's to collect.
    fn clean_up_driver(&self) -> Result<(), Detached> {
        let what = "what its driver made for it is left behind";
        let tries = std::cell::Cell::new(0);
        let cleaned = self.link.retry(what, |driver, stored| {
            let mut created = self.scope.record().created.clone();
            let cleaned = driver.cleanup(&stored.config, &mut created);
            self.scope.save(|record| record.created = created);
            tries.set(tries.get() + 1);
            match cleaned {
                Err(error)
                    if tries.get() < CLEANUP_TRIES
                        && (error.is_recoverable() || is_outage(&error)) =>
                {
                    Err(error)
                }
                other => Ok(other),
            }
        })?;
        if let Some(Err(error)) = cleaned {
            self.scope.add_message(&format!("{what}: {}", error.message()));
        }
        Ok(())
    }
}
