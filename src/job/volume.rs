//! The volumes that a group asks for, and where its tasks mount them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::named::named;
use super::{Group, JobKind};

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
    /// Whether it is one of the modes that only a CSI volume has.
    pub(crate) fn is_multi_node(self) -> bool {
        matches!(
            self,
            Self::MultiNodeReaderOnly | Self::MultiNodeSingleWriter | Self::MultiNodeMultiWriter
        )
    }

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

    /// Refuses what is wrong with it on any node, in `group` of a job of that `kind`.
    pub(crate) fn check(&self, group: &Group, kind: JobKind) -> Result<(), String> {
        use VolumeAccessMode::{MultiNodeReaderOnly, SingleNodeReaderOnly};
        if self.source.is_empty() {
            return Err(format!("it has no source: name a {} volume", self.kind));
        }
        if self.per_alloc && kind.is_system() {
            return Err(format!("a {kind} job cannot have per_alloc: remove it"));
        }
        if self.per_alloc && self.sticky {
            return Err("it is both per_alloc and sticky: choose one".into());
        }
        if self.per_alloc && group.update.is_some_and(|update| update.canary > 0) {
            return Err("a group with canaries cannot have per_alloc: remove one of them".into());
        }
        if matches!(self.access_mode, Some(SingleNodeReaderOnly | MultiNodeReaderOnly))
            && !self.read_only
        {
            return Err("its access_mode is for readers only: set read_only = true".into());
        }
        match self.kind {
            VolumeKind::Csi => self.check_csi(group.count),
            VolumeKind::Host if self.mount_options.is_some() => {
                Err("a host volume cannot have mount_options: remove the block".into())
            }
            VolumeKind::Host if self.access_mode.is_some_and(VolumeAccessMode::is_multi_node) => {
                Err("only a CSI volume is on several nodes: use a single-node access_mode".into())
            }
            VolumeKind::Host => Ok(()),
        }
    }

    fn check_csi(&self, copies: u32) -> Result<(), String> {
        use VolumeAccessMode::{MultiNodeSingleWriter, SingleNodeReaderOnly, SingleNodeWriter};
        if !cfg!(feature = "csi") {
            return Err("it needs a build of hostler with the feature csi".into());
        }
        let (Some(access), Some(attachment)) = (self.access_mode, self.attachment_mode) else {
            return Err("a CSI volume needs both an access_mode and an attachment_mode".into());
        };
        if self.sticky {
            return Err("only a host volume can be sticky: remove it".into());
        }
        if attachment == VolumeAttachmentMode::BlockDevice && self.mount_options.is_some() {
            return Err("a block device is not mounted: remove mount_options".into());
        }
        let has_one_user = matches!(access, SingleNodeReaderOnly | SingleNodeWriter)
            || (access == MultiNodeSingleWriter && !self.read_only);
        if has_one_user && copies > 1 && !self.per_alloc {
            return Err(format!(
                "{access} is for one allocation, and count is {copies}: set per_alloc, or use another access_mode"
            ));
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
