//! The volumes that a group asks for, and where its tasks mount them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::JobKind;
use super::named::named;

/// A group's `volume`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Volume {
    /// The label by which a task's [`VolumeMount`] names it.
    pub name: String,
    /// Its `type`.
    #[serde(default)]
    pub kind: VolumeKind,
    /// The name of the host volume, or the id of the CSI volume.
    pub source: String,
    /// Whether every mount of it is read-only.
    pub read_only: bool,
    /// Whether each allocation gets the volume `source[INDEX]`.
    pub per_alloc: bool,
    /// Whether a replacement must get the same volume, and not a later one of its name.
    pub sticky: bool,
    /// How it is shared. Without it, there is a writer, or with `read_only` only readers.
    pub access_mode: Option<VolumeAccessMode>,
    /// How it is attached. Without it, as a file system.
    pub attachment_mode: Option<VolumeAttachmentMode>,
    /// How a CSI volume is mounted, in place of what the volume itself says.
    #[serde(default)]
    pub mount_options: Option<MountOptions>,
}

/// A volume's `type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum VolumeKind {
    /// A directory of the host.
    #[default]
    Host,
    /// A volume of a storage plugin.
    Csi,
}

/// A CSI volume's `mount_options`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MountOptions {
    /// The type of its file system, such as `ext4`.
    pub fs_type: Option<String>,
    /// The flags for `mount`. They may hold secrets.
    pub mount_flags: Vec<String>,
}

/// How allocations share a CSI volume, or a host volume that `volume create` made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum VolumeAccessMode {
    /// All only read.
    SingleNodeReaderOnly,
    /// They may write.
    SingleNodeWriter,
    /// One may write.
    SingleNodeSingleWriter,
    /// Several may write.
    SingleNodeMultiWriter,
    /// All only read, on any nodes. It is for CSI volumes.
    MultiNodeReaderOnly,
    /// One may write, and others read on any nodes. It is for CSI volumes.
    MultiNodeSingleWriter,
    /// Several may write, on any nodes. It is for CSI volumes.
    MultiNodeMultiWriter,
}

/// How a volume is given to a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum VolumeAttachmentMode {
    /// As a directory.
    FileSystem,
    /// As a device.
    BlockDevice,
}

/// A task's `volume_mount`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VolumeMount {
    /// The name of one of its group's volumes.
    pub volume: String,
    /// Where the task sees it.
    pub destination: String,
    /// Whether this mount is read-only, also where its volume is not.
    pub read_only: bool,
    /// Which mounts below it are shared with the host.
    pub propagation_mode: MountPropagation,
    /// `z` for content that containers share, or `Z` for that of one.
    pub selinux_label: Option<String>,
}

/// Which later mounts below a volume are shared between the host and the task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MountPropagation {
    /// None.
    Private,
    /// The host's.
    HostToTask,
    /// Those of both.
    Bidirectional,
}

named!(VolumeKind { Host: "host", Csi: "csi" });
named!(VolumeAccessMode {
    SingleNodeReaderOnly: "single-node-reader-only",
    SingleNodeWriter: "single-node-writer",
    SingleNodeSingleWriter: "single-node-single-writer",
    SingleNodeMultiWriter: "single-node-multi-writer",
    MultiNodeReaderOnly: "multi-node-reader-only",
    MultiNodeSingleWriter: "multi-node-single-writer",
    MultiNodeMultiWriter: "multi-node-multi-writer",
});
named!(VolumeAttachmentMode { FileSystem: "file-system", BlockDevice: "block-device" });
named!(MountPropagation {
    Private: "private",
    HostToTask: "host-to-task",
    Bidirectional: "bidirectional",
});

impl VolumeAccessMode {
    /// The mode that `request` names, or else its default.
    pub(crate) fn of(request: &Volume) -> Self {
        let usual =
            if request.read_only { Self::SingleNodeReaderOnly } else { Self::SingleNodeWriter };
        request.access_mode.unwrap_or(usual)
    }
}

impl Volume {
    /// The host volume `source`, to read and write, under the label `name`.
    pub fn new(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            kind: VolumeKind::Host,
            source: source.into(),
            read_only: false,
            per_alloc: false,
            sticky: false,
            access_mode: None,
            attachment_mode: None,
            mount_options: None,
        }
    }

    /// Refuses what is wrong with it on any node.
    pub(crate) fn check(&self, kind: JobKind) -> Result<(), String> {
        if self.source.is_empty() {
            return Err("it has no source: name a host volume".into());
        }
        if self.per_alloc && kind.is_system() {
            return Err(format!("a {kind} job cannot have per_alloc: remove it"));
        }
        if self.per_alloc && self.sticky {
            return Err("it is both per_alloc and sticky: choose one".into());
        }
        if self.access_mode == Some(VolumeAccessMode::SingleNodeReaderOnly) && !self.read_only {
            return Err("its access_mode is for readers only: set read_only = true".into());
        }
        Ok(())
    }
}

impl VolumeMount {
    /// A private mount of the group's `volume` at `destination`.
    pub fn new(volume: impl Into<String>, destination: impl Into<String>) -> Self {
        Self {
            volume: volume.into(),
            destination: destination.into(),
            read_only: false,
            propagation_mode: MountPropagation::Private,
            selinux_label: None,
        }
    }

    /// Refuses what is wrong with it on any node. `volumes` are the names of its group's.
    pub(crate) fn check(&self, volumes: &BTreeSet<&str>) -> Result<(), String> {
        let name = &self.volume;
        if !volumes.contains(name.as_str()) {
            return Err(format!("the group has no volume {name:?}: add one, or correct the name"));
        }
        if self.destination.is_empty() {
            return Err("it has no destination: say where the task sees the volume".into());
        }
        match self.selinux_label.as_deref() {
            None | Some("z" | "Z") => Ok(()),
            Some(other) => Err(format!("selinux_label is {other:?}: use \"z\" or \"Z\"")),
        }
    }
}
