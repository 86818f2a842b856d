//! What the servers' messages about CSI volumes share.

use serde::Deserialize;

use crate::csi_volumes::CsiVolumeCapability;
use crate::job::{MountOptions, VolumeAccessMode, VolumeAttachmentMode};
use crate::wire::volume_calls::{Capability, CapacityRange};

/// How a server's text says that a call is worth making again.
pub(super) const RETRYABLE: &str = "CSI client error (retryable)";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Options {
    #[serde(rename = "FSType", alias = "Filesystem")]
    fs_type: String,
    mount_flags: Vec<String>,
}

impl Options {
    pub(super) fn read(&self) -> MountOptions {
        let fs_type = Some(self.fs_type.clone()).filter(|it| !it.is_empty());
        MountOptions { fs_type, mount_flags: self.mount_flags.clone() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Modes {
    pub(super) access_mode: String,
    pub(super) attachment_mode: String,
}

/// The capability with the modes of those names.
pub(super) fn capability(
    access: &str,
    attachment: &str,
    options: &Options,
) -> Result<Capability, String> {
    let found = (VolumeAccessMode::NAMES.iter().find(|it| it.0 == access))
        .zip(VolumeAttachmentMode::NAMES.iter().find(|it| it.0 == attachment))
        .map(|(access, attachment)| CsiVolumeCapability::new(access.1, attachment.1));
    let found = found.map(|it| it.with(&options.read())).filter(|it| it.access_mode != 0);
    found.ok_or_else(|| {
        format!(
            "{access:?} with {attachment:?} is no capability of a CSI volume: correct the modes"
        )
    })
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Range {
    required_bytes: i64,
    limit_bytes: i64,
}

impl From<Range> for CapacityRange {
    fn from(range: Range) -> Self {
        Self { required: range.required_bytes, limit: range.limit_bytes }
    }
}
