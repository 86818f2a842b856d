//! Private files and directories, and their safe removal.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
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

/// A line of `/proc/self/mounts`.
pub(crate) struct Mounted {
    pub(crate) source: PathBuf,
    pub(crate) point: PathBuf,
    pub(crate) file_system: OsString,
}

/// The mounts, in the order in which they were made.
pub(crate) fn mounts() -> io::Result<Vec<Mounted>> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').map(unescape);
        let (source, point) = (fields.next()?, fields.next()?);
        Some(Mounted { source, point, file_system: fields.next()?.into() })
    };
    Ok(fs::read("/proc/self/mounts")?.split(|&byte| byte == b'\n').filter_map(mount).collect())
}

/// The mount points at or under `path`, in the order in which they were mounted.
pub(crate) fn mounts_under(path: &Path) -> io::Result<Vec<PathBuf>> {
    let path = fs::canonicalize(path)?;
    let points = mounts()?.into_iter().map(|mount| mount.point);
    Ok(points.filter(|point| point.starts_with(&path)).collect())
}

/// The device that holds `path`, which must have no link in it.
#[cfg(feature = "host")]
pub(crate) fn mount_source(path: &Path) -> io::Result<PathBuf> {
    let above = mounts()?.into_iter().filter(|mount| path.starts_with(&mount.point));
    let nearest = above.max_by_key(|mount| mount.point.as_os_str().len());
    nearest.map(|mount| mount.source).ok_or(io::ErrorKind::NotFound.into())
}

/// The kernel writes a space, a tab, a newline and a backslash in a path as `\` and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    while let [first, rest @ ..] = field {
        let digits =
            rest.get(..3).filter(|_| *first == b'\\').and_then(|octal| str::from_utf8(octal).ok());
        let escaped = digits.and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

/// Removes a directory and all in it, unless something is mounted there. One that is gone is no error.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {}
        _ => return Ok(()),
    }
    match mounts_under(path)?.first() {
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
    fn mount_points_are_unescaped() {
        assert_eq!(unescape(br"/a\040b\134c"), Path::new(r"/a b\c"));
    }

    #[test]
    fn a_link_is_no_private_directory() {
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(dir.path(), dir.path().join("link")).unwrap();
        assert!(private_dir(&dir.path().join("link")).is_err());
    }
}
