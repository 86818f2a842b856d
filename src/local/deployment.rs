//! What the store keeps of a deployment: the rollout of one version of a job. It is part of the
//! job's record, so one write fails it and reverts its job.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::job::UpdateStrategy;

/// Where a deployment is in its life, in Nomad's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeploymentPhase {
    /// It replaces allocations, or waits for their health or for a promotion.
    Running,
    /// It replaces no more allocations until it is resumed.
    Paused,
    /// Each copy has become healthy, and its version is stable.
    Successful,
    /// It has stopped for unhealthy allocations, at its deadline or on request.
    Failed,
    /// Its job was changed or stopped before it had ended.
    Cancelled,
}

impl DeploymentPhase {
    /// Whether it has yet to end.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Paused)
    }
}

impl fmt::Display for DeploymentPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Successful => "successful",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        })
    }
}

/// A field that is added here needs `#[serde(default)]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeploymentRecord {
    pub(crate) id: String,
    pub(crate) version: u64,
    pub(crate) phase: DeploymentPhase,
    /// Why it has failed or was cancelled.
    pub(crate) cause: Option<String>,
    /// The stable version that its failure brought back.
    pub(crate) reverted_to: Option<u64>,
    pub(crate) groups: BTreeMap<String, GroupRollout>,
    /// Allocations with a lower serial number were there before it, and join it in place.
    pub(super) first_serial: u64,
    pub(crate) created_at: SystemTime,
    pub(crate) modified_at: SystemTime,
}

impl DeploymentRecord {
    pub(super) fn end(&mut self, phase: DeploymentPhase, cause: Option<String>) {
        self.phase = phase;
        self.cause = cause;
        self.modified_at = SystemTime::now();
        for group in self.groups.values_mut() {
            group.progress_by = None;
        }
    }
}

/// One group's part of a deployment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupRollout {
    pub(crate) strategy: UpdateStrategy,
    pub(crate) count: u32,
    /// The copies that get a canary.
    pub(crate) canary_indexes: Vec<u32>,
    pub(crate) is_promoted: bool,
    /// The oldest version that ran when the deployment began.
    pub(super) oldest_version: Option<u64>,
    /// The ids of its latest canaries.
    pub(crate) canaries: Vec<String>,
    pub(crate) placed: u32,
    pub(crate) healthy: u32,
    pub(crate) unhealthy: u32,
    /// When it fails, unless another allocation has become healthy.
    pub(crate) progress_by: Option<SystemTime>,
}

impl GroupRollout {
    pub(crate) fn awaits_promotion(&self) -> bool {
        !self.canary_indexes.is_empty() && !self.is_promoted
    }
}
