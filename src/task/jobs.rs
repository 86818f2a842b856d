//! How an embedder declares jobs, changes them, and asks how they are.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::allocation::no_such;
use super::deployment::Deployment;
use super::status::{
    AllocInfo, AllocPhase, ChildJob, GroupPlan, JobPhase, JobPlan, JobStatus, JobVersion,
    RestartOptions, StopOptions, Submitted,
};
use super::{HostedAlloc, Phase, TaskError, allocation};
use crate::alloc::{self, EventKind, Shared};
use crate::job::{Job, JobId, diff};
use crate::local::{
    Blocked, Counts, DeploymentPhase, JobProgress, JobRecord, JobSnapshot, LocalJobs,
    StoredVersion, Submission, dry_run, next_record, reconcile,
};
use crate::model::sort;

/// A host's declared jobs, and every allocation. It may be cloned and sent to other threads.
///
/// A job is declared by its id. The host then keeps its allocations as the job says: through
/// changes, failures and its own restarts, until the job is stopped.
///
/// ```no_run
/// use std::time::Duration;
///
/// use hostler::config::{JobFile, JobVariables};
/// use hostler::task::{JobPhase, StopOptions};
///
/// let host = hostler::Host::builder().data_dir("/var/lib/example").start()?;
/// let job = JobFile::load("web.nomad.hcl", &JobVariables::default())?.job;
/// let id = host.jobs().run(&job)?.id;
/// host.jobs().scale(&id, "web", 3)?;
/// host.jobs().stop(&id, StopOptions::default())?;
/// host.jobs().wait(&id, Duration::from_secs(60), |status| status.phase == JobPhase::Dead)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Jobs(pub(crate) Arc<LocalJobs>);

