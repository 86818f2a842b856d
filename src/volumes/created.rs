//! A volume that was created: its record, and its directory.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::VolumeSpec;
use crate::store::Record;
use crate::sys::beneath::{Access, Beneath};
use crate::sys::files;
use crate::sys::isolation::Doing;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CreatedVolume {
    pub(crate) id: String,
    pub(crate) spec: VolumeSpec,
    /// It is stored, because the agent file may come to name another `host_volumes_dir`.
    pub(crate) path: PathBuf,
    pub(crate) created_at: SystemTime,
    pub(crate) modified_at: SystemTime,
    /// Set before its files are removed, so that no task gets a part of them.
    pub(crate) is_being_deleted: bool,
    #[serde(default)]
    pub(crate) owner: Owner,
}

/// Who has asked for a volume, and so decides which jobs get it and when it is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Owner {
    #[default]
    Host,
    Cluster,
    /// A cluster has registered a path that was there before. It is never made or removed.
    ClusterRegistered,
}

impl Record for CreatedVolume {
    const KIND: &'static str = "host_volume";
}

impl CreatedVolume {
    /// Makes its directory, unless that exists. Other users cannot enter one that is made above it.
    pub(crate) fn make_dir(&self) -> io::Result<()> {
        let make = || {
            let (above, name) =
                self.path.parent().zip(self.path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            DirBuilder::new().recursive(true).mode(0o700).create(above)?;
            let VolumeSpec { mode, uid, gid, .. } = self.spec;
            let above = Beneath::open(&above.canonicalize()?)?;
            let made = above.make_dirs(name.as_ref(), Access { mode, uid, gid });
            if made.is_err() {
                // It has not got its owner. Only an empty directory can be removed so.
                let _ = std::fs::remove_dir(&self.path);
            }
            rustix::fs::fsync(made?)?;
            io::Result::Ok(rustix::fs::fsync(above)?)
        };
        if self.path.is_dir() || self.owner == Owner::ClusterRegistered {
            return Ok(());
        }
        make().doing(format_args!("make {:?}", self.path))
    }

    /// Removes its directory, and nothing through a mount.
    pub(crate) fn remove_dir(&self) -> io::Result<()> {
        if self.owner == Owner::ClusterRegistered {
            return Ok(());
        }
        files::remove_tree(&self.path).doing(format_args!("remove {:?}", self.path))
    }
}
