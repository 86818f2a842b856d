//! An allocation as the servers send it.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::rpc::Message;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Fetched {
    #[serde(rename = "ID")]
    pub(super) id: String,
    /// `JOB.GROUP[INDEX]`.
    pub(super) name: String,
    pub(super) task_group: String,
    pub(super) job: Option<Message>,
    pub(super) allocated_resources: Resources,
    pub(super) desired_status: String,
    pub(super) desired_transition: Transition,
    pub(super) client_status: String,
    alloc_states: Vec<PastState>,
    pub(super) previous_allocation: String,
    pub(super) preempted_allocations: Vec<String>,
    #[serde(rename = "DeploymentID")]
    pub(super) deployment_id: String,
    pub(super) deployment_status: DeploymentStatus,
    pub(super) signed_identities: BTreeMap<String, String>,
    pub(super) create_index: u64,
    pub(super) alloc_modify_index: u64,
    /// It comes with the list, and not with the allocation.
    #[serde(skip)]
    pub(super) migrate_token: Option<String>,
    /// The limit on a reply that has kept it from being read.
    #[serde(skip)]
    pub(super) passed_limit: Option<String>,
}

/// Whether a client status says that an allocation has ended, or has been given up.
pub(super) fn has_ended(client_status: &str) -> bool {
    matches!(client_status, "complete" | "failed" | "lost")
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct PastState {
    value: String,
}

impl Fetched {
    /// Stands for an allocation that no reply can hold.
    pub(super) fn over_limit(id: &str, alloc_modify_index: u64, limit: String) -> Self {
        Self { id: id.into(), alloc_modify_index, passed_limit: Some(limit), ..Self::default() }
    }

    /// Its status may not show the last, since the node reports as soon as it is back.
    pub(super) fn disconnections(&self) -> usize {
        self.alloc_states.iter().filter(|state| state.value == "unknown").count()
    }

    pub(super) fn is_wanted(&self) -> bool {
        !matches!(&*self.desired_status, "stop" | "evict") && !has_ended(&self.client_status)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Transition {
    pub(super) no_shutdown_delay: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct DeploymentStatus {
    pub(super) canary: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Resources {
    pub(super) tasks: BTreeMap<String, TaskResources>,
    pub(super) shared: SharedResources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct SharedResources {
    pub(super) ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Port {
    pub(super) label: String,
    pub(super) value: u16,
    pub(super) to: i32,
    #[serde(rename = "HostIP")]
    pub(super) host_ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct TaskResources {
    pub(super) cpu: Cpu,
    pub(super) memory: Memory,
    pub(super) networks: Vec<TaskNetwork>,
    pub(super) devices: Vec<Devices>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Cpu {
    pub(super) reserved_cores: Vec<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Memory {
    #[serde(rename = "MemoryMaxMB")]
    pub(super) max_mb: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct TaskNetwork {
    #[serde(rename = "IP")]
    pub(super) ip: String,
    pub(super) reserved_ports: Vec<Port>,
    pub(super) dynamic_ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Devices {
    pub(super) vendor: String,
    #[serde(rename = "Type")]
    pub(super) kind: String,
    pub(super) name: String,
    #[serde(rename = "DeviceIDs")]
    pub(super) ids: Vec<String>,
}
