//! Restarts allocations in batches, and waits for each batch to run again.

use std::slice;
use std::time::Instant;

use super::call::RequestError;
use super::progress::{self, Progress};
use super::protocol::{BatchSize, Reply, Restart, Start};
use crate::control::connection::Connection;
use crate::model::sort;
use crate::task::{
    AllocInfo, EventKind, JobStatus, Jobs, Phase, RestartOptions, TaskInfo, TaskMessage,
};

pub(super) fn job(
    jobs: &Jobs,
    job: &JobStatus,
    restart: &Restart,
    connection: &Connection,
) -> Result<Reply, RequestError> {
    let chosen = choose(job, restart)?;
    let size = match restart.batch_size {
        BatchSize::Count(count) => count as usize,
        BatchSize::Percent(percent) => (chosen.len() * percent as usize).div_ceil(100),
    };
    let mut progress = Progress::new(jobs, &job.id, connection);
    let mut status = job.clone();
    for (number, batch) in chosen.chunks(size.max(1)).enumerate() {
        if number > 0 {
            let since = Instant::now();
            status = progress.until(|_| since.elapsed() >= restart.batch_wait)?;
        }
        // An allocation may have been replaced while the earlier batches restarted.
        let current = status.allocations.iter().filter(|it| it.is_current && has_copy(batch, it));
        let batch: Vec<_> = current.cloned().collect();
        let replaces =
            |it: &AllocInfo| restart.reschedule || it.stop_requested || it.finished_at.is_some();
        status = restart_batch(jobs, &batch, restart, replaces, &mut progress)?;
        if progress::start_of(&status, |alloc| has_copy(&batch, alloc)) != Start::Started {
            return Ok(progress::settled(status, |alloc| has_copy(&batch, alloc)));
        }
    }
    Ok(progress::settled(status, |alloc| has_copy(&chosen, alloc)))
}

pub(super) fn alloc(
    jobs: &Jobs,
    alloc: AllocInfo,
    restart: &Restart,
    connection: &Connection,
) -> Result<Reply, RequestError> {
    let mut progress = Progress::of_alloc(jobs, &jobs.allocation(&alloc.id)?, connection);
    let batch = [alloc];
    let status = restart_batch(jobs, &batch, restart, |_| false, &mut progress)?;
    Ok(progress::settled(status, |alloc| has_copy(&batch, alloc)))
}

/// The current allocations that the restart concerns, in the order of their names.
fn choose(job: &JobStatus, restart: &Restart) -> Result<Vec<AllocInfo>, RequestError> {
    let refused = |why: String| Err(RequestError::refused(format!("job {:?} {why}", job.id.id)));
    if is_stopped(job) {
        return refused(
            "is stopped: start it with `hostler job run` or `hostler job revert`".into(),
        );
    }
    let mut chosen: Vec<_> = job.allocations.iter().filter(|it| it.is_current).cloned().collect();
    if let Some(name) =
        restart.groups.iter().find(|&name| chosen.iter().all(|it| it.group != *name))
    {
        return refused(format!(
            "has no allocation of the group {name:?}: see `hostler job status`"
        ));
    }
    chosen.retain(|alloc| restart.groups.is_empty() || restart.groups.contains(&alloc.group));
    let has_task = |alloc: &AllocInfo, name: &String| alloc.tasks.iter().any(|it| it.name == *name);
    if let Some(name) =
        restart.tasks.iter().find(|name| !chosen.iter().any(|it| has_task(it, name)))
    {
        return refused(format!("has no task {name:?} to restart: see `hostler job inspect`"));
    }
    chosen.retain(|alloc| alloc.tasks.iter().any(|task| is_named(restart, task)));
    if chosen.is_empty() {
        return refused("has no allocation to restart: see `hostler job status`".into());
    }
    sort::by(&mut chosen, |a, b| (&a.group, a.index).cmp(&(&b.group, b.index)));
    Ok(chosen)
}

fn is_named(restart: &Restart, task: &TaskInfo) -> bool {
    restart.tasks.is_empty() || restart.tasks.contains(&task.name)
}

/// Whether `alloc` is one of `allocs`, or a replacement of one.
fn has_copy(allocs: &[AllocInfo], alloc: &AllocInfo) -> bool {
    allocs.iter().any(|it| it.group == alloc.group && it.index == alloc.index)
}

/// Restarts the allocations, and waits until it is known how that went.
fn restart_batch(
    jobs: &Jobs,
    batch: &[AllocInfo],
    restart: &Restart,
    replaces: impl Fn(&AllocInfo) -> bool,
    progress: &mut Progress<'_>,
) -> Result<JobStatus, RequestError> {
    for alloc in batch {
        let has = |name: &&String| alloc.tasks.iter().any(|task| task.name == **name);
        let options = RestartOptions {
            groups: Vec::new(),
            tasks: restart.tasks.iter().filter(has).cloned().collect(),
            all_tasks: restart.all_tasks,
            reschedule: replaces(alloc),
            no_shutdown_delay: restart.no_shutdown_delay,
        };
        jobs.allocation(&alloc.id)?.restart(&options)?;
    }
    let is_done = |job: &JobStatus, old: &AllocInfo| match replaces(old) {
        true => has_been_replaced(job, old),
        false => {
            let now = job.allocations.iter().find(|it| it.id == old.id);
            now.is_none_or(|now| has_restarted(old, now, restart))
        }
    };
    let status = progress.until(|job| batch.iter().all(|old| is_done(job, old)))?;
    progress.watch_new_service(status)
}

fn has_been_replaced(job: &JobStatus, old: &AllocInfo) -> bool {
    let is_its_copy = |it: &&AllocInfo| it.is_current && has_copy(slice::from_ref(old), it);
    let latest = job.allocations.iter().find(is_its_copy);
    job.blocked.is_some()
        || is_stopped(job)
        || latest.is_none_or(|it| it.id != old.id && progress::alloc_has_settled(it))
}

/// Whether each task that the restart concerns has had its next try, or one has failed in it.
fn has_restarted(old: &AllocInfo, now: &AllocInfo, restart: &Restart) -> bool {
    let is_concerned = |task: &TaskInfo| {
        is_named(restart, task)
            && match task.phase {
                Phase::Running => true,
                _ if !progress::is_part_of_start(task) => false,
                Phase::Pending => restart.all_tasks || !task.is_waiting,
                Phase::Stopping | Phase::Stopped => old.job_version.is_some(),
                Phase::Complete | Phase::Failed => restart.all_tasks,
            }
    };
    let has_tried = |(old, now): &(&TaskInfo, &TaskInfo)| {
        let last_old = old.events.last().map_or(0, |event| event.serial);
        let is_new_failure = |event: &TaskMessage| {
            event.serial > last_old
                && matches!(event.kind, EventKind::SetupFailure | EventKind::DriverFailure)
        };
        now.started_at != old.started_at
            || now.waits_for_device.is_some()
            || progress::start_failure(now).is_some() && now.events.iter().any(is_new_failure)
            || now.phase.is_finished()
                && !matches!(old.phase, Phase::Stopping)
                && now.finished_at != old.finished_at
    };
    let mut tasks = old.tasks.iter().zip(&now.tasks).filter(|(old, _)| is_concerned(old));
    now.finished_at.is_some()
        || tasks.clone().any(|task| has_tried(&task) && progress::start_failure(task.1).is_some())
        || tasks.all(|task| has_tried(&task))
}

fn is_stopped(job: &JobStatus) -> bool {
    job.latest.as_ref().is_some_and(|latest| latest.stopped)
}