impl Jobs {
    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.manager.shared
    }

    /// Declares a job, and returns while its allocations start or stop.
    ///
    /// The same job again changes nothing. A change replaces only the allocations that it affects,
    /// and those of a service in a [`Deployment`].
    /// A job that is invalid, or that this node cannot take, is refused, and nothing changes.
    /// One whose device is absent is accepted, and waits for it.
    pub fn run(&self, job: &Job) -> Result<Submitted, TaskError> {
        self.submit(job, None, false)
    }

    /// The same, if the job's latest version is `expected`, or with `None` if it is not declared.
    pub fn run_if_version(&self, job: &Job, expected: Option<u64>) -> Result<Submitted, TaskError> {
        self.submit(job, Some(expected), false)
    }

    /// As [`run`](Self::run), but gives `None` if the last such call declared the same job. So a
    /// file that has not changed undoes no revert, scaling or stop.
    #[doc(hidden)] // For the agent's job directory.
    pub fn run_from_file(&self, job: &Job) -> Result<Option<Submitted>, TaskError> {
        let view = self.0.view(&job.into());
        if view.is_some_and(|view| view.record.from_file.as_deref() == Some(job)) {
            return Ok(None);
        }
        self.submit(job, None, true).map(Some)
    }

    fn submit(
        &self,
        job: &Job,
        expected: Option<Option<u64>>,
        is_from_file: bool,
    ) -> Result<Submitted, TaskError> {
        self.shared().check_not_ended()?;
        // A job that is declared as it is stays so, even while its driver is away.
        let node = match self.0.view(&job.into()).is_some_and(|view| view.record.runs(job)) {
            true => self.shared().node(),
            false => alloc::validate(self.shared(), job)
                .and_then(|()| alloc::check_node(self.shared(), job, true))?,
        };
        let (version, changed) = self.0.submit(Submission {
            job: Arc::new(job.clone()),
            node,
            expected,
            is_from_file,
        })?;
        let blocked = self.status(job).ok().and_then(|status| status.blocked);
        let deployment = self.deployments_of(job).into_iter().find(|it| it.job_version == version);
        let deployment_id = deployment.map(|deployment| deployment.id);
        Ok(Submitted { id: job.into(), version, changed, blocked, deployment_id })
    }

    /// Says what [`run`](Self::run) would do. Only an invalid job is an error.
    pub fn plan(&self, job: &Job) -> Result<JobPlan, TaskError> {
        self.shared().check_not_ended()?;
        alloc::validate(self.shared(), job)?;
        let old = self.0.view(&job.into()).map(|view| view.record);
        let old = old.unwrap_or_else(|| Arc::new(JobRecord::empty(job.into())));
        let changed = !old.runs(job);
        let record = if changed {
            Arc::new(next_record(&self.0.manager, &old, Arc::new(job.clone())))
        } else {
            old.clone()
        };
        let mut plan = JobPlan {
            current_version: old.latest().map(|latest| latest.version),
            changed,
            fields: diff::fields(old.latest().map(|latest| &*latest.job), job),
            groups: Vec::new(),
            refusal: None,
            waits_for_device: None,
            next_launch: job.active_periodic().and_then(|it| it.next_after(SystemTime::now())),
        };
        let node = alloc::check_node(self.shared(), job, true);
        plan.refusal =
            old.check_successor(job).err().or(node.as_ref().err().map(ToString::to_string));
        if !matches!(node, Err(TaskError::Unplaced { lacks: super::Shortage::Room, .. })) {
            let (difference, room) =
                dry_run(&self.0.manager, &record, &node.unwrap_or_else(|_| self.shared().node()));
            match room {
                Ok(absent) => plan.waits_for_device = absent.map(|it| it.to_string()),
                Err(refusal) => plan.refusal = plan.refusal.or(Some(refusal.to_string())),
            }
            plan.groups = difference.counts.into_iter().map(group_plan).collect();
        }
        Ok(plan)
    }

    /// Every declared job, and every other that has allocations, in order of namespace and id.
    pub fn list(&self) -> Vec<JobStatus> {
        self.ids().into_iter().filter_map(|id| self.status(id).ok()).collect()
    }

    pub(super) fn ids(&self) -> BTreeSet<JobId> {
        BTreeSet::from_iter(self.0.ids().into_iter().chain(self.shared().job_ids()))
    }

    /// How a job is now.
    pub fn status(&self, id: impl Into<JobId>) -> Result<JobStatus, TaskError> {
        let id = id.into();
        let (view, allocs) = (self.0.view(&id), self.shared().allocs_of(&id));
        let latest = view.as_ref().and_then(|view| view.record.latest()).map(version);
        let header = allocs.last().map(|alloc| alloc.record().spec.job.clone());
        let (name, kind) = match (&latest, header, &view) {
            (Some(latest), ..) => (latest.job.name.clone(), latest.job.kind),
            (None, Some(header), _) => (header.name.clone(), header.kind),
            // Its purge is nearly done.
            (None, None, Some(_)) => (id.id.clone(), crate::job::JobKind::Service),
            (None, None, None) => return Err(TaskError::JobNotFound { id }),
        };
        // The allocations are read first. If one finishes meanwhile, the difference knows of it.
        let mut allocations: Vec<_> = allocs.iter().map(|alloc| allocation::info(alloc)).collect();
        let difference = view.as_ref().map(|view| reconcile(&view.record, &allocs));
        allocations.iter_mut().for_each(|info| allocation::add_standing(info, difference.as_ref()));
        let waits = difference
            .as_ref()
            .is_some_and(|it| it.needs_placement() || !it.reschedules.is_empty());
        let deployment = view.as_ref().and_then(|view| view.record.deployment());
        let deployment = deployment.map(|record| Deployment::of(&id, record));
        let holds_back = difference.as_ref().is_some_and(|difference| difference.holds_back);
        let stalled =
            deployment.as_ref().filter(|it| holds_back && it.phase == DeploymentPhase::Failed);
        let stalled = stalled.map(|it| format!("its deployment has failed: {}", it.description));
        let is_placed = difference.is_none_or(|difference| difference.is_empty());
        let unfinished = || allocations.iter().filter(|alloc| alloc.finished_at.is_none());
        let only_waits =
            |alloc: &AllocInfo| alloc.phase == AllocPhase::Pending && device_wait(alloc).is_some();
        let is_stopped = latest.as_ref().is_some_and(|latest| latest.stopped);
        let launches =
            !is_stopped && latest.as_ref().is_some_and(|it| it.job.launcher_block().is_some());
        let phase = match unfinished().next() {
            Some(_) if unfinished().all(only_waits) => JobPhase::Pending,
            Some(_) => JobPhase::Running,
            None if launches => JobPhase::Running,
            None if waits => JobPhase::Pending,
            None => JobPhase::Dead,
        };
        let next_launch = view.as_ref().and_then(|view| view.next_launch);
        let mut children = Vec::from_iter(self.0.children(&id).iter().filter_map(child));
        sort::by_key(&mut children, |child| child.launched_at);
        let blocked = view
            .and_then(|view| view.blocked)
            .or_else(|| unfinished().filter(|_| is_placed).find_map(device_wait));
        let waits_for_device = blocked.as_ref().is_some_and(|it| it.is_for_device);
        let blocked = blocked.map(|it| it.why);
        let mut current = allocations.iter().filter(|alloc| alloc.is_current && !is_stopped);
        Ok(JobStatus {
            id,
            name,
            kind,
            latest,
            phase,
            is_placed,
            failure: blocked.clone().or_else(|| current.find_map(failure)).or(stalled),
            blocked,
            waits_for_device,
            deployment,
            allocations,
            next_launch,
            children,
        })
    }

    /// Waits for at most `timeout` until `done` holds for a job, and returns how it is then.
    pub fn wait(
        &self,
        id: impl Into<JobId>,
        timeout: Duration,
        mut done: impl FnMut(&JobStatus) -> bool,
    ) -> Result<JobStatus, TaskError> {
        let (id, mut last) = (id.into(), Err(TaskError::HostEnded));
        self.shared().changes.wait_until(timeout, || {
            last = self.shared().check_not_ended().and_then(|()| self.status(&id));
            last.as_ref().ok().is_none_or(&mut done)
        });
        last
    }

    /// A declared job's last six versions, newest first.
    pub fn history(&self, id: impl Into<JobId>) -> Result<Vec<JobVersion>, TaskError> {
        let id = id.into();
        match self.0.view(&id).filter(|view| view.record.latest().is_some()) {
            Some(view) => Ok(view.record.versions.iter().map(version).collect()),
            None if self.shared().allocs_of(&id).is_empty() => Err(TaskError::JobNotFound { id }),
            None => Err(TaskError::Refused(format!(
                "job {:?} is not declared, so it has no stored version: run its file",
                id.to_string()
            ))),
        }
    }

    /// Declares an earlier version of a job again, as its newest.
    pub fn revert(&self, id: impl Into<JobId>, version: u64) -> Result<Submitted, TaskError> {
        let history = self.history(id)?;
        let kept = Vec::from_iter(history.iter().map(|it| it.version));
        let wanted = history.iter().find(|it| it.version == version).ok_or_else(|| {
            TaskError::Refused(format!("the job has no version {version}: it has {kept:?}"))
        })?;
        self.run_if_version(&wanted.job, kept.first().copied())
    }

    /// Changes one group's `count`. The copies that stay run on.
    pub fn scale(
        &self,
        id: impl Into<JobId>,
        group: &str,
        count: u32,
    ) -> Result<Submitted, TaskError> {
        let latest = self.history(id)?.remove(0);
        if latest.stopped {
            return Err(TaskError::Refused("the job is stopped: run it".into()));
        }
        let mut job = Job::clone(&latest.job);
        let scaled = job.groups.iter_mut().find(|it| it.name == group);
        scaled
            .ok_or_else(|| no_such("group", group, latest.job.groups.iter().map(|it| &it.name)))?
            .count = count;
        self.run_if_version(&job, Some(latest.version))
    }

    /// Restarts a job's tasks where they are, and returns while they do. An allocation that has
    /// finished is replaced, and a task that was stopped runs again.
    pub fn restart(&self, id: impl Into<JobId>, options: &RestartOptions) -> Result<(), TaskError> {
        let status = self.status(id)?;
        if status.latest.as_ref().is_some_and(|latest| latest.stopped) {
            return Err(TaskError::Refused("the job is stopped: run it".into()));
        }
        let mut chosen: Vec<_> = status.allocations.iter().filter(|it| it.is_current).collect();
        if chosen.is_empty() && status.latest.is_none() {
            let why = "the job is not declared, and all its tasks have finished: run its file";
            return Err(TaskError::Refused(why.into()));
        }
        if let Some(name) =
            options.groups.iter().find(|name| chosen.iter().all(|it| it.group != **name))
        {
            return Err(no_such("group", name, chosen.iter().map(|it| &it.group)));
        }
        chosen.retain(|alloc| options.groups.is_empty() || options.groups.contains(&alloc.group));
        let tasks = || chosen.iter().flat_map(|alloc| &alloc.tasks).map(|task| &task.name);
        if let Some(name) = options.tasks.iter().find(|name| tasks().all(|known| known != *name)) {
            return Err(no_such("task", name, tasks()));
        }
        let (mut to_replace, mut restarted) = (Vec::new(), 0);
        for info in &chosen {
            let has = |name: &&String| info.tasks.iter().any(|task| task.name == **name);
            let own = RestartOptions {
                tasks: options.tasks.iter().filter(has).cloned().collect(),
                ..options.clone()
            };
            if own.tasks.is_empty() && !options.tasks.is_empty() {
                continue;
            }
            match self.allocation(&info.id)?.restart_in_place(&own) {
                Some(result) => restarted += result.map(|()| 1)?,
                None => to_replace.push(info.id.clone()),
            }
        }
        match to_replace.is_empty() || status.latest.is_none() && restarted > 0 {
            true => Ok(()),
            false => self.0.replace(status.id, to_replace, options.no_shutdown_delay),
        }
    }

    /// Stops a job for good, and returns while its allocations stop. That includes one-off runs
    /// with its id. Once a purge is done, [`status`](Self::status) no longer finds the job.
    ///
    /// The jobs that it has launched run on. A purge removes those that have finished.
    pub fn stop(&self, id: impl Into<JobId>, options: StopOptions) -> Result<(), TaskError> {
        self.0.stop(id.into(), options.purge, options.no_shutdown_delay)
    }

    /// Every allocation, oldest first.
    pub fn allocations(&self) -> Vec<HostedAlloc> {
        let mut all = self.shared().allocs();
        sort::by_key(&mut all, |alloc| alloc.record().serial);
        all.into_iter().map(|view| HostedAlloc::new(&self.0, view)).collect()
    }

    /// The allocation with an id that begins so.
    pub fn allocation(&self, id: &str) -> Result<HostedAlloc, TaskError> {
        let mut found =
            self.shared().alloc(id).map_or_else(|| self.shared().allocs(), |it| vec![it]);
        found.retain(|alloc| !id.is_empty() && alloc.id.starts_with(id));
        match &found[..] {
            [] => Err(TaskError::AllocNotFound { id: id.into() }),
            [only] => Ok(HostedAlloc::new(&self.0, only.clone())),
            _ => Err(TaskError::Ambiguous {
                name: id.into(),
                ids: found.iter().take(10).map(|it| it.id.clone()).collect(),
            }),
        }
    }

    /// The node's properties, by the names that a job's constraints use.
    #[cfg(feature = "cli")]
    pub(crate) fn node_properties(&self) -> std::collections::BTreeMap<String, String> {
        alloc::node_properties(self.shared(), &self.shared().node())
    }

    /// Stops every task in order because the machine is going down, and returns when they have
    /// ended. Those that outlast `timeout` are killed. The host then places nothing more, and the
    /// next one starts the tasks again at the cost of no restart attempt.
    pub fn stop_for_shutdown(&self, timeout: Duration) {
        self.0.manager.stop_for_shutdown(timeout);
    }
}

