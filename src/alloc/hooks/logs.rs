//! Has a keeper read a task's stdout and stderr into its log files.

use std::io;
use std::path::PathBuf;

use super::{HookOutput, Start, TaskHook};
use crate::alloc::scope::TaskScope;
use crate::alloc::shared::Shared;
use crate::alloc::snapshot::TaskSnapshot;
use crate::alloc::{Shortage, TaskError};
use crate::job::Task;
use crate::keeper::{Executable, LogLimits};
use crate::model::Capabilities;
use crate::plugin::PluginError;
use crate::sys::thread::lock;

pub(super) struct Logs;

impl TaskHook for Logs {
    fn set_up(
        &mut self,
        Start { scope, capabilities, .. }: &Start<'_>,
    ) -> Result<HookOutput, PluginError> {
        scope.snapshot().keeper().end_if_older()?;
        collect(scope, capabilities)?;
        Ok(HookOutput::default())
    }

    fn tear_down(&mut self, scope: &TaskScope) -> io::Result<()> {
        let task = scope.snapshot();
        lock(&scope.shared.followers).remove(&task.assigned().task_id);
        if let Err(error) = scope.shared.log_errors.unwatch(&task) {
            log::warn!(
                "errors in the logs of task {:?} may go unreported: {error}",
                task.spec().name
            );
        }
        task.keeper().end()
    }
}

/// Refuses a task whose output is to be kept, if no executable can be its keeper.
pub(in crate::alloc) fn check_keeper<'a>(
    shared: &Shared,
    tasks: impl Iterator<Item = &'a Task>,
) -> Result<(), TaskError> {
    let host = &shared.host;
    let Err(why) = Executable::find(host.context.keeper.as_deref()) else { return Ok(()) };
    for Task { name, driver, .. } in tasks.filter(|task| !task.logs.disabled) {
        let capabilities = host.registry.driver(driver, host.timing.call)?.capabilities();
        let failed = |source| TaskError::Driver { task: name.clone(), source };
        if !capabilities.map_err(failed)?.disable_log_collection {
            return Err(Shortage::Driver.because(format!("task {name:?} needs a keeper: {why}")));
        }
    }
    Ok(())
}

/// The paths that the driver writes the task's stdout and stderr to.
pub(in crate::alloc) fn paths(
    shared: &Shared,
    task: &TaskSnapshot,
    capabilities: &Capabilities,
) -> [PathBuf; 2] {
    match is_collected(shared, task, capabilities) {
        true => task.keeper().fifo_paths(),
        false => ["/dev/null"; 2].map(PathBuf::from),
    }
}

/// A follower gets the output of a task that keeps no logs, too.
fn is_collected(shared: &Shared, task: &TaskSnapshot, capabilities: &Capabilities) -> bool {
    let is_followed = || lock(&shared.followers).contains_key(&task.assigned().task_id);
    (!task.spec().logs.disabled || is_followed()) && !capabilities.disable_log_collection
}

/// Has the task's keeper read its output, whether or not it does already.
pub(in crate::alloc) fn collect(scope: &TaskScope, capabilities: &Capabilities) -> io::Result<()> {
    let (shared, task) = (&scope.shared, scope.snapshot());
    let task_id = &task.assigned().task_id;
    if !is_collected(shared, &task, capabilities) {
        if lock(&shared.followers).remove(task_id).is_some() {
            scope.add_message(
                "its output is not shown, since its driver has disable_log_collection set",
            );
        }
        return Ok(());
    }
    let (keeper, logs) = (task.keeper(), task.spec().logs);
    keeper.ensure(shared.host.context.keeper.as_deref())?;
    if !shared.host.durable {
        keeper.end_with_this_process()?;
    }
    let follower = lock(&shared.followers).get(task_id).cloned();
    if let Some(follower) = follower
        && let Some(receiver) = keeper.follow()?
    {
        // If the follower has gone, the keeper finds the socket closed.
        let _ = follower.send(receiver);
    }
    keeper.collect_logs(LogLimits {
        max_files: logs.max_files,
        max_file_bytes: u64::from(logs.max_file_size_mb) << 20,
        disabled: logs.disabled,
    })?;
    shared.log_errors.watch(&scope.alloc, &task)
}
