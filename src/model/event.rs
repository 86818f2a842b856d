//! Node events.

use std::collections::BTreeMap;
use std::time::SystemTime;

/// A change in the health of a part of the node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeEvent {
    /// `Driver`, `Device` or `CSI`.
    pub subsystem: &'static str,
    /// The new health description.
    pub message: String,
    /// What it is about: `driver`; or `plugin`, with `group` and `device` for a single device, and
    /// with `type` for a storage plugin.
    pub details: BTreeMap<&'static str, String>,
    /// When the host learned of it.
    pub time: SystemTime,
}
