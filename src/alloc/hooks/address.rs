//! Reads the addresses of the ports again for each start, since the machine may have got others.

use super::{HookOutput, Start, TaskHook};
use crate::alloc::resources;
use crate::plugin::PluginError;

pub(super) struct Address;

impl TaskHook for Address {
    fn set_up(
        &mut self,
        Start { scope, earlier, .. }: &Start<'_>,
    ) -> Result<HookOutput, PluginError> {
        let ips = match &earlier.alloc.host_ips {
            Some(mapped) => mapped.clone(),
            None => resources::current_host_ips(&scope.shared, &scope.alloc.record())
                .map_err(|why| PluginError::other(why).recoverable())?,
        };
        if ips != scope.record().host_ips {
            scope.change(|record| record.host_ips = ips);
        }
        Ok(HookOutput::default())
    }
}
