//! `example-fs-device`: each file in a directory is a device.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{
    Device, DeviceGroup, DeviceGroupStats, DeviceStats, Mount, Reservation, Stat, StatValue,
    format_time, parse_duration,
};
use crate::plugin::{DevicePlugin, Plugin, PluginError, Refresh};
use crate::schema::{Spec, Type};

const VENDOR: &str = "nomad";
const KIND: &str = "file";
const NAME: &str = "mock";

/// The config of `example-fs-device`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::exhaustive_structs, reason = "these are the keys of Nomad's example")]
pub struct FsConfig {
    /// The directory whose files are devices. The default is `.`.
    pub dir: PathBuf,
    /// How often to list it. The default is `5s`.
    pub list_period: String,
    /// The permissions that make a file unhealthy. The default is `-rwxrwxrwx`.
    pub unhealthy_perm: String,
}

impl Default for FsConfig {
    fn default() -> Self {
        Self { dir: ".".into(), list_period: "5s".into(), unhealthy_perm: "-rwxrwxrwx".into() }
    }
}

pub(super) fn plugin() -> Plugin {
    let defaults = FsConfig::default();
    let text = |default: &str| Spec::attr(Type::String).default(default);
    Plugin::device("example-fs-device", "v0.1.0", |config, _| FsDevice::new(config)).schema(
        Spec::object([
            ("dir", text(&defaults.dir.to_string_lossy())),
            ("list_period", text(&defaults.list_period)),
            ("unhealthy_perm", text(&defaults.unhealthy_perm)),
        ]),
    )
}

struct FsDevice {
    dir: PathBuf,
    period: Duration,
    unhealthy_perm: String,
}

impl FsDevice {
    fn new(config: FsConfig) -> Result<Self, PluginError> {
        let FsConfig { dir, list_period, unhealthy_perm } = config;
        let dir = fs::read_dir(&dir).and_then(|_| std::path::absolute(&dir)).map_err(|cause| {
            let message =
                format!("dir {dir:?} cannot be listed ({cause}): name a directory that exists");
            PluginError::invalid(message).caused_by(cause)
        })?;
        let period = parse_duration(&list_period).map_err(|cause| {
            PluginError::invalid(format!("list_period: {cause}")).caused_by(cause)
        })?;
        if period.is_zero() {
            return Err(PluginError::invalid("list_period is zero: give a period such as \"5s\""));
        }
        Ok(Self { dir, period, unhealthy_perm })
    }

    /// The files by name. A link counts as what it points to, and a name that is not UTF-8
    /// cannot be an id.
    fn list(&self) -> Result<BTreeMap<String, Metadata>, PluginError> {
        let file = |entry: fs::DirEntry| {
            // It may have gone since the listing.
            let found = fs::metadata(entry.path()).ok().filter(|found| !found.is_dir())?;
            Some((entry.file_name().into_string().ok()?, found))
        };
        let files = fs::read_dir(&self.dir)
            .and_then(|entries| entries.filter_map(|entry| entry.map(file).transpose()).collect());
        files.map_err(|cause: io::Error| {
            PluginError::other(format!("dir {:?} cannot be listed: {cause}", self.dir))
                .caused_by(cause)
        })
    }
}

impl DevicePlugin for FsDevice {
    fn fingerprint(&self) -> Result<Vec<DeviceGroup>, PluginError> {
        let device = |(name, file): (String, Metadata)| {
            if format!("-{}", permissions(&file)) == self.unhealthy_perm {
                Device::unhealthy(
                    name,
                    format!("Device has bad permissions {:?}", self.unhealthy_perm),
                )
            } else {
                Device::healthy(name)
            }
        };
        let group = DeviceGroup::new(VENDOR, KIND, NAME, self.list()?.into_iter().map(device));
        Ok(if group.devices.is_empty() { Vec::new() } else { vec![group] })
    }

    fn reserve(&self, ids: &[String]) -> Result<Reservation, PluginError> {
        if ids.is_empty() {
            return Err(PluginError::invalid("no device ids given"));
        }
        let files = self.list()?;
        let mount = |id: &String| {
            if !files.contains_key(id) {
                return Err(PluginError::invalid(format!("unknown device {id:?}")));
            }
            Ok(Mount::new(self.dir.join(id).to_string_lossy(), format!("/tmp/task-mounts/{id}")))
        };
        Ok(Reservation {
            mounts: ids.iter().map(mount).collect::<Result<_, _>>()?,
            ..Reservation::default()
        })
    }

    fn stats(&self) -> Result<Vec<DeviceGroupStats>, PluginError> {
        let devices = self.list()?.into_iter().map(|(name, file)| (name, measure(&file)));
        let group = DeviceGroupStats::new(VENDOR, KIND, NAME, devices);
        Ok(if group.devices.is_empty() { Vec::new() } else { vec![group] })
    }

    fn refresh(&self) -> Refresh {
        Refresh::every(self.period)
    }
}

fn measure(file: &Metadata) -> DeviceStats {
    let bytes = i64::try_from(file.len()).unwrap_or(i64::MAX);
    let size = Stat::new(StatValue::Int(bytes, None), "bytes", "Size of the file");
    let text = |value, description| Stat::new(StatValue::String(value), "", description);
    let kind = match file.file_type() {
        kind if kind.is_char_device() => "Dc",
        kind if kind.is_block_device() => "D",
        kind if kind.is_fifo() => "p",
        kind if kind.is_socket() => "S",
        _ => "-",
    };
    DeviceStats::new(size.clone())
        .stat("size", size)
        .stat(
            "modify_time",
            text(file.modified().map(format_time).unwrap_or_default(), "Time of the last change"),
        )
        .stat("mode", text(format!("{kind}{}", permissions(file)), "Type and permissions"))
}

/// The nine permission bits, as `rwxr-xr--`.
fn permissions(file: &Metadata) -> String {
    let letter = |(place, letter): (usize, char)| {
        if file.mode() & (0o400 >> place) != 0 { letter } else { '-' }
    };
    "rwxrwxrwx".chars().enumerate().map(letter).collect()
}
