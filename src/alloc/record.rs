//! What the store keeps of an allocation and of each of its tasks.
//!
//! A field that is added here, or to the job model, needs `#[serde(default)]`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::assignment::ClusterAlloc;
use super::device_use::{DeviceIds, DeviceUse};
use super::event::EventLog;
use super::restart::Attempts;
use crate::job::{Group, Job, JobId, JobKind, ResourceRequest};
use crate::model::{CreatedResources, ExitResult, PortMapping, StoredHandle, TaskNetwork};
use crate::store::Record;
use crate::sys::isolation::cgroup::Cgroup;

/// What an allocation needs to know of its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobHeader {
    pub(crate) id: JobId,
    pub(crate) name: String,
    pub(crate) kind: JobKind,
    pub(crate) meta: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) payload: Vec<u8>,
    #[serde(default)]
    pub(crate) parent_id: Option<String>,
}

impl From<&Job> for JobHeader {
    fn from(job: &Job) -> Self {
        Self {
            id: job.into(),
            name: job.name.clone(),
            kind: job.kind,
            meta: job.meta.clone(),
            payload: job.payload.clone(),
            parent_id: job.parent_id.clone(),
        }
    }
}

/// Who asked for an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    /// That version of a declared job.
    Declared(u64),
    OneOff,
    /// It was stored in state format 1, which kept no jobs.
    Migrated,
    /// A cluster's servers, as they had it at that `AllocModifyIndex`.
    Cluster(u64),
}

/// One replacement of a failed allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rescheduled {
    pub(crate) time: SystemTime,
    pub(crate) delay: Duration,
}

/// An allocation as its source wants it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AllocSpec {
    pub(crate) job: Arc<JobHeader>,
    pub(crate) group: Arc<Group>,
    pub(crate) index: u32,
    pub(crate) origin: Origin,
    /// The allocation that it replaces.
    pub(crate) previous: Option<String>,
    /// The failures that led up to it, oldest first.
    pub(crate) reschedules: Vec<Rescheduled>,
    /// The deployment that waits for its health.
    #[serde(default)]
    pub(crate) deployment_id: Option<String>,
    /// Whether it is a canary that has not been promoted.
    #[serde(default)]
    pub(crate) is_canary: bool,
    /// Set exactly if its origin is a cluster.
    #[serde(default)]
    pub(crate) cluster: Option<Arc<ClusterAlloc>>,
}

impl AllocSpec {
    /// Each copy of each group of `job`.
    pub(crate) fn all_of(job: &Job, origin: Origin) -> impl Iterator<Item = Self> {
        let header = Arc::new(JobHeader::from(job));
        job.groups.iter().flat_map(move |group| {
            let (job, group) = (header.clone(), Arc::new(group.clone()));
            (0..group.count).map(move |index| Self::new(job.clone(), group.clone(), index, origin))
        })
    }

    pub(crate) fn new(job: Arc<JobHeader>, group: Arc<Group>, index: u32, origin: Origin) -> Self {
        Self {
            job,
            group,
            index,
            origin,
            previous: None,
            reschedules: Vec::new(),
            deployment_id: None,
            is_canary: false,
            cluster: None,
        }
    }

    /// The id of the periodic or parameterized job that has launched its job.
    pub(crate) fn parent_job_id(&self) -> Option<&str> {
        self.job.parent_id.as_deref()
    }

    /// Whether a source keeps it, so that its stopped tasks can run again.
    pub(super) fn has_source(&self) -> bool {
        matches!(self.origin, Origin::Declared(_) | Origin::Cluster(_))
    }

    /// `NOMAD_ALLOC_NAME`.
    pub(crate) fn name(&self) -> String {
        format!("{}.{}[{}]", self.job.id.id, self.group.name, self.index)
    }
}

/// What one task was given when its allocation was placed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Assigned {
    pub(crate) task_id: String,
    /// Its first devices. After an unplug its own record may have others.
    pub(crate) devices: DeviceIds,
    pub(crate) cores: Vec<u32>,
}

/// How an allocation is to stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StopRequest {
    pub(crate) skip_delay: bool,
    /// At once, and with no poststop tasks.
    pub(crate) force: bool,
}

impl StopRequest {
    /// A second request can make a stop quicker, and never slower.
    pub(super) fn and(self, other: Self) -> Self {
        Self { skip_delay: self.skip_delay || other.skip_delay, force: self.force || other.force }
    }
}

/// The verdict on an allocation, for its deployment or for the drain that has moved it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Health {
    pub(crate) is_healthy: bool,
    pub(crate) time: SystemTime,
    /// Why it is unhealthy.
    pub(crate) reason: Option<String>,
}

impl Health {
    pub(crate) fn healthy() -> Self {
        Self { is_healthy: true, time: SystemTime::now(), reason: None }
    }

    pub(crate) fn unhealthy(reason: String) -> Self {
        Self { is_healthy: false, time: SystemTime::now(), reason: Some(reason) }
    }
}

