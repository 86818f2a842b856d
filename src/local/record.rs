//! What the store keeps of a declared job. One write accepts the whole of it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::deployment::{DeploymentPhase, DeploymentRecord};
use crate::alloc::AllocSpec;
use crate::job::{Job, JobId};
use crate::store::Record;

/// As in Nomad, where the last stable version is always one of them.
const VERSIONS_KEPT: usize = 6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredVersion {
    pub(crate) version: u64,
    pub(crate) submitted_at: SystemTime,
    pub(crate) stopped: bool,
    pub(crate) job: Arc<Job>,
    /// Whether its deployment has succeeded.
    #[serde(default)]
    pub(crate) is_stable: bool,
}

/// A field that is added here needs `#[serde(default)]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    pub(crate) id: JobId,
    /// Newest first. A job that is being purged has none.
    pub(crate) versions: VecDeque<StoredVersion>,
    /// The version that last started the job after a stop. What completed before it runs again.
    pub(super) started_by: u64,
    /// The allocations that an operator has asked to have replaced.
    pub(super) to_replace: BTreeSet<String>,
    /// Whether the latest stop or replacement skips each `shutdown_delay`.
    pub(super) skip_delay: bool,
    /// Each time of its schedule up to this one has been launched or left out.
    #[serde(default)]
    pub(super) launched_until: Option<SystemTime>,
    /// The idempotency token that it was dispatched with.
    #[serde(default)]
    pub(super) token: Option<String>,
    /// Whether its purge leaves the store's free pages as they are.
    #[serde(default)]
    pub(super) skips_erasure: bool,
    /// Newest first.
    #[serde(default)]
    pub(crate) deployments: VecDeque<DeploymentRecord>,
    /// What the job directory last declared, whatever commands have done to the job since.
    #[serde(default)]
    pub(crate) from_file: Option<Arc<Job>>,
}

impl Record for JobRecord {
    const KIND: &'static str = "job";
}

impl JobRecord {
    /// A job with no version. Stored as it is, it says that the job is being purged.
    pub(crate) fn empty(id: JobId) -> Self {
        Self {
            id,
            versions: VecDeque::new(),
            started_by: 0,
            to_replace: BTreeSet::new(),
            skip_delay: false,
            launched_until: None,
            token: None,
            skips_erasure: false,
            deployments: VecDeque::new(),
            from_file: None,
        }
    }

    pub(super) fn key(&self) -> String {
        format!("{}/{}", self.id.namespace, self.id.id)
    }

    pub(crate) fn latest(&self) -> Option<&StoredVersion> {
        self.versions.front()
    }

    /// The latest version, unless it stopped the job.
    pub(crate) fn running(&self) -> Option<&StoredVersion> {
        self.latest().filter(|latest| !latest.stopped)
    }

    /// The deployment of the latest version.
    pub(crate) fn deployment(&self) -> Option<&DeploymentRecord> {
        let version = self.latest()?.version;
        self.deployments.front().filter(|deployment| deployment.version == version)
    }

    pub(super) fn active_deployment(&self) -> Option<&DeploymentRecord> {
        self.deployment().filter(|deployment| deployment.phase.is_active())
    }

    /// Whether the canaries of that allocation's group and deployment have been promoted.
    pub(super) fn has_promoted(&self, spec: &AllocSpec) -> bool {
        let own = self.deployments.iter().find(|it| Some(&it.id) == spec.deployment_id.as_ref());
        own.and_then(|it| it.groups.get(&spec.group.name)).is_some_and(|it| it.is_promoted)
    }

    /// Whether that allocation is a canary that has not taken the place of its copy.
    pub(super) fn is_extra_canary(&self, spec: &AllocSpec) -> bool {
        spec.is_canary && !spec.job.kind.is_system() && !self.has_promoted(spec)
    }

    /// Whether to declare `job` would change nothing.
    pub(crate) fn runs(&self, job: &Job) -> bool {
        self.running().is_some_and(|latest| *latest.job == *job)
    }

    /// As in Nomad, a declared job neither gains nor loses `periodic` or `parameterized`.
    pub(crate) fn check_successor(&self, new: &Job) -> Result<(), String> {
        let Some(StoredVersion { job: old, .. }) = self.latest() else { return Ok(()) };
        let (block, had) = if old.periodic.is_some() != new.periodic.is_some() {
            ("periodic", old.periodic.is_some())
        } else if old.parameterized.is_some() != new.parameterized.is_some() {
            ("parameterized", old.parameterized.is_some())
        } else {
            return Ok(());
        };
        Err(format!(
            "job {:?} cannot {} a {block} block: purge it first, with `job stop -purge`",
            self.id.to_string(),
            if had { "lose" } else { "gain" }
        ))
    }

    /// This job with one more version, which cancels the deployment of the last.
    pub(super) fn with_version(&self, job: Arc<Job>, stopped: bool) -> Self {
        let mut next = self.clone();
        let version = self.latest().map_or(0, |latest| latest.version + 1);
        if self.running().is_none() {
            next.started_by = version;
        }
        next.versions.push_front(StoredVersion {
            version,
            submitted_at: SystemTime::now(),
            stopped,
            job,
            is_stable: false,
        });
        if next.versions.iter().position(|it| it.is_stable) == Some(VERSIONS_KEPT) {
            next.versions.swap(VERSIONS_KEPT - 1, VERSIONS_KEPT);
        }
        next.versions.truncate(VERSIONS_KEPT);
        if let Some(active) = next.deployments.front_mut().filter(|it| it.phase.is_active()) {
            let cause = if stopped { "its job was stopped" } else { "its job has a newer version" };
            active.end(DeploymentPhase::Cancelled, Some(cause.into()));
        }
        next.skip_delay = false;
        next
    }
}
