//! How a deployment begins, goes on and ends. Each function gives the job's next record, and acts
//! on nothing: the comparison with that record says what follows for the allocations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::deployment::{DeploymentPhase, DeploymentRecord, GroupRollout};
use super::observed::Observed;
use super::reconcile::{Difference, compare, gives_the_same_runs};
use super::record::JobRecord;
use super::reschedule;
use crate::alloc::{AllocSpec, JobHeader, Origin};
use crate::job::{HealthCheck, Job, JobKind};

/// How many of a job's deployments are kept.
const DEPLOYMENTS_KEPT: usize = 10;
/// No deadline is further off, so that its time can always be computed.
const LONGEST_DEADLINE: Duration = Duration::from_hours(24 * 365 * 100);

/// `old` with `job` as its latest version, and with a deployment if any of its groups has one.
pub(super) fn declare(old: &JobRecord, job: Arc<Job>, allocs: &[Observed]) -> JobRecord {
    let mut record = old.with_version(job.clone(), false);
    let version = record.latest().map_or(0, |latest| latest.version);
    let current = compare(&record, allocs, &|_| false).current;
    let runs = |alloc: &&Observed| {
        current.contains(&alloc.id) && alloc.is_live() && alloc.version() >= Some(record.started_by)
    };
    let (header, mut groups) = (Arc::new(JobHeader::from(&*job)), BTreeMap::new());
    for group in job.groups.iter().filter(|group| group.count > 0) {
        let Some(strategy) = job.update_strategy(group) else { continue };
        let running = allocs.iter().filter(runs).filter(|it| it.spec.group.name == group.name);
        let running = Vec::from_iter(running);
        let new =
            AllocSpec::new(header.clone(), Arc::new(group.clone()), 0, Origin::Declared(version));
        // For a system job, `canary` is a percentage of the nodes, and rounds up to this one.
        let canaries =
            if job.kind == JobKind::System { strategy.canary.min(1) } else { strategy.canary };
        let rollout = GroupRollout {
            strategy,
            count: group.count,
            canary_indexes: choose_canaries(canaries, &new, &running),
            is_promoted: false,
            oldest_version: running.iter().filter_map(|alloc| alloc.version()).min(),
            canaries: Vec::new(),
            placed: 0,
            healthy: 0,
            unhealthy: 0,
            progress_by: None,
        };
        groups.insert(group.name.clone(), rollout);
    }
    if !groups.is_empty() {
        let now = SystemTime::now();
        record.deployments.push_front(DeploymentRecord {
            id: crate::sys::uuid(),
            version,
            phase: DeploymentPhase::Running,
            cause: None,
            reverted_to: None,
            groups,
            first_serial: allocs.iter().map(|alloc| alloc.serial + 1).max().unwrap_or(0),
            created_at: now,
            modified_at: now,
        });
        record.deployments.truncate(DEPLOYMENTS_KEPT);
    }
    record
}

/// The copies that `new` replaces come first, and then those that nothing runs as. If it replaces
/// none, there is no canary.
fn choose_canaries(wanted: u32, new: &AllocSpec, running: &[&Observed]) -> Vec<u32> {
    let replaced = running.iter().filter(|it| wanted > 0 && !gives_the_same_runs(&it.spec, new));
    let replaced = BTreeSet::from_iter(replaced.map(|alloc| alloc.spec.index));
    if replaced.is_empty() {
        return Vec::new();
    }
    let taken = BTreeSet::from_iter(running.iter().map(|alloc| alloc.spec.index));
    let free = (0..).filter(|index| !taken.contains(index));
    // No host takes more, so the check for room refuses what this cuts short.
    let most = (wanted as usize).min(crate::alloc::MAX_TASKS + 1);
    replaced.into_iter().chain(free).take(most).collect()
}

/// The allocations of one group that are part of a deployment.
struct Members<'a> {
    all: Vec<&'a Observed>,
    /// Those that no other has replaced, or is about to.
    current: Vec<&'a Observed>,
}

impl<'a> Members<'a> {
    fn of(id: &str, group: &str, allocs: &'a [Observed], difference: &Difference) -> Self {
        let all =
            Vec::from_iter(allocs.iter().filter(|it| it.is_in(id) && it.spec.group.name == group));
        let is_current = |alloc: &&Observed| {
            difference.current.contains(&alloc.id)
                && !difference.to_stop.contains(&alloc.id)
                && !alloc.is_told_to_stop
        };
        Self { current: all.iter().copied().filter(is_current).collect(), all }
    }

