//! The steps that prepare an allocation for all its tasks, and undo that after the last one.
//!
//! A hook is one step, in one file. Both of its halves are safe to repeat, and `tear_down` needs no
//! record of how far `set_up` came. The steps run one at a time, on a thread that lasts for a step.
//! When the host detaches, the hooks are only dropped.

mod chain;
#[cfg(all(feature = "csi", feature = "jobs"))]
mod csi_volumes;
#[cfg(feature = "cluster")]
mod migration;
#[cfg(feature = "jobs")]
mod network;
#[cfg(feature = "jobs")]
mod services;
mod step;
mod worker;

pub(super) use worker::{Goal, HookWorker};

use self::step::Step;
use super::hook_state::AllocOutput;
use super::record::AllocRecord;
use super::shared::Shared;
use crate::plugin::PluginError;

/// In the order of their set-up: an earlier allocation's data, the network, volumes, services.
fn all() -> Vec<Box<dyn AllocHook>> {
    vec![
        #[cfg(feature = "cluster")]
        Box::new(migration::Migration),
        #[cfg(feature = "jobs")]
        Box::new(network::Network::default()),
        #[cfg(all(feature = "csi", feature = "jobs"))]
        Box::new(csi_volumes::CsiVolumes),
        #[cfg(feature = "jobs")]
        Box::new(services::Services),
    ]
}

trait AllocHook: Send {
    /// The key of what it stores, so it must never change.
    fn name(&self) -> &'static str;

    /// It must not block. It is asked again after an update in place.
    fn is_needed(&self, shared: &Shared, alloc: &AllocRecord) -> bool;

    /// Runs again after each restart of the host, even if the group is stopping by then. After a
    /// recoverable error it is tried again. Any other fails the tasks that have yet to start.
    fn set_up(&mut self, step: &Step<'_>) -> Result<AllocOutput, PluginError>;

    /// Follows an update in place. After an error it is tried again.
    fn update(&mut self, _step: &Step<'_>) -> Result<(), PluginError> {
        Ok(())
    }

    /// Comes before the group's `shutdown_delay`. The tasks wait for it, unless the stop is forced.
    /// After a restart of the host, it may come with no `set_up` before it.
    fn before_stop(&mut self, _step: &Step<'_>) {}

    /// Undoes `before_stop`, when the group goes on after a restart.
    fn after_restart(&mut self, _step: &Step<'_>) {}

    /// It is tried until it succeeds, by the next host too, with or without a `set_up` before it.
    fn tear_down(&mut self, step: &Step<'_>) -> Result<(), PluginError>;
}