impl std::fmt::Debug for Jobs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Jobs").finish_non_exhaustive()
    }
}

fn version(stored: &StoredVersion) -> JobVersion {
    let StoredVersion { version, submitted_at, stopped, job, is_stable } = stored.clone();
    JobVersion { version, submitted_at, stopped, is_stable, job }
}

/// One that is being purged is left out.
fn child(JobSnapshot { record, progress, .. }: &JobSnapshot) -> Option<ChildJob> {
    Some(ChildJob {
        id: record.id.clone(),
        phase: match progress {
            JobProgress::Pending => JobPhase::Pending,
            JobProgress::Running => JobPhase::Running,
            JobProgress::Finished | JobProgress::Failed => JobPhase::Dead,
        },
        has_failed: *progress == JobProgress::Failed,
        launched_at: record.versions.back()?.submitted_at,
    })
}

fn group_plan((name, counts): (String, Counts)) -> GroupPlan {
    let Counts { create, stop, replace, update_in_place, keep, canary } = counts;
    GroupPlan { name, create, stop, replace, update_in_place, keep, canary }
}

fn device_wait(alloc: &AllocInfo) -> Option<Blocked> {
    alloc.tasks.iter().find_map(|task| {
        let why = task.waits_for_device.as_ref()?;
        Some(Blocked::for_device(&format!("task {:?}: {why}", task.name)))
    })
}

/// Why an allocation is failing, if it has failed or a task of it waits for a restart.
fn failure(alloc: &AllocInfo) -> Option<String> {
    alloc.tasks.iter().find_map(|task| {
        let why = match task.phase {
            Phase::Failed => task.error.as_deref(),
            Phase::Pending if alloc.phase != AllocPhase::Complete && task.awaits_retry => {
                task.events.iter().rfind(|it| it.kind == EventKind::Restarting).map(|it| &*it.text)
            }
            _ => return None,
        };
        Some(format!("task {:?} of {}: {}", task.name, alloc.name, why.unwrap_or("it has failed")))
    })
}
