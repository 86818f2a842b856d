//! Registers the group's services before its tasks start, and withdraws them before they stop.

use super::{AllocHook, Step};
use crate::alloc::hook_state::AllocOutput;
use crate::alloc::record::AllocRecord;
use crate::alloc::shared::Shared;
use crate::alloc::workloads;
use crate::plugin::PluginError;

pub(super) struct Services;

impl AllocHook for Services {
    fn name(&self) -> &'static str {
        "services"
    }

    /// It also brings an update in place to the services of the tasks.
    fn is_needed(&self, _: &Shared, alloc: &AllocRecord) -> bool {
        alloc.spec.group.all_services().next().is_some()
    }

    fn set_up(&mut self, step: &Step<'_>) -> Result<AllocOutput, PluginError> {
        self.update(step).map(|()| AllocOutput::default())
    }

    fn update(&mut self, &Step { shared, alloc, .. }: &Step<'_>) -> Result<(), PluginError> {
        workloads::update(shared, alloc)?;
        match alloc.record().stop {
            None => workloads::register(shared, alloc, None, false),
            Some(_) => Ok(()),
        }
    }

    fn before_stop(&mut self, step: &Step<'_>) {
        workloads::wait_for_withdrawal(
            &workloads::withdraw(step.shared, step.alloc, None),
            step.cancel,
        );
    }

    fn after_restart(&mut self, step: &Step<'_>) {
        if let Err(error) = self.update(step) {
            let text =
                format!("its group's services are not registered again: {}", error.message());
            step.alloc.add_warning(0, &text);
        }
    }

    fn tear_down(&mut self, step: &Step<'_>) -> Result<(), PluginError> {
        for index in 0..step.alloc.tasks.len() {
            workloads::withdraw(step.shared, step.alloc, Some(index));
        }
        self.before_stop(step);
        Ok(())
    }
}
