//! How an embedder acts on one allocation.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::status::{AllocInfo, AllocPhase, JobPhase, JobStatus, RestartOptions, StopOptions};
use super::{Phase, TaskError, TaskInfo};
use crate::alloc::{AllocCommand, AllocEntry, Origin, RestartRequest, Shared, StopRequest};
use crate::local::{Difference, LocalJobs, reconcile};

/// One copy of a group. It may be cloned and sent to other threads. While it is held, the allocation
/// is not collected, and dropping it stops nothing.
#[derive(Clone)]
pub struct HostedAlloc {
    jobs: Arc<LocalJobs>,
    pub(super) view: Arc<AllocEntry>,
    _lease: Arc<()>,
}

impl HostedAlloc {
    pub(super) fn new(jobs: &Arc<LocalJobs>, view: Arc<AllocEntry>) -> Self {
        Self { jobs: jobs.clone(), _lease: view.lease.clone(), view }
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.jobs.manager.shared
    }

    /// How it is now.
    pub fn info(&self) -> AllocInfo {
        let mut info = info(&self.view);
        let compare = |job: crate::local::JobSnapshot| {
            reconcile(&job.record, &self.shared().allocs_of(&info.job))
        };
        let difference = self.jobs.view(&info.job).filter(|_| !self.is_of_cluster()).map(compare);
        add_standing(&mut info, difference.as_ref());
        info
    }

    /// How it is once it has finished, if that is within `timeout` and before its host ends.
    pub fn wait_within(&self, timeout: Duration) -> Option<AllocInfo> {
        let is_finished = || self.view.record().is_finished();
        self.view.changes.wait_until(timeout, || is_finished() || self.shared().has_ended());
        is_finished().then(|| self.info())
    }

    pub(crate) fn is_of_cluster(&self) -> bool {
        self.view.record().spec.cluster.is_some()
    }

    /// As `Jobs::wait`, for a job that has this allocation alone. The host has no more of a
    /// cluster's job.
    pub(crate) fn wait_as_job(
        &self,
        timeout: Duration,
        done: impl Fn(&JobStatus) -> bool,
    ) -> Result<JobStatus, TaskError> {
        let status = || {
            let (job, info) = (self.view.record().spec.job.clone(), info(&self.view));
            JobStatus {
                id: job.id.clone(),
                name: job.name.clone(),
                kind: job.kind,
                latest: None,
                phase: if info.finished_at.is_some() { JobPhase::Dead } else { JobPhase::Running },
                is_placed: true,
                blocked: None,
                waits_for_device: false,
                failure: None,
                deployment: None,
                allocations: vec![AllocInfo { is_current: true, ..info }],
                next_launch: None,
                children: Vec::new(),
            }
        };
        self.view.changes.wait_until(timeout, || self.shared().has_ended() || done(&status()));
        self.shared().check_not_ended().map(|()| status())
    }

    pub(super) fn index_of(&self, name: &str) -> Result<usize, TaskError> {
        let names = || self.view.tasks.iter().map(|task| &task.name);
        names().position(|known| known == name).ok_or_else(|| no_such("task", name, names()))
    }

    /// Restarts its tasks where they are, and returns while they do.
    pub fn restart(&self, options: &RestartOptions) -> Result<(), TaskError> {
        if options.reschedule {
            return self.replace(options.no_shutdown_delay);
        }
        self.restart_in_place(options).unwrap_or_else(|| {
            self.shared().check_not_ended()?;
            Err(TaskError::Refused(
                "the allocation has finished, or is stopping: restart its job".into(),
            ))
        })
    }

    /// There is no result if it must be replaced instead.
    pub(super) fn restart_in_place(
        &self,
        options: &RestartOptions,
    ) -> Option<Result<(), TaskError>> {
        let tasks = match options.tasks.iter().map(|name| self.index_of(name)).collect() {
            _ if options.reschedule => return None,
            Ok(tasks) => tasks,
            Err(unknown) => return Some(Err(unknown)),
        };
        let request = RestartRequest {
            tasks,
            all_tasks: options.all_tasks,
            skip_delay: options.no_shutdown_delay,
            failure: None,
        };
        if request.all_tasks && !request.tasks.is_empty() {
            return Some(Err(TaskError::Refused(
                "restart all tasks or the named ones, not both".into(),
            )));
        }
        self.view.ask(|reply| AllocCommand::Restart(request, reply))
    }

    fn replace(&self, skip_delay: bool) -> Result<(), TaskError> {
        if self.is_of_cluster() {
            let why = "only its cluster's servers replace the allocation: use `nomad alloc stop`";
            return Err(TaskError::Refused(why.into()));
        }
        self.jobs.replace(
            self.view.record().spec.job.id.clone(),
            vec![self.view.id.clone()],
            skip_delay,
        )
    }

