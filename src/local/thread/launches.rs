//! Launches the children of periodic and parameterized jobs.
//!
//! A periodic launch is stored before its parent's record says that it was made. Its time is in its
//! id, so a host that is killed in between neither loses it nor makes it again.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{RETRY_INTERVAL, State};
use crate::alloc::{Shortage, TaskError};
use crate::job::{Job, JobId, launch_time};
use crate::local::command::Child;
use crate::local::record::JobRecord;

/// The longest wait for a launch. The clock may be set meanwhile, or the machine may sleep.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);
/// A clock that is this far behind the last launch has been corrected, and the schedule goes on
/// from its time. After a smaller step back, the times that it repeats are not launched again.
const CLOCK_CORRECTION: Duration = Duration::from_hours(3);
/// A periodic job launches nothing while it has this many children that have not finished.
const MAX_UNFINISHED_LAUNCHES: usize = 100;
/// The same for the dispatches of a parameterized job.
const MAX_UNFINISHED_DISPATCHES: usize = 1000;

/// Where a periodic job is in its schedule.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    /// Each time up to this one has been launched or left out.
    done_until: SystemTime,
    pub(super) next: Option<SystemTime>,
}

impl State {
    /// Brings a job's entry in `schedules` up to date with its record.
    pub(super) fn plan_launch(&mut self, record: &JobRecord) {
        let schedule = record.running().and_then(|latest| {
            let done_until = record.launched_until.unwrap_or(latest.submitted_at);
            Some(Schedule {
                done_until,
                next: latest.job.active_periodic()?.next_after(done_until),
            })
        });
        match schedule {
            Some(schedule) => self.schedules.insert(record.id.clone(), schedule),
            None => self.schedules.remove(&record.id),
        };
    }

    /// Counts the launches that the last host stored, and had no time to note in their parents.
    pub(super) fn note_stored_launches(&mut self) {
        for (id, Schedule { done_until, .. }) in self.schedules.clone() {
            let latest = self
                .views
                .children(&id)
                .iter()
                .filter_map(|it| launch_time(&it.record.id.id))
                .max();
            if let Some(latest) = latest.filter(|latest| *latest > done_until) {
                self.set_launched_until(&id, latest);
            }
        }
    }

    /// Makes the launches that are due, and returns how long to wait before the next call.
    pub(super) fn launch_due(&mut self) -> Option<Duration> {
        let now = SystemTime::now();
        let needs_work = |schedule: &Schedule| {
            schedule.next.is_some_and(|next| next <= now)
                || schedule.done_until > now + CLOCK_CORRECTION
        };
        let due = self.schedules.iter().filter(|(_, schedule)| needs_work(schedule));
        for (id, schedule) in Vec::from_iter(due.map(|(id, schedule)| (id.clone(), *schedule))) {
            let launched = match schedule.next.filter(|next| *next <= now) {
                Some(next) => self.launch_scheduled(&id, next, now),
                None => Ok(()),
            };
            match launched {
                Ok(()) => self.set_launched_until(&id, now),
                Err(error) => {
                    log::warn!("job {:?} cannot be launched yet: {error}", id.to_string())
                }
            }
        }
        let wait = |schedule: &Schedule| match schedule.next? {
            failed if failed <= now => Some(RETRY_INTERVAL),
            next => Some(next.duration_since(SystemTime::now()).unwrap_or_default()),
        };
        self.schedules.values().filter_map(wait).min().map(|wait| wait.min(LONGEST_SLEEP))
    }

    /// Makes one launch for the time `due` and for any others that have passed, or leaves it out.
    fn launch_scheduled(
        &mut self,
        id: &JobId,
        due: SystemTime,
        now: SystemTime,
    ) -> Result<(), TaskError> {
        let job = self.running_job(id)?;
        let Some(periodic) = job.active_periodic() else { return Ok(()) };
        let unfinished = self.unfinished_children(id);
        if periodic.prohibit_overlap && unfinished > 0 {
            log::info!("job {:?} is not launched, since its last launch goes on", id.to_string());
        } else if unfinished >= MAX_UNFINISHED_LAUNCHES {
            log::warn!(
                "job {:?} is not launched, since {unfinished} of its launches have not finished: stop some",
                id.to_string()
            );
        } else {
            // As in Nomad, a launch that makes up for missed ones has the time at which it is made.
            let is_late = due + LONGEST_SLEEP < now
                || periodic.next_after(due).is_some_and(|following| following <= now);
            self.add_child(job.periodic_child(if is_late { now } else { due }), None)?;
        }
        Ok(())
    }

    /// Launches a periodic job now, whatever its `prohibit_overlap` says.
    pub(super) fn force_launch(&mut self, id: &JobId) -> Result<Child, TaskError> {
        let job = self.running_job(id)?;
        let why = match (&job.periodic, job.active_periodic()) {
            (_, Some(_)) => return self.add_child(job.periodic_child(SystemTime::now()), None),
            (None, _) => "has no periodic block: `job restart` runs a batch job again",
            (Some(periodic), _) if !periodic.enabled => {
                "is disabled: set enabled = true, and run it"
            }
            (Some(_), _) => "is parameterized: dispatch it, and force the job that this makes",
        };
        Err(TaskError::Refused(format!("job {:?} {why}", id.to_string())))
    }

    /// Adds `child`, unless an earlier child of its parent has the same `token`.
    pub(super) fn dispatch(
        &mut self,
        parent: &JobId,
        child: Job,
        token: Option<String>,
    ) -> Result<Child, TaskError> {
        self.running_job(parent)?;
        if token.is_some()
            && let Some(earlier) =
                self.views.children(parent).iter().find(|it| it.record.token == token)
        {
            return Ok(Child { id: earlier.record.id.clone(), is_new: false });
        }
        if self.unfinished_children(parent) >= MAX_UNFINISHED_DISPATCHES {
            return Err(Shortage::Room.because(format!(
                "job {:?} has reached the limit of {MAX_UNFINISHED_DISPATCHES} unfinished dispatches: wait for some, or stop them",
                parent.to_string()
            )));
        }
        self.add_child(child, token)
    }

    /// Declares a child, unless its id is taken. One that the node has no room for waits.
    fn add_child(&mut self, job: Job, token: Option<String>) -> Result<Child, TaskError> {
        let id = JobId::from(&job);
        let is_new = self.record(&id).is_none();
        if is_new {
            let record = JobRecord::empty(id.clone()).with_version(Arc::new(job), false);
            self.accept(JobRecord { token, ..record })?;
        }
        Ok(Child { id, is_new })
    }

    fn running_job(&self, id: &JobId) -> Result<Arc<Job>, TaskError> {
        let record = self.record(id).ok_or_else(|| TaskError::JobNotFound { id: id.clone() })?;
        let stopped = || TaskError::Refused(format!("job {:?} is stopped: run it", id.to_string()));
        record.running().map(|latest| latest.job.clone()).ok_or_else(stopped)
    }

    fn unfinished_children(&self, id: &JobId) -> usize {
        self.views
            .children(id)
            .iter()
            .filter(|child| !self.dead.contains_key(&child.record.id))
            .count()
    }

    fn set_launched_until(&mut self, id: &JobId, time: SystemTime) {
        if let Some(record) = self.record(id) {
            self.save(JobRecord { launched_until: Some(time), ..JobRecord::clone(&record) });
        }
    }
}