/// One copy of a group. Its runner writes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AllocRecord {
    pub(crate) id: String,
    /// It rises with each allocation, whatever the clock does.
    pub(crate) serial: u64,
    pub(crate) dir: PathBuf,
    pub(crate) created_at: SystemTime,
    pub(crate) spec: AllocSpec,
    pub(crate) ports: Vec<PortMapping>,
    /// The id of each created host volume that it has, by name.
    #[serde(default)]
    pub(crate) volume_ids: BTreeMap<String, String>,
    /// One for each task, in the group's order.
    pub(crate) assigned: Vec<Assigned>,
    pub(crate) stop: Option<StopRequest>,
    /// The tasks that were stopped one by one, by their places in the group.
    pub(crate) stopped_tasks: BTreeSet<usize>,
    /// A new deployment clears it.
    #[serde(default)]
    pub(crate) health: Option<Health>,
    /// Set once its runner has ended for good. It follows from its tasks' and hooks' records.
    #[serde(skip)]
    pub(crate) finished_at: Option<SystemTime>,
}

impl Record for AllocRecord {
    const KIND: &'static str = "alloc";
}

impl AllocRecord {
    pub(crate) fn is_finished(&self) -> bool {
        self.finished_at.is_some()
    }

    /// The key of a task's record. It begins with the allocation's id.
    pub(super) fn task_key(&self, index: usize) -> String {
        format!("{}/{}", self.id, self.spec.group.tasks[index].name)
    }
}

/// The step that a task is at. Each is stored before it is taken, and can be taken twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    /// Its turn in the lifecycle has not come. It has no thread.
    #[default]
    Waiting,
    /// Nothing runs. It is to start at that time.
    Due(SystemTime),
    /// The driver has been asked to start it. The handle has only the run's config.
    Starting,
    Running,
    /// The run has ended or was lost, and is yet to be destroyed.
    Exited,
    /// Its hooks are yet to be torn down.
    Ending(Outcome),
    Finished(Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Complete,
    Failed,
    Stopped,
}

/// Why a task's run is being ended. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Halt {
    /// It starts again at once.
    Restart,
    /// It starts again when its turn in the lifecycle comes.
    Requeue,
    /// The same, after a boot of the machine.
    Shutdown,
    Stop,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct ChangedTimeout {
    pub(super) from: Duration,
    pub(super) to: Duration,
}

/// How far one task has come. Its runner writes it, or with none its allocation's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskRecord {
    pub(crate) stage: Stage,
    /// The wait that [`Stage::Due`] began with. A clock that is set back cannot lengthen it.
    pub(super) delay: Duration,
    pub(crate) halt: Option<Halt>,
    /// Whether it waits because the machine went down, so that its prestart tasks must run again.
    pub(super) interrupted: bool,
    /// The boot of the machine in which it last began to start.
    pub(super) boot_id: Option<String>,
    /// Its last run, until it has finished.
    pub(super) handle: Option<StoredHandle>,
    /// The whole handle, encrypted, if it may hold a variable's value. `handle` then has only a part.
    pub(super) sealed_handle: Option<Vec<u8>>,
    /// Why it has failed, while it is being stopped for that.
    pub(super) failure: Option<String>,
    pub(super) created: CreatedResources,
    /// The cgroup that the host has made for it.
    pub(super) cgroup: Option<Cgroup>,
    /// The user id that the host has chosen for it.
    pub(super) dynamic_user: Option<u32>,
    /// Where a task of an unveil driver finds its directories.
    pub(super) mounts_dir: Option<PathBuf>,
    /// The steps of its hooks that are not taken twice, such as downloads. Each has whether its
    /// result is in memory.
    pub(super) finished_steps: BTreeMap<String, bool>,
    /// The host address of each of its allocation's ports when it last started.
    pub(super) host_ips: Vec<String>,
    /// The same for all ports, in a record that has no `host_ips`.
    pub(super) address: Option<String>,
    /// What an operator has set in place of the job's.
    pub(super) resources: Option<ResourceRequest>,
    /// The same, with what the job said at the time. It holds until the job says otherwise.
    pub(super) kill_timeout: Option<ChangedTimeout>,
    pub(crate) network: Option<TaskNetwork>,
    pub(super) devices: DeviceUse,
    pub(super) attempts: Attempts,
    pub(crate) restarts: u32,
    /// How many of its runs were killed at their memory limit.
    pub(crate) oom_kills: u32,
    pub(crate) exit: Option<ExitResult>,
    pub(crate) error: Option<String>,
    pub(crate) started_at: Option<SystemTime>,
    pub(crate) finished_at: Option<SystemTime>,
}

impl TaskRecord {
    pub(crate) fn outcome(&self) -> Option<Outcome> {
        match self.stage {
            Stage::Finished(outcome) => Some(outcome),
            _ => None,
        }
    }
}

/// What any thread may add to a task's record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TaskJournal {
    pub(super) events: EventLog,
    /// How many bytes of its output could not be written to its log files.
    pub(super) unlogged_bytes: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct StoredTask {
    pub(super) record: Arc<TaskRecord>,
    pub(super) journal: TaskJournal,
}

impl Record for StoredTask {
    const KIND: &'static str = "task_state";
}

/// Exists while the allocations of a one-off run are being written. Its removal accepts them all.
#[derive(Serialize, Deserialize)]
pub(super) struct UnacceptedRun {
    pub(super) alloc_ids: Vec<String>,
}

impl Record for UnacceptedRun {
    const KIND: &'static str = "unaccepted_run";
}
