//! Waits for a job to start or to stop, and sends its tasks' events to the client meanwhile.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::call::{POLL_INTERVAL, RequestError};
use super::protocol::{Event, Reply, Settled, Start};
use crate::control::connection::Connection;
use crate::model::sort;
use crate::task::{
    AllocInfo, Deployment, DeploymentPhase, EventKind, HostedAlloc, JobId, JobStatus, Jobs,
    LifecycleHook, Phase, TaskInfo,
};

/// A service that exits within this time of its start has not started.
const MIN_SERVICE_TIME: Duration = Duration::from_millis(500);

pub(super) struct Progress<'a> {
    jobs: &'a Jobs,
    id: JobId,
    /// An allocation of a cluster's, which stands for its whole job.
    alone: Option<HostedAlloc>,
    connection: &'a Connection,
    /// The serial of each task's last event that needs no sending, by the task's id.
    sent: BTreeMap<String, u64>,
    /// The first version whose deployment is shown, and each as it was last sent.
    deployments: Option<(u64, Vec<Deployment>)>,
}

impl<'a> Progress<'a> {
    /// Make it before the change. Earlier events are not sent.
    pub(super) fn new(jobs: &'a Jobs, id: &JobId, connection: &'a Connection) -> Self {
        let allocs = jobs.status(id.clone()).map(|job| job.allocations).unwrap_or_default();
        Self { sent: last_events(allocs), ..Self::of_new_job(jobs, id.clone(), connection) }
    }

    /// The same, for the job of `alloc`.
    pub(super) fn of_alloc(
        jobs: &'a Jobs,
        alloc: &HostedAlloc,
        connection: &'a Connection,
    ) -> Self {
        let info = alloc.info();
        let of_job = Self::new(jobs, &info.job, connection);
        match alloc.is_of_cluster() {
            true => Self { alone: Some(alloc.clone()), sent: last_events(vec![info]), ..of_job },
            false => of_job,
        }
    }

    /// For a job that has just been made. All its events are sent.
    pub(super) fn of_new_job(jobs: &'a Jobs, id: JobId, connection: &'a Connection) -> Self {
        Self { jobs, id, alone: None, connection, sent: BTreeMap::new(), deployments: None }
    }

    /// From now on, each change of the deployment of that version or a later one is sent too.
    pub(super) fn show_deployments_from(&mut self, version: u64) {
        self.deployments = Some((version, Vec::new()));
    }

    pub(super) fn until(
        &mut self,
        done: impl Fn(&JobStatus) -> bool,
    ) -> Result<JobStatus, RequestError> {
        loop {
            let job = match &self.alone {
                Some(alloc) => alloc.wait_as_job(POLL_INTERVAL, &done)?,
                None => self.jobs.wait(self.id.clone(), POLL_INTERVAL, &done)?,
            };
            let is_done = done(&job);
            self.send_events(&job)?;
            self.send_deployments()?;
            if is_done {
                return Ok(job);
            }
            self.connection.send(&Reply::Waiting)?;
        }
    }

    /// Gives a service that has just started the time to fail.
    pub(super) fn watch_new_service(&mut self, job: JobStatus) -> Result<JobStatus, RequestError> {
        if job.kind.is_batch() || start_of(&job, |_| true) != Start::Started {
            return Ok(job);
        }
        let since = Instant::now();
        self.until(|job| job.failure.is_some() || since.elapsed() >= MIN_SERVICE_TIME)
    }

    fn send_deployments(&mut self) -> Result<(), RequestError> {
        let Some((first, sent)) = &mut self.deployments else { return Ok(()) };
        let mut all = self.jobs.deployments_of(&self.id);
        all.retain(|deployment| deployment.job_version >= *first);
        for changed in all.iter().rev().filter(|deployment| !sent.contains(deployment)) {
            self.connection.send(&Reply::DeploymentChanged(Box::new(changed.clone().into())))?;
        }
        *sent = all;
        Ok(())
    }

    fn send_events(&mut self, job: &JobStatus) -> Result<(), RequestError> {
        let mut new = Vec::new();
        for task in job.allocations.iter().flat_map(|alloc| &alloc.tasks) {
            let last = task.events.last().map_or(0, |event| event.serial);
            let sent = self.sent.insert(task.id.clone(), last).unwrap_or(0);
            new.extend(task.events.iter().filter(|it| it.serial > sent).map(|it| (task, it)));
        }
        sort::by_key(&mut new, |(_, event)| event.time);
        for (task, event) in new {
            self.connection.send(&Reply::Event(Event {
                alloc_id: task.alloc_id.clone(),
                task: task.name.clone(),
                kind: event.kind.to_string(),
                message: event.text.clone(),
                is_routine: !task.messages.iter().any(|it| it.serial == event.serial),
            }))?;
        }
        Ok(())
    }
}

