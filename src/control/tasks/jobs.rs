//! The agent's side of each request about jobs.

use super::call::{RequestError, call_with_keepalive};
use super::progress::{self, Progress};
use super::protocol::{JobChange, JobName, JobRequest, Launch, Reply, Wait};
use super::{deployments, find, restart};
use crate::Host;
use crate::control::connection::Connection;
use crate::task::{
    DeploymentPhase, Dispatch, Job, JobId, JobPhase, JobStatus, Jobs, Phase, StopOptions,
    Submitted, TaskError,
};
use crate::view::job::{SubmittedView, VersionView, modify_index};

pub(super) fn answer(
    host: &Host,
    request: JobRequest,
    connection: &Connection,
) -> Result<Reply, RequestError> {
    let jobs = host.jobs();
    Ok(match request {
        JobRequest::Submit { change, wait } => submit(&jobs, change, wait, connection)?,
        JobRequest::Launch { job, launch, wait } => {
            launch_child(&jobs, &job, launch, wait, connection)?
        }
        JobRequest::Validate(job) => {
            let tasks = host.tasks();
            call_with_keepalive(connection, move || tasks.validate(&job))?;
            Reply::Done
        }
        JobRequest::Plan(job) => {
            Reply::Plan(Box::new(call_with_keepalive(connection, move || jobs.plan(&job))?.into()))
        }
        JobRequest::List { namespace } => {
            let listed = jobs.list().into_iter().filter(|job| find::is_in(&namespace, &job.id));
            Reply::Jobs(listed.map(Into::into).collect())
        }
        JobRequest::Status(name) => Reply::Jobs(vec![find::job(&jobs, &name)?.into()]),
        JobRequest::History { job, base } => history(&jobs, &find::job(&jobs, &job)?, base)?,
        JobRequest::Restart { job, restart } => {
            restart::job(&jobs, &find::job(&jobs, &job)?, &restart, connection)?
        }
        JobRequest::Stop { job, purge, no_shutdown_delay, wait } => {
            let id = find::job(&jobs, &job)?.id;
            stop(&jobs, &id, StopOptions { purge, no_shutdown_delay }, wait, connection)?
        }
    })
}

fn submit(
    jobs: &Jobs,
    change: JobChange,
    wait: Wait,
    connection: &Connection,
) -> Result<Reply, RequestError> {
    let id = match &change {
        JobChange::Run { job, .. } => JobId::from(&**job),
        JobChange::Revert { job, .. } | JobChange::Scale { job, .. } => find::job(jobs, job)?.id,
    };
    let mut progress = Progress::new(jobs, &id, connection);
    let own_jobs = jobs.clone();
    let submitted = call_with_keepalive(connection, move || apply(&own_jobs, id, change))?;
    let reply = Reply::Submitted(SubmittedView::from(&submitted));
    if wait == Wait::No {
        return Ok(reply);
    }
    connection.send(&reply)?;
    let deployment = submitted.deployment_id.as_ref().and_then(|id| jobs.deployment(id).ok());
    let deployment = deployment.filter(|it| submitted.changed || it.phase.is_active());
    if let Some(deployment) = deployment.filter(|_| wait == Wait::Running) {
        progress.show_deployments_from(submitted.version);
        let history = jobs.history(&submitted.id)?;
        if history
            .iter()
            .any(|it| it.version == submitted.version && deployments::is_followed(&it.job))
        {
            return deployments::follow(jobs, &deployment, &mut progress);
        }
    }
    let is_replaced = |job: &JobStatus| {
        job.latest.as_ref().is_none_or(|latest| latest.version > submitted.version)
    };
    let mut job = progress.until(|job| is_replaced(job) || progress::has_settled(job))?;
    if wait == Wait::Running && submitted.changed {
        job = progress.watch_new_service(job)?;
    }
    if is_replaced(&job) {
        return Err(RequestError::refused(format!(
            "job {:?} was changed or stopped while version {} was starting: see `hostler job status`",
            job.id.id, submitted.version
        )));
    }
    let failed = job.deployment.clone().filter(|it| it.phase == DeploymentPhase::Failed);
    if let Some(failed) = failed.filter(|_| !job.is_placed) {
        return Ok(deployments::undeployed(job, &failed));
    }
    if wait == Wait::Running && !submitted.changed {
        check_no_service_is_stopped(&job)?;
    }
    Ok(progress::settled(job, |_| true))
}

fn launch_child(
    jobs: &Jobs,
    name: &JobName,
    launch: Launch,
    wait: bool,
    connection: &Connection,
) -> Result<Reply, RequestError> {
    let can_launch = |status: &JobStatus| {
        status.latest.as_ref().is_some_and(|latest| match launch {
            Launch::Periodic => latest.job.periodic.is_some(),
            Launch::Dispatch { .. } => latest.job.parameterized.is_some(),
        })
    };
    let (id, own_jobs) = (find::job_preferring(jobs, name, can_launch)?.id, jobs.clone());
    let launched = call_with_keepalive(connection, move || match launch {
        Launch::Periodic => own_jobs.force_periodic(id),
        Launch::Dispatch { meta, payload, idempotency_token, id_prefix } => {
            let dispatch = Dispatch { meta, payload: payload.0, idempotency_token, id_prefix };
            own_jobs.dispatch(id, &dispatch)
        }
    })?;
    let reply = Reply::Launched(launched.clone().into());
    if !wait || !launched.is_new {
        return Ok(reply);
    }
    connection.send(&reply)?;
    let child = Progress::of_new_job(jobs, launched.id, connection).until(progress::has_settled)?;
    Ok(progress::settled(child, |_| true))
}

