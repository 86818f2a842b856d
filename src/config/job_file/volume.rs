//! Reads a group's `volume` blocks, and a task's `volume_mount` blocks.

use std::collections::BTreeSet;

use super::blocks::{choice, flag, refuse, required_text, single, unique};
use super::keys;
use crate::config::cursor::Parsed;
use crate::config::section::Section;
use crate::job::{
    Group, JobKind, MountOptions, MountPropagation, Volume, VolumeAccessMode, VolumeAttachmentMode,
    VolumeKind, VolumeMount,
};
use crate::model::sort;

/// The volumes of `group`, whose block is `parent`, in the order of their names.
pub(super) fn all(parent: Section<'_>, group: &Group, kind: JobKind) -> Parsed<Vec<Volume>> {
    let (mut volumes, mut names) = (Vec::new(), BTreeSet::new());
    for (label, block) in parent.labelled("volume")? {
        let volume = volume(unique(&mut names, "volume", label)?, block)?;
        volume.check(group, kind).map_err(|problem| refuse(block, problem))?;
        volumes.push(volume);
    }
    sort::by(&mut volumes, |a, b| a.name.cmp(&b.name));
    Ok(volumes)
}

fn volume(name: &str, block: Section<'_>) -> Parsed<Volume> {
    keys::VOLUME.only(block)?;
    let kind = choice(block, "type", VolumeKind::NAMES)?
        .ok_or_else(|| block.missing("type").with_help("add `type = \"host\"`"))?;
    let mut volume = Volume::new(name, required_text(block, "source")?);
    volume.kind = kind;
    volume.read_only = flag(block, "read_only")?;
    volume.per_alloc = flag(block, "per_alloc")?;
    volume.sticky = flag(block, "sticky")?;
    volume.access_mode = choice(block, "access_mode", VolumeAccessMode::NAMES)?;
    volume.attachment_mode = choice(block, "attachment_mode", VolumeAttachmentMode::NAMES)?;
    if let Some(options) = single(block, "mount_options", &keys::MOUNT_OPTIONS)? {
        volume.mount_options = Some(MountOptions {
            fs_type: options.text("fs_type")?,
            mount_flags: options.texts("mount_flags")?.unwrap_or_default(),
        });
    }
    Ok(volume)
}

/// The `access_mode` of a host volume.
pub(in crate::config) fn access_mode(block: Section<'_>) -> Parsed<Option<VolumeAccessMode>> {
    let modes = VolumeAccessMode::NAMES.iter().copied().filter(|(_, mode)| !mode.is_multi_node());
    choice(block, "access_mode", &Vec::from_iter(modes))
}

/// The task's mounts. `volumes` are the names of its group's.
pub(super) fn mounts(task: Section<'_>, volumes: &BTreeSet<&str>) -> Parsed<Vec<VolumeMount>> {
    let mount = |block| {
        keys::VOLUME_MOUNT.only(block)?;
        let mut mount =
            VolumeMount::new(required_text(block, "volume")?, required_text(block, "destination")?);
        mount.read_only = flag(block, "read_only")?;
        mount.propagation_mode = choice(block, "propagation_mode", MountPropagation::NAMES)?
            .unwrap_or(mount.propagation_mode);
        mount.selinux_label = block.text("selinux_label")?;
        mount.check(volumes).map_err(|problem| refuse(block, problem))?;
        Ok(mount)
    };
    task.blocks("volume_mount")?.into_iter().map(mount).collect()
}