    /// How many of those that `rollout` now waits for are healthy, and how many it waits for.
    fn progress(&self, rollout: &GroupRollout) -> (usize, usize) {
        let healthy = self.current.iter().filter(|alloc| alloc.is_healthy() == Some(true));
        match rollout.awaits_promotion() {
            true => (healthy.filter(|it| it.spec.is_canary).count(), rollout.canary_indexes.len()),
            false => (healthy.count(), rollout.count as usize),
        }
    }

    /// Why the deployment need not wait for its deadline to fail.
    fn fatal_fault(&self, job: &Job, rollout: &GroupRollout, now: SystemTime) -> Option<String> {
        let is_fatal = |alloc: &&&Observed| {
            let policy = job.reschedule_policy(&alloc.spec.group);
            let is_operators = rollout.strategy.health_check == HealthCheck::Manual
                && alloc.verdict() == Some(false);
            alloc.is_healthy() == Some(false)
                && (rollout.strategy.progress_deadline.is_zero()
                    || is_operators
                    || reschedule::next_delay(&policy, &alloc.spec.reschedules, now).is_none())
        };
        self.current.iter().find(is_fatal).map(|alloc| describe_unhealthy(alloc))
    }

    /// Why the deployment fails at the deadline of `group`.
    fn describe_deadline(&self, group: &str, deadline: Duration) -> String {
        let last = self.all.iter().rfind(|alloc| alloc.is_healthy() == Some(false));
        format!(
            "group {group:?} has made no progress within its progress_deadline of {}{}",
            humantime::format_duration(deadline),
            last.map(|alloc| format!(", and {}", describe_unhealthy(alloc))).unwrap_or_default()
        )
    }
}

fn describe_unhealthy(alloc: &Observed) -> String {
    let reason = alloc.health.as_ref().and_then(|health| health.reason.as_deref());
    format!("allocation {:.8} is unhealthy: {}", alloc.id, reason.unwrap_or("it has failed"))
}

/// The record after what the allocations have done, if its deployment has moved on. `is_overdue`
/// says whether the time of a group's `progress_by` has come.
pub(super) fn advance(
    record: &JobRecord,
    allocs: &[Observed],
    difference: &Difference,
    is_overdue: &dyn Fn(&str) -> bool,
) -> Option<JobRecord> {
    let (old, job, now) = (record.active_deployment()?, &record.running()?.job, SystemTime::now());
    let mut deployment = old.clone();
    let (mut is_done, mut failure) = (true, None);
    let mut is_promotable = deployment.groups.values().any(GroupRollout::awaits_promotion);
    for (name, rollout) in &mut deployment.groups {
        let members = Members::of(&old.id, name, allocs, difference);
        let has_progressed = count(rollout, &members);
        let (healthy, wanted) = members.progress(rollout);
        let deadline = rollout.strategy.progress_deadline;
        // A job that has never run may wait for a device for as long as that takes.
        let has_begun = rollout.placed > 0 || rollout.oldest_version.is_some();
        let is_timed = old.phase == DeploymentPhase::Running && has_begun && !deadline.is_zero();
        let mut fault = members.fatal_fault(job, rollout, now);
        if !is_timed || healthy >= wanted {
            rollout.progress_by = None;
        } else if has_progressed || rollout.progress_by.is_none() {
            rollout.progress_by = Some(now + deadline.min(LONGEST_DEADLINE));
        } else if is_overdue(name) {
            fault = Some(members.describe_deadline(name, deadline));
        }
        if let Some(cause) = fault.filter(|_| failure.is_none() || rollout.strategy.auto_revert) {
            failure = Some((cause, rollout.strategy.auto_revert));
        }
        is_done &= healthy >= wanted && !rollout.awaits_promotion();
        is_promotable &=
            !rollout.awaits_promotion() || rollout.strategy.auto_promote && healthy >= wanted;
    }
    if failure.is_none() && is_promotable && old.phase == DeploymentPhase::Running {
        for rollout in deployment.groups.values_mut().filter(|it| it.awaits_promotion()) {
            rollout.is_promoted = true;
        }
    }
    if failure.is_none() && !is_done && deployment == *old {
        return None;
    }
    if failure.is_none() && is_done {
        deployment.end(DeploymentPhase::Successful, None);
    }
    let mut next = with_deployment(record, deployment);
    match failure {
        Some((cause, reverts)) => return Some(fail_because(next, cause, reverts, allocs)),
        None if is_done => next.versions[0].is_stable = true,
        None => {}
    }
    Some(next)
}

