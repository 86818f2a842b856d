//! Judges whether an allocation is healthy, for its deployment or for the drain that has moved it.
//!
//! The verdict is given once. It is a function of what the allocation's runner sees, and of the time.

use std::time::{Duration, Instant, SystemTime};

use humantime::format_duration;

use super::lifecycle::is_poststop;
use super::record::{AllocSpec, Health, Origin, Outcome, Stage, TaskRecord};
use crate::job::{HealthCheck, JobKind, Task};

/// What an allocation must do to be healthy.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) uses_checks: bool,
    min_healthy_time: Duration,
    healthy_deadline: Duration,
}

impl Policy {
    /// There is none if nobody waits for the verdict, or if an operator gives it.
    pub(super) fn of(spec: &AllocSpec) -> Option<Self> {
        let is_local =
            matches!(spec.origin, Origin::Declared(_) | Origin::OneOff | Origin::Migrated);
        let (check, min_healthy_time, healthy_deadline) = if spec.deployment_id.is_some() {
            let update = spec.group.update.unwrap_or_default();
            (update.health_check, update.min_healthy_time, update.healthy_deadline)
        } else if !is_local && spec.job.kind == JobKind::Service {
            let migrate = spec.group.migrate.unwrap_or_default();
            (migrate.health_check, migrate.min_healthy_time, migrate.healthy_deadline)
        } else {
            return None;
        };
        let uses_checks = check == HealthCheck::Checks;
        (check != HealthCheck::Manual).then_some(Self {
            uses_checks,
            min_healthy_time,
            healthy_deadline,
        })
    }
}

/// Since when an allocation's checks have passed, if it has any, or which of them does not.
pub(super) type Checks = Result<Option<Instant>, String>;

#[derive(Debug)]
pub(super) enum HealthDecision {
    /// With the place of the task that is at fault, if it is one task.
    Verdict(Health, Option<usize>),
    /// If nothing changes, there is a verdict after that long.
    Wait(Duration),
}

/// Follows one allocation until its verdict. A new host begins again.
pub(super) struct HealthTracker {
    began: Instant,
    /// Since when all tasks have been up, and when each of those runs started.
    up_since: Option<(Instant, Vec<Option<SystemTime>>)>,
}

impl HealthTracker {
    pub(super) fn new(now: Instant) -> Self {
        Self { began: now, up_since: None }
    }

    /// `tasks` are in the group's order.
    pub(super) fn judge(
        &mut self,
        policy: Policy,
        tasks: &[(&Task, &TaskRecord)],
        checks: Checks,
        now: Instant,
    ) -> HealthDecision {
        let judged =
            || tasks.iter().copied().enumerate().filter(|(_, (task, _))| !is_poststop(task));
        let unhealthy = |reason, task| HealthDecision::Verdict(Health::unhealthy(reason), task);
        if let Some((index, (task, record))) = judged().find(|(_, (_, record))| has_failed(record))
        {
            let why = record.error.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            return unhealthy(format!("task {:?} has failed{why}", task.name), Some(index));
        }
        let down = judged().find(|(_, (task, record))| !is_up(task, record));
        let runs = Vec::from_iter(judged().map(|(_, (_, record))| record.started_at));
        let same_runs = self.up_since.take().filter(|(_, known)| *known == runs);
        self.up_since = down.is_none().then(|| same_runs.unwrap_or((now, runs)));

        let good_for = match (&self.up_since, &checks) {
            (Some((up, _)), Ok(passing)) => {
                Some(now.duration_since(passing.unwrap_or(*up).max(*up)))
            }
            _ => None,
        };
        let until_healthy = good_for.map(|time| policy.min_healthy_time.saturating_sub(time));
        let until_deadline = policy.healthy_deadline.saturating_sub(now.duration_since(self.began));
        if until_healthy == Some(Duration::ZERO) {
            return HealthDecision::Verdict(Health::healthy(), None);
        } else if !until_deadline.is_zero() {
            return HealthDecision::Wait(
                until_deadline.min(until_healthy.unwrap_or(Duration::MAX)),
            );
        }
        let fault = match (down, checks) {
            (Some((_, (task, _))), _) => format!("task {:?} does not run", task.name),
            (None, Err(why)) => why,
            (None, Ok(_)) => format!(
                "it has not been up for its min_healthy_time of {}",
                format_duration(policy.min_healthy_time)
            ),
        };
        let deadline = format_duration(policy.healthy_deadline);
        unhealthy(format!("at its healthy_deadline of {deadline}, {fault}"), down.map(|it| it.0))
    }
}

