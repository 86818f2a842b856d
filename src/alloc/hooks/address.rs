//! Reads the node's address again for each start, since the machine may have got another.

use super::{HookOutput, Start, TaskHook};
use crate::plugin::PluginError;
use crate::sys::address::NodeAddress;

pub(super) struct Address;

impl TaskHook for Address {
    fn set_up(&mut self, Start { scope, .. }: &Start<'_>) -> Result<HookOutput, PluginError> {
        let alloc = scope.alloc.record();
        // A cluster's servers choose the addresses of its ports.
        if !alloc.ports.is_empty() && alloc.spec.cluster.is_none() {
            let found = NodeAddress::find(&scope.shared.host.client);
            let address = found.map_err(|why| PluginError::other(why).recoverable())?;
            scope.change(|record| record.address = Some(address.ip.to_string()));
        }
        Ok(HookOutput::default())
    }
}
