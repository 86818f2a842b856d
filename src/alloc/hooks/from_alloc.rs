//! Waits until the allocation's hooks are set up, and passes on what they give.

use super::HookOutput;
use crate::alloc::scope::TaskScope;
use crate::plugin::{Cancel, PluginError};

pub(super) fn wait(scope: &TaskScope, cancel: &Cancel) -> Result<HookOutput, PluginError> {
    let alloc = scope.alloc.hooks.wait(cancel)?;
    let mut output = HookOutput { mounts: alloc.mounts.clone(), ..HookOutput::default() };
    output.variables.defaults.clone_from(&alloc.variables);
    output.alloc = alloc;
    Ok(output)
}