    /// Stops its tasks in order, and returns while they do. If its job is declared and still wants
    /// it, a new allocation takes its place. Only a job can be purged.
    pub fn stop(&self, options: StopOptions) -> Result<(), TaskError> {
        if options.purge {
            return Err(TaskError::Refused("an allocation cannot be purged: purge its job".into()));
        }
        let record = self.view.record();
        let is_wanted = matches!(record.spec.origin, Origin::Declared(_))
            && self
                .jobs
                .view(&record.spec.job.id)
                .is_some_and(|job| job.record.running().is_some());
        match record.is_finished() && is_wanted {
            true => self.replace(options.no_shutdown_delay),
            false => {
                self.send_stop(StopRequest { skip_delay: options.no_shutdown_delay, force: false })
            }
        }
    }

    /// [Stops](Self::stop) all its tasks at once and by force, and runs no poststop task.
    pub fn kill(&self) -> Result<(), TaskError> {
        self.send_stop(StopRequest { skip_delay: true, force: true })
    }

    fn send_stop(&self, request: StopRequest) -> Result<(), TaskError> {
        self.ask(|reply| AllocCommand::Stop(request, Some(reply)))
    }

    /// Sends its runner a command that a finished allocation has no need of.
    pub(super) fn ask(
        &self,
        command: impl FnOnce(crossbeam_channel::Sender<Result<(), TaskError>>) -> AllocCommand,
    ) -> Result<(), TaskError> {
        self.shared().check_not_ended()?;
        self.view.ask(command).unwrap_or_else(|| {
            match self.view.tasks.iter().all(|it| it.record().outcome().is_some()) {
                true => Ok(()),
                false => Err(TaskError::HostEnded),
            }
        })
    }
}

impl std::fmt::Debug for HostedAlloc {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostedAlloc").field("id", &self.view.id).finish_non_exhaustive()
    }
}

/// An allocation as it is by itself. [`add_standing`] adds what its job makes of it.
pub(super) fn info(view: &AllocEntry) -> AllocInfo {
    let record = view.record();
    let tasks: Vec<_> = (0..view.tasks.len()).map(|index| TaskInfo::of(view, index)).collect();
    let has = |phase| tasks.iter().any(|task| task.phase == phase);
    let phase = match record.is_finished() {
        _ if has(Phase::Failed) => AllocPhase::Failed,
        true => AllocPhase::Complete,
        false if has(Phase::Running) || has(Phase::Stopping) => AllocPhase::Running,
        // It is being torn down.
        false if !has(Phase::Pending) => AllocPhase::Running,
        false => AllocPhase::Pending,
    };
    let started_last = (0..tasks.len()).max_by_key(|&index| tasks[index].started_at);
    AllocInfo {
        id: record.id.clone(),
        name: record.spec.name(),
        job: record.spec.job.id.clone(),
        job_version: match record.spec.origin {
            Origin::Declared(version) => Some(version),
            Origin::Cluster(_) => record.spec.cluster.as_ref().map(|it| it.job_version),
            Origin::OneOff | Origin::Migrated => None,
        },
        group: record.spec.group.name.clone(),
        index: record.spec.index,
        phase,
        stop_requested: record.stop.is_some(),
        is_current: false,
        deployment_id: record.spec.deployment_id.clone(),
        is_canary: record.spec.is_canary,
        is_healthy: record.health.as_ref().map(|health| health.is_healthy),
        previous: record.spec.previous.clone(),
        reschedule_at: None,
        dir: record.dir.clone(),
        ports: started_last.map(|index| view.snapshot(index).ports()).unwrap_or_default(),
        tasks,
        checks: view.check_results(),
        network: view.network().as_deref().cloned(),
        created_at: record.created_at,
        finished_at: record.finished_at,
    }
}

/// With no `difference` its job is not declared, and it is current until it finishes.
pub(super) fn add_standing(info: &mut AllocInfo, difference: Option<&Difference>) {
    info.is_current =
        difference.map_or(info.finished_at.is_none(), |it| it.current.contains(&info.id));
    info.reschedule_at =
        difference.and_then(|it| it.reschedules.get(&info.id)).map(|(time, _)| *time);
}

/// The error for a name that is not among the `known` ones.
pub(super) fn no_such<'a>(
    what: &str,
    name: &str,
    known: impl Iterator<Item = &'a String>,
) -> TaskError {
    let known = Vec::from_iter(BTreeSet::from_iter(known).into_iter().take(20));
    TaskError::Refused(format!("there is no {what} {name:?}: choose one of {known:?}"))
}
