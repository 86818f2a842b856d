//! Removes jobs: those that are purged, and finished ones beyond what is kept.

use std::time::Duration;

use super::State;
use crate::job::JobId;
use crate::local::record::JobRecord;
use crate::local::view::{JobProgress, JobSnapshot};
use crate::model::sort;

/// How many jobs with nothing left to do keep their history and their latest allocations.
const DEAD_JOBS_KEPT: usize = 1000;
/// How many finished children of one job are kept.
const DEAD_CHILDREN_KEPT: usize = 50;
/// How long a finished child with an idempotency token is kept at least: Nomad's `job_gc_threshold`.
const TOKEN_LIFETIME: Duration = Duration::from_hours(4);

impl State {
    /// Removes all that is left of a job whose record is empty, and says whether that is done.
    pub(super) fn purge(&mut self, record: &JobRecord) -> bool {
        let writer = &self.manager.shared.writer;
        if !self.manager.purge(&record.id) {
            return false;
        }
        // To erase is to rewrite the whole state, which is too much for each launch of a job.
        let erase = || if record.skips_erasure { Ok(()) } else { writer.erase_removed() };
        // The empty record goes last, so that a host that is killed meanwhile purges again.
        let erased = erase().and_then(|()| writer.remove::<JobRecord>(&record.key()));
        if let Err(error) = erased.and_then(|()| erase()) {
            log::debug!("job {:?} could not be purged yet: {error}", record.id.to_string());
            return false;
        }
        self.views.remove(&record.id);
        self.reschedule_at.remove(&record.id);
        self.notify(&record.id);
        true
    }

    /// Purges the job that finished first if too many are dead. Children go before other jobs.
    pub(super) fn purge_oldest_dead(&mut self) {
        if self.dead.len() > DEAD_JOBS_KEPT
            && let Some((oldest, _)) =
                self.dead.iter().min_by_key(|(id, since)| (id.parent().is_none(), **since))
        {
            self.collect(oldest.clone());
        }
    }

    /// Removes the children of `parent` that finished first, but for the last one that failed.
    pub(super) fn collect_children(&mut self, parent: &JobId) {
        let with_end = |child: JobSnapshot| Some((*self.dead.get(&child.record.id)?, child));
        let mut dead = Vec::from_iter(self.views.children(parent).into_iter().filter_map(with_end));
        sort::by_key(&mut dead, |(since, _)| *since);
        let last_failure = dead.iter().rposition(|(_, it)| it.progress == JobProgress::Failed);
        dead.truncate(dead.len().saturating_sub(DEAD_CHILDREN_KEPT));
        for (place, (since, JobSnapshot { record, .. })) in dead.into_iter().enumerate() {
            let guards_token =
                record.token.is_some() && since.elapsed().unwrap_or_default() < TOKEN_LIFETIME;
            if Some(place) != last_failure && !guards_token {
                self.collect(record.id.clone());
            }
        }
    }

    /// Removes the finished children of a job that is purged, and theirs. Its purge erases them.
    pub(super) fn purge_dead_children(&mut self, parent: &JobId) {
        for JobSnapshot { record, .. } in self.views.children(parent) {
            // It may have finished a moment ago.
            self.converge(&record.id);
            if self.dead.contains_key(&record.id) {
                self.purge_dead_children(&record.id);
                self.collect(record.id.clone());
            }
        }
    }

    fn collect(&mut self, id: JobId) {
        self.save(JobRecord {
            skips_erasure: id.parent().is_some(),
            ..JobRecord::empty(id.clone())
        });
        self.converge(&id);
    }
}
