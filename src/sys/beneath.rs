//! Reads and writes below a directory that a task owns.
//!
//! The host may be root, and the task may put a link anywhere at any time. So the kernel resolves
//! each path, and refuses one that leaves the directory or its mount.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;

use super::files::pinned;
use super::untrusted;

/// How often a path is resolved again because something was renamed meanwhile.
const RETRIES: usize = 16;

/// The mode and the owner of something new. The umask does not apply, and `None` leaves the host's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    pub(crate) mode: u32,
    pub(crate) uid: Option<u32>,
    pub(crate) gid: Option<u32>,
}

impl Access {
    /// With the host as the owner.
    pub(crate) const fn mode(mode: u32) -> Self {
        Self { mode, uid: None, gid: None }
    }

    fn ids(self) -> (Option<Uid>, Option<Gid>) {
        (self.uid.map(Uid::from_raw_unchecked), self.gid.map(Gid::from_raw_unchecked))
    }

    /// The owner comes first, since a change of owner clears the set-id bits.
    pub(crate) fn apply(self, open: impl AsFd) -> io::Result<()> {
        let (uid, gid) = self.ids();
        rustix::fs::fchown(&open, uid, gid)?;
        Ok(rustix::fs::fchmod(&open, Mode::from_raw_mode(self.mode))?)
    }
}

/// An open directory. A path is relative to it, and the empty path is the directory itself.
///
/// A path that leads out of it, or into another mount, gives an error for which [`leads_out`] holds.
#[derive(Debug)]
pub(crate) struct Beneath(OwnedFd);

#[derive(Debug, thiserror::Error)]
#[error("it leads out of the task's directory, or into a mounted tree")]
struct LeadsOut;

/// Whether `error` is the refusal of a path that leaves its directory.
pub(crate) fn leads_out(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<LeadsOut>())
}

impl AsFd for Beneath {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Beneath {
    /// Opens a directory whose parents are the host's own.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        untrusted::open_dir(path).map(Self)
    }

    /// Opens the entry `name`, which may be a mount point but not a link.
    pub(crate) fn child(&self, name: &str) -> io::Result<Self> {
        Self::open(&pinned(&self.0).join(name))
    }

