//! What a task may use.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::null_as_default;

/// What a task may use. Zero means that nothing was asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Resources {
    /// The job's `cpu`, in MHz.
    pub cpu_mhz: i64,
    /// The job's `memory`, in MiB.
    pub memory_mb: i64,
    /// The job's `memory_max`, in MiB. Where it is larger, `memory_mb` is only a soft limit. At
    /// -1 there is no hard limit.
    pub memory_max_mb: i64,
    /// Ports in their old form, which a driver's `port_map` reads.
    pub networks: Vec<NetworkResource>,
    /// The group's ports.
    pub ports: Vec<PortMapping>,
    /// The same limits, as cgroups take them.
    pub linux: LinuxResources,
}

impl Resources {
    /// A job's `cpu`, `memory` and `memory_max`, with the Linux limits that follow from them on
    /// a node of `node_mhz`.
    pub fn new(cpu_mhz: i64, memory_mb: i64, memory_max_mb: i64, node_mhz: u64) -> Self {
        let linux = LinuxResources {
            cpu_shares: cpu_mhz,
            memory_limit_bytes: memory_mb.max(memory_max_mb).saturating_mul(1 << 20),
            percent_ticks: cpu_mhz as f64 / node_mhz.max(1) as f64,
            ..LinuxResources::default()
        };
        Self { cpu_mhz, memory_mb, memory_max_mb, linux, ..Self::default() }
    }
}

/// A task's limits, as cgroups take them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LinuxResources {
    /// The period of `cpu_quota`, in microseconds.
    pub cpu_period: i64,
    /// Processor time for each period, in microseconds.
    pub cpu_quota: i64,
    /// Its weight against other tasks.
    pub cpu_shares: i64,
    /// The memory at which it is killed.
    pub memory_limit_bytes: i64,
    /// How readily the kernel kills it when the machine is out of memory.
    pub oom_score_adj: i64,
    /// The cores that it may use, such as `0-3`.
    pub cpuset_cpus: String,
    /// The full path of the cgroup that the host has made for it, if any.
    pub cpuset_cgroup: String,
    /// Its part of the node's compute, from 0 to 1.
    // A plugin may send a NaN.
    #[serde(deserialize_with = "null_as_default")]
    pub percent_ticks: f64,
}

/// A host interface, and a task's ports on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NetworkResource {
    /// The interface's name.
    pub device: String,
    /// Its network.
    pub cidr: String,
    /// Its address.
    pub ip: String,
    /// The bandwidth asked for.
    pub mbits: i32,
    /// The labels and numbers of the ports that the job chose.
    pub reserved_ports: Vec<(String, i32)>,
    /// The labels and numbers of the ports that the host chose.
    pub dynamic_ports: Vec<(String, i32)>,
}

/// One of a group's ports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PortMapping {
    /// Its name in the job.
    pub label: String,
    /// Its number on the host.
    pub value: i32,
    /// Its number inside the task. Zero or less means the same.
    pub to: i32,
    /// The host's address.
    pub host_ip: String,
}

/// A change to a running task. `None` leaves a setting as it is.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TaskUpdate {
    /// The time that it gets to stop. The host keeps this and passes it to each `kill`, so it
    /// matters only to a driver whose runtime holds a copy.
    pub kill_timeout: Option<Duration>,
    /// Its CPU and memory limits, in full.
    pub resources: Option<Resources>,
}
