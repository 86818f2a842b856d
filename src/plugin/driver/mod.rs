//! The task driver's trait.

mod guarded;

pub(crate) use guarded::GuardedDriver;

use super::{PluginError, Refresh};
use crate::model::DriverFingerprint;

/// Runs tasks.
pub trait Driver: Send + Sync {
    /// Whether it can run tasks now, and its attributes. Only a change is reported.
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError>;

    /// When to fingerprint again. By default, every 30 seconds.
    fn refresh(&self) -> Refresh {
        Refresh::default()
    }

    /// Starts its background work, once the host has chosen to use it.
    ///
    /// The host calls this, before the first fingerprint.
    fn init(&self) -> Result<(), PluginError> {
        Ok(())
    }

    /// Ends its background work. Its tasks go on.
    ///
    /// The host calls this when it stops the driver.
    fn shutdown(&self) -> Result<(), PluginError> {
        Ok(())
    }
}