fn has_failed(record: &TaskRecord) -> bool {
    matches!(record.stage, Stage::Ending(Outcome::Failed) | Stage::Finished(Outcome::Failed))
}

/// Whether it runs and is not being ended, or was meant to complete and has.
fn is_up(task: &Task, record: &TaskRecord) -> bool {
    let is_meant_to_end = task.lifecycle.is_some_and(|lifecycle| !lifecycle.sidecar);
    match record.stage {
        Stage::Running => record.halt.is_none(),
        Stage::Exited => is_meant_to_end && record.exit.as_ref().is_some_and(|it| it.is_success()),
        Stage::Ending(Outcome::Complete) | Stage::Finished(Outcome::Complete) => is_meant_to_end,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Lifecycle, LifecycleHook};
    use crate::schema::Config;

    const POLICY: Policy = Policy {
        uses_checks: true,
        min_healthy_time: Duration::from_secs(10),
        healthy_deadline: Duration::from_secs(60),
    };

    /// The second, the main task's stage and run, and the second since which the checks pass.
    type Observation = (u64, Stage, u64, Option<u64>);

    /// What the tracker says at each sight of a main task, beside a prestart and a poststop task.
    fn judge(sights: &[Observation]) -> Vec<String> {
        let task = |hook: Option<LifecycleHook>| Task {
            lifecycle: hook.map(|hook| Lifecycle::new(hook, false)),
            ..Task::new("t", "d", Config::default())
        };
        let [first, main, last] =
            [Some(LifecycleHook::Prestart), None, Some(LifecycleHook::Poststop)].map(task);
        let done =
            TaskRecord { stage: Stage::Finished(Outcome::Complete), ..TaskRecord::default() };
        let (began, waiting) = (Instant::now(), TaskRecord::default());
        let at = |second| began + Duration::from_secs(second);
        let mut tracker = HealthTracker::new(began);
        let see = |&(second, stage, run, passing): &Observation| {
            let started_at = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(run));
            let record = TaskRecord { stage, started_at, ..TaskRecord::default() };
            let tasks = [(&first, &done), (&main, &record), (&last, &waiting)];
            let checks = passing.map(|since| Some(at(since))).ok_or("a check fails".to_owned());
            match tracker.judge(POLICY, &tasks, checks, at(second)) {
                HealthDecision::Wait(time) => format!("{time:?}"),
                HealthDecision::Verdict(health, _) => health.reason.unwrap_or("healthy".into()),
            }
        };
        sights.iter().map(see).collect()
    }

    #[test]
    fn tasks_and_checks_must_be_good_together_without_a_break() {
        let up = Stage::Running;
        let sights = [
            (0, Stage::Starting, 0, None),
            (1, up, 1, None),
            (4, up, 1, Some(4)),
            (9, up, 1, Some(8)),
            // The runner has seen nothing of this restart but the new run.
            (18, up, 2, Some(8)),
            (28, up, 2, Some(8)),
        ];
        assert_eq!(judge(&sights), ["60s", "59s", "10s", "9s", "10s", "healthy"]);
    }

    #[test]
    fn the_verdict_says_what_was_wrong() {
        for (sight, says) in [
            ((1, Stage::Ending(Outcome::Failed), 1, Some(0)), "task \"t\" has failed"),
            ((60, Stage::Waiting, 0, Some(0)), "of 1m, task \"t\" does not run"),
            ((60, Stage::Running, 1, None), "of 1m, a check fails"),
            ((60, Stage::Running, 1, Some(55)), "min_healthy_time of 10s"),
        ] {
            assert!(judge(&[sight])[0].ends_with(says), "{:?}", judge(&[sight]));
        }
    }
}
