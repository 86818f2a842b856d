//! One run of a task for the conformance check. It is prepared as any other, and then left to its
//! caller: nothing waits for it, restarts it or recovers it.

use std::sync::Arc;

use super::hooks::Hooks;
use super::record::{AllocSpec, Origin, StoredTask};
use super::scope::TaskScope;
use super::shared::Shared;
use super::task_runner::start::{StartError, start_run};
use super::view::AllocEntry;
use super::{TaskError, resources};
use crate::job::{Job, check};
use crate::plugin::{Driver, PluginError, TaskHandle};
use crate::schema::ConfigError;

/// Dropping it tears down what the host has made for the task. Its directory goes with the host.
pub(crate) struct SingleRun(TaskScope);

impl SingleRun {
    /// Places the first task of `job`.
    pub(crate) fn place(shared: &Arc<Shared>, job: &Job) -> Result<Self, TaskError> {
        check::job(job).map_err(ConfigError::new)?;
        let specs = AllocSpec::all_of(job, Origin::OneOff).take(1).collect();
        let placed = resources::assign(shared, &shared.node(), specs, 0)?.pop();
        let record = placed.ok_or_else(|| ConfigError::new("the job's count is 0: raise it"))?;
        let tasks = record.assigned.iter().map(|_| StoredTask::default()).collect();
        let (alloc, _) = AllocEntry::new(record, tasks, shared.changes.clone());
        Ok(Self(TaskScope { shared: shared.clone(), alloc, index: 0 }))
    }

    /// Starts it through `driver`, which need not be one of the host's.
    pub(crate) fn start(&self, driver: &dyn Driver) -> Result<Arc<dyn TaskHandle>, PluginError> {
        match start_run(&self.0, &mut Hooks::new(), driver) {
            Ok((handle, _)) => Ok(handle),
            Err(
                StartError::Setup(_, error)
                | StartError::Driver(error)
                | StartError::Unstored(error),
            ) => Err(error),
        }
    }

    /// Cancels a start that is under way.
    pub(crate) fn cancel(&self) {
        self.0.view().inbox.change(|requests| {
            requests.detach = true;
            requests.abort = true;
        });
    }
}

impl Drop for SingleRun {
    fn drop(&mut self) {
        if let Err(error) = Hooks::new().tear_down(&self.0) {
            log::warn!("task {:?} could not be cleaned up: {error}", self.0.view().name);
        }
    }
}
