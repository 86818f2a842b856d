//! Waits until the allocation's hooks are set up, and passes on what they give.

use super::HookOutput;
use crate::alloc::scope::TaskScope;
use crate::plugin::{Cancel, PluginError};

pub(super) fn wait(scope: &TaskScope, cancel: &Cancel) -> Result<HookOutput, PluginError> {
    let alloc = scope.alloc.hooks.wait(cancel)?;
    // Its driver may have made another in its place, which no plugin has configured.
    #[cfg(feature = "jobs")]
    if let Some(network) = &alloc.isolation
        && crate::network::namespace::is_gone(network.path.as_ref())
    {
        return Err(PluginError::other(format!(
            "its network namespace {:?} has gone, so its allocation must be replaced",
            network.path
        )));
    }
    let mut output = HookOutput { mounts: alloc.mounts.clone(), ..HookOutput::default() };
    output.variables.defaults.clone_from(&alloc.variables);
    output.alloc = alloc;
    Ok(output)
}
