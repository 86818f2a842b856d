//! Decides what follows a run, or a start that gave none.

use std::time::{Duration, SystemTime};

use crate::alloc::device_use::{Failure, UNPLUG_GRACE};
use crate::alloc::event::EventKind;
use crate::alloc::record::{Halt, Outcome, Stage};
use crate::alloc::scope::TaskScope;
use crate::model::{ExitResult, format_duration};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RunEnd {
    /// A request came before the start.
    NotStarted,
    StartFailed {
        may_pass: bool,
    },
    /// It exited, or was lost.
    Ended,
}

pub(in crate::alloc) fn describe(exit: &ExitResult) -> String {
    match exit {
        ExitResult { oom_killed: true, .. } => "it was killed at its memory limit".into(),
        ExitResult { exit_code: 0, error: Some(error), .. } => format!("it ended: {error}"),
        ExitResult { signal: 0, exit_code, .. } => format!("it exited with code {exit_code}"),
        ExitResult { signal, .. } => format!("it was ended by signal {signal}"),
    }
}

/// Moves the task to its next stage.
pub(super) fn advance(scope: &TaskScope, end: RunEnd) {
    let task = scope.snapshot();
    let is_unplugged = end == RunEnd::Ended && task.record.devices.is_unplugged;
    let restarts = u32::from(end == RunEnd::Ended && !task.record.interrupted && !is_unplugged);
    if task.follows_devices() {
        scope.change(|record| record.devices.held_failure = None);
    }
    let clear_request = || {
        scope.view().inbox.change(|requests| {
            if requests.halt == task.record.halt {
                requests.halt = None;
                requests.skip_delay = false;
            }
        });
    };
    let run_again = |stage, text: &str| {
        scope.add_event(EventKind::Restarting, text);
        clear_request();
        scope.save(|record| {
            record.stage = stage;
            record.halt = None;
            record.failure = None;
            record.restarts = record.restarts.saturating_add(restarts);
        });
    };
    let succeeded =
        end == RunEnd::Ended && task.record.exit.as_ref().is_some_and(ExitResult::is_success);
    match task.record.halt {
        Some(Halt::Stop | Halt::Shutdown) => {
            if end == RunEnd::Ended {
                scope.add_event(EventKind::Killed, "it has stopped");
            }
            scope.save(|record| match record.failure.take() {
                Some(why) => {
                    record.stage = Stage::Ending(Outcome::Failed);
                    record.error = Some(why);
                }
                None => record.stage = Stage::Ending(Outcome::Stopped),
            });
        }
        Some(Halt::Requeue) => run_again(Stage::Waiting, "it runs again with its group"),
        Some(Halt::Restart) | None if task.record.interrupted => {
            let text = "it ended with the machine, and starts again at the cost of no attempt";
            run_again(Stage::Waiting, text);
        }
        None if succeeded && task.completes_on_success() => {
            scope.save(|record| record.stage = Stage::Ending(Outcome::Complete));
        }
        Some(Halt::Restart) | None if is_unplugged => {
            let text = "it starts again when it has a device, at the cost of no attempt";
            run_again(Stage::Due(SystemTime::UNIX_EPOCH), text);
        }
        Some(Halt::Restart) if task.record.failure.is_some() && end == RunEnd::Ended => {
            clear_request();
            scope.change(|record| record.halt = None);
            apply_restart_policy(scope);
        }
        Some(Halt::Restart) => run_again(Stage::Due(SystemTime::UNIX_EPOCH), "it restarts now"),
        None => {
            let failure = Failure { may_retry: end != RunEnd::StartFailed { may_pass: false } };
            match task.follows_devices() {
                true => hold(scope, failure),
                false => after_failure(scope, failure),
            }
        }
    }
}

/// Gives the task's plugins the time to report an unplug, which would explain the failure.
fn hold(scope: &TaskScope, failure: Failure) {
    let record = scope.record();
    let why = record.exit.as_ref().map(describe).or(record.error.clone()).unwrap_or_default();
    let shown = format_duration(UNPLUG_GRACE);
    let text = format!("{why}, and waits {shown} in case a device has been unplugged");
    scope.add_event(EventKind::Restarting, &text);
    scope.save(|record| {
        record.stage = Stage::Due(SystemTime::now() + UNPLUG_GRACE);
        record.delay = UNPLUG_GRACE;
        record.devices.held_failure = Some(failure);
    });
}

/// Moves a task on from a failure that is its own.
pub(super) fn after_failure(scope: &TaskScope, failure: Failure) {
    if failure.may_retry {
        return apply_restart_policy(scope);
    }
    let why = scope.record().error.clone().unwrap_or_default();
    scope.add_event(EventKind::NotRestarting, &format!("it is not tried again, since {why}"));
    scope.save(|record| record.stage = Stage::Ending(Outcome::Failed));
}

fn apply_restart_policy(scope: &TaskScope) {
    let task = scope.snapshot();
    let (mut attempts, now) = (task.record.attempts, SystemTime::now());
    // A run that was ended for a failed check has not failed by its exit.
    let ended = task.record.failure.clone().or(task.record.exit.as_ref().map(describe));
    let Some(delay) = attempts.next(&task.restart_policy(), now) else {
        let why = ended.as_ref().or(task.record.error.as_ref()).map_or("it has ended", |it| it);
        let text = format!("{why}, and has no restarts left");

        let text = scope.add_event(EventKind::NotRestarting, &text);
        return scope.save(|record| {
            record.stage = Stage::Ending(Outcome::Failed);
            record.failure = None;
            record.error = ended.map(|_| text).or(record.error.take());
        });
    };
    // The time for which the failure was held is part of the delay.
    let delay = if task.follows_devices() { delay.saturating_sub(UNPLUG_GRACE) } else { delay };
    let shown = format_duration(Duration::from_millis(delay.as_millis() as u64));
    let text = match ended {
        Some(ended) => format!("{ended}, and restarts in {shown}"),
        None => format!("it is tried again in {shown}"),
    };
    scope.add_event(EventKind::Restarting, &text);
    scope.save(|record| {
        record.stage = Stage::Due(now + delay);
        record.delay = delay;
        record.attempts = attempts;
        record.failure = None;
        record.restarts = record.restarts.saturating_add(1);
    });
}
