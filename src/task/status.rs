//! What a caller is told about jobs and allocations, and what it can ask of them.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::TaskInfo;
use super::deployment::Deployment;
use crate::job::{FieldChange, Job, JobId, JobKind};
use crate::model::{AllocNetwork, CheckResult, PortMapping};

/// A job as it is at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its namespace and id.
    pub id: JobId,
    /// Its name.
    pub name: String,
    /// Its type.
    pub kind: JobKind,
    /// Its latest version. An undeclared job, which is known only by its allocations, has none.
    pub latest: Option<JobVersion>,
    /// Where it is in its life.
    pub phase: JobPhase,
    /// Whether each copy of each group has an allocation of the latest version, and no other runs.
    pub is_placed: bool,
    /// Why an allocation that it needs cannot be placed now, or a task waits for a device. Both go
    /// on by themselves when they can.
    pub blocked: Option<String>,
    /// Whether it is a device that it is blocked for.
    pub waits_for_device: bool,
    /// Why it is failing: it is blocked, a current allocation has failed or awaits a restart, or a
    /// failed deployment has left copies at an older version.
    pub failure: Option<String>,
    /// The deployment of its latest version.
    pub deployment: Option<Deployment>,
    /// Its allocations, oldest first.
    pub allocations: Vec<AllocInfo>,
    /// When it is next launched, if it is periodic.
    pub next_launch: Option<SystemTime>,
    /// The jobs that it has launched and that are still kept, oldest first.
    pub children: Vec<ChildJob>,
}

/// A job that a periodic or a parameterized job has launched.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChildJob {
    /// Its namespace and id.
    pub id: JobId,
    /// Where it is in its life.
    pub phase: JobPhase,
    /// Whether it is dead, and an allocation of it has failed for good.
    pub has_failed: bool,
    /// When it was launched.
    pub launched_at: SystemTime,
}

/// What became of a dispatch or of a forced launch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launched {
    /// The child's namespace and id.
    pub id: JobId,
    /// Whether this call has made it. If not, an earlier one with the same idempotency token or in
    /// the same second did.
    pub is_new: bool,
}

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobPhase {
    /// It waits for an allocation to be placed or rescheduled, or for a device, and nothing runs.
    Pending,
    /// It has an allocation that has not finished, or it launches other jobs and is not stopped.
    Running,
    /// All its allocations have finished, and none will be replaced.
    Dead,
}

/// One version of a declared job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobVersion {
    /// It counts from 0, and rises with each change and each stop.
    pub version: u64,
    /// When it was submitted.
    pub submitted_at: SystemTime,
    /// Whether this version stopped the job.
    pub stopped: bool,
    /// Whether its deployment has succeeded, so that `auto_revert` may go back to it.
    pub is_stable: bool,
    /// The job as it was submitted.
    pub job: Arc<Job>,
}

/// What became of a job that was accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Submitted {
    /// Its namespace and id.
    pub id: JobId,
    /// Its latest version.
    pub version: u64,
    /// Whether that version is new.
    pub changed: bool,
    /// What it waits for, such as a device that is absent.
    pub blocked: Option<String>,
    /// The id of that version's deployment.
    pub deployment_id: Option<String>,
}

/// What running a job would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobPlan {
    /// The version that is declared now, if any.
    pub current_version: Option<u64>,
    /// Whether it would make a new version.
    pub changed: bool,
    /// The fields that differ.
    pub fields: Vec<FieldChange>,
    /// What would happen to the allocations of each group.
    pub groups: Vec<GroupPlan>,
    /// Why this node would refuse it.
    pub refusal: Option<String>,
    /// What the node lacks, if it would accept the job and have it wait for a device.
    pub waits_for_device: Option<String>,
    /// When it would first be launched, if it is periodic.
    pub next_launch: Option<SystemTime>,
}

/// What running a job would do to one group, in numbers of allocations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupPlan {
    /// The group's name.
    pub name: String,
    /// New ones that replace none that runs.
    pub create: u32,
    /// Those that are stopped and not replaced.
    pub stop: u32,
    /// Those that are stopped and replaced.
    pub replace: u32,
    /// Those that run on with the new settings.
    pub update_in_place: u32,
    /// Those that stay as they are.
    pub keep: u32,
    /// How many of the new ones come first, as canaries.
    pub canary: u32,
}

/// How to stop a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StopOptions {
    /// Whether to remove the job, its history, its allocations and their files too.
    pub purge: bool,
    /// Whether to skip each `shutdown_delay`.
    pub no_shutdown_delay: bool,
}

/// What to restart. By default it is each task that has not finished, in its allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RestartOptions {
    /// Only these groups of a job.
    pub groups: Vec<String>,
    /// Only these tasks.
    pub tasks: Vec<String>,
    /// Whether finished prestart and poststart tasks run again too, in lifecycle order.
    pub all_tasks: bool,
    /// Whether to replace the allocations instead.
    pub reschedule: bool,
    /// Whether to skip each `shutdown_delay`.
    pub no_shutdown_delay: bool,
}

/// One copy of a group, as it is at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AllocInfo {
    /// A UUID: `NOMAD_ALLOC_ID`.
    pub id: String,
    /// `NOMAD_ALLOC_NAME`, such as `web.main[0]`.
    pub name: String,
    /// Its job.
    pub job: JobId,
    /// The version of its job that it runs. It has none if its job is not declared.
    pub job_version: Option<u64>,
    /// Its group's name.
    pub group: String,
    /// Which copy of the group it is.
    pub index: u32,
    /// Where it is in its life.
    pub phase: AllocPhase,
    /// Whether it has been told to stop.
    pub stop_requested: bool,
    /// Whether it is the latest allocation for a copy that its job still has, or for a canary.
    pub is_current: bool,
    /// The id of the deployment that placed it, or last updated it in place.
    pub deployment_id: Option<String>,
    /// Whether it is a canary that has not been promoted.
    pub is_canary: bool,
    /// Whether it has become healthy for that deployment, once that is decided.
    pub is_healthy: Option<bool>,
    /// The id of the allocation that it replaced.
    pub previous: Option<String>,
    /// When it will be replaced, if it has failed and its policy allows that.
    pub reschedule_at: Option<SystemTime>,
    /// Its directory on the host.
    pub dir: PathBuf,
    /// Its ports.
    pub ports: Vec<PortMapping>,
    /// Its addresses in a bridge or CNI network, while it has them.
    pub network: Option<AllocNetwork>,
    /// Its tasks, in the order written.
    pub tasks: Vec<TaskInfo>,
    /// The checks of the services that it has registered now.
    pub checks: Vec<CheckResult>,
    /// When it was placed.
    pub created_at: SystemTime,
    /// When it finished.
    pub finished_at: Option<SystemTime>,
}

/// Where an allocation is in its life, in Nomad's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AllocPhase {
    /// None of its tasks runs, and some have yet to.
    Pending,
    /// One of its tasks runs.
    Running,
    /// Each of its tasks has completed or was stopped.
    Complete,
    /// One of its tasks has failed.
    Failed,
}

impl fmt::Display for JobPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Dead => "dead",
        })
    }
}

impl fmt::Display for AllocPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Complete => "complete",
            Self::Failed => "failed",
        })
    }
}
