//! The root that the host builds for an external driver with chroot isolation.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Iter, Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, MoveMountFlags};

use super::dirs::{ensure, open};
use super::{HookOutput, Start, TaskHook};
use crate::alloc::snapshot::TaskSnapshot;
use crate::model::FsIsolation;
use crate::plugin::{Context, PluginError};
use crate::sys::isolation::Doing;
use crate::sys::isolation::bind::Bind;
use crate::sys::isolation::mounts::Detached;
use crate::sys::isolation::system::{Layout, SystemFiles};
use crate::sys::mount_points::is_mount_point;
use crate::sys::untrusted::NO_FOLLOW;

/// Its mounts go with the others in the task's directory.
pub(super) struct Chroot;

impl TaskHook for Chroot {
    fn set_up(
        &mut self,
        Start { scope, capabilities, .. }: &Start<'_>,
    ) -> Result<HookOutput, PluginError> {
        let (host, task) = (&scope.shared.host, scope.snapshot());
        // Built-in drivers make their own roots, where the host does not see them.
        if capabilities.fs_isolation == FsIsolation::Chroot
            && rustix::process::geteuid().is_root()
            && !scope.shared.has_driver_in_process(&task.spec().driver)
        {
            build(&host.context, &task)?;
        }
        Ok(HookOutput::default())
    }
}

/// Makes the task's directory a root: the host's files of `chroot_env` or else the system's
/// directories, read-only, and the shared directory. They are mounts, so nothing is copied.
fn build(context: &Context, task: &TaskSnapshot) -> io::Result<()> {
    let (alloc_dir, path) = (&task.alloc.dir, task.dir());
    let own = open(CWD, &path)?;
    let Layout { mut binds, links } =
        SystemFiles::new(&context.chroot_env, context.data_dir(), alloc_dir)?.layout()?;
    binds.push(Bind {
        source: alloc_dir.join("alloc"),
        target: "/alloc".into(),
        read_only: false,
        follows_host: false,
    });
    for (link, to) in links {
        make_link(&own, &relative(&link), &to)
            .doing(format_args!("make the link {link:?} in {path:?}"))?;
    }
    binds.retain(|bind| !is_mount_point(&own, &relative(&bind.target)));
    for bind in binds {
        let inside = relative(&bind.target);
        let Detached { tree, target } = bind.open_detached()?;
        attach(&tree, &own, &inside).doing(format_args!("mount {target:?} in {path:?}"))?;
    }
    Ok(())
}

fn relative(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::RootDir).collect()
}

/// Opens the directory that `parts` name below `own`, and makes what is missing of it.
fn descend(own: &OwnedFd, mut parts: Iter) -> io::Result<OwnedFd> {
    parts.try_fold(own.try_clone()?, |dir, name| ensure(&dir, name, 0o755, None))
}

fn make_link(own: &OwnedFd, inside: &Path, to: &Path) -> io::Result<()> {
    let mut parts = inside.iter();
    let name = parts.next_back().unwrap_or_default();
    match rustix::fs::symlinkat(to, descend(own, parts)?, name) {
        Err(Errno::EXIST) => Ok(()),
        other => Ok(other?),
    }
}

fn attach(tree: &OwnedFd, own: &OwnedFd, inside: &Path) -> io::Result<()> {
    let mut parts = inside.iter();
    let is_dir = FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir();
    let file = if is_dir { None } else { parts.next_back() };
    let mut point = descend(own, parts)?;
    if let Some(name) = file {
        let flags = OFlags::CREATE | OFlags::NONBLOCK | NO_FOLLOW;
        point = rustix::fs::openat(&point, name, flags, Mode::RUSR)?;
    }
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", &point, "", flags)?)
}
