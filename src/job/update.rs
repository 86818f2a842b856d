//! How a group's allocations are replaced by those of a new version.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::JobKind;
use super::named::named;

/// A group's `update`, merged over its job's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UpdateStrategy {
    /// How many are replaced at a time. The default is 1. With 0, all are, with no deployment.
    pub max_parallel: u32,
    /// What makes an allocation healthy.
    pub health_check: HealthCheck,
    /// How long it must be healthy to count. The default is 10 s.
    pub min_healthy_time: Duration,
    /// How long it has to become healthy. The default is 5 minutes.
    pub healthy_deadline: Duration,
    /// How long a deployment may go with no new healthy allocation. The default is 10 minutes.
    /// With 0, the first unhealthy allocation fails it.
    pub progress_deadline: Duration,
    /// How many allocations of the new version run beside the old ones until they are promoted.
    pub canary: u32,
    /// Whether healthy canaries are promoted without an operator.
    pub auto_promote: bool,
    /// Whether a failed deployment brings back the last stable version.
    pub auto_revert: bool,
    /// The wait between nodes in an update of a system job. The default is 30 s.
    pub stagger: Duration,
}

/// What makes an allocation healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HealthCheck {
    /// Its tasks run, and its checks pass.
    Checks,
    /// Its tasks run.
    TaskStates,
    /// An operator says so.
    Manual,
}

named!(HealthCheck { Checks: "checks", TaskStates: "task_states", Manual: "manual" });

impl Default for UpdateStrategy {
    fn default() -> Self {
        Self {
            max_parallel: 1,
            health_check: HealthCheck::Checks,
            min_healthy_time: Duration::from_secs(10),
            healthy_deadline: Duration::from_mins(5),
            progress_deadline: Duration::from_mins(10),
            canary: 0,
            auto_promote: false,
            auto_revert: false,
            stagger: Duration::from_secs(30),
        }
    }
}

impl UpdateStrategy {
    /// Refuses a strategy that contradicts itself or the job's type.
    pub(crate) fn check(&self, kind: JobKind) -> Result<(), String> {
        let Self { min_healthy_time, healthy_deadline, progress_deadline, .. } = *self;
        if kind.is_batch() {
            return Err(format!("a {kind} job has no deployments: remove the block"));
        }
        if self.auto_promote && self.canary == 0 {
            return Err("auto_promote has nothing to promote: set canary".into());
        }
        if min_healthy_time >= healthy_deadline {
            return Err(format!(
                "min_healthy_time is {min_healthy_time:?}: use less than healthy_deadline, which is {healthy_deadline:?}"
            ));
        }
        if !progress_deadline.is_zero() && healthy_deadline >= progress_deadline {
            return Err(format!(
                "progress_deadline is {progress_deadline:?}: use more than healthy_deadline, which is {healthy_deadline:?}"
            ));
        }
        if self.stagger.is_zero() {
            return Err("stagger is 0: use more, or remove it".into());
        }
        Ok(())
    }
}
