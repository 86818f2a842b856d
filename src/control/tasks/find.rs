//! Finds the job, the allocation or the task that a client names.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::call::RequestError;
use super::protocol::{ALL_NAMESPACES, AllocName, Exec, JobName, TaskName};
use crate::Host;
use crate::model::sort;
use crate::task::{AllocInfo, AllocPhase, HostedAlloc, HostedTask, JobId, JobStatus, Jobs};

/// An error lists no more candidates than this.
const MAX_LISTED: usize = 10;

pub(super) fn is_in(namespace: &str, job: &JobId) -> bool {
    namespace == ALL_NAMESPACES || namespace == job.namespace
}

/// The job with exactly this id, or else the only one whose id begins so.
pub(super) fn job(jobs: &Jobs, name: &JobName) -> Result<JobStatus, RequestError> {
    job_preferring(jobs, name, |_| true)
}

/// The same, but of several whose ids begin so, only those count for which `fits` holds.
pub(super) fn job_preferring(
    jobs: &Jobs,
    JobName { namespace, id }: &JobName,
    fits: impl Fn(&JobStatus) -> bool,
) -> Result<JobStatus, RequestError> {
    if let Ok(status) = jobs.status(JobId::new(namespace, id)) {
        return Ok(status);
    }
    let named = jobs.list().into_iter().filter(|it| !id.is_empty() && it.id.id.starts_with(id));
    let (mut found, elsewhere): (Vec<_>, Vec<_>) = named.partition(|it| is_in(namespace, &it.id));
    if found.iter().any(|it| it.id.id == *id) {
        found.retain(|it| it.id.id == *id);
    } else if found.iter().any(&fits) {
        found.retain(fits);
    }
    let describe =
        |it: &JobStatus| format!("{:?} in the namespace {:?}", it.id.id, it.id.namespace);
    if found.len() > 1 {
        let names = list(found.iter().map(describe));
        return Err(RequestError::refused(format!(
            "{id:?} fits several jobs: name one of {names}"
        )));
    }
    found.pop().ok_or_else(|| {
        RequestError::refused(match elsewhere.first() {
            Some(other) => format!(
                "no job in the namespace {namespace:?} has the id {id:?}: give -namespace to reach {}",
                describe(other)
            ),
            None => format!("no job has the id {id:?}: `hostler job status` lists them"),
        })
    })
}

pub(super) fn alloc(jobs: &Jobs, name: &AllocName) -> Result<HostedAlloc, RequestError> {
    alloc_with_task(jobs, name, None)
}

/// Of a job's allocations, only one that has `task` is chosen.
pub(super) fn alloc_with_task(
    jobs: &Jobs,
    name: &AllocName,
    task: Option<&str>,
) -> Result<HostedAlloc, RequestError> {
    match name {
        AllocName::Id { id, namespace } => {
            let alloc = jobs.allocation(id)?;
            let job = alloc.info().job;
            if !is_in(namespace, &job) {
                return Err(RequestError::refused(format!(
                    "allocation {id:?} is in the namespace {:?}: give that as -namespace",
                    job.namespace
                )));
            }
            Ok(alloc)
        }
        AllocName::OfJob { job: name, group } => {
            let status = job(jobs, name)?;
            let has_task = |alloc: &&AllocInfo| {
                task.is_none_or(|task| alloc.tasks.iter().any(|it| it.name == task))
            };
            let chosen = by_preference(&status, group.as_deref()).into_iter().find(has_task);
            let chosen = chosen.ok_or_else(|| {
                let group = group.iter().map(|group| format!(" of the group {group:?}"));
                let task = task.iter().map(|task| format!(" with the task {task:?}"));
                RequestError::refused(format!(
                    "job {:?} has no allocation{}: `hostler job status` shows what it has",
                    status.id.id,
                    group.chain(task).collect::<String>()
                ))
            })?;
            Ok(jobs.allocation(&chosen.id)?)
        }
    }
}

/// Running allocations come first, then the current ones by index, then the newest.
fn by_preference<'a>(status: &'a JobStatus, group: Option<&str>) -> Vec<&'a AllocInfo> {
    let all = status.allocations.iter();
    let mut all: Vec<_> = all.filter(|it| group.is_none_or(|group| it.group == group)).collect();
    sort::by_key(&mut all, |it| {
        (it.phase != AllocPhase::Running, !it.is_current, it.index, Reverse(it.created_at))
    });
    all
}

pub(super) fn task(host: &Host, name: &TaskName) -> Result<HostedTask, RequestError> {
    Ok(match name {
        TaskName::Any(name) => host.tasks().find(name)?,
        TaskName::In(alloc, task) => {
            alloc_with_task(&host.jobs(), alloc, task.as_deref())?.task(task.as_deref())?
        }
    })
}

/// The task to run a command in, and the command's words.
pub(super) fn command(host: &Host, exec: Exec) -> Result<(HostedTask, Vec<String>), RequestError> {
    let (name, job_name, alloc, group, task_name) = match exec {
        Exec::Command { task: name, argv } => return Ok((task(host, &name)?, argv)),
        Exec::Action { name, job, alloc, group, task } => (name, job, alloc, group, task),
    };
    let jobs = host.jobs();
    let status = job(&jobs, &job_name)?;
    let is_wanted = |it: &&AllocInfo| {
        it.phase == AllocPhase::Running && it.id.starts_with(alloc.as_deref().unwrap_or_default())
    };
    let allocs: Vec<_> =
        by_preference(&status, group.as_deref()).into_iter().filter(is_wanted).collect();
    if allocs.is_empty() {
        return Err(RequestError::refused(format!(
            "job {:?} has no such running allocation: `hostler job status` shows what it has",
            status.id.id
        )));
    } else if let Some(id) = alloc.as_ref().filter(|_| allocs.len() > 1) {
        return Err(RequestError::refused(format!(
            "{id:?} fits several allocations: give more of the id"
        )));
    }
    let (mut owners, mut first) = (BTreeSet::new(), None);
    for alloc in allocs {
        for task in jobs.allocation(&alloc.id)?.tasks() {
            let own_name = task.info().name;
            if task_name.as_ref().is_none_or(|wanted| *wanted == own_name)
                && let Ok(argv) = task.action(&name)
            {
                owners.insert(format!("task {own_name:?} of group {:?}", alloc.group));
                first.get_or_insert((task, argv));
            }
        }
    }
    if owners.len() > 1 {
        return Err(RequestError::refused(format!(
            "several tasks have the action {name:?}: give -group and -task for one of {}",
            list(owners.into_iter())
        )));
    }
    first.ok_or_else(|| {
        RequestError::refused(format!(
            "no such task of job {:?} has the action {name:?}: `hostler job inspect` shows the actions",
            status.id.id
        ))
    })
}

pub(super) fn list(names: impl Iterator<Item = String>) -> String {
    names.take(MAX_LISTED).collect::<Vec<_>>().join(", ")
}
