//! Detaches mounts.

use std::io;
use std::path::Path;

use rustix::io::Errno;
use rustix::mount::{self, MountPropagationFlags, UnmountFlags};

use super::isolation::Doing;
use super::mount_points::outermost_under;

/// Detaches the topmost mount at `point`, which is no link, and says whether there was one.
pub(crate) fn detach(point: &Path) -> io::Result<bool> {
    match mount::unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        Err(Errno::INVAL | Errno::NOENT) => Ok(false),
        other => other.map(|()| true).doing(format_args!("unmount {point:?}")),
    }
}

/// Detaches all that is mounted under `dir`, which need not exist.
pub(crate) fn unmount_all(dir: &Path) -> io::Result<()> {
    // One mount may cover another.
    while unmount_outermost(dir)? {}
    Ok(())
}

/// Whether it has unmounted anything.
fn unmount_outermost(dir: &Path) -> io::Result<bool> {
    let points = match outermost_under(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        other => other?,
    };
    let mut has_unmounted = false;
    for point in points {
        // Otherwise what is below a recursive bind would be unmounted at its source too.
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        let _ = mount::mount_change(&point, private);
        has_unmounted |= detach(&point)?;
    }
    Ok(has_unmounted)
}
