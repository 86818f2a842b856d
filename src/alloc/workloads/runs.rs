//! Ties services to the runs of tasks, and to the start and the end of the host.

use std::sync::Arc;

use super::register::{register, wait_for_withdrawal, withdraw};
use crate::alloc::event::EventKind;
use crate::alloc::record::{Halt, Stage};
use crate::alloc::scope::TaskScope;
use crate::alloc::shared::Shared;
use crate::plugin::PluginError;
use crate::sys::shortage::is_shortage;
use crate::sys::thread::lock;

/// Registers the services of the runs that an earlier host has left, before any template can find
/// them missing. What fails here is tried again by the allocation's own threads.
pub(in crate::alloc) fn recover(shared: &Arc<Shared>) {
    for alloc in shared.allocs() {
        let record = alloc.record();
        let tasks = alloc.tasks.iter().map(|task| task.record()).enumerate();
        let tasks = Vec::from_iter(tasks.filter(|(_, task)| task.boot_id == shared.boot_id));
        let is_alive =
            |stage| !matches!(stage, Stage::Waiting | Stage::Ending(_) | Stage::Finished(_));
        let has_group = record.stop.is_none()
            && tasks.iter().any(|(_, task)| is_alive(task.stage))
            && tasks
                .iter()
                .all(|(_, task)| task.halt < Some(Halt::Requeue) || !is_alive(task.stage));
        let running =
            tasks.iter().filter(|(_, task)| task.stage == Stage::Running && task.halt.is_none());
        for owner in
            has_group.then_some(None).into_iter().chain(running.map(|(index, _)| Some(*index)))
        {
            if let Err(error) = register(shared, &alloc, owner, true) {
                log::debug!("the services of allocation {} are not back yet: {error}", alloc.id);
            }
        }
    }
    if let Some(consul) = &shared.host.consul {
        consul.note_recovered();
    }
}

/// Ends the checks, and leaves the services in their catalogs for the next host.
pub(in crate::alloc) fn stop_checks(shared: &Shared) {
    for alloc in shared.allocs() {
        lock(&alloc.services).owners.clear();
    }
}

/// A service that cannot be registered fails its task. The only error is a shortage of the host's.
pub(in crate::alloc) fn register_task(scope: &TaskScope) -> Result<(), PluginError> {
    match register(&scope.shared, &scope.alloc, Some(scope.index), false) {
        Err(error) if !is_shortage(&error) => {
            let why = scope.add_event(EventKind::HookFailed, error.message());
            scope.view().inbox.change(|requests| requests.halt_because(Halt::Stop, why));
            Ok(())
        }
        other => other,
    }
}

/// Returns once the catalogs have been told, unless the task is to end at once.
pub(in crate::alloc) fn withdraw_task(scope: &TaskScope) {
    let tokens = withdraw(&scope.shared, &scope.alloc, Some(scope.index));
    if !tokens.is_empty() {
        wait_for_withdrawal(&tokens, &scope.view().inbox.token(|it| it.force || it.detach));
    }
}
