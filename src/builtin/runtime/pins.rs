//! Keeps a task from redirecting another's bind between its check and the engine's mount.
//!
//! A source below `alloc/` can be replaced by any task of the group. So it is opened through no link,
//! and mounted where only the host can write. The engine binds that mount.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::TaskDirs;
use crate::model::TaskConfig;
use crate::plugin::PluginError;
use crate::sys::beneath::{Access, Beneath};
use crate::sys::files::{pinned, private_dir, remove_tree};
use crate::sys::isolation::Doing;
use crate::sys::unmount::unmount_all;

/// The mounts of one run of a task. They stay until [`Pins::remove`].
pub(crate) struct Pins {
    dirs: TaskDirs,
    /// Holds the mount points.
    dir: PathBuf,
    count: usize,
}

fn dir_of(task: &TaskConfig) -> io::Result<PathBuf> {
    Ok(fs::canonicalize(&task.alloc_dir)?.join(".binds").join(&task.name))
}

impl Pins {
    /// Removes those of the task's last run.
    pub(crate) fn new(task: &TaskConfig) -> Result<Self, PluginError> {
        Self::remove(task)?;
        Ok(Self { dirs: TaskDirs::of(task)?, dir: dir_of(task)?, count: 0 })
    }

    /// What the engine is to bind in place of `source`, whose links have been resolved. With
    /// `may_be_missing`, a missing source is made as a directory. Only root can mount.
    pub(crate) fn pin(&mut self, source: &str, may_be_missing: bool) -> io::Result<String> {
        let (path, TaskDirs { shared, logs, .. }) = (Path::new(source), &self.dirs);
        let is_exposed = path != shared && !path.starts_with(logs);
        match path.strip_prefix(shared) {
            Ok(inside) if is_exposed && rustix::process::geteuid().is_root() => {
                self.count += 1;
                let point = self.dir.join(self.count.to_string());
                mount_source(shared, inside, &point, may_be_missing)
                    .doing(format_args!("mount {source:?}"))?;
                Ok(point.to_string_lossy().into_owned())
            }
            _ => Ok(source.to_owned()),
        }
    }

    /// Removes the task's mounts, if it has any.
    pub(crate) fn remove(task: &TaskConfig) -> io::Result<()> {
        let dir = match dir_of(task) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            other => other?,
        };
        unmount_all(&dir)?;
        remove_tree(&dir).doing(format_args!("remove {dir:?}"))
    }
}

/// The new mount is a peer of the source's, so a bind's propagation passes through it.
fn mount_source(
    shared: &Path,
    inside: &Path,
    point: &Path,
    may_be_missing: bool,
) -> io::Result<()> {
    let shared = Beneath::open(shared)?;
    let source = match shared.resolve_without_links(inside) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && may_be_missing => {
            shared.make_dirs(inside, Access::mode(0o755))?;
            shared.resolve_without_links(inside)?
        }
        found => found?,
    };
    let parents = Vec::from_iter(point.ancestors().skip(1).take(2));
    parents.into_iter().rev().try_for_each(private_dir)?;
    match source.metadata()?.is_dir() {
        true => fs::create_dir(point)?,
        false => drop(File::create(point)?),
    }
    Ok(rustix::mount::mount_bind_recursive(pinned(&source), point)?)
}
