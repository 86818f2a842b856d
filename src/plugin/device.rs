//! The device plugin's trait.

use super::{PluginError, Refresh};
use crate::model::{DeviceGroup, DeviceGroupStats, Reservation};

/// Finds devices, measures them, and says what a task needs to use them.
///
/// Any method may be called from several threads at once. [`Plugin::device`](super::Plugin::device)
/// gives it a name and a config.
///
/// ```
/// use hostler::model::{Device, DeviceGroup, Reservation};
/// use hostler::plugin::{DevicePlugin, Plugin, PluginError};
/// use hostler::schema::{Spec, Type};
///
/// #[derive(serde::Deserialize)]
/// struct Seats {
///     count: u32,
/// }
///
/// impl DevicePlugin for Seats {
///     fn fingerprint(&self) -> Result<Vec<DeviceGroup>, PluginError> {
///         let seats = (0..self.count).map(|number| Device::healthy(number.to_string()));
///         Ok(vec![DeviceGroup::new("acme", "licence", "solver", seats)])
///     }
///
///     fn reserve(&self, ids: &[String]) -> Result<Reservation, PluginError> {
///         let mut reservation = Reservation::default();
///         reservation.env.insert("SEATS".into(), ids.join(","));
///         Ok(reservation)
///     }
/// }
///
/// let plugin = Plugin::device("seats", "1.0.0", |seats: Seats, _| Ok(seats))
///     .schema(Spec::object([("count", Spec::attr(Type::Number).default(2))]));
/// assert!(plugin.mismatches().is_empty());
///
/// // Give it to `hostler::serve`, or run it in this process:
/// # #[cfg(feature = "host")] {
/// let host = hostler::Host::builder().without_builtins().plugin(plugin).start()?;
/// assert_eq!(host.devices().reserve("acme/licence/solver", &["1"])?.env["SEATS"], "1");
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
