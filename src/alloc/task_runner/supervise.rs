//! Waits for a run to end, and brings that about if it is asked to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::select;

use super::driver::{Detached, StepRetry, is_outage};
use super::{TaskRunner, handle};
use crate::alloc::event::EventKind;
use crate::alloc::hooks::{self, Background, CsiRegistration};
use crate::alloc::inbox::Requests;
use crate::alloc::record::{Halt, Stage};
use crate::alloc::view::LiveRun;
use crate::alloc::workloads;
use crate::job::check::signal_name;
use crate::model::{ExitResult, TaskState, format_duration, shorten};
use crate::plugin::{Cancel, Driver, ErrorKind, PluginError, TaskHandle};
use crate::sys::shortage::is_shortage;

/// How often a run is opened again after errors that may or may not mean that it is lost. With the
/// pauses between them, that takes about five seconds.
const UNEXPLAINED_TRIES: u32 = 9;

impl TaskRunner {
    /// Returns when the run has ended or is lost, through any number of its driver's deaths.
    pub(super) fn supervise(&mut self) -> Result<(), Detached> {
        let registration = CsiRegistration::start(&self.scope);
        hooks::cgroup::after_start(&self.scope);
        let threads = self.start_hook_threads()?;
        let (mut pause, mut unexplained) = (Duration::ZERO, 0);
        let ended = loop {
            let began = Instant::now();
            let error = match self.open()?.and_then(|live| self.wait(&live)) {
                Ok(Some(exit)) => break Ok(exit),
                Ok(None) => continue,
                Err(error) => error,
            };
            self.link.check_attached()?;
            if began.elapsed() > self.scope.shared.host.timing.call {
                unexplained = 0;
            }
            // The host's own lack of descriptors or memory is waited out, even during a stop.
            if !is_shortage(&error)
                && (!self.may_still_run(&error, &mut unexplained)
                    || self.link.time_left_to_stop().is_zero())
            {
                break Err(error);
            }
            log::debug!("task {:?} is to be recovered: {error}", self.scope.view().name);
            self.scope.alloc.publish_live(self.scope.index, None);
            pause = (pause * 2).saturating_sub(began.elapsed());
            pause = pause.clamp(Duration::from_millis(10), Duration::from_secs(2));
            self.scope.view().inbox.token(|requests| requests.detach).wait(pause);
        };
        drop(threads);
        workloads::withdraw_task(&self.scope);
        drop(registration);
        self.note_end(ended)
    }

    /// Waits out a lack of threads, unless the run is to end.
    fn start_hook_threads(&mut self) -> Result<Vec<Background>, Detached> {
        let mut backoff = StepRetry::new("it waits for a thread to watch its templates");
        while self.scope.view().inbox.read(|requests| requests.halt.is_none()) {
            match self.hooks.while_running(&self.scope) {
                Ok(threads) => return Ok(threads),
                Err(error) => backoff.pause(&self.scope, &error.to_string())?,
            }
        }
        Ok(Vec::new())
    }

