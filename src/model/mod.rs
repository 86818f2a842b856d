//! Plain data: what plugins report, and the node that it is merged into.

#[cfg(feature = "jobs")]
mod artifact;
mod attribute;
#[cfg(feature = "host")]
mod cidr;
#[cfg(feature = "host")]
mod client;
#[cfg(feature = "host")]
mod consul;
#[cfg(feature = "host")]
mod counters;
#[cfg(feature = "host")]
mod csi;
mod device;
mod driver;
mod driver_task;
#[cfg(feature = "host")]
mod entry_map;
mod event;
#[cfg(feature = "tasks")]
pub(crate) mod glob;
#[cfg(feature = "host")]
mod id_set;
mod machine;
#[cfg(feature = "host")]
pub(crate) mod msgpack;
#[cfg(feature = "host")]
mod node;
mod null;
mod plugin;
mod process;
#[cfg(feature = "host")]
mod retry;
#[cfg(feature = "tasks")]
mod service;
#[cfg(feature = "host")]
pub(crate) mod sort;
mod stats;
mod text;
mod time;
#[cfg(feature = "host")]
mod tls;
#[cfg(feature = "host")]
mod vault;

#[cfg(feature = "jobs")]
pub(crate) use artifact::ArtifactSettings;
pub use attribute::{Attribute, Unit, UnknownUnit};
#[cfg(feature = "host")]
pub(crate) use counters::Tally;
#[cfg(feature = "host")]
pub use counters::{Counters, Gaps, PluginCounters};
#[cfg(feature = "host")]
pub use csi::{CsiCapability, CsiControllerInfo, CsiInfo, CsiKind, CsiNodeInfo};
pub use device::{Device, DeviceGroup, DeviceNode, Mount, Reservation};
pub use driver::{DriverFingerprint, DriverHealth, TaskEvent};
pub use driver_task::*;
#[cfg(feature = "host")]
pub(crate) use entry_map::EntryMap;
pub use machine::{Core, Topology};
#[cfg(feature = "host")]
pub use node::Node;
#[cfg(feature = "host")]
pub(crate) use node::{Entry, Reported};
pub(crate) use null::null_as_default;
pub use plugin::{PluginInfo, PluginKind};
pub(crate) use process::ProcessId;
#[cfg(feature = "tasks")]
pub use service::{CheckResult, CheckStatus, ServiceRegistration};
pub use stats::{DeviceGroupStats, DeviceStats, Stat, StatObject, StatValue};
#[cfg(feature = "host")]
pub(crate) use text::check_name;
pub use text::printable;
pub(crate) use text::shorten;
pub use time::{DurationError, format_duration, format_time, parse_duration};
#[cfg(feature = "host")]
pub use tls::TlsConfig;
#[cfg(feature = "host")]
pub(crate) use {
    cidr::Cidr,
    client::{ClientSettings, HostNetwork, StaticVolume},
    consul::ConsulSettings,
    event::DeviceHealthChange,
    id_set::IdSet,
    retry::RetrySettings,
    vault::VaultSettings,
};
#[cfg(feature = "host")]
pub use {
    driver::DriverInfo,
    event::{NodeEvent, NodeEventKind},
    plugin::{PluginState, PluginStatus},
};