    /// An `O_PATH` descriptor of what `path` leads to.
    pub(crate) fn resolve(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, OFlags::PATH).map(File::from)
    }

    /// The same for a path that has no link in it. It may lead into a mounted tree.
    #[cfg(any(feature = "docker", feature = "rkt"))]
    pub(crate) fn resolve_without_links(&self, path: &Path) -> io::Result<File> {
        self.open_by(ResolveFlags::NO_SYMLINKS, path, OFlags::PATH).map(File::from)
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        self.open_by(ResolveFlags::NO_MAGICLINKS | ResolveFlags::NO_XDEV, path, flags)
    }

    fn open_by(&self, rules: ResolveFlags, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let rules = rules | ResolveFlags::BENEATH;
        let open =
            |_| rustix::fs::openat2(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty(), rules);
        let opened = (0..RETRIES).map(open).find(|opened| !matches!(opened, Err(Errno::AGAIN)));
        match opened.unwrap_or(Err(Errno::AGAIN)) {
            Err(Errno::XDEV) => Err(io::Error::new(ErrorKind::PermissionDenied, LeadsOut)),
            other => Ok(other?),
        }
    }

    /// Opens a directory that exists.
    pub(crate) fn dir(&self, path: &Path) -> io::Result<Self> {
        self.open_with(path, OFlags::DIRECTORY).map(Self)
    }

    /// Opens a directory, and makes what is missing of it with `access`.
    pub(crate) fn make_dirs(&self, path: &Path, access: Access) -> io::Result<Self> {
        match self.dir(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            other => return other,
        }
        let (mut dir, mut so_far) = (self.dir(Path::new(""))?, PathBuf::new());
        for part in path.components() {
            so_far.push(part);
            if let Component::Normal(name) = part {
                match rustix::fs::mkdirat(&dir, name, Mode::from_raw_mode(access.mode & 0o777)) {
                    Ok(()) => {
                        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW;
                        access.apply(dir.open_with(name.as_ref(), flags)?)?;
                    }
                    Err(Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            dir = self.dir(&so_far)?;
        }
        Ok(dir)
    }

    /// Describes `path` itself, and not what a link there leads to.
    pub(crate) fn symlink_metadata(&self, path: &Path) -> io::Result<Metadata> {
        File::from(self.open_with(path, OFlags::PATH | OFlags::NOFOLLOW)?).metadata()
    }

    /// Opens a regular file for reading. See [`reopen_plain`].
    pub(crate) fn open_file(&self, path: &Path) -> io::Result<File> {
        reopen_plain(&self.resolve(path)?)
    }

    /// Writes a file under another name and then renames it, so that a reader finds all of it or the
    /// file before. It replaces a link that is there. Its directory must exist. Returns the file.
    pub(crate) fn write(
        &self,
        path: &Path,
        mut contents: impl Read,
        access: Access,
    ) -> io::Result<File> {
        self.replace(path, |dir, temporary| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::openat(dir, temporary, flags, Mode::empty())?);
            io::copy(&mut contents, &mut file)?;
            access.apply(&file)?;
            Ok(file)
        })
    }

    /// Makes a symbolic link, in place of any file or link. `access` gives only its owner.
    pub(crate) fn symlink(&self, path: &Path, target: &Path, access: Access) -> io::Result<()> {
        self.replace(path, |dir, temporary| {
            rustix::fs::symlinkat(target, dir, temporary)?;
            let (uid, gid) = access.ids();
            // The task may have put a hard link in its place.
            let link = File::from(dir.open_with(temporary, OFlags::PATH | OFlags::NOFOLLOW)?);
            if link.metadata()?.is_symlink() {
                rustix::fs::chownat(&link, "", uid, gid, AtFlags::EMPTY_PATH)?;
            }
            Ok(())
        })
    }

    /// Gives the file `existing` the second name `path`, in place of any file or link.
    pub(crate) fn hard_link(&self, path: &Path, existing: &Path) -> io::Result<()> {
        let (from, name) = self.parent_of(existing)?;
        self.replace(path, |dir, temporary| {
            Ok(rustix::fs::linkat(&from, name, dir, temporary, AtFlags::empty())?)
        })
    }

    /// Removes a file, a link or a whole directory. What is not there is no error.
    pub(crate) fn remove(&self, path: &Path) -> io::Result<()> {
        let removed = self.parent_of(path).and_then(|(dir, name)| {
            match rustix::fs::unlinkat(&dir, name, AtFlags::empty()) {
                Err(Errno::ISDIR) => super::files::remove_tree(&pinned(&dir.0).join(name)),
                other => Ok(other?),
            }
        });
        removed
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    /// The names in the directory, in no order.
    pub(crate) fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>> + use<>> {
        Ok(fs::read_dir(pinned(&self.0))?.map(|entry| Ok(entry?.file_name())))
    }

    fn parent_of<'a>(&self, path: &'a Path) -> io::Result<(Self, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
        Ok((self.dir(parent)?, name))
    }

    /// Has `make` make something under a temporary name, and renames that to `path`.
    fn replace<T>(
        &self,
        path: &Path,
        make: impl FnOnce(&Self, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let (dir, name) = self.parent_of(path)?;
        let temporary = PathBuf::from(format!(".hostler-{:016x}", super::random()));
        let made = make(&dir, &temporary).and_then(|made| {
            Ok(rustix::fs::renameat(&dir, &temporary, &dir, name).map(|()| made)?)
        });
        // A rename between two names of one file succeeds, and leaves both.
        let _ = rustix::fs::unlinkat(&dir, &temporary, AtFlags::empty());
        made
    }
}

/// Opens for reading what an `O_PATH` descriptor names. A FIFO or a device is refused unopened, and
/// so is a file with a second hard link.
pub(crate) fn reopen_plain(found: &File) -> io::Result<File> {
    let metadata = found.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
    } else if !untrusted::is_plain_file(&metadata) {
        let why = "it has a second hard link, so it may be a file from elsewhere";
        return Err(io::Error::new(ErrorKind::PermissionDenied, why));
    }
    // A task that holds a lease on the file would block an ordinary open.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(pinned(found), flags, Mode::empty())?.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    const ACCESS: Access = Access::mode(0o777);

    #[test]
    fn nothing_is_read_or_written_through_a_link_that_leads_out() {
        let top = tempfile::tempdir().unwrap();
        let (inside, secret) = (top.path().join("inside"), top.path().join("secret"));
        fs::create_dir(&inside).unwrap();
        fs::write(&secret, "kept").unwrap();
        symlink(top.path(), inside.join("absolute")).unwrap();
        symlink("..", inside.join("relative")).unwrap();
        let dir = Beneath::open(&inside).unwrap();
        for way in ["absolute", "relative", "..", top.path().to_str().unwrap()].map(Path::new) {
            let file = way.join("secret");
            for error in [
                dir.open_file(&file).err(),
                dir.write(&file, io::empty(), ACCESS).err(),
                dir.make_dirs(&way.join("new"), ACCESS).err(),
                dir.symlink(&file, way, ACCESS).err(),
                dir.hard_link("copy".as_ref(), &file).err(),
                dir.remove(&file).err(),
            ] {
                assert!(error.as_ref().is_some_and(leads_out), "{way:?}: {error:?}");
            }
        }
        symlink(&secret, inside.join("file")).unwrap();
        dir.write("file".as_ref(), &b"new"[..], ACCESS).unwrap();
        assert_eq!(fs::read_to_string(&secret).unwrap(), "kept");
        assert_eq!(fs::read_to_string(inside.join("file")).unwrap(), "new");
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 2);
    }

    #[test]
    fn what_is_made_has_its_mode_and_a_failed_write_leaves_nothing() {
        let top = tempfile::tempdir().unwrap();
        let dir = Beneath::open(top.path()).unwrap();
        let made = dir.make_dirs("a/b".as_ref(), ACCESS).unwrap();
        made.write("file".as_ref(), io::empty(), Access::mode(0o666)).unwrap();
        let mode = |path: &str| dir.symlink_metadata(path.as_ref()).unwrap().mode() & 0o7777;
        assert_eq!(["a", "a/b", "a/b/file"].map(mode), [0o777, 0o777, 0o666]);
        assert!(dir.write("a".as_ref(), io::empty(), ACCESS).is_err());
        assert_eq!(Vec::from_iter(dir.names().unwrap().flatten()), ["a"]);
        dir.remove("a".as_ref()).unwrap();
        assert_eq!(dir.names().unwrap().count(), 0);
    }
}
