//! Private files and directories, and their safe removal.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Makes `path` a directory that only this user can enter. Its parent must exist.
///
/// What is there already must be a real directory of this user's, since the parent may be one
/// that anyone can write to.
pub(crate) fn private_dir(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        other => return other,
    }
    let found = fs::symlink_metadata(path)?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
        let message = "it is not a directory of this user's";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Opens a file that only this user can read, for reading and writing, and creates it if need be.
pub(crate) fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Reads a token or a PEM file of up to 4 MiB. Bytes that are no text are replaced, since a PEM file may
/// have any comment. Byte order marks are dropped, also where files have been joined into a bundle.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    const MAX_BYTES: u64 = 4 << 20;
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is over 4 MiB: check that it is the right file"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace('\u{feff}', ""))
}

/// The `/proc/self/fd` path of `open`, for a call that takes only paths. It is valid until `open`
/// is closed.
pub(crate) fn pinned(open: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_raw_fd()).into()
}

/// Whether `path` is, or leads to, a file with an execute bit.
pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// The first executable file called `name` in the absolute directories of `PATH`.
pub(crate) fn on_path(name: &str) -> Option<PathBuf> {
    let dirs = std::env::var_os("PATH")?;
    let dirs = std::env::split_paths(&dirs).filter(|dir| dir.is_absolute());
    dirs.map(|dir| dir.join(name)).find(|path| is_executable(path))
}

/// Removes a directory and all in it, unless something is mounted there. One that is gone is no error.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {}
        _ => return Ok(()),
    }
    match super::mount_points::outermost_under(path)?.first() {
        Some(point) => {
            Err(io::Error::new(io::ErrorKind::ResourceBusy, format!("{point:?} is still mounted")))
        }
        None => fs::remove_dir_all(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_no_private_directory() {
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(dir.path(), dir.path().join("link")).unwrap();
        assert!(private_dir(&dir.path().join("link")).is_err());
    }
}
