//! What a caller is told about a deployment.

use std::time::SystemTime;

use crate::job::{JobId, UpdateStrategy};
use crate::local::{DeploymentPhase, DeploymentRecord, GroupRollout};

/// The rollout of one version of a job, as it is at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deployment {
    /// A UUID.
    pub id: String,
    /// Its job.
    pub job: JobId,
    /// The version that it rolls out.
    pub job_version: u64,
    /// Where it is in its life.
    pub phase: DeploymentPhase,
    /// What it waits for, or why it has ended.
    pub description: String,
    /// The stable version that was declared again when it failed.
    pub reverted_to: Option<u64>,
    /// Its groups, in order of name.
    pub groups: Vec<GroupDeployment>,
    /// When it began.
    pub created_at: SystemTime,
    /// When it last changed.
    pub modified_at: SystemTime,
}

/// One group's part of a deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDeployment {
    /// The group's name.
    pub name: String,
    /// Its `update` block, or the default.
    pub strategy: UpdateStrategy,
    /// How many healthy allocations it takes.
    pub desired: u32,
    /// How many canaries come before the others.
    pub desired_canaries: u32,
    /// The ids of its canaries.
    pub canaries: Vec<String>,
    /// Whether they have been promoted.
    pub is_promoted: bool,
    /// How many allocations it has placed or updated in place.
    pub placed: u32,
    /// How many of those are healthy.
    pub healthy: u32,
    /// How many are unhealthy.
    pub unhealthy: u32,
    /// When the deployment fails, unless another has become healthy.
    pub progress_by: Option<SystemTime>,
}

impl GroupDeployment {
    /// Whether it has canaries that are yet to be promoted.
    pub fn awaits_promotion(&self) -> bool {
        self.desired_canaries > 0 && !self.is_promoted
    }
}

impl Deployment {
    pub(super) fn of(job: &JobId, record: &DeploymentRecord) -> Self {
        let group = |(name, rollout): (&String, &GroupRollout)| GroupDeployment {
            name: name.clone(),
            strategy: rollout.strategy,
            desired: rollout.count,
            desired_canaries: rollout.canary_indexes.len() as u32,
            canaries: rollout.canaries.clone(),
            is_promoted: rollout.is_promoted,
            placed: rollout.placed,
            healthy: rollout.healthy,
            unhealthy: rollout.unhealthy,
            progress_by: rollout.progress_by,
        };
        Self {
            id: record.id.clone(),
            job: job.clone(),
            job_version: record.version,
            phase: record.phase,
            description: record.cause.clone().unwrap_or_else(|| describe(record).into()),
            reverted_to: record.reverted_to,
            groups: record.groups.iter().map(group).collect(),
            created_at: record.created_at,
            modified_at: record.modified_at,
        }
    }

    /// Whether it goes on only when an operator resumes it, or promotes its healthy canaries.
    pub fn awaits_operator(&self) -> bool {
        let waiting = || self.groups.iter().filter(|group| group.awaits_promotion());
        self.phase == DeploymentPhase::Paused
            || self.phase == DeploymentPhase::Running
                && waiting().any(|group| !group.strategy.auto_promote)
                && waiting().all(|group| group.healthy >= group.desired_canaries)
    }
}

fn describe(record: &DeploymentRecord) -> &'static str {
    let waiting = || record.groups.values().filter(|group| group.awaits_promotion());
    match record.phase {
        DeploymentPhase::Successful => "each copy has become healthy",
        DeploymentPhase::Paused => "it waits to be resumed",
        _ if waiting().any(|it| !it.strategy.auto_promote) => {
            "its canaries need a manual promotion"
        }
        _ if waiting().next().is_some() => "its canaries are promoted once they are healthy",
        _ => "it waits for each copy to become healthy",
    }
}
