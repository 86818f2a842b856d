//! The JSON form of deployments, with the names of Nomad's API.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::time::nanoseconds;
use crate::model::format_time;
use crate::task::{AllocInfo, Deployment, GroupDeployment};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DeploymentView {
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub job_version: u64,
    pub status: String,
    pub status_description: String,
    pub reverted_job_version: Option<u64>,
    pub task_groups: BTreeMap<String, DeploymentStateView>,
    pub create_time: u64,
    pub modify_time: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DeploymentStateView {
    pub auto_revert: bool,
    pub auto_promote: bool,
    /// In nanoseconds.
    pub progress_deadline: u64,
    pub require_progress_by: Option<String>,
    pub promoted: bool,
    pub placed_canaries: Vec<String>,
    pub desired_canaries: u32,
    pub desired_total: u32,
    pub placed_allocs: u32,
    pub healthy_allocs: u32,
    pub unhealthy_allocs: u32,
}

impl From<Deployment> for DeploymentView {
    fn from(deployment: Deployment) -> Self {
        let state = |group: GroupDeployment| {
            let deadline = group.strategy.progress_deadline.as_nanos();
            let view = DeploymentStateView {
                auto_revert: group.strategy.auto_revert,
                auto_promote: group.strategy.auto_promote,
                progress_deadline: deadline.try_into().unwrap_or(u64::MAX),
                require_progress_by: group.progress_by.map(format_time),
                promoted: group.is_promoted,
                placed_canaries: group.canaries,
                desired_canaries: group.desired_canaries,
                desired_total: group.desired,
                placed_allocs: group.placed,
                healthy_allocs: group.healthy,
                unhealthy_allocs: group.unhealthy,
            };
            (group.name, view)
        };
        Self {
            id: deployment.id,
            namespace: deployment.job.namespace,
            job_id: deployment.job.id,
            job_version: deployment.job_version,
            status: deployment.phase.to_string(),
            status_description: deployment.description,
            reverted_job_version: deployment.reverted_to,
            task_groups: deployment.groups.into_iter().map(state).collect(),
            create_time: nanoseconds(deployment.created_at),
            modify_time: nanoseconds(deployment.modified_at),
        }
    }
}

/// An allocation's part in its deployment.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DeploymentStatusView {
    /// It has no value until there is a verdict.
    pub healthy: Option<bool>,
    pub canary: bool,
}

impl DeploymentStatusView {
    pub(super) fn of(alloc: &AllocInfo) -> Option<Self> {
        (alloc.deployment_id.is_some() || alloc.is_healthy.is_some())
            .then_some(Self { healthy: alloc.is_healthy, canary: alloc.is_canary })
    }
}
