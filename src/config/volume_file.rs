//! Reads the files that `nomad volume create` and `register` take, in HCL 1 or JSON.

use std::io::Read;
use std::path::Path;

use super::cursor::Parsed;
use super::json::{self, Objects};
use super::section::Section;
use super::source::{self, FileLimits};
use super::{hcl1, job_file};
use crate::job::{Constraint, VolumeAccessMode};
use crate::schema::ConfigError;
use crate::schema::tree::Source;
use crate::volumes::VolumeSpec;

const KEYS: &str = "capability capacity capacity_max capacity_min constraint host_path id name \
    namespace node_id node_pool parameters plugin_id type";

/// What a volume file defines, by its `type`.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant)] // There is one for each file.
pub enum VolumeDefinition {
    /// A directory of the host.
    Host(VolumeSpec),
    /// A volume of a storage plugin.
    #[cfg(all(feature = "csi", feature = "jobs"))]
    Csi(crate::csi_volumes::CsiVolumeSpec),
}

/// A Nomad volume file, read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VolumeFile {
    /// What it defines.
    pub volume: VolumeDefinition,
    /// Whether it names a namespace. If not, the volume's is `default`.
    pub names_a_namespace: bool,
}

impl VolumeFile {
    /// Reads the file at `path`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::read(path.as_ref(), source::open(path.as_ref())?)
    }

    /// Reads from `reader`. Errors call the file `path`, and quote no line of one that has secrets.
    pub fn read(path: impl AsRef<Path>, reader: impl Read) -> Result<Self, ConfigError> {
        let (path, limits) = (path.as_ref(), FileLimits::default());
        let source = Source::decode(path, &source::read_bytes(path, reader, limits)?)?;
        let root = match source::is_json(&source) {
            true => json::parse(&source, limits.nesting, Objects::Blocks),
            false => hcl1::parse(&source, limits.nesting),
        };
        let has_secrets = ["secrets", "mount_flags"].iter().any(|key| source.text.contains(key));
        let root = root.map_err(|error| match error.line().filter(|_| has_secrets) {
            Some(line) => ConfigError::new(format!(
                "{path:?}, line {line}: this is not HCL or JSON: check its quotes and braces"
            )),
            None => error,
        })?;
        Self::from(Section { name: "volume", node: &root })
            .map_err(|error| if has_secrets { ConfigError::new(error.to_string()) } else { error })
    }

    fn from(top: Section<'_>) -> Parsed<Self> {
        let volume = match top.one_of("type", &["host", "csi"])?.as_deref() {
            None => return Err(top.missing("type")),
            Some("host") => VolumeDefinition::Host(volume(top)?),
            #[cfg(all(feature = "csi", feature = "jobs"))]
            Some(_) => VolumeDefinition::Csi(super::csi_volume_file::volume(top)?),
            #[cfg(not(all(feature = "csi", feature = "jobs")))]
            Some(_) => {
                let why = "`csi` needs a build of hostler with the features csi and jobs";
                return Err(top.error("type", why));
            }
        };
        Ok(Self { volume, names_a_namespace: top.text("namespace")?.is_some() })
    }
}

fn volume(top: Section<'_>) -> Parsed<VolumeSpec> {
    let required = |key| top.text(key)?.ok_or_else(|| top.missing(key));
    let only = |key, value: &str| match required(key)? {
        found if found == value => Ok(()),
        found => Err(top
            .error(key, format!("{found:?} is not supported"))
            .with_help(format!("use {value:?}"))),
    };
    top.only(&Vec::from_iter(KEYS.split_whitespace()))?;
    if top.text("host_path")?.is_some() {
        let error = top.error("host_path", "a created volume gets a new directory");
        return Err(
            error.with_help("for a path that exists, add a host_volume block to the agent file")
        );
    }
    only("plugin_id", "mkdir")?;
    // As under Nomad, a directory has no size.
    for key in ["capacity", "capacity_min", "capacity_max"] {
        top.size(key)?;
    }

    let mut spec = VolumeSpec::new(required("name")?);
    spec.id = top.text("id")?;
    spec.namespace = top.text("namespace")?.unwrap_or(spec.namespace);
    spec.constraints = job_file::node_constraints(top)?;
    for (key, property) in [("node_id", "${node.unique.id}"), ("node_pool", "${node.pool}")] {
        let value = top.text(key)?.filter(|value| (key, &**value) != ("node_pool", "all"));
        spec.constraints.extend(value.map(|value| Constraint::new(property, "=", value)));
    }
    let capabilities = top.blocks("capability")?;
    if !capabilities.is_empty() {
        spec.access_modes = capabilities.into_iter().map(access_mode).collect::<Parsed<_>>()?;
    }
    for block in top.blocks("parameters")? {
        block.only(&["gid", "mode", "uid"])?;
        let mode = block.get("mode", |value| {
            let mode =
                u32::from_str_radix(&value.to_text()?, 8).ok().filter(|mode| *mode <= 0o7777);
            mode.ok_or_else(|| value.expected("permissions in octal, such as \"0755\""))
        });
        spec.mode = mode?.unwrap_or(spec.mode);
        // -1 leaves the host's own.
        let id = |key| -> Parsed<Option<u32>> {
            let id = block.number::<i64>(key, -1, i64::from(u32::MAX) - 1)?;
            Ok(id.and_then(|id| id.try_into().ok()))
        };
        spec.uid = id("uid")?.or(spec.uid);
        spec.gid = id("gid")?.or(spec.gid);
    }
    spec.check().map_err(|why| top.node.place.error(format!("volume {:?}: {why}", spec.name)))?;
    Ok(spec)
}

fn access_mode(block: Section<'_>) -> Parsed<VolumeAccessMode> {
    block.only(&["access_mode", "attachment_mode"])?;
    block.one_of("attachment_mode", &["file-system"])?;
    job_file::volume_access_mode(block)?.ok_or_else(|| block.missing("access_mode"))
}