    fn note_end(&mut self, ended: Result<ExitResult, PluginError>) -> Result<(), Detached> {
        let (task, was_recovering) =
            (self.scope.snapshot(), std::mem::take(&mut self.is_recovering));
        let has_rebooted =
            task.record.boot_id.is_some() && task.record.boot_id != self.scope.shared.boot_id;
        let interrupted = match &ended {
            Ok(exit) => has_rebooted && !(exit.is_success() && task.completes_on_success()),
            // It has gone with its keeper while no host ran, as at a reboot.
            Err(_) => has_rebooted || was_recovering,
        };
        let (exit, error) = match ended {
            Ok(mut exit) => {
                let hide = |text| self.scope.view().redaction.apply(EventKind::Terminated, text);
                exit.error =
                    exit.error.as_deref().map(|text| shorten(&hide(text), 2048).into_owned());
                self.scope.add_event(EventKind::Terminated, &super::next_stage::describe(&exit));
                (Some(exit), None)
            }
            Err(error) => {
                self.scope.alloc.publish_live(self.scope.index, None);
                let text = format!("its driver has lost it: {}", error.message());
                let kind =
                    if interrupted { EventKind::Terminated } else { EventKind::DriverFailure };
                (None, Some(self.scope.add_event(kind, &text)))
            }
        };
        let must_not_repeat = exit.is_some() && task.completes_on_success();
        let saved = self.scope.save_first(|record| {
            record.stage = Stage::Exited;
            record.oom_kills += u32::from(exit.as_ref().is_some_and(|exit| exit.oom_killed));
            record.exit = exit;
            record.error = error;
            record.interrupted = interrupted;
        });
        match saved {
            Err(error) if must_not_repeat => return self.wait_until_stored(&error),
            Err(error) => log::warn!("task {:?}: {error}", self.scope.view().name),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Until its end is stored, only its driver knows that a run has ended. Were it destroyed, the
    /// next host would find it lost, and repeat it. A request to end the run does not wait.
    fn wait_until_stored(&self, error: &PluginError) -> Result<(), Detached> {
        let inbox = &self.scope.view().inbox;
        let is_halted = || inbox.read(|requests| requests.halt.is_some());
        if !is_halted() {
            let text = format!("it waits until its end can be stored: {}", error.message());
            self.scope.alloc.add_warning(self.scope.index, &text);
        }
        while !is_halted() && self.scope.save_first(|_| ()).is_err() {
            inbox.token(|it| it.detach || it.halt.is_some()).wait(super::SHORTAGE_PAUSE);
            self.serve_changes();
            self.link.check_attached()?;
        }
        Ok(())
    }

    /// The run, as the driver's current instance has it.
    fn open(&mut self) -> Result<Result<LiveRun, PluginError>, Detached> {
        self.link.check_attached()?;
        self.scope.view().inbox.change(|requests| requests.reopen = false);
        let is_current = |live: &LiveRun| {
            self.link.current().ok().is_none_or(|driver| Arc::ptr_eq(&driver, &live.driver))
        };
        if let Some(live) = self.scope.view().live().filter(is_current) {
            return Ok(Ok(live));
        }
        // Only a stop gives up on the driver, and then for good.
        let driver = self.link.wait_for_run()?.map_err(|error| PluginError::other(error.message()));
        let opened = driver.and_then(|driver| {
            let capabilities = driver.capabilities()?;
            let collected = hooks::logs::collect(&self.scope, &capabilities);
            // The driver hears of the task in any case, or it may take it for a stray.
            let handle = self.open_handle(&*driver)?;
            match collected {
                Err(error) if is_shortage(&error) => return Err(error.into()),
                Err(error) => {
                    self.scope.add_message(&format!("its output is not being kept: {error}"))
                }
                Ok(()) => {}
            }
            Ok(LiveRun { handle, capabilities, driver })
        });
        self.is_recovering &= opened.is_err();
        self.scope.alloc.publish_live(self.scope.index, opened.as_ref().ok().cloned());
        Ok(opened)
    }

    /// A handle that cannot be decrypted is tried without its secrets. If that is not enough, nothing
    /// is known of the run, which is left alone until the key is back or it is to stop.
    fn open_handle(&self, driver: &dyn Driver) -> Result<Arc<dyn TaskHandle>, PluginError> {
        let (stored, problem) = handle::unpack(&self.scope);
        let Some(why) = problem else { return driver.open(&stored) };
        let text = format!("its stored environment cannot be decrypted: {why}");
        let (_, events) = self.scope.alloc.snapshot_with_events(self.scope.index);
        if events.iter().all(|event| event.text != text) {
            self.scope.alloc.add_warning(self.scope.index, &text);
        }
        let is_stopping = self.scope.view().inbox.read(Requests::prevent_a_start);
        match (!stored.driver_state.is_empty()).then(|| driver.open(&stored)) {
            Some(Ok(handle)) => Ok(handle),
            Some(Err(error)) if error.kind() == ErrorKind::TaskNotFound => Err(error),
            _ if is_stopping => Err(PluginError::new(ErrorKind::TaskNotFound, text)),
            _ => Err(PluginError::other(text).recoverable()),
        }
    }

    /// Whether the run may be alive, though opening it or waiting for it has failed with `error`.
    ///
    /// Go drivers report a lost task and a passing fault with the same code. So the driver is asked
    /// for the task's state, and `unexplained` counts the errors for which that gave no answer.
    fn may_still_run(&self, error: &PluginError, unexplained: &mut u32) -> bool {
        let is_lost = |error: &PluginError| error.kind() == ErrorKind::TaskNotFound;
        if is_lost(error) {
            return false;
        }
        if is_outage(error) || error.is_recoverable() {
            return true;
        }
        if self.scope.record().halt == Some(Halt::Stop) {
            return false;
        }
        match self.scope.view().live().map(|live| live.handle.inspect()) {
            Some(Ok(status)) => status.state == TaskState::Running,
            Some(Err(error)) if is_lost(&error) => false,
            _ => {
                *unexplained += 1;
                *unexplained <= UNEXPLAINED_TRIES
            }
        }
    }

    /// Waits for the run's end. There is no result if a request has interrupted the wait.
    fn wait(&self, live: &LiveRun) -> Result<Option<ExitResult>, PluginError> {
        self.serve_changes();
        self.hotplug.halt_if_unplugged(live);
        if self.accept_halt().is_some() {
            return self.halt_run(live).map(Some);
        }
        workloads::register_task(&self.scope)?;
        let interrupt = self.scope.view().inbox.token(Requests::any);
        match live.handle.wait(&interrupt) {
            Err(error) if error.kind() == ErrorKind::Cancelled && interrupt.is_cancelled() => {
                Ok(None)
            }
            ended => ended.map(Some),
        }
    }

    /// Withdraws the task's services, waits out its `shutdown_delay`, signals it, and kills it if it
    /// outlasts its timeout.
    fn halt_run(&self, LiveRun { handle, .. }: &LiveRun) -> Result<ExitResult, PluginError> {
        let (task, inbox) = (self.scope.snapshot(), &self.scope.view().inbox);
        let delay = task.spec().shutdown_delay;
        workloads::withdraw_task(&self.scope);
        // A restart waits only for the clients of the task's services.
        let is_stop = task.record.halt >= Some(Halt::Shutdown);
        if !delay.is_zero() && (is_stop || !task.spec().services.is_empty()) {
            let (shown, skip) =
                (format_duration(delay), inbox.token(|it| it.skip_delay || it.force || it.detach));
            if skip.is_cancelled() {
                let text = format!("its shutdown_delay of {shown} is skipped");
                self.scope.add_event(EventKind::SkippingShutdownDelay, &text);
            } else {
                let text = format!("it waits out its shutdown_delay of {shown}");
                self.scope.add_event(EventKind::WaitingForShutdownDelay, &text);
                if let Some(ended) = wait_within(handle, delay, &skip) {
                    return ended;
                }
            }
        }
        let cancelled = || PluginError::new(ErrorKind::Cancelled, "the host is detaching");
        self.link.check_attached().map_err(|Detached| cancelled())?;
        let signal = task.spec().kill_signal.as_ref().and_then(|signal| signal_name(signal).ok());
        let timeout = task.kill_timeout(&self.scope.shared.host.client);
        let hurry = inbox.token(|requests| requests.force || requests.detach);
        let graceful =
            (!hurry.is_cancelled()).then(|| handle.kill(signal.as_deref(), timeout, &hurry));
        let detach = inbox.token(|requests| requests.detach);
        match graceful {
            Some(Ok(())) => {}
            _ if detach.is_cancelled() => return Err(cancelled()),
            Some(Err(error)) if error.kind() == ErrorKind::Unavailable => return Err(error),
            _ => handle.kill(None, Duration::ZERO, &detach)?,
        }
        // It has ended by now, unless its driver is wrong about that.
        wait_within(handle, self.scope.shared.host.timing.call, &detach).unwrap_or_else(|| {
            Err(PluginError::new(ErrorKind::TimedOut, "it was killed, and has not ended"))
        })
    }
}

/// The run's end, if that comes within `timeout` and before `interrupt`.
fn wait_within(
    handle: &Arc<dyn TaskHandle>,
    timeout: Duration,
    interrupt: &Cancel,
) -> Option<Result<ExitResult, PluginError>> {
    let (_canceller, cancel) = Cancel::new();
    select! {
        recv(handle.clone().wait_channel(&cancel)) -> ended => ended.ok(),
        recv(interrupt.channel()) -> _ => None,
        default(timeout) => None,
    }
}
