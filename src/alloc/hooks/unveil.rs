//! The directory through which a task of an unveil driver, such as `exec2`, reaches its own.
//!
//! It lies under `alloc_mounts_dir`, so that the data directory may be closed to the task's user.

use std::io;
use std::path::Path;

use rustix::fs::CWD;

use super::{HookOutput, Start, TaskHook, dirs, task_dir, user};
use crate::alloc::scope::TaskScope;
use crate::alloc::snapshot::TaskSnapshot;
use crate::model::FsIsolation;
use crate::plugin::PluginError;
use crate::sys::files::pinned;
use crate::sys::isolation::Doing;
use crate::sys::isolation::privileges::User;
use crate::sys::mount_points::is_mount_point;

pub(super) struct UnveilMounts;

impl TaskHook for UnveilMounts {
    fn set_up(
        &mut self,
        Start { scope, capabilities, .. }: &Start<'_>,
    ) -> Result<HookOutput, PluginError> {
        let task = scope.snapshot();
        if capabilities.fs_isolation == FsIsolation::Unveil
            && let Some(user) = user::other_than_hosts(&task)?
        {
            let parent = scope.shared.host.client.alloc_mounts_dir.clone();
            let parent = parent.unwrap_or_else(|| scope.shared.root.join("mounts"));
            let new = std::path::absolute(parent.join(format!(
                "{}-{}",
                task.alloc.id,
                task.spec().name
            )))?;
            // It is stored, because the agent file may name another place by the time it is removed.
            let path = task.record.mounts_dir.clone().unwrap_or(new);
            scope.save_first(|record| record.mounts_dir = Some(path.clone()))?;
            mount_all(&task, &user, &path)
                .doing(format_args!("mount the task's directories in {path:?}"))?;
            task_dir::open_the_way(scope, &path);
        }
        Ok(HookOutput::default())
    }

    fn tear_down(&mut self, scope: &TaskScope) -> io::Result<()> {
        scope.record().mounts_dir.as_deref().map_or(Ok(()), dirs::remove)
    }
}

/// Makes `path`, with the task's directories and the shared one mounted in it.
fn mount_all(task: &TaskSnapshot, user: &User, path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let dir =
        dirs::ensure(&dirs::make_passage(parent)?, name, task_dir::private_mode(task), Some(user))?;
    let root = dirs::open(CWD, &task.alloc.dir)?;
    let own = dirs::open(&root, &task.spec().name)?;
    for (parent, name) in [(&root, "alloc"), (&own, "local"), (&own, "secrets"), (&own, "tmp")] {
        if !is_mount_point(&dir, name.as_ref()) {
            let (source, point) =
                (dirs::open(parent, name)?, dirs::ensure(&dir, name, 0o700, None)?);
            rustix::mount::mount_bind(pinned(&source), pinned(&point))?;
        }
    }
    Ok(())
}
