//! The JSON form of a task, and of what it is using.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{ExitResult, ResourceUsage, TaskStats, format_time};
use crate::task::{LifecycleHook, Phase, TaskInfo};

/// `HOST:PORT`, with an IPv6 address in brackets.
pub fn host_and_port(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TaskView {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    #[serde(rename = "JobID")]
    pub job: String,
    pub group: String,
    #[serde(rename = "AllocID")]
    pub alloc_id: String,
    pub driver: String,
    pub leader: bool,
    /// A main task has none.
    pub lifecycle: Option<LifecycleView>,
    pub state: TaskState,
    pub restarts: u32,
    #[serde(flatten)]
    pub exit: ExitView,
    pub dir: String,
    /// The address that its driver gave it, if any.
    pub address: Option<String>,
    /// The host's address and port, by label.
    pub ports: BTreeMap<String, String>,
    /// Ids, by group.
    pub devices: BTreeMap<String, Vec<String>>,
    pub created_at: String,
    pub started_at: Option<String>,
    pub finished_at: Option<String>,
    pub events: Vec<EventView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    Pending,
    Running,
    Stopping,
    Complete,
    Failed,
    Stopped,
}

impl From<Phase> for TaskState {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Pending => Self::Pending,
            Phase::Running => Self::Running,
            Phase::Stopping => Self::Stopping,
            Phase::Complete => Self::Complete,
            Phase::Failed => Self::Failed,
            Phase::Stopped => Self::Stopped,
        }
    }
}

impl std::fmt::Display for TaskState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct LifecycleView {
    pub hook: LifecycleHook,
    pub sidecar: bool,
}

/// How a task or a command ended. One that has not has no code.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExitView {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    #[serde(rename = "OOMKilled")]
    pub oom_killed: bool,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct EventView {
    /// An agent of the release before sends none.
    #[serde(rename = "Type", default)]
    pub kind: String,
    pub time: String,
    pub message: String,
}

impl ExitView {
    pub(super) fn of_task(exit: Option<ExitResult>, error: Option<String>) -> Self {
        let exit = exit.map(Self::from).unwrap_or_default();
        Self { error: error.or(exit.error), ..exit }
    }
}

impl From<ExitResult> for ExitView {
    fn from(ExitResult { exit_code, signal, oom_killed, error }: ExitResult) -> Self {
        let signal = Some(signal).filter(|&signal| signal != 0);
        Self { exit_code: Some(exit_code), signal, oom_killed, error }
    }
}

impl From<TaskInfo> for TaskView {
    fn from(info: TaskInfo) -> Self {
        let ports = info.ports.into_iter();
        let events = info.messages.into_iter().map(|it| EventView {
            kind: it.kind.to_string(),
            time: format_time(it.time),
            message: it.text,
        });
        Self {
            id: info.id,
            name: info.name,
            job: info.job_id,
            group: info.group,
            alloc_id: info.alloc_id,
            driver: info.driver,
            leader: info.leader,
            lifecycle: info
                .lifecycle
                .map(|it| LifecycleView { hook: it.hook, sidecar: it.sidecar }),
            state: info.phase.into(),
            restarts: info.restarts,
            exit: ExitView::of_task(info.exit, info.error),
            dir: info.dir.display().to_string(),
            address: info.network.map(|it| it.address).filter(|address| !address.is_empty()),
            ports: ports.map(|it| (it.label, host_and_port(&it.host_ip, it.value))).collect(),
            devices: info.devices,
            created_at: format_time(info.created_at),
            started_at: info.started_at.map(format_time),
            finished_at: info.finished_at.map(format_time),
            events: events.collect(),
        }
    }
}

/// With the field names of Nomad's task statistics. What was not measured is null.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct StatsView {
    pub timestamp: String,
    pub resource_usage: UsageView,
    pub pids: BTreeMap<String, UsageView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct UsageView {
    pub cpu_stats: CpuView,
    pub memory_stats: MemoryView,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CpuView {
    pub percent: Option<f64>,
    pub system_mode: Option<f64>,
    pub user_mode: Option<f64>,
    pub total_ticks: Option<f64>,
    pub throttled_periods: Option<u64>,
    pub throttled_time: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct MemoryView {
    #[serde(rename = "RSS")]
    pub rss: Option<u64>,
    pub cache: Option<u64>,
    pub swap: Option<u64>,
    pub usage: Option<u64>,
    pub max_usage: Option<u64>,
    pub kernel_usage: Option<u64>,
    pub kernel_max_usage: Option<u64>,
}

impl From<TaskStats> for StatsView {
    fn from(stats: TaskStats) -> Self {
        Self {
            timestamp: format_time(stats.time),
            resource_usage: stats.total.into(),
            pids: stats.by_pid.into_iter().map(|(pid, usage)| (pid, usage.into())).collect(),
        }
    }
}

impl From<ResourceUsage> for UsageView {
    fn from(ResourceUsage { cpu, memory }: ResourceUsage) -> Self {
        Self {
            cpu_stats: CpuView {
                percent: cpu.percent,
                system_mode: cpu.system_mode,
                user_mode: cpu.user_mode,
                total_ticks: cpu.total_ticks,
                throttled_periods: cpu.throttled_periods,
                throttled_time: cpu.throttled_time,
            },
            memory_stats: MemoryView {
                rss: memory.rss,
                cache: memory.cache,
                swap: memory.swap,
                usage: memory.usage,
                max_usage: memory.max_usage,
                kernel_usage: memory.kernel_usage,
                kernel_max_usage: memory.kernel_max_usage,
            },
        }
    }
}
