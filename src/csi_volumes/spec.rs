//! What a volume file of the type `csi` says.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::job::{MountOptions, Volume, VolumeAccessMode, VolumeAttachmentMode};
use crate::model::check_name;
use crate::wire::volume_calls::{Capability, CapacityRange};

/// A CSI volume to create or to register. Its `Debug` form has only its names.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CsiVolumeSpec {
    /// The `source` by which jobs ask for it. It is unique in its namespace.
    pub id: String,
    /// The name under which the plugin creates it. It is unique among that plugin's volumes.
    pub name: String,
    /// Only jobs of this namespace can ask for it. The default is `default`.
    pub namespace: String,
    /// The id of its plugin.
    pub plugin_id: String,
    /// The storage system's id of a volume that is registered. The default is `id`.
    pub external_id: Option<String>,
    /// The ways in which jobs may ask for it.
    pub capabilities: Vec<CsiVolumeCapability>,
    /// Its least size in bytes. Raising it expands a volume that exists.
    pub capacity_min: Option<u64>,
    /// Its greatest size in bytes.
    pub capacity_max: Option<u64>,
    /// The storage system's id of a snapshot to create it from.
    pub snapshot_id: Option<String>,
    /// The storage system's id of a volume to create it as a copy of.
    pub clone_id: Option<String>,
    /// How it is mounted, unless a job says otherwise. The flags are stored encrypted.
    pub mount_options: MountOptions,
    /// The credentials for the plugin. They are stored encrypted.
    pub secrets: BTreeMap<String, String>,
    /// Settings for the plugin.
    pub parameters: BTreeMap<String, String>,
    /// What the plugin needs to find a volume that is registered. A created one gets its plugin's.
    pub context: BTreeMap<String, String>,
    /// The places from one of which it must be reachable, each as the storage system's segments.
    pub required_topologies: Vec<BTreeMap<String, String>>,
    /// The places in which it had best be created.
    pub preferred_topologies: Vec<BTreeMap<String, String>>,
}

/// One way in which a CSI volume may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CsiVolumeCapability {
    /// How allocations share it.
    pub access_mode: VolumeAccessMode,
    /// How a task is given it.
    pub attachment_mode: VolumeAttachmentMode,
}

/// The access modes that Nomad has for CSI, in the order of their numbers in the specification.
const ACCESS_MODES: [VolumeAccessMode; 5] = [
    VolumeAccessMode::SingleNodeWriter,
    VolumeAccessMode::SingleNodeReaderOnly,
    VolumeAccessMode::MultiNodeReaderOnly,
    VolumeAccessMode::MultiNodeSingleWriter,
    VolumeAccessMode::MultiNodeMultiWriter,
];

impl CsiVolumeCapability {
    /// The capability with these two modes.
    pub fn new(access_mode: VolumeAccessMode, attachment_mode: VolumeAttachmentMode) -> Self {
        Self { access_mode, attachment_mode }
    }

    /// What a group asks for.
    pub(crate) fn of(request: &Volume) -> Self {
        let attachment_mode = request.attachment_mode.unwrap_or(VolumeAttachmentMode::FileSystem);
        Self::new(VolumeAccessMode::of(request), attachment_mode)
    }

    /// As a plugin is told it.
    pub(crate) fn with(self, options: &MountOptions) -> Capability {
        let number = (1..).zip(ACCESS_MODES).find(|(_, mode)| *mode == self.access_mode);
        Capability {
            access_mode: number.map_or(0, |(number, _)| number),
            is_block: self.attachment_mode == VolumeAttachmentMode::BlockDevice,
            fs_type: options.fs_type.clone().unwrap_or_default(),
            mount_flags: options.mount_flags.clone(),
        }
    }
}

impl fmt::Display for CsiVolumeCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with {}", self.access_mode, self.attachment_mode)
    }
}

impl CsiVolumeSpec {
    /// A file system for one writer, whose name is its id.
    pub fn new(id: impl Into<String>, plugin_id: impl Into<String>) -> Self {
        let id = id.into();
        Self {
            name: id.clone(),
            id,
            namespace: "default".into(),
            plugin_id: plugin_id.into(),
            capabilities: vec![CsiVolumeCapability::new(
                VolumeAccessMode::SingleNodeWriter,
                VolumeAttachmentMode::FileSystem,
            )],
            ..Self::default()
        }
    }

    /// Refuses what is wrong with it on any node.
    pub(crate) fn check(&self) -> Result<(), String> {
        check_name(&self.id).map_err(|problem| format!("id: {problem}"))?;
        check_name(&self.namespace).map_err(|problem| format!("namespace: {problem}"))?;
        let mut modes = self.capabilities.iter().map(|it| it.access_mode);
        if let Some(mode) = modes.find(|mode| !ACCESS_MODES.contains(mode)) {
            return Err(format!(
                "the access_mode {mode} is for host volumes: use single-node-writer, or a multi-node mode"
            ));
        }
        let mut topologies = self.required_topologies.iter().chain(&self.preferred_topologies);
        let (least, most) = (self.capacity_min, self.capacity_max.filter(|most| *most > 0));
        Err(if self.plugin_id.is_empty() {
            "it has no plugin_id: name its plugin"
        } else if self.capabilities.is_empty() {
            "it has no capability, so no job could use it: add one"
        } else if self.snapshot_id.is_some() && self.clone_id.is_some() {
            "it has both a snapshot_id and a clone_id: choose one"
        } else if most.is_some() && least > most {
            "its capacity_min is above its capacity_max: correct one of the two"
        } else if least.max(most) > Some(i64::MAX.unsigned_abs()) {
            "its capacity is above the limit of 8 EiB: lower it"
        } else if topologies.any(BTreeMap::is_empty) {
            "one of its topologies has no segments: add them"
        } else {
            return Ok(());
        }
        .into())
    }

    /// The storage system's id of it.
    pub(crate) fn remote_id(&self) -> &str {
        self.external_id.as_deref().unwrap_or(&self.id)
    }

    pub(super) fn capacity(&self) -> CapacityRange {
        let bytes = |size: Option<u64>| size.unwrap_or(0).cast_signed();
        CapacityRange { required: bytes(self.capacity_min), limit: bytes(self.capacity_max) }
    }
}

impl fmt::Debug for CsiVolumeSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CsiVolumeSpec")
            .field("id", &self.id)
            .field("namespace", &self.namespace)
            .field("plugin_id", &self.plugin_id)
            .finish_non_exhaustive()
    }
}