/// The serial of each task's last event, by the task's id.
fn last_events(allocs: Vec<AllocInfo>) -> BTreeMap<String, u64> {
    let tasks = allocs.into_iter().flat_map(|alloc| alloc.tasks);
    tasks.map(|task| (task.id, task.events.last().map_or(0, |it| it.serial))).collect()
}

/// Whether it is known how the start of the job's latest version went.
pub(super) fn has_settled(job: &JobStatus) -> bool {
    let mut current = job.allocations.iter().filter(|alloc| alloc.is_current);
    let version = job.latest.as_ref().map(|latest| latest.version);
    // A deployment replaces no more copies behind one that has not started.
    let is_stalled = |deployment: &Deployment| {
        deployment.phase == DeploymentPhase::Failed
            || deployment.awaits_operator()
            || start_of(job, |alloc| alloc.job_version == version) != Start::Started
    };
    job.blocked.is_some()
        || match job.is_placed {
            true => current.all(alloc_has_settled),
            false => job.deployment.as_ref().is_some_and(is_stalled),
        }
}

pub(super) fn alloc_has_settled(alloc: &AllocInfo) -> bool {
    let has_run = |task: &TaskInfo| task.started_at.is_some() || task.phase.is_finished();
    alloc.tasks.iter().any(|task| start_failure(task).or_else(|| awaited(task)).is_some())
        || alloc.tasks.iter().filter(|task| is_part_of_start(task)).all(has_run)
}

pub(super) fn is_part_of_start(task: &TaskInfo) -> bool {
    task.lifecycle.is_none_or(|it| it.hook != LifecycleHook::Poststop)
}

/// What a template or a secret keeps the task from starting for, which may never come.
fn awaited(task: &TaskInfo) -> Option<String> {
    let last = task.events.last().filter(|_| task.phase == Phase::Pending)?;
    (last.kind == EventKind::Template).then(|| last.text.clone())
}

fn is_down(task: &TaskInfo) -> bool {
    task.phase == Phase::Failed || task.phase == Phase::Pending && task.awaits_retry
}

/// Why the task keeps its allocation from starting: it could not be started, or it is a prestart
/// task that has failed.
pub(super) fn start_failure(task: &TaskInfo) -> Option<String> {
    if !is_part_of_start(task) || !is_down(task) {
        return None;
    }
    let is_prestart = task.lifecycle.is_some_and(|it| it.hook == LifecycleHook::Prestart);
    match (&task.exit, &task.error) {
        (Some(exit), _) if is_prestart && !exit.is_success() => {
            Some(format!("it exited with code {}", exit.exit_code))
        }
        (None, Some(error)) => Some(error.clone()),
        _ => None,
    }
}

/// Judges the current allocations for which `counts` holds.
pub(super) fn start_of(job: &JobStatus, counts: impl Fn(&AllocInfo) -> bool) -> Start {
    if let Some(why) = &job.blocked {
        return Start::Unplaced(why.clone());
    }
    let allocs = job.allocations.iter().filter(|alloc| alloc.is_current && counts(alloc));
    let tasks = || allocs.clone().flat_map(|it| &it.tasks).filter(|task| is_part_of_start(task));
    let has_exited = |task: &TaskInfo| {
        let is_service = !job.kind.is_batch() && task.lifecycle.is_none_or(|it| it.sidecar);
        let exit = task.exit.as_ref().filter(|_| is_service && is_down(task))?;
        Some(format!("it exited with code {}", exit.exit_code))
    };
    let was_stopped = |task: &TaskInfo| {
        let never_ran = task.started_at.is_none() && task.phase.is_finished();
        (never_ran && task.lifecycle.is_none()).then(|| "it was stopped before it ran".to_owned())
    };
    let first = |cause: &dyn Fn(&TaskInfo) -> Option<String>| {
        tasks().find_map(|task| {
            let why = cause(task)?;
            Some(format!("task {:?} of allocation {:.8}: {why}", task.name, task.alloc_id))
        })
    };
    let failure =
        first(&start_failure).or_else(|| first(&has_exited)).or_else(|| first(&was_stopped));
    failure
        .map(Start::Failed)
        .or_else(|| first(&awaited).map(Start::Waiting))
        .unwrap_or(Start::Started)
}

/// The last line of a wait for the start of the allocations for which `counts` holds.
pub(super) fn settled(job: JobStatus, counts: impl Fn(&AllocInfo) -> bool) -> Reply {
    let start = start_of(&job, counts);
    settled_as(job, start)
}

pub(super) fn settled_as(job: JobStatus, start: Start) -> Reply {
    let current = job.allocations.iter().filter(|alloc| alloc.is_current);
    let tasks = current.flat_map(|alloc| alloc.tasks.clone()).map(Into::into).collect();
    Reply::Settled(Box::new(Settled { start, job: job.into(), tasks }))
}
