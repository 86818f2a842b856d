//! What a caller is told about a task.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::alloc::{AllocEntry, Halt, Outcome, Stage, TaskMessage};
use crate::job::{Lifecycle, ResourceRequest};
use crate::model::{ExitResult, PortMapping, TaskNetwork};

/// Where a task is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// It is being prepared or started, or waits for a restart.
    Pending,
    /// It runs.
    Running,
    /// It has been asked to stop, or has ended and is being cleaned up.
    Stopping,
    /// It was meant to end, and ended well.
    Complete,
    /// It could not start, or ended and may not be restarted.
    Failed,
    /// It was asked to stop, and has.
    Stopped,
}

impl Phase {
    /// Whether the task has ended for good, and holds nothing but its directory.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Complete | Self::Failed | Self::Stopped)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Complete => "complete",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
        })
    }
}

/// A task as it is at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskInfo {
    /// A UUID, which restarts do not change.
    pub id: String,
    /// Its name in its group.
    pub name: String,
    /// Its job's id.
    pub job_id: String,
    /// Its group's name.
    pub group: String,
    /// The id of its copy of the group: `NOMAD_ALLOC_ID`.
    pub alloc_id: String,
    /// Its driver's name.
    pub driver: String,
    /// Whether it leads its group.
    pub leader: bool,
    /// When it runs, unless it is a main task.
    pub lifecycle: Option<Lifecycle>,
    /// Where it is in its life.
    pub phase: Phase,
    /// Whether it is pending because its turn in its group's lifecycle has not come.
    pub is_waiting: bool,
    /// Whether it is pending because a run or a start has failed, and is to be tried again.
    pub awaits_retry: bool,
    /// What the node lacks, if it is pending because it waits for a device.
    pub waits_for_device: Option<String>,
    /// How often it has been restarted.
    pub restarts: u32,
    /// How its last run ended, unless that one is running, never started or was lost.
    pub exit: Option<ExitResult>,
    /// Why it failed, or why its last run has no exit result.
    pub error: Option<String>,
    /// Its own directory on the host.
    pub dir: PathBuf,
    /// Its group's ports.
    pub ports: Vec<PortMapping>,
    /// Where its driver says that it can be reached.
    pub network: Option<TaskNetwork>,
    /// The ids of its devices, by group.
    pub devices: BTreeMap<String, Vec<String>>,
    /// What it may use.
    pub resources: ResourceRequest,
    /// When its allocation was placed.
    pub created_at: SystemTime,
    /// When its last run started.
    pub started_at: Option<SystemTime>,
    /// When it finished.
    pub finished_at: Option<SystemTime>,
    /// The last 32 things that its driver and the host had to say, oldest first.
    pub messages: Vec<TaskMessage>,
    /// The same, and between them the last 32 routine events, such as each start and exit.
    pub events: Vec<TaskMessage>,
}

impl TaskInfo {
    pub(super) fn of(alloc: &AllocEntry, index: usize) -> Self {
        let (task, events) = alloc.snapshot_with_events(index);
        let (spec, record) = (task.spec(), &task.record);
        let is_to_stop =
            task.alloc.stopped_tasks.contains(&index) || record.halt >= Some(Halt::Shutdown);
        let phase = match record.stage {
            Stage::Finished(Outcome::Complete) => Phase::Complete,
            Stage::Finished(Outcome::Failed) => Phase::Failed,
            Stage::Finished(Outcome::Stopped) => Phase::Stopped,
            Stage::Ending(_) => Phase::Stopping,
            _ if is_to_stop => Phase::Stopping,
            Stage::Running | Stage::Exited => Phase::Running,
            Stage::Waiting | Stage::Due(_) | Stage::Starting => Phase::Pending,
        };
        let group = &task.alloc.spec.group;
        let (shared_ports, mut own_ports) = task.ports_by_owner();
        Self {
            id: task.assigned().task_id.clone(),
            name: spec.name.clone(),
            job_id: task.alloc.spec.job.id.id.clone(),
            group: group.name.clone(),
            alloc_id: alloc.id.clone(),
            driver: spec.driver.clone(),
            leader: spec.leader,
            lifecycle: spec.lifecycle,
            phase,
            is_waiting: record.stage == Stage::Waiting
                && group.tasks.iter().any(|it| it.lifecycle.is_some()),
            awaits_retry: matches!(record.stage, Stage::Due(time) if time > SystemTime::UNIX_EPOCH),
            waits_for_device: task.waits_for_device().cloned(),
            restarts: record.restarts,
            exit: record.exit.clone(),
            error: record.error.clone(),
            dir: task.dir(),
            ports: [shared_ports, own_ports.swap_remove(task.index)].concat(),
            network: record.network.clone(),
            devices: task.devices().clone(),
            resources: task.request().clone(),
            created_at: task.alloc.created_at,
            started_at: record.started_at,
            finished_at: record.finished_at,
            messages: events.iter().filter(|event| !event.kind.is_routine()).cloned().collect(),
            events,
        }
    }
}
