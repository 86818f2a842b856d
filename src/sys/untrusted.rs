//! Opens files in a directory that a task can write to.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::files::pinned;

pub(crate) const NO_FOLLOW: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// Opens a directory, unless the last step of `path` is a symlink.
pub(crate) fn open_dir(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::DIRECTORY | NO_FOLLOW, Mode::empty())?)
}

/// Opens `name` in `dir` without blocking, if `accepts` takes what is there. A symlink is not
/// followed. The check comes first, because opening a device node can itself have an effect.
pub(crate) fn open_if(
    dir: impl AsFd,
    name: impl AsRef<Path>,
    access: OFlags,
    accepts: impl FnOnce(&Metadata) -> bool,
) -> io::Result<Option<File>> {
    let found = rustix::fs::openat(dir, name.as_ref(), OFlags::PATH | NO_FOLLOW, Mode::empty())?;
    let found = File::from(found);
    if !accepts(&found.metadata()?) {
        return Ok(None);
    }
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(Some(rustix::fs::open(pinned(&found), flags, Mode::empty())?.into()))
}

/// Whether it is a regular file with no other name, so not a hard link to a file elsewhere.
pub(crate) fn is_plain_file(found: &Metadata) -> bool {
    found.is_file() && found.nlink() <= 1
}

/// Opens the path that a host has given for a task's stdout or stderr, for blocking writes.
///
/// It must be `/dev/null`, a FIFO or a plain file. A FIFO with no reader gives `ENXIO`.
pub(crate) fn open_task_output(path: &Path) -> io::Result<File> {
    if path == Path::new("/dev/null") {
        return File::options().write(true).open(path);
    }
    let path = std::path::absolute(path)?;
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let accepts = |found: &Metadata| found.file_type().is_fifo() || is_plain_file(found);
    let file = open_if(open_dir(dir)?, name, OFlags::WRONLY, accepts)?
        .ok_or_else(|| io::Error::other("it is not a FIFO: a task may have replaced it"))?;
    rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_tasks_output_goes_through_no_link_and_to_no_device() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        fs::write(path("file"), "").unwrap();
        symlink(path("file"), path("symlink")).unwrap();
        symlink(dir.path(), path("logs")).unwrap();
        assert!(open_task_output(&path("file")).is_ok());
        assert!(open_task_output(&path("symlink")).is_err());
        assert!(open_task_output(&path("logs/file")).is_err());
        fs::hard_link(path("file"), path("hard")).unwrap();
        assert!(open_task_output(&path("hard")).is_err());
        assert!(open_task_output(Path::new("/dev/zero")).is_err());
        assert!(open_task_output(Path::new("/dev/null")).is_ok());
    }
}
