//! Why a host cannot start or reload.

use std::path::PathBuf;

use crate::schema::ConfigError;
use crate::store::StoreError;

/// Why a host cannot start or reload. A plugin that fails is not among the reasons.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    /// Plugins, or their schemas, refuse these configs.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Config(Vec<ConfigError>),
    /// A setting of the host's own cannot be used, such as a limit or the plugin directory.
    #[error(transparent)]
    Setting(ConfigError),
    /// Another host has the data directory.
    #[error("the data directory {path:?} is in use by {}: stop that host, or use another directory",
        holder.map_or("another process".into(), |pid| format!("process {pid}")))]
    #[non_exhaustive]
    Locked {
        /// The data directory.
        path: PathBuf,
        /// The other host's pid.
        holder: Option<u32>,
    },
    /// The state, or the runtime directory, cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// See [`HostBuilder::interrupt_on`](super::HostBuilder::interrupt_on).
    #[error("the host was interrupted while it loaded its plugins")]
    Interrupted,
    /// The host has been shut down or detached.
    #[error("the host has ended")]
    HostEnded,
    /// The system has no thread or descriptor to spare.
    #[error("a thread cannot be started ({0}): raise the limits on processes and open files")]
    Thread(#[source] std::io::Error),
}

impl From<ConfigError> for HostError {
    fn from(error: ConfigError) -> Self {
        Self::Config(vec![error])
    }
}
