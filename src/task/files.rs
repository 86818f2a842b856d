//! Reads the files in an allocation's directory, for an operator.
//!
//! Tasks own what is there, and the host may be root. So each path is resolved by the kernel, within
//! the directory and its own mount, and is then judged by where it has led.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::HostedAlloc;
use crate::model::sort;
use crate::sys::beneath::{self, Beneath};
use crate::sys::files::pinned;

/// A directory with more entries than this is not listed.
const MAX_ENTRIES: usize = 100_000;

/// A file in an allocation's directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// The last part of its path.
    pub name: OsString,
    /// Whether it is a directory.
    pub is_dir: bool,
    /// In bytes.
    pub size: u64,
    /// Its type and permissions, as `stat` gives them.
    pub mode: u32,
    /// When it was last written to.
    pub modified: SystemTime,
}

impl FileInfo {
    fn new(name: OsString, found: &Metadata) -> Self {
        let modified = found.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        Self { name, is_dir: found.is_dir(), size: found.len(), mode: found.mode(), modified }
    }
}

/// A path here starts at the allocation's directory, with or without a leading `/`.
///
/// One that leads out of it, into a mounted tree, into a task's `secrets` or `private` or into the
/// host's own files gives [`ErrorKind::PermissionDenied`], whatever links it takes.
impl HostedAlloc {
    /// Describes a file or a directory.
    pub fn stat_file(&self, path: impl AsRef<Path>) -> io::Result<FileInfo> {
        let name = path.as_ref().file_name().unwrap_or("/".as_ref()).to_owned();
        Ok(FileInfo::new(name, &resolve(&self.info().dir, path.as_ref())?.0.metadata()?))
    }

    /// Lists a directory of at most 100,000 entries, in order of name. Links are not followed.
    pub fn list_files(&self, path: impl AsRef<Path>) -> io::Result<Vec<FileInfo>> {
        let (dir, inside) = resolve(&self.info().dir, path.as_ref())?;
        let mut files = Vec::new();
        for entry in fs::read_dir(pinned(&dir))? {
            let entry = entry?;
            if files.len() == MAX_ENTRIES {
                return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")));
            }
            match entry.metadata() {
                _ if is_the_hosts(&inside.join(entry.file_name())) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                found => files.push(FileInfo::new(entry.file_name(), &found?)),
            }
        }
        sort::by(&mut files, |a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    /// Opens a regular file for reading. A FIFO or a device is refused unopened, and so is a file
    /// with a second hard link, which may be a secret's.
    pub fn open_file(&self, path: impl AsRef<Path>) -> io::Result<File> {
        beneath::reopen_plain(&resolve(&self.info().dir, path.as_ref())?.0)
    }
}

/// Gives an `O_PATH` descriptor, and the path within `root` that it has with no link in it.
fn resolve(root: &Path, path: &Path) -> io::Result<(File, PathBuf)> {
    let (root, path) = (Beneath::open(root)?, path.strip_prefix("/").unwrap_or(path));
    let found = match root.resolve(path) {
        Err(error) if beneath::leads_out(&error) => {
            return Err(if is_secret(path) { secret() } else { outside() });
        }
        other => other?,
    };
    let real = fs::read_link(pinned(&found))?;
    let inside = real.strip_prefix(fs::read_link(pinned(&root.as_fd()))?).map_err(|_| outside())?;
    if is_secret(inside) {
        return Err(secret());
    } else if is_the_hosts(inside) {
        return Err(denied("it is hostler's own"));
    }
    Ok((found, inside.to_owned()))
}

fn is_secret(inside: &Path) -> bool {
    let mut parts = inside.iter().filter(|part| *part != ".");
    parts.next().is_some_and(|task| task != "alloc")
        && parts.next().is_some_and(|dir| dir == "secrets" || dir == "private")
}

/// No task's name begins with a dot, and the host's own directories do, such as `.keeper`.
fn is_the_hosts(inside: &Path) -> bool {
    inside.as_os_str().as_encoded_bytes().starts_with(b".")
}

fn secret() -> io::Error {
    denied("a task's secrets and private directories are not shown")
}

fn outside() -> io::Error {
    denied("it leads out of the allocation's directory, or into a mounted tree")
}

fn denied(why: &str) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, why)
}
