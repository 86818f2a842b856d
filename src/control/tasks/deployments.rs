//! The agent's side of each request about deployments, and of the wait for one.

use super::call::{RequestError, call_with_keepalive};
use super::find;
use super::progress::{self, Progress};
use super::protocol::{DeploymentAction, DeploymentRequest, Reply, Start};
use crate::control::connection::Connection;
use crate::task::{Deployment, DeploymentPhase, Job, JobStatus, Jobs};

pub(super) fn answer(
    jobs: &Jobs,
    request: DeploymentRequest,
    connection: &Connection,
) -> Result<Reply, RequestError> {
    let views =
        |all: Vec<Deployment>| Reply::Deployments(all.into_iter().map(Into::into).collect());
    let (deployment, action, follows) = match request {
        DeploymentRequest::List { namespace } => {
            let mut all = jobs.deployments();
            all.retain(|deployment| find::is_in(&namespace, &deployment.job));
            return Ok(views(all));
        }
        DeploymentRequest::OfJob(job) => {
            return Ok(views(jobs.deployments_of(find::job(jobs, &job)?.id)));
        }
        DeploymentRequest::Act { id, namespace, action, follow } => {
            let deployment = jobs.deployment(&id)?;
            if !find::is_in(&namespace, &deployment.job) {
                return Err(RequestError::refused(format!(
                    "deployment {id:?} is in the namespace {:?}: give that as -namespace",
                    deployment.job.namespace
                )));
            }
            (deployment, action, follow)
        }
    };
    let mut progress = Progress::new(jobs, &deployment.job, connection);
    let (own_jobs, id) = (jobs.clone(), deployment.id.clone());
    let deployment = match action {
        DeploymentAction::Nothing => deployment,
        DeploymentAction::Promote(groups) => {
            call_with_keepalive(connection, move || own_jobs.promote_deployment(&id, &groups))?
        }
        DeploymentAction::Fail => {
            call_with_keepalive(connection, move || own_jobs.fail_deployment(&id))?
        }
        DeploymentAction::Pause => {
            call_with_keepalive(connection, move || own_jobs.pause_deployment(&id))?
        }
        DeploymentAction::Resume => {
            call_with_keepalive(connection, move || own_jobs.resume_deployment(&id))?
        }
        DeploymentAction::SetHealth(verdicts) => {
            set_health(jobs, &deployment, &verdicts)?;
            jobs.deployment(&id)?
        }
    };
    if follows {
        progress.show_deployments_from(deployment.job_version);
        progress.until(|_| has_ended(jobs, &deployment))?;
        return Ok(views(vec![jobs.deployment(&deployment.id)?]));
    }
    Ok(views(vec![deployment]))
}

/// Gives no verdict unless each allocation is part of the deployment.
fn set_health(
    jobs: &Jobs,
    deployment: &Deployment,
    verdicts: &[(String, bool)],
) -> Result<(), RequestError> {
    let mut allocs = Vec::new();
    for (id, is_healthy) in verdicts {
        let alloc = jobs.allocation(id)?;
        if alloc.info().deployment_id.as_ref() != Some(&deployment.id) {
            return Err(RequestError::refused(format!(
                "allocation {id:?} is no part of deployment {:.8}: `hostler job status` lists those that are",
                deployment.id
            )));
        }
        allocs.push((alloc, *is_healthy));
    }
    Ok(allocs.iter().try_for_each(|(alloc, is_healthy)| alloc.set_health(*is_healthy))?)
}

/// Whether a deployment has ended, and so has the one that reverts its job.
fn has_ended(jobs: &Jobs, deployment: &Deployment) -> bool {
    let all = jobs.deployments_of(&deployment.job);
    let at = |version| all.iter().find(|it| it.job_version == version);
    let own = at(deployment.job_version);
    let revert = own.and_then(|it| it.reverted_to).and_then(|_| at(deployment.job_version + 1));
    own.into_iter().chain(revert).all(|it| !it.phase.is_active())
}

/// Whether a job says what its health is, so that `job run` waits for that.
pub(super) fn is_followed(job: &Job) -> bool {
    job.groups.iter().any(|group| {
        let of_tasks = group.tasks.iter().flat_map(|task| &task.services);
        group.update.is_some()
            || group.services.iter().chain(of_tasks).any(|it| !it.checks.is_empty())
    })
}

/// Waits until a deployment has ended or its job is blocked, and gives the last line for `job run`.
pub(super) fn follow(
    jobs: &Jobs,
    deployment: &Deployment,
    progress: &mut Progress<'_>,
) -> Result<Reply, RequestError> {
    let job = progress.until(|job| job.blocked.is_some() || has_ended(jobs, deployment))?;
    let last = jobs.deployment(&deployment.id)?;
    Ok(match (last.phase, job.blocked.clone()) {
        (DeploymentPhase::Running | DeploymentPhase::Paused, Some(why)) => {
            progress::settled_as(job, Start::Unplaced(why))
        }
        // The status is read again, since it may be older than the deployment's end.
        (DeploymentPhase::Successful, _) => {
            progress::settled_as(jobs.status(&job.id)?, Start::Started)
        }
        _ => undeployed(jobs.status(&job.id)?, &last),
    })
}

/// The last line for a job whose `deployment` has failed or was cancelled.
pub(super) fn undeployed(job: JobStatus, deployment: &Deployment) -> Reply {
    let Deployment { id, job_version, phase, description, .. } = deployment;
    let verb = if *phase == DeploymentPhase::Failed { "has failed" } else { "was cancelled" };
    let why = format!("deployment {id:.8} of version {job_version} {verb}: {description}");
    progress::settled_as(job, Start::Undeployed(why))
}
