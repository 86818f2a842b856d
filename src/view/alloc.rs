//! The JSON form of allocations, with the names of Nomad's API.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::deployment::DeploymentStatusView;
use super::task::ExitView;
use super::time::nanoseconds;
use crate::model::format_time;
use crate::task::{AllocInfo, Phase, TaskInfo};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AllocView {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub job_version: Option<u64>,
    pub task_group: String,
    /// `run` or `stop`.
    pub desired_status: String,
    pub client_status: String,
    pub task_states: BTreeMap<String, TaskStateView>,
    #[serde(default)]
    pub checks: Vec<super::service::CheckJson>,
    pub allocated_resources: AllocatedView,
    #[serde(default)]
    pub network_status: Option<NetworkStatusView>,
    #[serde(rename = "DeploymentID", default)]
    pub deployment_id: String,
    pub deployment_status: Option<DeploymentStatusView>,
    pub previous_allocation: String,
    pub reschedule_time: Option<u64>,
    pub dir: String,
    pub create_time: u64,
    pub modify_time: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NetworkStatusView {
    pub interface_name: String,
    pub address: String,
    #[serde(rename = "AddressIPv6")]
    pub address_ipv6: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TaskStateView {
    /// What `hostler task` knows it by.
    #[serde(rename = "ID")]
    pub id: String,
    pub driver: String,
    /// `pending`, `running` or `dead`.
    pub state: String,
    pub failed: bool,
    pub restarts: u32,
    #[serde(flatten)]
    pub exit: ExitView,
    pub started_at: Option<String>,
    pub finished_at: Option<String>,
    pub events: Vec<TaskEventView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TaskEventView {
    #[serde(rename = "Type")]
    pub kind: String,
    pub time: u64,
    pub display_message: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AllocatedView {
    pub tasks: BTreeMap<String, TaskResourcesView>,
    pub shared: SharedResourcesView,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TaskResourcesView {
    pub cpu: AllocatedCpuView,
    pub memory: AllocatedMemoryView,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AllocatedCpuView {
    pub cpu_shares: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AllocatedMemoryView {
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u32,
    #[serde(rename = "MemoryMaxMB")]
    pub memory_max_mb: i64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SharedResourcesView {
    pub ports: Vec<PortView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PortView {
    pub label: String,
    pub value: i32,
    pub to: i32,
    #[serde(rename = "HostIP")]
    pub host_ip: String,
}

impl From<AllocInfo> for AllocView {
    fn from(alloc: AllocInfo) -> Self {
        let deployment_status = DeploymentStatusView::of(&alloc);
        let events = alloc.tasks.iter().filter_map(|task| task.events.last());
        let modified = events.map(|event| event.time).chain(alloc.finished_at).max();
        let resources = |TaskInfo { name, resources, .. }: &TaskInfo| {
            let memory = AllocatedMemoryView {
                memory_mb: resources.memory_mb,
                memory_max_mb: resources.memory_max(),
            };
            let cpu = AllocatedCpuView { cpu_shares: resources.cpu_mhz };
            (name.clone(), TaskResourcesView { cpu, memory })
        };
        let ports = alloc.ports.into_iter().map(|port| PortView {
            label: port.label,
            value: port.value,
            to: port.to,
            host_ip: port.host_ip,
        });
        Self {
            checks: alloc.checks.iter().map(Into::into).collect(),
            id: alloc.id,
            name: alloc.name,
            namespace: alloc.job.namespace,
            job_id: alloc.job.id,
            job_version: alloc.job_version,
            task_group: alloc.group,
            desired_status: if alloc.stop_requested { "stop" } else { "run" }.into(),
            client_status: alloc.phase.to_string(),
            allocated_resources: AllocatedView {
                tasks: alloc.tasks.iter().map(resources).collect(),
                shared: SharedResourcesView { ports: ports.collect() },
            },
            network_status: alloc.network.map(|network| NetworkStatusView {
                interface_name: network.interface,
                address: network.address,
                address_ipv6: network.address_ipv6,
            }),
            task_states: alloc.tasks.into_iter().map(|it| (it.name.clone(), it.into())).collect(),
            deployment_id: alloc.deployment_id.unwrap_or_default(),
            deployment_status,
            previous_allocation: alloc.previous.unwrap_or_default(),
            reschedule_time: alloc.reschedule_at.map(nanoseconds),
            dir: alloc.dir.display().to_string(),
            create_time: nanoseconds(alloc.created_at),
            modify_time: nanoseconds(modified.unwrap_or(alloc.created_at)),
        }
    }
}

impl From<TaskInfo> for TaskStateView {
    fn from(task: TaskInfo) -> Self {
        let state = match task.phase {
            Phase::Pending => "pending",
            Phase::Running | Phase::Stopping => "running",
            Phase::Complete | Phase::Failed | Phase::Stopped => "dead",
        };
        let events = task.events.into_iter().map(|event| TaskEventView {
            kind: event.kind.to_string(),
            time: nanoseconds(event.time),
            display_message: event.text,
        });
        Self {
            id: task.id,
            driver: task.driver,
            state: state.into(),
            failed: task.phase == Phase::Failed,
            restarts: task.restarts,
            exit: ExitView::of_task(task.exit, task.error),
            started_at: task.started_at.map(format_time),
            finished_at: task.finished_at.map(format_time),
            events: events.collect(),
        }
    }
}
