//! Tells a running task that a file or a token of its own has changed, as its `change_mode` says.

use std::collections::BTreeSet;
use std::time::Duration;

use crossbeam_channel::select;

use crate::alloc::changes::Interest;
use crate::alloc::event::EventKind;
use crate::alloc::record::Halt;
use crate::alloc::scope::TaskScope;
use crate::alloc::task_runner::next_stage::describe;
use crate::alloc::view::LiveRun;
use crate::job::check::signal_name;
use crate::job::{ChangeMode, ChangeScript, Template};
use crate::model::{ExecResult, TaskState};
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::sys::shortage::is_shortage;

/// The pause before a call is made again, while the task's driver is away.
const OUTAGE_PAUSE: Duration = Duration::from_millis(500);

/// Applies the change modes of `changed`. A restart takes the place of all the others. Returns
/// whether the run goes on, or why the task is to fail.
pub(super) fn apply_for_templates(
    scope: &TaskScope,
    changed: &[&Template],
    cancel: &Cancel,
) -> Result<bool, PluginError> {
    let why = |template: &Template| format!("template {:?} has changed", template.destination);
    if let Some(template) = changed.iter().find(|it| it.change_mode == ChangeMode::Restart) {
        return apply(scope, &template.change_mode, &why(template), cancel);
    }
    let mut sent = BTreeSet::new();
    for template in changed {
        if let ChangeMode::Signal(name) = &template.change_mode
            && !sent.insert(signal_name(name).map_err(PluginError::invalid)?)
        {
            continue;
        }
        if !apply(scope, &template.change_mode, &why(template), cancel)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns whether the run goes on, or why the task is to fail.
pub(super) fn apply(
    scope: &TaskScope,
    mode: &ChangeMode,
    why: &str,
    cancel: &Cancel,
) -> Result<bool, PluginError> {
    match mode {
        ChangeMode::Noop => Ok(true),
        ChangeMode::Restart => {
            scope.view().inbox.change(|requests| requests.halt_because(Halt::Restart, why.into()));
            Ok(false)
        }
        ChangeMode::Signal(name) => {
            signal(scope, &signal_name(name).map_err(PluginError::invalid)?, why, cancel)
        }
        ChangeMode::Script(script) => run_script(scope, script, why, cancel),
    }
}

/// Has the task stopped, and counted as failed.
pub(super) fn fail_task(scope: &TaskScope, why: &str) {
    scope.add_event(EventKind::HookFailed, why);
    scope.view().inbox.change(|requests| requests.halt_because(Halt::Stop, why.into()));
}

/// The run, once its driver has it.
pub(in crate::alloc) fn wait_for_run(scope: &TaskScope, cancel: &Cancel) -> Option<LiveRun> {
    let listener = scope.alloc.changes.listen(Interest::Task(scope.index));
    loop {
        if let Some(live) = scope.view().live() {
            return Some(live);
        }
        select! {
            recv(listener.woken) -> _ => drop(listener.take()),
            recv(cancel.channel()) -> _ => return None,
        }
    }
}

/// Makes a call on the run, through any outage of its driver. There is no result if the run has
/// ended or is being ended, so that a failure says nothing.
fn call<T>(
    scope: &TaskScope,
    cancel: &Cancel,
    call: impl Fn(&LiveRun) -> Result<T, PluginError>,
) -> Option<Result<T, PluginError>> {
    loop {
        let live = wait_for_run(scope, cancel)?;
        if cancel.is_cancelled() || scope.view().inbox.read(|requests| requests.halt.is_some()) {
            return None;
        }
        let has_ended = || match live.handle.inspect() {
            Ok(status) => status.state == TaskState::Exited,
            Err(error) => error.kind() == ErrorKind::TaskNotFound,
        };
        match call(&live) {
            Err(error) if error.kind() == ErrorKind::Unavailable || is_shortage(&error) => {
                cancel.wait(OUTAGE_PAUSE);
            }
            Err(_) if cancel.is_cancelled() || has_ended() => return None,
            other => return Some(other),
        }
    }
}

/// Returns whether the run goes on.
fn signal(scope: &TaskScope, name: &str, why: &str, cancel: &Cancel) -> Result<bool, PluginError> {
    match call(scope, cancel, |live| live.handle.signal(name)) {
        Some(Ok(())) => {
            scope.add_event(EventKind::Signaling, &format!("{why}, so it is sent {name}"));
            Ok(true)
        }
        Some(Err(error)) => Err(PluginError::other(format!(
            "{why}, and {name} cannot be sent: {}",
            error.message()
        ))),
        None => Ok(false),
    }
}

/// The script's output is dropped, since it may hold what the template has rendered.
fn run_script(
    scope: &TaskScope,
    script: &ChangeScript,
    why: &str,
    cancel: &Cancel,
) -> Result<bool, PluginError> {
    let command = Vec::from_iter([&script.command].into_iter().chain(&script.args).cloned());
    let exec = |live: &LiveRun| live.handle.exec(&command, script.timeout, cancel);
    let Some(result) = call(scope, cancel, exec) else { return Ok(false) };
    let (has_succeeded, end) = match result {
        Ok(ExecResult { exit, .. }) if exit.is_success() => (true, "has run".into()),
        Ok(ExecResult { exit, .. }) => (false, format!("has failed: {}", describe(&exit))),
        Err(error) => (false, format!("has failed: {}", error.message())),
    };
    let text = format!("{why}, and its change_script {:?} {end}", script.command);
    match has_succeeded {
        true => scope.add_event(EventKind::HookMessage, &text),
        false if script.fail_on_error => return Err(PluginError::other(text)),
        false => scope.add_event(EventKind::HookFailed, &text),
    };
    Ok(true)
}
