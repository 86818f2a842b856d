//! What a task asks of its node: processors, memory and devices.

use serde::{Deserialize, Serialize};

use super::Port;
use crate::model::printable;

/// A task's `resources`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResourceRequest {
    /// The default is 100.
    pub cpu_mhz: u32,
    /// How many cores it has to itself. Their speed then replaces `cpu_mhz`. The default is 0.
    #[serde(default)]
    pub cores: u32,
    /// In MiB. The default is 300.
    pub memory_mb: u32,
    /// A hard limit above `memory_mb`, in MiB.
    pub memory_max_mb: Option<u32>,
    /// Whether `memory_mb` is only set aside, with no hard limit: `memory_max = -1`.
    #[serde(default)]
    pub no_memory_limit: bool,
    /// Whether `raw_exec` holds it to its memory, as the other drivers do. A job file sets this by
    /// stating `memory` or `memory_max`.
    #[serde(default)]
    pub limits_raw_exec: bool,
    /// The devices that it needs.
    pub devices: Vec<DeviceRequest>,
    /// The ports of its own `network`, the older form that a driver's `port_map` reads. They have
    /// no `to`.
    #[serde(default)]
    pub network: Option<Vec<Port>>,
}

impl Default for ResourceRequest {
    fn default() -> Self {
        Self {
            cpu_mhz: 100,
            cores: 0,
            memory_mb: 300,
            memory_max_mb: None,
            no_memory_limit: false,
            limits_raw_exec: false,
            devices: Vec::new(),
            network: None,
        }
    }
}

impl ResourceRequest {
    /// The ports of its own `network`, if it has one.
    pub(crate) fn ports(&self) -> &[Port] {
        self.network.as_deref().unwrap_or_default()
    }

    /// `memory_max` as Nomad writes it: 0 if it is not set, and -1 for no limit.
    pub(crate) fn memory_max(&self) -> i64 {
        if self.no_memory_limit { -1 } else { self.memory_max_mb.map_or(0, i64::from) }
    }
}

/// A `device` of a task's `resources`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceRequest {
    /// `TYPE`, `VENDOR/TYPE` or `VENDOR/TYPE/NAME`.
    pub name: String,
    /// How many.
    pub count: u32,
    /// What each must satisfy.
    pub constraints: Vec<Constraint>,
    /// Which of the devices that satisfy them it prefers.
    #[serde(default)]
    pub affinities: Vec<Affinity>,
}

impl DeviceRequest {
    /// Any `count` devices that match `name`.
    pub fn new(name: impl Into<String>, count: u32) -> Self {
        Self { name: name.into(), count, constraints: Vec::new(), affinities: Vec::new() }
    }
}

/// A preference for devices that meet a condition, or against them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Affinity {
    /// The condition.
    pub condition: Constraint,
    /// From -100 to 100, and not 0. A device's score is the sum of the weights that it meets.
    pub weight: i8,
}

impl Affinity {
    /// A preference of `weight` for devices that meet `condition`.
    pub fn new(condition: Constraint, weight: i8) -> Self {
        Self { condition, weight }
    }
}

/// A condition on the node or on a device, such as `${device.attr.memory} >= 2 GiB`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Constraint {
    /// The left side.
    pub attribute: String,
    /// One of Nomad's operators, such as `=`, `>=` or `set_contains`.
    pub operator: String,
    /// The right side.
    pub value: String,
}

impl Constraint {
    /// `attribute operator value`.
    pub fn new(
        attribute: impl Into<String>,
        operator: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        Self { attribute: attribute.into(), operator: operator.into(), value: value.into() }
    }
}

/// `attribute operator value`, with control characters escaped.
impl std::fmt::Display for Constraint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = format!("{} {} {}", self.attribute, self.operator, self.value);
        f.pad(&printable(text.trim()))
    }
}
