//! Access to a host's drivers and devices.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::batcher::Feed;
use crate::loader::Timing;
use crate::model::{DeviceGroup, DeviceGroupStats, Node, Reservation};
use crate::plugin::Driver;
use crate::plugin_manager::{DispenseError, Registry};

/// A host's drivers. It may be cloned and sent to other threads.
#[derive(Clone)]
pub struct Drivers {
    pub(crate) registry: Arc<Registry>,
    pub(super) timeout: Duration,
}

impl Drivers {
    /// The running instance of a driver.
    ///
    /// During a start or a restart this waits, for at most [`Timing::call`]; it launches nothing.
    /// Once that instance has died its calls fail as
    /// [unavailable](crate::plugin::ErrorKind::Unavailable): dispense the driver again.
    ///
    /// For a driver in another process:
    ///
    /// - `prestart` and `cleanup` do nothing, since that work is inside `start` and `destroy`.
    /// - `start`, `wait`, `watch_stats` and streaming exec have no deadline, but can be cancelled. A
    ///   task that starts after its cancellation is destroyed.
    /// - Other calls have [`Timing::call`], plus the timeout of `kill` and `exec`, a minute for a
    ///   forced `destroy`, and five minutes for `create_network`.
    /// - An error beside the exit code 0 is an error of `wait`. Go drivers send that for a lost task.
    pub fn dispense(&self, name: &str) -> Result<Arc<dyn Driver>, DispenseError> {
        self.registry.driver(name, self.timeout)
    }
}

/// A host's devices. It may be cloned and sent to other threads.
#[derive(Clone)]
pub struct Devices {
    pub(super) registry: Arc<Registry>,
    pub(crate) feed: Arc<Feed>,
    pub(super) timing: Timing,
    /// What knows which devices are held.
    #[cfg(feature = "tasks")]
    pub(super) allocs: std::sync::Weak<crate::alloc::Shared>,
}

impl Devices {
    /// What a task needs to use the devices `ids` of `group`, which is `VENDOR/TYPE/NAME`.
    ///
    /// Devices that nobody has reported yet are waited for until the first batch is out. The
    /// host keeps no account of reservations made this way: a lease keeps a device from tasks.
    pub fn reserve(
        &self,
        group: &str,
        ids: &[impl AsRef<str>],
    ) -> Result<Reservation, DispenseError> {
        let ids: Vec<_> = ids.iter().map(|id| id.as_ref().to_owned()).collect();
        let node =
            self.feed.preview(self.timing.first_batch, |node| owner(node, group, &ids).is_ok());
        self.registry.reserve(owner(&node, group, &ids)?, &ids, self.timing.call)
    }

    /// The latest statistics of every group.
    pub fn stats(&self) -> Vec<DeviceGroupStats> {
        self.stats_within(Duration::ZERO)
    }

    /// The same, after waiting for at most `timeout` for each plugin with devices to send its first.
    pub fn stats_within(&self, timeout: Duration) -> Vec<DeviceGroupStats> {
        let node = self.feed.node();
        let with_devices = node.each_group().filter(|(_, group)| !group.devices.is_empty());
        self.registry.stats(
            &with_devices.map(|(plugin, _)| plugin.name.as_str()).collect::<Vec<_>>(),
            timeout,
        )
    }
}

/// The plugin that has all of `ids` in `group`. Two plugins may report one group.
fn owner<'a>(node: &'a Node, group: &str, ids: &[String]) -> Result<&'a str, DispenseError> {
    let mut missing = None;
    for (plugin, found) in node.each_group().filter(|(_, found)| found.id() == group) {
        match ids
            .iter()
            .find(|id| found.devices.binary_search_by(|device| device.id.cmp(id)).is_err())
        {
            Some(id) => missing = Some(id.clone()),
            None => return Ok(&plugin.name),
        }
    }
    let group = group.to_owned();
    Err(match missing {
        Some(id) => DispenseError::DeviceNotFound { group, id },
        None => DispenseError::GroupNotFound {
            group,
            known: node.devices().into_iter().take(20).map(DeviceGroup::id).collect(),
        },
    })
}

impl fmt::Debug for Drivers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Drivers").finish_non_exhaustive()
    }
}

impl fmt::Debug for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Devices").finish_non_exhaustive()
    }
}
