//! Makes, opens and removes directories in an allocation.
//!
//! Tasks can write to them, so nothing here follows a link that it finds there.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::sys::files;
use crate::sys::isolation::privileges::User;
use crate::sys::isolation::{Doing, acl};
use crate::sys::unmount::unmount_all;
use crate::sys::untrusted::NO_FOLLOW;

/// The mode that a directory has from `mkdir` until it has its owner and its real mode. It tells a
/// host that died in between from a task that has closed a directory with `chmod 700`.
const UNFINISHED: Mode = Mode::RWXU.union(Mode::SVTX);

/// Opens the directory `name` in `parent`, unless it is a link.
pub(super) fn open(parent: impl std::os::fd::AsFd, name: impl AsRef<Path>) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat(parent, name.as_ref(), OFlags::DIRECTORY | NO_FOLLOW, Mode::empty())?)
}

/// Opens a directory, and makes it first if need be.
pub(in crate::alloc) fn ensure(
    parent: &OwnedFd,
    name: impl AsRef<Path>,
    mode: u32,
    owner: Option<&User>,
) -> io::Result<OwnedFd> {
    match rustix::fs::mkdirat(parent, name.as_ref(), UNFINISHED) {
        Err(Errno::EXIST) => {}
        other => other?,
    }
    let dir = open(parent, &name).doing(format_args!("use {:?} as a directory", name.as_ref()))?;
    // The set-group-id bit is inherited.
    if Mode::from_raw_mode(rustix::fs::fstat(&dir)?.st_mode) - Mode::SGID == UNFINISHED {
        let (uid, gid) = owner.map_or((None, None), User::ids);
        rustix::fs::fchown(&dir, uid, gid)?;
        // It may have inherited an access list, which a plain `chmod` would leave.
        acl::set(&dir, mode as u16, &BTreeMap::new())?;
    }
    Ok(dir)
}

/// Makes a directory of the host's own. Other users may pass through it only if tasks can be
/// theirs, which takes root.
pub(in crate::alloc) fn make_passage(path: &Path) -> io::Result<OwnedFd> {
    let mode = Mode::from_raw_mode(if geteuid().is_root() { 0o711 } else { 0o700 });
    let make = || {
        if let Some(missing) = path.parent().filter(|parent| !parent.exists()) {
            make_passage(missing)?;
        }
        match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            other => other?,
        }
        let dir = open(CWD, path)?;
        let found = rustix::fs::fstat(&dir)?;
        if found.st_uid != geteuid().as_raw() {
            return Err(io::Error::other("it is another user's"));
        }
        // A directory such as /tmp is not the host's to close. In it, what is the host's stays so.
        if Mode::from_raw_mode(found.st_mode).contains(Mode::SVTX) {
            return Ok(dir);
        }
        rustix::fs::fchmod(&dir, mode)?;
        Ok(dir)
    };
    make().doing(format_args!("make {path:?}"))
}

/// Removes `dir`, and never anything through a mount.
pub(in crate::alloc) fn remove(dir: &Path) -> io::Result<()> {
    unmount_all(dir)?;
    match files::remove_tree(dir) {
        // A task may leave directories that it cannot write to, as Go's module cache is.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            make_writable(dir);
            files::remove_tree(dir)
        }
        other => other,
    }
    .doing(format_args!("remove {dir:?}"))
}

fn make_writable(top: &Path) {
    let mut left = vec![top.to_owned()];
    while let Some(dir) = left.pop() {
        let _ = fs::set_permissions(&dir, Permissions::from_mode(0o700));
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        left.extend(dirs.map(|entry| entry.path()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finishes_an_interrupted_directory_and_leaves_one_that_a_task_has_closed() {
        let top = tempfile::tempdir().unwrap();
        let parent = open(CWD, top.path()).unwrap();
        rustix::fs::mkdirat(&parent, "interrupted", UNFINISHED).unwrap();
        rustix::fs::mkdirat(&parent, "closed", Mode::RWXU).unwrap();
        for (name, expected) in [("new", 0o777), ("interrupted", 0o777), ("closed", 0o700)] {
            let dir = ensure(&parent, name, 0o777, None).unwrap();
            assert_eq!(rustix::fs::fstat(dir).unwrap().st_mode & 0o7777, expected, "{name}");
        }
    }
}