/// The same job again does not bring back what `task stop` has stopped.
fn check_no_service_is_stopped(job: &JobStatus) -> Result<(), RequestError> {
    let current = job.allocations.iter().filter(|alloc| alloc.is_current);
    let mut main = current.flat_map(|alloc| &alloc.tasks).filter(|task| task.lifecycle.is_none());
    match main.find(|task| task.phase == Phase::Stopped) {
        Some(task) if !job.kind.is_batch() && job.failure.is_none() => {
            Err(RequestError::refused(format!(
                "task {:?} of job {:?} has been stopped: `hostler job restart` starts it again",
                task.name, job.id.id
            )))
        }
        _ => Ok(()),
    }
}

fn apply(jobs: &Jobs, id: JobId, change: JobChange) -> Result<Submitted, TaskError> {
    let latest = jobs.status(id.clone()).ok().and_then(|status| status.latest);
    let version = latest.as_ref().map(|latest| latest.version);
    let check = |index: Option<u64>| match index.filter(|&index| index != modify_index(version)) {
        Some(index) => Err(TaskError::Refused(format!(
            "job {:?} has the modify index {}, not {index}: run `hostler job plan` again",
            id.id,
            modify_index(version)
        ))),
        None => Ok(()),
    };
    match change {
        JobChange::Run {
            job,
            check_index: None,
            preserve_counts: false,
            preserve_resources: false,
        } => jobs.run(&job),
        JobChange::Run { mut job, check_index, preserve_counts, preserve_resources } => {
            check(check_index)?;
            if let Some(latest) = &latest {
                preserve(&mut job, &latest.job, preserve_counts, preserve_resources);
            }
            jobs.run_if_version(&job, version)
        }
        JobChange::Revert { version, .. } => jobs.revert(id, version),
        JobChange::Scale { group, count, check_index, .. } => {
            check(check_index)?;
            let groups = latest.as_ref().map_or(&[][..], |latest| &latest.job.groups);
            let group = match (group, groups) {
                (Some(group), _) => group,
                (None, [only]) => only.name.clone(),
                (None, []) => return Err(undeclared(&id)),
                (None, several) => {
                    let names = find::list(several.iter().map(|it| format!("{:?}", it.name)));
                    return Err(TaskError::Refused(format!(
                        "job {:?} has several groups: name one of {names} before the count",
                        id.id
                    )));
                }
            };
            jobs.scale(id, &group, count)
        }
    }
}

/// Gives `job` the counts or the resources that the groups and tasks of the same names have in `old`.
fn preserve(job: &mut Job, old: &Job, counts: bool, resources: bool) {
    for group in &mut job.groups {
        let Some(old) = old.groups.iter().find(|it| it.name == group.name) else { continue };
        if counts {
            group.count = old.count;
        }
        for task in group.tasks.iter_mut().filter(|_| resources) {
            if let Some(old) = old.tasks.iter().find(|it| it.name == task.name) {
                task.resources = old.resources.clone();
            }
        }
    }
}

fn undeclared(id: &JobId) -> TaskError {
    TaskError::Refused(format!(
        "job {:?} is known only by its allocations, and has no versions: declare it with `hostler job run`",
        id.id
    ))
}

fn history(jobs: &Jobs, job: &JobStatus, base: Option<u64>) -> Result<Reply, RequestError> {
    if job.latest.is_none() {
        return Err(undeclared(&job.id).into());
    }
    let versions = jobs.history(job.id.clone())?;
    let base = base.map(|base| {
        versions.iter().find(|it| it.version == base).ok_or_else(|| {
            RequestError::refused(format!(
                "job {:?} has no version {base}: `hostler job history` lists those that are kept",
                job.id.id
            ))
        })
    });
    let base = base.transpose()?;
    let view = |(place, version)| VersionView::new(version, base.or(versions.get(place + 1_usize)));
    Ok(Reply::Versions(versions.iter().enumerate().map(view).collect()))
}

fn stop(
    jobs: &Jobs,
    id: &JobId,
    options: StopOptions,
    wait: bool,
    connection: &Connection,
) -> Result<Reply, RequestError> {
    let mut progress = Progress::new(jobs, id, connection);
    let (own_jobs, own_id) = (jobs.clone(), id.clone());
    call_with_keepalive(connection, move || own_jobs.stop(own_id, options))?;
    let runs_again = |job: &JobStatus| job.latest.as_ref().is_some_and(|latest| !latest.stopped);
    let has_ended = |job: &JobStatus| !options.purge && job.phase == JobPhase::Dead;
    match progress.until(|job| !wait || has_ended(job) || runs_again(job)) {
        Ok(job) if runs_again(&job) => Err(RequestError::refused(format!(
            "job {:?} was run again while it was stopping: see `hostler job status`",
            id.id
        ))),
        Ok(job) => Ok(Reply::Jobs(vec![job.into()])),
        Err(RequestError::Task(TaskError::JobNotFound { .. })) => Ok(Reply::Jobs(Vec::new())),
        Err(error) => Err(error),
    }
}
