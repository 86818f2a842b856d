//! What a task's record keeps about its devices, so that it can follow them through unplugs.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::restart::Attempts;
use crate::model::Reservation;

/// A task often notices an unplug before the plugin does. So its failure waits this long for the
/// plugin's report before the restart policy is applied.
pub(super) const UNPLUG_GRACE: Duration = Duration::from_secs(2);
/// How many paths of one reservation are remembered.
const MAX_PATHS: usize = 256;

/// Device ids, by group.
pub(crate) type DeviceIds = BTreeMap<String, Vec<String>>;

/// Each device's group and id.
pub(super) fn each(devices: &DeviceIds) -> impl Iterator<Item = (&String, &String)> {
    devices.iter().flat_map(|(group, ids)| ids.iter().map(move |id| (group, id)))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceUse {
    /// The devices that it has been given in place of those in its allocation's record.
    pub(super) reassigned: Option<DeviceIds>,
    /// The plugin that reported each of its groups.
    pub(super) plugins: BTreeMap<String, String>,
    /// The host paths of its last reservation.
    pub(super) paths: Vec<ReservedPath>,
    /// Whether a device has gone since that reservation.
    pub(super) is_unplugged: bool,
    /// A failure that waits out [`UNPLUG_GRACE`].
    pub(super) held_failure: Option<Failure>,
    /// Its attempts and restarts before the failure whose delay it waits out. An unplug that is
    /// reported during the delay restores them.
    pub(super) before_failure: Option<(Attempts, u32)>,
    /// What the node lacks, while the task waits for a device.
    #[serde(skip)]
    pub(super) lacking: Option<String>,
}

/// A run or a start that has failed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Failure {
    pub(super) may_retry: bool,
}

/// A path that existed when a plugin reserved it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ReservedPath {
    pub(super) path: String,
    /// Set for a device node. A replug makes a new node, even at the same path.
    pub(super) node: Option<FileId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
    /// Some file systems use an inode's number again at once.
    created: Option<SystemTime>,
}

impl From<&Metadata> for FileId {
    fn from(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino(), created: file.created().ok() }
    }
}

impl ReservedPath {
    /// The device nodes and mounts of `reservation`, and the device nodes that its variables name.
    pub(super) fn all_of(reservation: &Reservation) -> impl Iterator<Item = Self> {
        let find = |path: &String, is_node: bool| {
            let file = fs::metadata(path).ok().filter(|_| path.starts_with('/'))?;
            let is_special =
                file.file_type().is_char_device() || file.file_type().is_block_device();
            Some(Self { path: path.clone(), node: (is_node || is_special).then(|| (&file).into()) })
        };
        let nodes = reservation.devices.iter().filter_map(move |it| find(&it.host_path, true));
        let named = reservation.env.values().filter_map(move |value| find(value, false));
        let mounts = reservation.mounts.iter().filter_map(move |it| find(&it.host_path, false));
        nodes.chain(named.filter(|it| it.node.is_some())).chain(mounts).take(MAX_PATHS)
    }

    pub(super) fn is_missing(&self) -> bool {
        fs::metadata(&self.path).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    /// Whether it is gone, or is another device node than it was.
    pub(super) fn has_changed(&self) -> bool {
        match fs::metadata(&self.path) {
            Ok(file) => self.node.is_some_and(|node| node != (&file).into()),
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    pub(super) fn is_in(&self, reservation: &Reservation) -> bool {
        let nodes = reservation.devices.iter().map(|it| &it.host_path);
        let mounts = reservation.mounts.iter().map(|it| &it.host_path);
        nodes.chain(mounts).chain(reservation.env.values()).any(|path| *path == self.path)
    }
}

/// The cause of a start that has failed because the node still lists a device that is unplugged.
#[derive(Debug, thiserror::Error)]
#[error("the device is listed, and is not there")]
pub(super) struct StaleDevice;
