//! What the calls take and give. Nothing that may hold a secret has a `Debug` form.

use std::collections::{BTreeMap, HashMap};

use protobuf::MessageField;

use crate::wire::proto::csi_volumes as pb;

pub(crate) type Map = BTreeMap<String, String>;

/// One way in which a volume is used.
#[derive(Clone, Default)]
pub(crate) struct Capability {
    /// Its number in the specification.
    pub(crate) access_mode: i32,
    pub(crate) is_block: bool,
    pub(crate) fs_type: String,
    pub(crate) mount_flags: Vec<String>,
}

/// A volume as its plugin knows it. Each call sends the fields that it has.
#[derive(Clone, Default)]
pub(crate) struct RemoteVolume {
    pub(crate) id: String,
    /// A call that is about one use takes the first.
    pub(crate) capabilities: Vec<Capability>,
    pub(crate) context: Map,
    pub(crate) publish_context: Map,
    pub(crate) parameters: Map,
    pub(crate) secrets: Map,
}

/// Sizes in bytes. Zero is no bound.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CapacityRange {
    pub(crate) required: i64,
    pub(crate) limit: i64,
}

/// What only the creation of a volume is told. An empty id is none.
#[derive(Debug, Default)]
pub(crate) struct NewVolume {
    pub(crate) name: String,
    pub(crate) capacity: CapacityRange,
    pub(crate) snapshot_id: String,
    pub(crate) clone_id: String,
    pub(crate) required_topologies: Vec<Map>,
    pub(crate) preferred_topologies: Vec<Map>,
}

/// What a controller says of a volume.
#[derive(Debug, Default)]
pub(crate) struct VolumeReport {
    pub(crate) id: String,
    pub(crate) capacity: i64,
    pub(crate) context: Map,
    pub(crate) topologies: Vec<Map>,
    pub(crate) snapshot_id: String,
    pub(crate) clone_id: String,
    /// Only a list has this field and the next two.
    pub(crate) attached_nodes: Vec<String>,
    pub(crate) is_abnormal: bool,
    pub(crate) condition: String,
}

#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) id: String,
    pub(crate) volume_id: String,
    pub(crate) size: i64,
    /// In seconds since 1970.
    pub(crate) created_at: i64,
    pub(crate) is_ready: bool,
}

/// A part of a list, and the token of the next part if there is one.
pub(crate) type Page<T> = (Vec<T>, String);

pub(super) fn hashed(map: &Map) -> HashMap<String, String> {
    map.clone().into_iter().collect()
}

impl Capability {
    pub(super) fn message(&self) -> pb::VolumeCapability {
        let mut message = pb::VolumeCapability::new();
        message.access_mode.mut_or_insert_default().mode = self.access_mode;
        if self.is_block {
            message.block.mut_or_insert_default();
        } else {
            let mount = message.mount.mut_or_insert_default();
            mount.fs_type = self.fs_type.clone();
            mount.mount_flags = self.mount_flags.clone();
        }
        message
    }
}

impl RemoteVolume {
    pub(super) fn capability(&self) -> MessageField<pb::VolumeCapability> {
        self.capabilities.first().map(Capability::message).into()
    }

    /// The texts that no error may quote. Of a mount flag, that is what follows its `=`.
    pub(super) fn hidden(&self) -> Vec<&str> {
        let flags = self.capabilities.iter().flat_map(|it| &it.mount_flags);
        let flags = flags.flat_map(|flag| flag.split(','));
        let values = flags.filter_map(|flag| Some(flag.split_once('=')?.1));
        self.secrets.values().map(|secret| secret.trim()).chain(values).collect()
    }
}

impl CapacityRange {
    /// The specification allows no range with two zeros.
    pub(super) fn message(self) -> MessageField<pb::CapacityRange> {
        let (required_bytes, limit_bytes) = (self.required, self.limit);
        let range = pb::CapacityRange { required_bytes, limit_bytes, ..Default::default() };
        (self != Self::default()).then_some(range).into()
    }
}
