//! Has the allocation's health judged, and stores the verdict.

use std::time::{Duration, Instant};

use super::AllocRunner;
use crate::alloc::event::EventKind;
use crate::alloc::health::{HealthDecision, HealthTracker, Policy};
use crate::alloc::record::{Halt, Health};

impl AllocRunner {
    /// Gives the verdict if it is due. Returns when to look again without a command.
    pub(super) fn judge_health(&mut self) -> Option<Duration> {
        let (record, now) = (self.view.record(), Instant::now());
        let is_open =
            record.health.is_none() && record.stop.is_none() && self.halt() != Some(Halt::Shutdown);
        let policy = Policy::of(&record.spec).filter(|_| is_open)?;
        let records = Vec::from_iter(self.indexes().map(|index| self.record_of(index)));
        let tasks = record.spec.group.tasks.iter().zip(records.iter().map(|it| &**it));
        let checks = if policy.uses_checks { self.view.check_health() } else { Ok(None) };
        let tracker = self.health.get_or_insert_with(|| HealthTracker::new(now));
        match tracker.judge(policy, &Vec::from_iter(tasks), checks, now) {
            HealthDecision::Wait(time) => return Some(time),
            HealthDecision::Verdict(health, task) => self.set_health(health, task),
        }
        None
    }

    /// A deployment's reason against it is an event of the `task` at fault, or else of each.
    pub(super) fn set_health(&self, health: Health, task: Option<usize>) {
        let record = self.view.record();
        if let Some(reason) = health.reason.as_ref().filter(|_| record.spec.deployment_id.is_some())
        {
            for index in self.indexes().filter(|&index| task.is_none_or(|task| task == index)) {
                self.view.add_event(index, EventKind::AllocUnhealthy, reason);
            }
        }
        self.save(|record| record.health = Some(health));
        self.shared.verdicts.notify(&record.spec.job.id);
    }
}
