//! The directory in which a task that is a CSI node plugin mounts volumes. It belongs to the plugin's
//! id, and so outlasts the task while a volume is in use.

use std::io;

use super::HookOutput;
use crate::alloc::record::Stage;
use crate::alloc::scope::TaskScope;
use crate::alloc::snapshot::TaskSnapshot;
use crate::job::{MountPropagation, TaskCsiPlugin};
use crate::model::{CsiKind, FsIsolation};

fn node_plugin(task: &TaskSnapshot) -> Option<&TaskCsiPlugin> {
    task.spec().csi_plugin.as_ref().filter(|plugin| plugin.kind != CsiKind::Controller)
}

/// Makes it the source of the task's mount at `stage_publish_base_dir`, if the task has that.
pub(super) fn add(
    scope: &TaskScope,
    mut output: HookOutput,
    isolation: FsIsolation,
) -> io::Result<HookOutput> {
    let (task, csi) = (scope.snapshot(), &scope.shared.host.csi);
    let Some(plugin) = node_plugin(&task) else { return Ok(output) };
    let mut mounts = output.mounts.iter_mut();
    if let Some(mount) = mounts.rfind(|mount| mount.task_path == plugin.stage_publish_base_dir) {
        // Neither exec nor rkt passes a task's mounts on to the host.
        let is_shared = isolation == FsIsolation::Image && task.spec().driver != "rkt";
        csi.make_plugin_dir(&plugin.id, is_shared)?;
        mount.host_path = csi.plugin_dir(&plugin.id).display().to_string();
        if is_shared {
            mount.propagation_mode = MountPropagation::Bidirectional.to_string();
        }
    }
    Ok(output)
}

/// Removes it, unless a volume or another copy of the plugin needs it.
pub(super) fn remove(scope: &TaskScope) -> io::Result<()> {
    let task = scope.snapshot();
    let Some(plugin) = node_plugin(&task) else { return Ok(()) };
    let is_live_copy = |other: TaskSnapshot| {
        other.assigned().task_id != task.assigned().task_id
            && node_plugin(&other).is_some_and(|it| it.id == plugin.id)
            && !matches!(other.record.stage, Stage::Ending(_) | Stage::Finished(_))
    };
    let is_needed = || {
        let allocs = scope.shared.allocs();
        allocs.iter().any(|alloc| (0..alloc.tasks.len()).any(|it| is_live_copy(alloc.snapshot(it))))
    };
    scope.shared.host.csi.remove_plugin_dir(&plugin.id, &is_needed)
}
