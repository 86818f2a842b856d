//! Gives a task that has the host's root an `/etc/resolv.conf` of its own.

use std::path::Path;
use std::{fs, io};

use rustix::fs::{CWD, Mode};
use rustix::mount::{self, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use super::Doing;
use super::mounts::INERT;
use super::system::RESOLV_CONF;

/// The process must be alone in a new mount namespace. The directory `scratch` is covered meanwhile.
pub(super) fn mount_resolv_conf(text: &str, scratch: &Path) -> io::Result<()> {
    let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount::mount_change("/", downstream).doing("keep the task's mounts from the host")?;
    mount::mount("tmpfs", scratch, "tmpfs", INERT, c"mode=755")?;
    let source = scratch.join("resolv.conf");
    fs::write(&source, text)?;
    rustix::fs::chmod(&source, Mode::from_raw_mode(0o644))?;
    let how = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let file = mount::open_tree(CWD, &source, how)?;
    mount::unmount(scratch, UnmountFlags::DETACH)?;
    // This covers a link itself, since a resolver that replaces its target would undo the mount.
    mount::move_mount(&file, "", CWD, RESOLV_CONF, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .doing(format_args!("mount the network's dns at {RESOLV_CONF}"))
}
