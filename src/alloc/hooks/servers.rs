//! Holds back a start in a cluster's allocation until its servers have answered this host once.
//!
//! While the host was down, they may have taken the allocation for lost, and replaced it.

use crossbeam_channel::select;

use super::{HookOutput, Start, TaskHook, check_cancel};
use crate::alloc::lifecycle::is_poststop;
use crate::plugin::PluginError;

pub(super) struct AskServers;

impl TaskHook for AskServers {
    fn set_up(&mut self, start: &Start<'_>) -> Result<HookOutput, PluginError> {
        let (Start { scope, cancel, .. }, task) = (start, start.scope.snapshot());
        let spec = &task.alloc.spec;
        // No other node takes over a system job's allocation, nor what one does when it stops.
        let may_be_replaced =
            spec.cluster.is_some() && !spec.job.kind.is_system() && !is_poststop(task.spec());
        let Some(cluster) = scope.shared.host.cluster.as_ref().filter(|_| may_be_replaced) else {
            return Ok(HookOutput::default());
        };
        if !cluster.first_listing.is_cancelled() {
            scope.add_message("it waits for the servers to say whether it is still to run here");
            select! {
                recv(cluster.first_listing.channel()) -> _ => {}
                recv(cancel.channel()) -> _ => {}
            }
        }
        // The request to stop is in the allocation's record before it reaches this task.
        if scope.alloc.record().stop.is_some() {
            cancel.wait(std::time::Duration::MAX);
        }
        check_cancel(cancel).map(|()| HookOutput::default())
    }
}
