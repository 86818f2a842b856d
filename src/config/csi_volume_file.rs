//! Reads a volume file of the type `csi`.

use std::collections::BTreeMap;

use super::cursor::Parsed;
use super::job_file;
use super::section::Section;
use crate::csi_volumes::{CsiVolumeCapability, CsiVolumeSpec};
use crate::job::{VolumeAccessMode, VolumeAttachmentMode};

const KEYS: &str = "capability capacity_max capacity_min clone_id context external_id id \
    mount_options name namespace parameters plugin_id secrets snapshot_id topology_request type";

pub(super) fn volume(top: Section<'_>) -> Parsed<CsiVolumeSpec> {
    if let Some(key) = ["access_mode", "attachment_mode"].iter().find(|it| top.entry(it).is_some())
    {
        let error = top.error(key, "it belongs in a capability");
        return Err(error.with_help("put it in a `capability { }` block"));
    }
    top.only(&Vec::from_iter(KEYS.split_whitespace()))?;
    let required = |key| top.text(key)?.ok_or_else(|| top.missing(key));
    let mut spec = CsiVolumeSpec::new(required("id")?, required("plugin_id")?);
    spec.name = top.text("name")?.unwrap_or_default();
    spec.namespace = top.text("namespace")?.unwrap_or(spec.namespace);
    spec.external_id = top.text("external_id")?;
    spec.snapshot_id = top.text("snapshot_id")?;
    spec.clone_id = top.text("clone_id")?;
    spec.capacity_min = top.size("capacity_min")?;
    spec.capacity_max = top.size("capacity_max")?;
    spec.capabilities =
        top.blocks("capability")?.into_iter().map(capability).collect::<Parsed<_>>()?;
    spec.parameters = top.map("parameters")?;
    spec.context = top.map("context")?;
    // The usual errors would quote the value.
    spec.secrets =
        top.map("secrets").map_err(|_| top.error("secrets", "expected a block of strings"))?;
    for block in top.blocks("mount_options")? {
        block.only(&["fs_type", "mount_flags"])?;
        let flags = block.texts("mount_flags");
        let flags = flags.map_err(|_| block.error("mount_flags", "expected a list of strings"))?;
        spec.mount_options.mount_flags.extend(flags.unwrap_or_default());
        spec.mount_options.fs_type = block.text("fs_type")?.or(spec.mount_options.fs_type);
    }
    for block in top.blocks("topology_request")? {
        block.only(&["preferred", "required"])?;
        spec.required_topologies.extend(topologies(block, "required")?);
        spec.preferred_topologies.extend(topologies(block, "preferred")?);
    }
    spec.check().map_err(|why| top.node.place.error(format!("volume {:?}: {why}", spec.id)))?;
    Ok(spec)
}

fn capability(block: Section<'_>) -> Parsed<CsiVolumeCapability> {
    block.only(&["access_mode", "attachment_mode"])?;
    let access = mode(block, "access_mode", VolumeAccessMode::NAMES)?;
    Ok(CsiVolumeCapability::new(
        access,
        mode(block, "attachment_mode", VolumeAttachmentMode::NAMES)?,
    ))
}

fn mode<T: Copy>(block: Section<'_>, key: &str, names: &[(&str, T)]) -> Parsed<T> {
    job_file::choice(block, key, names)?.ok_or_else(|| block.missing(key))
}

fn topologies<'a>(request: Section<'a>, key: &'a str) -> Parsed<Vec<BTreeMap<String, String>>> {
    let mut found = Vec::new();
    for block in request.blocks(key)? {
        block.only(&["topology"])?;
        for topology in block.blocks("topology")? {
            topology.only(&["segments"])?;
            found.push(topology.map("segments")?);
        }
    }
    Ok(found)
}
