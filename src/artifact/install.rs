//! Moves a finished tree to its destination, and gives the task's user what it needs of it.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::limited::check_cancel;
use super::unpack::MAX_DEPTH;
use crate::plugin::Cancel;
use crate::sys::beneath::{Access, Beneath};
use crate::sys::isolation::Doing;
use crate::sys::untrusted;

/// The ids that a task runs with, where they are known and are not the host's.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Owner {
    pub(crate) uid: Option<u32>,
    pub(crate) gid: Option<u32>,
}

/// Who gets the files of one artifact.
#[derive(Clone, Copy)]
pub(super) struct Ownership {
    pub(super) owner: Owner,
    pub(super) chown: bool,
}

impl Ownership {
    /// A directory is the task's, so that the task can write to it.
    pub(super) fn dir(self, mode: u32) -> Access {
        Access { mode, uid: self.owner.uid, gid: self.owner.gid }
    }

    /// Without `chown`, a file is the task's only if the task could not otherwise read or run it.
    pub(super) fn file(self, mode: u32) -> Access {
        let is_owners_alone = (mode >> 6) & 0o5 & !mode != 0;
        if self.chown || is_owners_alone { self.dir(mode) } else { Access::mode(mode) }
    }
}

/// The one path in `tree` that the patterns match, one for each component.
pub(super) fn select(tree: &Beneath, patterns: &[String]) -> io::Result<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for text in patterns {
        let pattern = glob::Pattern::new(text).ok();
        let fits = |name: &OsStr| {
            name == &**text
                || pattern.as_ref().is_some_and(|it| it.matches(&name.to_string_lossy()))
        };
        // Links are not followed, since a loop of them would multiply the matches.
        for dir in std::mem::take(&mut found) {
            if tree.symlink_metadata(&dir)?.is_dir() {
                let names: Vec<_> = tree.dir(&dir)?.names()?.collect::<io::Result<_>>()?;
                found.extend(names.iter().filter(|name| fits(name)).map(|name| dir.join(name)));
            }
        }
    }
    match <[_; 1]>::try_from(found) {
        Ok([only]) => Ok(only),
        Err(found) => Err(io::Error::other(format!(
            "{:?} matches {} paths in it: after // name exactly one",
            patterns.join("/"),
            found.len()
        ))),
    }
}

/// Whether a link that is `depth` directories down stays inside the tree, whatever the other links
/// that pass this test are. A `..` after a name does not pass, since that name may be a link.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let mut parts = target.components().filter(|part| *part != Component::CurDir).peekable();
    let up = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
    up <= depth && parts.all(|part| matches!(part, Component::Normal(_)))
}

pub(super) struct Installer<'a> {
    pub(super) ownership: Ownership,
    /// Whether a link that leads out of the tree is left out.
    pub(super) inspects_links: bool,
    pub(super) cancel: &'a Cancel,
    pub(super) left_out: Vec<PathBuf>,
}

impl Installer<'_> {
    /// Moves all that is in `from` into `to`. What is there stays, unless it has the name of
    /// something new. `above` is the way from the tree's top to `from`.
    pub(super) fn merge(&mut self, from: &Beneath, to: &Beneath, above: &Path) -> io::Result<()> {
        if above.components().count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it is over {MAX_DEPTH} directories deep")));
        }
        for name in from.names()?.collect::<io::Result<Vec<_>>>()? {
            check_cancel(self.cancel)?;
            let (name, path) = (Path::new(&name), above.join(&name));
            let found = from.symlink_metadata(name)?;
            let made =
                self.install(from, to, &path, &found).doing(format_args!("write {path:?}"))?;
            if let Some(dir) = made {
                self.merge(&from.dir(name)?, &dir, &path)?;
            }
        }
        Ok(())
    }

    /// Moves a file or a link. For a directory, gives the one to fill.
    fn install(
        &mut self,
        from: &Beneath,
        to: &Beneath,
        path: &Path,
        found: &Metadata,
    ) -> io::Result<Option<Beneath>> {
        let (name, mode) = (Path::new(path.file_name().unwrap_or_default()), found.mode() & 0o1777);
        if found.is_dir() {
            // Two repositories cannot be merged, so the earlier one goes, as under go-getter.
            if to.symlink_metadata(name).is_ok_and(|there| !there.is_dir() || name == ".git") {
                to.remove(name)?;
            }
            return to.make_dirs(name, self.ownership.dir(mode)).map(Some);
        }
        if found.is_symlink() {
            let target = rustix::fs::readlinkat(from, name, Vec::new())?;
            let target = Path::new(OsStr::from_bytes(target.as_bytes()));
            if self.inspects_links && !stays_inside(target, path.components().count() - 1) {
                self.left_out.push(path.into());
            } else {
                to.symlink(name, target, self.ownership.file(mode))?;
            }
            return Ok(None);
        }
        let file = untrusted::open_if(from, name, OFlags::RDONLY, Metadata::is_file)?;
        let (file, access) = (file.ok_or(io::ErrorKind::InvalidData)?, self.ownership.file(mode));
        access.apply(&file)?;
        match rustix::fs::renameat(from, name, to, name) {
            // `secrets/` is a file system of its own.
            Err(Errno::XDEV) => to.write(name, file, access)?.set_modified(found.modified()?)?,
            other => other?,
        }
        Ok(None)
    }
}
