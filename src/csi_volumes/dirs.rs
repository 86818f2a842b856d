//! The directories in which plugins stage and publish: `PLUGIN/VOLUME/{staging,ALLOCATION}`.
//!
//! A plugin can write to its own, so no link there is followed. Nothing in a volume's is removed
//! recursively, since a call that was given up may yet mount the volume there.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;
use rustix::mount::{self, MountPropagationFlags};
use sha2::{Digest, Sha256};

use super::record::MountedVolume;
use crate::model::check_name;
use crate::sys::beneath::{Access, Beneath};
use crate::sys::files;
use crate::sys::isolation::Doing;
use crate::sys::mount_points::mounts_under;
use crate::sys::unmount::detach;

pub(super) const STAGING: &str = "staging";

/// The directory of one node plugin.
pub(super) struct PluginDir(pub(super) PathBuf);

impl PluginDir {
    pub(super) fn of(root: &Path, id: &str) -> Self {
        Self(root.join(if check_name(id).is_ok() { id.into() } else { hash(id) }))
    }

    /// Makes it. Only the host can enter the directory above, and the plugin may be any user's.
    pub(super) fn make(&self) -> io::Result<Beneath> {
        let make = || {
            let (root, name) =
                self.0.parent().zip(self.0.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            files::private_dir(root)?;
            if !self.0.exists() {
                Beneath::open(&root.canonicalize()?)?
                    .make_dirs(name.as_ref(), Access::mode(0o777))?;
            }
            Beneath::open(&self.0.canonicalize()?)
        };
        make().doing(format_args!("make {:?}", self.0))
    }

    /// Makes it a shared mount. An engine passes on a container's mounts only from such a one.
    pub(super) fn share(&self) -> io::Result<()> {
        let share = || {
            if mounts_under(&self.0)?.is_empty() {
                mount::mount_bind(&self.0, &self.0)?;
                // Were it a peer of the mount above, each mount in it would be made twice.
                mount::mount_change(&self.0, MountPropagationFlags::PRIVATE)?;
            }
            io::Result::Ok(mount::mount_change(&self.0, MountPropagationFlags::SHARED)?)
        };
        match share() {
            // The host is not root, or the directory is no mount and holds volumes already.
            Err(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::PERM | Errno::INVAL)) =>
            {
                Ok(())
            }
            other => other.doing(format_args!("make {:?} a shared mount", self.0)),
        }
    }

    /// Removes it, unless something is mounted in it. No volume may be in use there.
    pub(super) fn remove(&self) -> io::Result<()> {
        let Ok(path) = self.0.canonicalize() else { return Ok(()) };
        match &mounts_under(&path)?[..] {
            [] => {}
            [own] if *own == path => _ = detach(own)?,
            _ => return Ok(()),
        }
        files::remove_tree(&path).doing(format_args!("remove {path:?}"))
    }
}

/// The directory of one volume.
pub(super) struct VolumeDir {
    plugin: PluginDir,
    name: String,
}

impl VolumeDir {
    pub(super) fn of(root: &Path, volume: &MountedVolume) -> Self {
        let plain = volume.name.id.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        let name = format!("{plain:.64}-{}", hash(&volume.name.key()));
        Self { plugin: PluginDir::of(root, &volume.plugin_id), name }
    }

    /// Makes it, and with `is_staged` the staging directory. The plugin makes each target.
    pub(super) fn make(&self, is_staged: bool) -> io::Result<()> {
        let dir = self.plugin.make()?.make_dirs(self.name.as_ref(), Access::mode(0o755))?;
        if !is_staged {
            return Ok(());
        }
        match rustix::fs::mkdirat(&dir, STAGING, Mode::from_raw_mode(0o755)) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            other => other.doing(format_args!("make {:?}", self.path(STAGING))),
        }
    }

    /// The path of an entry on the host.
    pub(super) fn path(&self, entry: &str) -> PathBuf {
        self.plugin.0.join(&self.name).join(entry)
    }

    /// The same for a plugin that sees its directory at `base`, if it has files of its own.
    pub(super) fn plugins_path(&self, base: Option<&Path>, entry: &str) -> String {
        base.unwrap_or(&self.plugin.0).join(&self.name).join(entry).display().to_string()
    }

    /// The mount points in it, relative to it. The mount table has no path through a link.
    pub(super) fn mounts(&self) -> io::Result<Vec<PathBuf>> {
        let dir = match self.plugin.0.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?,
        };
        let (points, own) = (mounts_under(&dir)?, dir.join(&self.name));
        Ok(points.iter().filter_map(|it| Some(it.strip_prefix(&own).ok()?.to_owned())).collect())
    }

    pub(super) fn is_mounted(&self, entry: &str) -> io::Result<bool> {
        Ok(self.mounts()?.iter().any(|point| point == Path::new(entry)))
    }

    /// Unmounts and removes what the plugin has left of an entry.
    pub(super) fn clear(&self, entry: &str) -> io::Result<()> {
        for point in self.mounts()?.iter().rev().filter(|point| point.starts_with(entry)) {
            detach(&self.plugin.0.join(&self.name).join(point))?;
        }
        let dir = self.plugin.0.canonicalize().and_then(|it| Beneath::open(&it)?.child(&self.name));
        let Ok(dir) = dir else { return Ok(()) };
        let removed = match rustix::fs::unlinkat(&dir, entry, AtFlags::REMOVEDIR) {
            Err(Errno::NOTDIR) => rustix::fs::unlinkat(&dir, entry, AtFlags::empty()),
            other => other,
        };
        match removed {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(Errno::NOTEMPTY) => {
                log::warn!("a CSI plugin has left files in {:?}", self.path(entry));
                Ok(())
            }
            other => other.doing(format_args!("remove {:?}", self.path(entry))),
        }
    }

    /// Removes it, once it has no user.
    pub(super) fn remove(&self) -> io::Result<()> {
        self.clear(STAGING)?;
        let _ = fs::remove_dir(self.plugin.0.join(&self.name));
        Ok(())
    }
}

fn hash(text: &str) -> String {
    format!("{:.16x}", Sha256::digest(text))
}
