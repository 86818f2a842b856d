//! The JSON form of jobs, their versions and their plans, with the names of Nomad's API.
//!
//! As there, a number that is a time counts nanoseconds since 1970.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::alloc::AllocView;
use super::deployment::DeploymentView;
use super::node::FailingJobView;
use super::time::nanoseconds;
use crate::Host;
use crate::model::format_time;
use crate::task::{
    AllocPhase, ChildJob, FieldChange, Job, JobPhase, JobPlan, JobStatus, JobVersion, Launched,
    Submitted,
};

/// A job in the JSON of Nomad's API, which is also a job file.
pub fn job_spec(job: &Job) -> Value {
    crate::job::api_json::job(job)
}

/// What `-check-index` is compared with. As in Nomad, 0 stands for no job.
pub fn modify_index(version: Option<u64>) -> u64 {
    version.map_or(0, |version| version + 1)
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct JobView {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "ParentID", default)]
    pub parent_id: String,
    #[serde(rename = "Type")]
    pub kind: String,
    #[serde(default)]
    pub periodic: bool,
    #[serde(default)]
    pub parameterized_job: bool,
    pub next_periodic_launch: Option<String>,
    pub status: String,
    pub stop: bool,
    /// A job that is not declared has no version and no submit time.
    pub version: Option<u64>,
    pub submit_time: Option<u64>,
    pub job_modify_index: u64,
    pub failure: Option<String>,
    /// Whether `failure` is a wait for a device.
    #[serde(default)]
    pub waits_for_device: bool,
    pub summary: SummaryView,
    /// That of its latest version.
    pub latest_deployment: Option<DeploymentView>,
    /// Newest first.
    pub allocations: Vec<AllocView>,
    /// The jobs that it has launched, newest first.
    #[serde(default)]
    pub children: Vec<ChildView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ChildView {
    #[serde(rename = "ID")]
    pub id: String,
    pub status: String,
    pub failed: bool,
    pub submit_time: u64,
}

