//! Why a plugin cannot be had.

use crate::plugin::PluginError;

/// Why a driver cannot be dispensed, or devices cannot be reserved.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)] // Each message documents its variant.
pub enum DispenseError {
    #[error("no driver is named {name:?}: the drivers are {known:?}")]
    #[non_exhaustive]
    DriverNotFound { name: String, known: Vec<String> },
    #[error("the driver {name:?} is excluded: see driver.allowlist and driver.denylist")]
    #[non_exhaustive]
    DriverDenied { name: String },
    #[error("no device group is named {group:?}: the groups are {known:?}")]
    #[non_exhaustive]
    GroupNotFound { group: String, known: Vec<String> },
    #[error("the group {group:?} has no device {id:?}")]
    #[non_exhaustive]
    DeviceNotFound { group: String, id: String },
    #[error("plugin {plugin:?} is not running: {reason}")]
    #[non_exhaustive]
    NotRunning { plugin: String, reason: String },
    #[error("plugin {plugin:?}: {source}")]
    #[non_exhaustive]
    Plugin { plugin: String, source: PluginError },
}
