//! Runs tasks on a host.

use super::{Host, HostBuilder, HostError};

/// Empty until the host has started.
pub(super) type Runner = std::sync::OnceLock<()>;

impl Host {
    /// Takes up the tasks of the host before. Call it once, when the plugins have their configs.
    pub(super) fn start_tasks(&self, _builder: &HostBuilder) -> Result<(), HostError> {
        Ok(())
    }

    /// Stops the tasks or lets go of them. Call it while their drivers still run.
    pub(super) fn end_tasks(&self) {}
}