impl From<ChildJob> for ChildView {
    fn from(child: ChildJob) -> Self {
        Self {
            id: child.id.id,
            status: child.phase.to_string(),
            failed: child.has_failed,
            submit_time: nanoseconds(child.launched_at),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SummaryView {
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub namespace: String,
    /// By group.
    pub summary: BTreeMap<String, CountsView>,
    #[serde(default)]
    pub children: ChildCountsView,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ChildCountsView {
    pub pending: usize,
    pub running: usize,
    pub dead: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CountsView {
    pub queued: u32,
    pub starting: u32,
    pub running: u32,
    pub failed: u32,
    pub complete: u32,
}

impl From<JobStatus> for JobView {
    fn from(job: JobStatus) -> Self {
        let (latest, mut groups) = (job.latest.as_ref(), BTreeMap::new());
        let stop = latest.is_some_and(|latest| latest.stopped);
        let launches = latest.is_some_and(|latest| latest.job.launcher_block().is_some());
        for group in latest.iter().flat_map(|latest| &latest.job.groups) {
            let queued = if stop || launches { 0 } else { group.count };
            groups.insert(group.name.clone(), CountsView { queued, ..CountsView::default() });
        }
        for alloc in &job.allocations {
            let counts: &mut CountsView = groups.entry(alloc.group.clone()).or_default();
            counts.queued = counts.queued.saturating_sub(alloc.is_current.into());
            match alloc.phase {
                AllocPhase::Pending => counts.starting += 1,
                AllocPhase::Running => counts.running += 1,
                AllocPhase::Failed => counts.failed += 1,
                AllocPhase::Complete => counts.complete += 1,
            }
        }
        let version = latest.map(|latest| latest.version);
        let [pending, running, dead] = [JobPhase::Pending, JobPhase::Running, JobPhase::Dead]
            .map(|phase| job.children.iter().filter(|child| child.phase == phase).count());
        Self {
            id: job.id.id.clone(),
            name: job.name,
            namespace: job.id.namespace.clone(),
            parent_id: job.id.parent().map(|parent| parent.id).unwrap_or_default(),
            kind: job.kind.to_string(),
            periodic: latest.is_some_and(|latest| latest.job.periodic.is_some()),
            parameterized_job: latest.is_some_and(|latest| latest.job.parameterized.is_some()),
            next_periodic_launch: job.next_launch.map(format_time),
            status: job.phase.to_string(),
            stop,
            version,
            submit_time: latest.map(|latest| nanoseconds(latest.submitted_at)),
            job_modify_index: modify_index(version),
            failure: job.failure,
            waits_for_device: job.waits_for_device,
            summary: SummaryView {
                job_id: job.id.id,
                namespace: job.id.namespace,
                summary: groups,
                children: ChildCountsView { pending, running, dead },
            },
            latest_deployment: job.deployment.map(Into::into),
            allocations: job.allocations.into_iter().rev().map(Into::into).collect(),
            children: job.children.into_iter().rev().map(Into::into).collect(),
        }
    }
}

/// A launched job that has failed is left out once a later launch of its parent has finished.
pub fn failing_jobs(host: &Host) -> Vec<FailingJobView> {
    let (all, mut superseded) = (host.jobs().list(), BTreeSet::new());
    for parent in &all {
        let dead = parent.children.iter().filter(|child| child.phase == JobPhase::Dead);
        superseded.extend(dead.rev().skip(1).map(|child| child.id.clone()));
    }
    let view = |job: JobStatus| {
        Some(FailingJobView { failure: job.failure?, id: job.id.id, namespace: job.id.namespace })
    };
    all.into_iter().filter(|job| !superseded.contains(&job.id)).filter_map(view).collect()
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SubmittedView {
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    pub version: u64,
    pub job_modify_index: u64,
    pub changed: bool,
    pub blocked: Option<String>,
    #[serde(rename = "DeploymentID")]
    pub deployment_id: Option<String>,
}

impl From<&Submitted> for SubmittedView {
    fn from(submitted: &Submitted) -> Self {
        Self {
            id: submitted.id.id.clone(),
            namespace: submitted.id.namespace.clone(),
            version: submitted.version,
            job_modify_index: modify_index(Some(submitted.version)),
            changed: submitted.changed,
            blocked: submitted.blocked.clone(),
            deployment_id: submitted.deployment_id.clone(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct LaunchedView {
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    pub is_new: bool,
}

impl From<Launched> for LaunchedView {
    fn from(Launched { id, is_new }: Launched) -> Self {
        Self { id: id.id, namespace: id.namespace, is_new }
    }
}

/// One version of a job.
#[derive(Debug, Serialize, Deserialize)]
pub struct VersionView {
    pub version: u64,
    pub stop: bool,
    #[serde(default)]
    pub stable: bool,
    pub submit_time: u64,
    /// The job in Nomad's JSON, with the fields above.
    pub job: Value,
    pub changes: Vec<ChangeView>,
}

impl VersionView {
    pub fn new(version: &JobVersion, base: Option<&JobVersion>) -> Self {
        let (mut job, submit_time) = (job_spec(&version.job), nanoseconds(version.submitted_at));
        job["Version"] = version.version.into();
        job["JobModifyIndex"] = modify_index(Some(version.version)).into();
        job["Stop"] = version.stopped.into();
        job["Stable"] = version.is_stable.into();
        job["SubmitTime"] = submit_time.into();
        let changes = base.map(|base| crate::job::diff::fields(Some(&base.job), &version.job));
        let changes = changes.into_iter().flatten().map(Into::into).collect();
        Self {
            version: version.version,
            stop: version.stopped,
            stable: version.is_stable,
            submit_time,
            job,
            changes,
        }
    }
}

/// A field that differs between two versions. One that is added or removed lacks one side.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ChangeView {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl From<FieldChange> for ChangeView {
    fn from(change: FieldChange) -> Self {
        Self { name: change.path, old: change.old, new: change.new }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PlanView {
    pub job_modify_index: u64,
    pub changed: bool,
    pub diff: DiffView,
    pub annotations: AnnotationsView,
    /// Why the node would not take the job.
    pub refusal: Option<String>,
    /// What the node lacks, if the job would wait for a device.
    pub waits_for_device: Option<String>,
    pub next_periodic_launch: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DiffView {
    pub fields: Vec<ChangeView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AnnotationsView {
    #[serde(rename = "DesiredTGUpdates")]
    pub groups: BTreeMap<String, UpdatesView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct UpdatesView {
    pub place: u32,
    pub stop: u32,
    pub destructive_update: u32,
    pub in_place_update: u32,
    pub ignore: u32,
    #[serde(default)]
    pub canary: u32,
}

impl From<JobPlan> for PlanView {
    fn from(plan: JobPlan) -> Self {
        let groups = plan.groups.into_iter().map(|group| {
            let updates = UpdatesView {
                place: group.create,
                stop: group.stop,
                destructive_update: group.replace,
                in_place_update: group.update_in_place,
                ignore: group.keep,
                canary: group.canary,
            };
            (group.name, updates)
        });
        Self {
            job_modify_index: modify_index(plan.current_version),
            changed: plan.changed,
            diff: DiffView { fields: plan.fields.into_iter().map(Into::into).collect() },
            annotations: AnnotationsView { groups: groups.collect() },
            refusal: plan.refusal,
            waits_for_device: plan.waits_for_device,
            next_periodic_launch: plan.next_launch.map(format_time),
        }
    }
}
