//! Reaches a task's driver through its restarts and reloads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::select;

use crate::alloc::hooks::step_retry_pause;
use crate::alloc::inbox::Requests;
use crate::alloc::record::Halt;
use crate::alloc::scope::TaskScope;
use crate::model::StoredHandle;
use crate::plugin::{Driver, ErrorKind, PluginError};
use crate::sys::shortage::is_shortage;

/// The host is detaching. The next one takes the same stage again.
pub(super) struct Detached;

type Found = Result<Arc<dyn Driver>, PluginError>;

/// Whether an error says nothing about the task, so that the call is worth making again.
pub(super) fn is_outage(error: &PluginError) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::TimedOut | ErrorKind::Cancelled)
        || is_shortage(error)
}

/// Destroys what there may be of a run that has no handle.
///
/// Go drivers refuse an unknown task with no code of its own, so only an outage is an error.
pub(super) fn abandon(driver: &dyn Driver, stored: &StoredHandle) -> Result<(), PluginError> {
    match driver.abandon(stored) {
        Err(error) if !is_outage(&error) && !error.is_recoverable() => {
            log::debug!("task {:?} could not be abandoned: {error}", stored.config.name);
            Ok(())
        }
        other => other,
    }
}

/// The pauses between tries of a step that must succeed. The second failure becomes an event.
pub(super) struct StepRetry {
    what: &'static str,
    failures: u32,
}

impl StepRetry {
    pub(super) fn new(what: &'static str) -> Self {
        Self { what, failures: 0 }
    }

    pub(super) fn pause(&mut self, scope: &TaskScope, cause: &str) -> Result<(), Detached> {
        self.failures = self.failures.saturating_add(1);
        if self.failures == 2 {
            scope.alloc.add_warning(scope.index, &format!("{}: {cause}", self.what));
            scope.save(|_| ());
        }
        let pause = step_retry_pause(self.failures);
        match scope.view().inbox.token(|requests| requests.detach).wait(pause) {
            true => Err(Detached),
            false => Ok(()),
        }
    }
}

pub(super) struct DriverLink {
    scope: TaskScope,
    /// When the task was first seen to be due to stop.
    stopping_since: std::cell::Cell<Option<Instant>>,
}

impl DriverLink {
    pub(super) fn new(scope: TaskScope) -> Self {
        Self { scope, stopping_since: None.into() }
    }

    pub(super) fn check_attached(&self) -> Result<(), Detached> {
        if self.scope.view().inbox.read(|it| it.detach) { Err(Detached) } else { Ok(()) }
    }

    /// The driver's current instance, if it runs.
    pub(super) fn current(&self) -> Found {
        let name = &self.scope.snapshot().spec().driver.clone();
        let found = self.scope.shared.host.registry.driver(name, Duration::ZERO);
        found.map_err(|error| PluginError::new(ErrorKind::Unavailable, error.to_string()))
    }

    /// How long a task that is due to stop may still wait for its driver. Any other waits for ever,
    /// since it may well be running.
    pub(super) fn time_left_to_stop(&self) -> Duration {
        let (halt, force) = self.scope.view().inbox.read(|it| (it.halt, it.force));
        if halt < Some(Halt::Shutdown) {
            return Duration::MAX;
        }
        let since = self.stopping_since.get().unwrap_or_else(Instant::now);
        self.stopping_since.set(Some(since));
        let timing = &self.scope.shared.host.timing;
        if force { timing.stop_grace } else { timing.call }.saturating_sub(since.elapsed())
    }

    /// Waits for the driver for as long as plugins may take to start.
    pub(super) fn wait_for_start(&self) -> Result<Found, Detached> {
        let (began, timeout) = (Instant::now(), self.scope.shared.host.timing.first_batch);
        self.wait(|| match self.scope.view().inbox.read(Requests::prevent_a_start) {
            true => Duration::ZERO,
            false => timeout.saturating_sub(began.elapsed()),
        })
    }

    /// Waits for the driver of a run that may exist. Only a stop gives up on it.
    pub(super) fn wait_for_run(&self) -> Result<Found, Detached> {
        let (began, timeout) = (Instant::now(), self.scope.shared.host.timing.call);
        let found =
            self.wait(|| self.time_left_to_stop().min(timeout.saturating_sub(began.elapsed())))?;
        if found.is_ok() || self.time_left_to_stop().is_zero() {
            return Ok(found);
        }
        let name = self.scope.snapshot().spec().driver.clone();
        self.scope.add_message(&format!("it is left alone until the driver {name:?} runs"));
        self.wait(|| self.time_left_to_stop())
    }

    /// Waits for the driver until `time_left` is zero.
    fn wait(&self, time_left: impl Fn() -> Duration) -> Result<Found, Detached> {
        let inbox = &self.scope.view().inbox;
        loop {
            let registry_change = self.scope.shared.host.registry.next_change();
            let request = match inbox
                .read(|it| (it.prevent_a_start(), it.halt >= Some(Halt::Shutdown), it.force))
            {
                (false, ..) => inbox.token(Requests::prevent_a_start),
                (_, false, _) => inbox.token(|it| it.halt >= Some(Halt::Shutdown) || it.detach),
                (_, _, false) => inbox.token(|it| it.force || it.detach),
                _ => inbox.token(|it| it.detach),
            };
            self.check_attached()?;
            let (found, left) = (self.current(), time_left());
            if found.is_ok() || left.is_zero() {
                return Ok(found);
            }
            select! {
                recv(registry_change.channel()) -> _ => {}
                recv(request.channel()) -> _ => {}
                default(left) => {}
            }
        }
    }

    /// Makes a call about the last run until it succeeds. A stop gives up on a driver that stays
    /// away, and a forced stop on one that keeps failing: then there is an event, and no result.
    pub(super) fn retry<T>(
        &self,
        what: &'static str,
        call: impl Fn(&dyn Driver, &StoredHandle) -> Result<T, PluginError>,
    ) -> Result<Option<T>, Detached> {
        let (stored, _) = super::handle::unpack(&self.scope);
        let mut backoff = StepRetry::new(what);
        loop {
            let (error, gives_up) = match self.wait_for_run()?.map(|driver| call(&*driver, &stored))
            {
                Ok(Ok(result)) => return Ok(Some(result)),
                Ok(Err(error)) => {
                    let is_forced = self.scope.view().inbox.read(|it| it.force);
                    (error, is_forced && self.time_left_to_stop().is_zero())
                }
                Err(absent) => (absent, true),
            };
            if gives_up && !is_shortage(&error) {
                self.scope
                    .alloc
                    .add_warning(self.scope.index, &format!("{what}: {}", error.message()));
                return Ok(None);
            }
            backoff.pause(&self.scope, error.message())?;
        }
    }
}
