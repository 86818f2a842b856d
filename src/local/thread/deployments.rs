//! Stores each step of a job's deployment, and keeps the time of its progress deadlines.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::{RETRY_INTERVAL, State};
use crate::alloc::TaskError;
use crate::job::JobId;
use crate::local::observed::{Observed, observe};
use crate::local::reconcile::compare;
use crate::local::record::JobRecord;
use crate::local::rollout::{self, Action};
use crate::local::view::JobSnapshot;

/// Each group's `progress_by`, and the same moment by a clock that nobody can set.
pub(super) type Deadlines = BTreeMap<String, (SystemTime, Instant)>;

impl State {
    /// Takes every step that a job's deployment can take now. Returns when to look again.
    pub(super) fn advance_deployment(
        &mut self,
        id: &JobId,
        allocs: &[Observed],
    ) -> Option<Instant> {
        let mut deadlines = self.deadlines.remove(id).unwrap_or_default();
        loop {
            let (record, now) = (self.record(id)?, Instant::now());
            deadlines = timed(&record, &deadlines)?;
            let is_overdue = |group: &str| deadlines.get(group).is_some_and(|it| it.1 <= now);
            let difference = compare(&record, allocs, &|_| false);
            let next = rollout::advance(&record, allocs, &difference, &is_overdue);
            let wake_at = match next.map(|next| self.store_step(&record, next)) {
                Some(Ok(())) => continue,
                Some(Err(error)) => {
                    log::debug!("the deployment of job {:?} must wait: {error}", id.to_string());
                    Some(now + RETRY_INTERVAL)
                }
                None => deadlines.values().map(|(_, time)| *time).min(),
            };
            self.deadlines.insert(id.clone(), deadlines);
            return wake_at;
        }
    }

    pub(super) fn act_on_deployment(
        &mut self,
        job: &JobId,
        id: &str,
        action: &Action,
    ) -> Result<(), TaskError> {
        let record = self.record(job).ok_or_else(|| TaskError::JobNotFound { id: job.clone() })?;
        let allocs = observe(&self.manager.shared.allocs_of(job));
        let next = rollout::act(&record, id, action, &allocs).map_err(TaskError::Refused)?;
        self.store_step(&record, next)?;
        self.converge(job);
        Ok(())
    }

    /// Takes the `next` record only if it can be stored, so that no allocation is ahead of the store.
    fn store_step(&mut self, old: &JobRecord, next: JobRecord) -> Result<(), TaskError> {
        let version = |record: &JobRecord| record.latest().map(|latest| latest.version);
        let reverts = version(old) != version(&next);
        self.manager.shared.writer.try_put(&next.key(), &next)?;
        log_end(old, &next);
        match self.views.get(&old.id).filter(|_| !reverts) {
            Some(view) => {
                self.views.insert(JobSnapshot { record: Arc::new(next), ..view });
                self.notify(&old.id);
            }
            None => self.publish(next),
        }
        Ok(())
    }
}

/// The deadlines of a job's deployment, if it has one that is active.
fn timed(record: &JobRecord, known: &Deadlines) -> Option<Deadlines> {
    let groups = record.active_deployment()?.groups.iter();
    let timed = groups.filter_map(|(name, rollout)| {
        let (time, strategy) = (rollout.progress_by?, &rollout.strategy);
        let same = known.get(name).copied().filter(|(known, _)| *known == time);
        // Allocations have their `healthy_deadline` anew under a new host, however long none ran.
        let left = time.duration_since(SystemTime::now()).unwrap_or_default();
        let left = left.max(strategy.healthy_deadline).min(strategy.progress_deadline);
        Some((name.clone(), same.or_else(|| Some((time, Instant::now().checked_add(left)?)))?))
    });
    Some(timed.collect())
}

fn log_end(old: &JobRecord, next: &JobRecord) {
    let id = old.active_deployment().map(|deployment| &deployment.id);
    let ended = next.deployments.iter().find(|it| Some(&it.id) == id && !it.phase.is_active());
    let Some(ended) = ended else { return };
    let (job, version) = (old.id.to_string(), ended.version);
    match &ended.cause {
        Some(cause) => {
            log::warn!("job {job:?}: the deployment of version {version} has failed: {cause}")
        }
        None => log::info!("job {job:?}: version {version} is deployed"),
    }
}