/// Brings a group's numbers up to date, and says whether another allocation has become healthy.
fn count(rollout: &mut GroupRollout, members: &Members<'_>) -> bool {
    let with =
        |health| members.all.iter().filter(|it| it.is_healthy() == Some(health)).count() as u32;
    let has_progressed = with(true) > rollout.healthy;
    rollout.healthy = with(true);
    // Garbage collection takes away the earliest of them.
    rollout.placed = rollout.placed.max(members.all.len() as u32);
    rollout.unhealthy = rollout.unhealthy.max(with(false));
    if rollout.awaits_promotion() {
        let canaries = members.current.iter().filter(|alloc| alloc.spec.is_canary);
        rollout.canaries = canaries.map(|alloc| alloc.id.clone()).collect();
    }
    has_progressed
}

/// `record` with `deployment` in place of its latest.
fn with_deployment(record: &JobRecord, deployment: DeploymentRecord) -> JobRecord {
    let mut next = record.clone();
    next.deployments[0] = DeploymentRecord { modified_at: SystemTime::now(), ..deployment };
    next
}

/// Fails the latest deployment. If it `reverts`, the last stable version is declared again, unless
/// that is what has failed.
fn fail_because(
    mut record: JobRecord,
    mut cause: String,
    reverts: bool,
    allocs: &[Observed],
) -> JobRecord {
    let stable = record.versions.iter().find(|it| it.is_stable).cloned();
    let target = stable.clone().filter(|stable| reverts && !record.runs(&stable.job));
    if reverts {
        cause += &match (&target, &stable) {
            (Some(target), _) => format!("; the job is reverted to version {}", target.version),
            (None, Some(same)) => format!("; the stable version {} is the same job", same.version),
            (None, None) => "; no version is stable, so none is brought back".into(),
        };
    }
    record.deployments[0].end(DeploymentPhase::Failed, Some(cause));
    record.deployments[0].reverted_to = target.as_ref().map(|target| target.version);
    let Some(target) = target else { return record };
    let mut reverted = declare(&record, target.job, allocs);
    // A stable version needs no trial, and its canaries might wait for an operator or for room.
    let active = reverted.deployments.iter_mut().filter(|it| it.phase.is_active());
    for rollout in active.flat_map(|deployment| deployment.groups.values_mut()) {
        rollout.canary_indexes.clear();
    }
    reverted
}

/// What an operator can ask of a deployment that has not ended.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Promotes the canaries of those groups, or with none named of all.
    Promote(Vec<String>),
    Fail,
    Pause,
    Resume,
}

/// The record after `action` on the deployment with that `id`, or why it is refused.
pub(super) fn act(
    record: &JobRecord,
    id: &str,
    action: &Action,
    allocs: &[Observed],
) -> Result<JobRecord, String> {
    let Some(mut deployment) = record.active_deployment().filter(|it| it.id == id).cloned() else {
        return Err(format!(
            "deployment {id:.8} has ended: run or revert its job to begin another"
        ));
    };
    match action {
        Action::Promote(groups) => promote(&mut deployment, groups, record, allocs)?,
        Action::Pause => deployment.phase = DeploymentPhase::Paused,
        Action::Resume => deployment.phase = DeploymentPhase::Running,
        Action::Fail => {
            let reverts = deployment.groups.values().any(|it| it.strategy.auto_revert);
            return Ok(fail_because(
                record.clone(),
                "an operator asked for it".into(),
                reverts,
                allocs,
            ));
        }
    }
    Ok(with_deployment(record, deployment))
}

fn promote(
    deployment: &mut DeploymentRecord,
    groups: &[String],
    record: &JobRecord,
    allocs: &[Observed],
) -> Result<(), String> {
    let DeploymentRecord { id, groups: rollouts, .. } = deployment;
    let waiting = rollouts.iter().filter(|(_, rollout)| rollout.awaits_promotion());
    let waiting = Vec::from_iter(waiting.map(|(name, _)| name.clone()));
    if waiting.is_empty() {
        return Err(format!("deployment {id:.8} has no canaries to promote"));
    } else if let Some(name) = groups.iter().find(|name| !waiting.contains(name)) {
        return Err(format!("group {name:?} has no canaries to promote: choose from {waiting:?}"));
    }
    let difference = compare(record, allocs, &|_| false);
    let chosen = if groups.is_empty() { &waiting[..] } else { groups };
    for (name, rollout) in rollouts.iter_mut().filter(|(name, _)| chosen.contains(name)) {
        let (healthy, wanted) = Members::of(id, name, allocs, &difference).progress(rollout);
        if healthy < wanted {
            return Err(format!(
                "group {name:?} has {healthy} of its {wanted} canaries healthy: wait for them, or fail the deployment"
            ));
        }
        rollout.is_promoted = true;
    }
    Ok(())
}
