//! How an embedder follows the rollout of a job's versions, and steers it.

use std::cmp::Reverse;
use std::time::Duration;

use super::allocation::HostedAlloc;
use super::deployment::Deployment;
use super::jobs::Jobs;
use crate::alloc::{AllocCommand, Health, TaskError};
use crate::job::{HealthCheck, JobId};
use crate::local::Action;
use crate::model::sort;

impl Jobs {
    /// The deployments of every job, newest first.
    pub fn deployments(&self) -> Vec<Deployment> {
        let mut all =
            Vec::from_iter(self.0.ids().into_iter().flat_map(|id| self.deployments_of(id)));
        sort::by_key(&mut all, |deployment| Reverse(deployment.created_at));
        all
    }

    /// A job's last ten deployments, newest first.
    pub fn deployments_of(&self, id: impl Into<JobId>) -> Vec<Deployment> {
        let Some(view) = self.0.view(&id.into()) else { return Vec::new() };
        view.record.deployments.iter().map(|it| Deployment::of(&view.record.id, it)).collect()
    }

    /// The deployment with an id that begins so.
    pub fn deployment(&self, id: &str) -> Result<Deployment, TaskError> {
        let mut found = self.deployments();
        found.retain(|deployment| !id.is_empty() && deployment.id.starts_with(id));
        if found.len() > 1 {
            return Err(TaskError::Refused(format!(
                "{id:?} fits several deployments: give more of the id"
            )));
        }
        found.pop().ok_or_else(|| not_found(id))
    }

    /// Waits for at most `timeout` until a deployment has ended, and returns how it is then.
    pub fn wait_for_deployment(
        &self,
        id: &str,
        timeout: Duration,
    ) -> Result<Deployment, TaskError> {
        let Deployment { id, job, .. } = self.deployment(id)?;
        let read = || self.deployments_of(&job).into_iter().find(|it| it.id == id);
        let has_ended =
            || self.shared().has_ended() || read().is_none_or(|it| !it.phase.is_active());
        self.shared().changes.wait_until(timeout, has_ended);
        self.shared().check_not_ended()?;
        read().ok_or_else(|| not_found(&id))
    }

    /// Promotes the canaries of those `groups`, or with none named of all. They must be healthy.
    pub fn promote_deployment(&self, id: &str, groups: &[String]) -> Result<Deployment, TaskError> {
        self.act(id, Action::Promote(groups.to_vec()))
    }

    /// Fails a deployment. Its canaries stop, and with `auto_revert` its job is reverted.
    pub fn fail_deployment(&self, id: &str) -> Result<Deployment, TaskError> {
        self.act(id, Action::Fail)
    }

    /// Has a deployment replace no more allocations, and suspends its `progress_deadline`.
    pub fn pause_deployment(&self, id: &str) -> Result<Deployment, TaskError> {
        self.act(id, Action::Pause)
    }

    /// Lets a paused deployment go on.
    pub fn resume_deployment(&self, id: &str) -> Result<Deployment, TaskError> {
        self.act(id, Action::Resume)
    }

    fn act(&self, id: &str, action: Action) -> Result<Deployment, TaskError> {
        let Deployment { id, job, .. } = self.deployment(id)?;
        self.0.act_on_deployment(job, id.clone(), action)?;
        self.deployment(&id)
    }
}

fn not_found(id: &str) -> TaskError {
    TaskError::Refused(format!(
        "no deployment has the id {id:?}: list the deployments to see theirs"
    ))
}

impl HostedAlloc {
    /// Gives the verdict for which a deployment with `health_check = "manual"` waits. An unhealthy
    /// allocation fails that deployment.
    pub fn set_health(&self, is_healthy: bool) -> Result<(), TaskError> {
        let record = self.view.record();
        let is_manual =
            record.spec.group.update.is_some_and(|it| it.health_check == HealthCheck::Manual);
        if !is_manual || record.spec.deployment_id.is_none() || record.is_finished() {
            return Err(TaskError::Refused(format!(
                "allocation {:.8} waits for no verdict: it must run, in a deployment with health_check = \"manual\"",
                record.id
            )));
        }
        let health = match is_healthy {
            true => Health::healthy(),
            false => Health::unhealthy("an operator has said so".into()),
        };
        self.ask(|reply| AllocCommand::SetHealth(health, reply))
    }
}
