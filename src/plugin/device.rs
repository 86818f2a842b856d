//! The device plugin's trait.

use super::{PluginError, Refresh};
use crate::model::{DeviceGroup, DeviceGroupStats, Reservation};

/// Finds devices, measures them, and says what a task needs to use them.
pub trait DevicePlugin: Send + Sync {
    /// Every device that is there now. Only a change is reported.
    ///
    /// [`PluginError::disabled`] stops the plugin. After any other error hostler constructs it
    /// again, and Nomad gives it up.
    fn fingerprint(&self) -> Result<Vec<DeviceGroup>, PluginError>;

    /// What a task needs to use the devices `ids`.
    fn reserve(&self, ids: &[String]) -> Result<Reservation, PluginError>;

    /// The devices' statistics. The host says how often to ask. By default there are none.
    fn stats(&self) -> Result<Vec<DeviceGroupStats>, PluginError> {
        Ok(Vec::new())
    }

    /// When to fingerprint again. By default, every 30 seconds.
    fn refresh(&self) -> Refresh {
        Refresh::default()
    }
}

/// A Rust plugin's fingerprint as a host would take it off the wire: valid, and sorted.
pub(crate) fn checked_groups(
    mut groups: Vec<DeviceGroup>,
) -> Result<Vec<DeviceGroup>, PluginError> {
    groups.iter().try_for_each(DeviceGroup::validate).map_err(PluginError::other)?;
    DeviceGroup::sort(&mut groups);
    Ok(groups)
}
