//! Compares a job with its allocations. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::deployment::{DeploymentPhase, DeploymentRecord, GroupRollout};
use super::observed::{Observed, observe};
use super::record::JobRecord;
use super::reschedule;
use crate::alloc::{AllocEntry, AllocSpec, JobHeader, Origin};
use crate::job::{Group, Job, Task};
use crate::model::sort;

/// What is to happen to the allocations of one group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) create: u32,
    pub(crate) stop: u32,
    pub(crate) replace: u32,
    pub(crate) update_in_place: u32,
    pub(crate) keep: u32,
    pub(crate) canary: u32,
}

/// The next steps towards allocations that match their job. Allocations are named by their ids.
#[derive(Debug, Default)]
pub(crate) struct Difference {
    /// Allocations that have not finished, and must.
    pub(super) to_stop: BTreeSet<String>,
    pub(super) to_update: BTreeMap<String, AllocSpec>,
    /// Allocations that can be placed now.
    pub(super) to_place: Vec<AllocSpec>,
    /// Those that can once the one that they replace has finished.
    pub(super) to_place_later: Vec<AllocSpec>,
    /// Whether a deployment keeps a copy from the latest version.
    pub(crate) holds_back: bool,
    /// The failed allocations that will be replaced: when, and after what delay.
    pub(crate) reschedules: BTreeMap<String, (SystemTime, Duration)>,
    /// The latest allocation of each copy that the job has, or had when it was stopped, and of each
    /// canary.
    pub(crate) current: BTreeSet<String>,
    pub(crate) counts: BTreeMap<String, Counts>,
}

impl Difference {
    /// Whether the allocations match the job, apart from failures that wait to be rescheduled.
    pub(crate) fn is_empty(&self) -> bool {
        self.to_stop.is_empty()
            && self.to_update.is_empty()
            && !self.needs_placement()
            && !self.holds_back
    }

    pub(crate) fn needs_placement(&self) -> bool {
        !self.to_place.is_empty() || !self.to_place_later.is_empty()
    }

    pub(super) fn count(&mut self, group: &str) -> &mut Counts {
        self.counts.entry(group.to_owned()).or_default()
    }

    fn stop(&mut self, allocs: &[&Observed]) {
        for alloc in allocs.iter().filter(|alloc| !alloc.is_finished()) {
            self.count(&alloc.spec.group.name).stop += 1;
            self.to_stop.insert(alloc.id.clone());
        }
    }
}

/// What becomes of the latest allocation of one copy.
#[derive(Clone, Copy, PartialEq)]
enum NextAction {
    Keep,
    UpdateInPlace,
    Replace,
    /// It has failed, and is replaced that long after.
    Reschedule(SystemTime, Duration),
}

/// The allocations that each copy has had, by its group and index. The latest is the last.
type Copies<'a> = BTreeMap<(&'a str, u32), Vec<&'a Observed>>;

/// `allocs` are the job's, oldest first. No failed one is taken to be due.
pub(crate) fn reconcile(record: &JobRecord, allocs: &[Arc<AllocEntry>]) -> Difference {
    compare(record, &observe(allocs), &|_| false)
}

/// `is_due` says whether the delay of a failed allocation is over.
pub(super) fn compare(
    record: &JobRecord,
    allocs: &[Observed],
    is_due: &dyn Fn(&str) -> bool,
) -> Difference {
    let (mut copies, mut canaries) = (Copies::new(), Copies::new());
    let mut difference = Difference::default();
    let (latest, active) = (record.latest(), record.active_deployment());
    // A one-off run is its caller's, unless its job is being purged.
    for alloc in allocs.iter().filter(|it| it.spec.origin != Origin::OneOff || latest.is_none()) {
        let copy = (&*alloc.spec.group.name, alloc.spec.index);
        if !record.is_extra_canary(&alloc.spec) {
            copies.entry(copy).or_default().push(alloc);
        } else if active.is_some_and(|deployment| alloc.is_in(&deployment.id)) {
            canaries.entry(copy).or_default().push(alloc);
        } else {
            difference.stop(&[alloc]);
        }
    }
    // A periodic or parameterized job has children in place of allocations.
    if let Some(latest) = latest.filter(|it| it.job.launcher_block().is_none()) {
        // A promoted canary goes before a later allocation of the version that it replaces.
        for had in copies.values_mut() {
            sort::by_key(had, |alloc| alloc.version().min(Some(latest.version)));
        }
        let header = Arc::new(JobHeader::from(&*latest.job));
        for group in &latest.job.groups {
            if latest.stopped {
                let last = |index: u32| copies.get(&(&*group.name, index))?.last();
                difference
                    .current
                    .extend((0..group.count).filter_map(last).map(|it| it.id.clone()));
                continue;
            }
            let origin = Origin::Declared(latest.version);
            let deployment = record.deployment().filter(|it| it.groups.contains_key(&group.name));
            let mut comparison = Comparison {
                record,
                job: &latest.job,
                template: AllocSpec::new(header.clone(), Arc::new(group.clone()), 0, origin),
                deployment,
                is_due,
                same_runs: BTreeMap::new(),
                difference: &mut difference,
            };
            let mut take = |index: u32| copies.remove(&(&*group.name, index)).unwrap_or_default();
            comparison.compare_copies(&mut take);
            let mut take = |index: u32| canaries.remove(&(&*group.name, index)).unwrap_or_default();
            comparison.compare_canaries(&mut take);
        }
    }
    for unwanted in copies.values().chain(canaries.values()) {
        difference.stop(unwanted);
    }
    difference
}

/// The comparison of one group.
struct Comparison<'a> {
    record: &'a JobRecord,
    job: &'a Job,
    /// The group's first copy at the latest version, outside any deployment.
    template: AllocSpec,
    /// That of the latest version, if the group is part of it.
    deployment: Option<&'a DeploymentRecord>,
    is_due: &'a dyn Fn(&str) -> bool,
    /// Whether the group at an earlier version can run on as the latest, by that version.
    same_runs: BTreeMap<u64, bool>,
    difference: &'a mut Difference,
}

impl<'a> Comparison<'a> {
    fn rollout(&self) -> Option<&'a GroupRollout> {
        self.deployment?.groups.get(&self.template.group.name)
    }

    fn is_in_phase(&self, phase: DeploymentPhase) -> bool {
        self.deployment.is_some_and(|deployment| deployment.phase == phase)
    }

    /// Whether the old copies run on beside canaries. A system job's canary takes its copy's place.
    fn has_extra_canaries(&self) -> bool {
        self.rollout().is_some_and(GroupRollout::awaits_promotion) && !self.job.kind.is_system()
    }

    fn wanted(&self, index: u32, is_canary: bool) -> AllocSpec {
        let active = self.deployment.filter(|deployment| deployment.phase.is_active());
        AllocSpec {
            index,
            deployment_id: active.map(|deployment| deployment.id.clone()),
            is_canary: is_canary && active.is_some(),
            ..self.template.clone()
        }
    }

    fn compare_copies<'b>(&mut self, take: &mut dyn FnMut(u32) -> Vec<&'b Observed>) {
        let (rollout, has_extra_canaries) = (self.rollout(), self.has_extra_canaries());
        let is_canary = rollout.is_some_and(GroupRollout::awaits_promotion) && !has_extra_canaries;
        let keeps_old = has_extra_canaries || self.is_in_phase(DeploymentPhase::Failed);
        let oldest_kept = rollout.and_then(|it| it.oldest_version).filter(|_| keeps_old);
        let mut free_slots = match rollout {
            Some(rollout) if self.is_in_phase(DeploymentPhase::Running) => {
                rollout.strategy.max_parallel
            }
            _ => 0,
        };
        let mut outdated = Vec::new();
        for index in 0..self.template.group.count {
            let (wanted, had) = (self.wanted(index, is_canary), take(index));
            let behind = had.last().copied().filter(|latest| !self.gives_the_same_runs(latest));
            match behind {
                // If it has ended, it comes back as it was.
                Some(old) if oldest_kept.is_some() && old.version() >= oldest_kept => {
                    self.difference.holds_back = true;
                    let spec = &old.spec;
                    let same =
                        AllocSpec::new(spec.job.clone(), spec.group.clone(), index, spec.origin);
                    self.compare_copy(same, &had);
                }
                _ if has_extra_canaries && (behind.is_some() || had.is_empty()) => {
                    self.difference.holds_back = true;
                    self.difference.stop(&had);
                }
                Some(old) if rollout.is_some() && !old.is_finished() && !self.must_go(old) => {
                    outdated.push((old, wanted, had));
                }
                _ => {
                    let next_action = self.compare_copy(wanted, &had);
                    free_slots = free_slots
                        .saturating_sub(self.slots_taken(next_action, had.last().copied()));
                }
            }
        }
        // Those that may not be serving go first.
        sort::by_key(&mut outdated, |(old, ..)| {
            old.spec.deployment_id.is_none() || old.verdict() == Some(true)
        });
        for (place, (old, wanted, had)) in outdated.into_iter().enumerate() {
            if place < free_slots as usize {
                self.compare_copy(wanted, &had);
            } else {
                self.difference.holds_back = true;
                self.difference.current.insert(old.id.clone());
                self.difference.stop(&had[..had.len() - 1]);
            }
        }
    }

    fn compare_canaries<'b>(&mut self, take: &mut dyn FnMut(u32) -> Vec<&'b Observed>) {
        let is_active = self.deployment.is_some_and(|deployment| deployment.phase.is_active());
        let Some(rollout) = self.rollout().filter(|_| is_active && self.has_extra_canaries())
        else {
            return;
        };
        for &index in &rollout.canary_indexes {
            let had = take(index);
            self.difference.count(&self.template.group.name).canary += u32::from(had.is_empty());
            self.compare_copy(self.wanted(index, true), &had);
        }
    }

    /// How much of `max_parallel` a copy takes up. An unhealthy one takes all of it.
    fn slots_taken(&self, next_action: NextAction, latest: Option<&Observed>) -> u32 {
        let (Some(deployment), Some(latest)) = (self.deployment, latest) else { return 1 };
        match next_action {
            NextAction::Replace => 1,
            _ if !latest.is_in(&deployment.id) => 0,
            _ => match latest.is_healthy() {
                Some(true) => 0,
                Some(false) => u32::MAX,
                None => (latest.serial >= deployment.first_serial).into(),
            },
        }
    }

    /// Adds what it takes to have `wanted`, given the allocations that its copy has had. If that is
    /// a new allocation, the result is [`NextAction::Replace`].
    fn compare_copy(&mut self, mut wanted: AllocSpec, had: &[&Observed]) -> NextAction {
        let group = wanted.group.clone();
        let Some((&latest, earlier)) = had.split_last() else {
            self.difference.count(&group.name).create += 1;
            self.difference.to_place.push(wanted);
            return NextAction::Replace;
        };
        let next_action = self.next_action(latest, &wanted);
        let (difference, old) = (&mut *self.difference, &latest.spec);
        difference.stop(earlier);
        difference.current.insert(latest.id.clone());
        match next_action {
            NextAction::Keep => {
                difference.count(&group.name).keep += 1;
                return next_action;
            }
            NextAction::UpdateInPlace => {
                difference.count(&group.name).update_in_place += 1;
                wanted.previous.clone_from(&old.previous);
                wanted.reschedules.clone_from(&old.reschedules);
                wanted.is_canary = false;
                if old.origin == wanted.origin {
                    wanted.deployment_id.clone_from(&old.deployment_id);
                }
                difference.to_update.insert(latest.id.clone(), wanted);
                return next_action;
            }
            NextAction::Reschedule(failed_at, delay) if !(self.is_due)(&latest.id) => {
                difference.count(&group.name).keep += 1;
                difference.reschedules.insert(latest.id.clone(), (failed_at + delay, delay));
                return next_action;
            }
            NextAction::Reschedule(_, delay) => {
                let policy = self.job.reschedule_policy(&group);
                wanted.reschedules = reschedule::extended(&policy, &old.reschedules, delay);
            }
            NextAction::Replace => {}
        }
        wanted.previous = Some(latest.id.clone());
        if latest.is_finished() {
            difference.count(&group.name).create += 1;
        } else {
            difference.count(&group.name).replace += 1;
            difference.to_stop.insert(latest.id.clone());
        }
        if had.iter().all(|alloc| alloc.is_finished()) {
            difference.to_place.push(wanted);
        } else {
            difference.to_place_later.push(wanted);
        }
        NextAction::Replace
    }

    /// Whether it is replaced whatever its job has become.
    fn must_go(&self, alloc: &Observed) -> bool {
        alloc.is_told_to_stop
            || alloc.version() < Some(self.record.started_by)
            || self.record.to_replace.contains(&alloc.id)
    }

    fn gives_the_same_runs(&mut self, alloc: &Observed) -> bool {
        let Some(version) = alloc.version() else { return false };
        let same_runs = self.same_runs.entry(version);
        *same_runs.or_insert_with(|| gives_the_same_runs(&alloc.spec, &self.template))
    }

    fn next_action(&mut self, alloc: &Observed, wanted: &AllocSpec) -> NextAction {
        let is_outdated = alloc.spec.origin != wanted.origin;
        if self.must_go(alloc) || is_outdated && !self.gives_the_same_runs(alloc) {
            return NextAction::Replace;
        }
        let Some(finished_at) = alloc.finished_at else {
            let was_promoted = alloc.spec.is_canary && self.record.has_promoted(&alloc.spec);
            return if is_outdated || was_promoted {
                NextAction::UpdateInPlace
            } else {
                NextAction::Keep
            };
        };
        if is_outdated && (alloc.has_failed || alloc.has_stopped_tasks) {
            return NextAction::Replace;
        }
        // Without an `update` block the reschedule policy alone decides, so a service never stays down.
        let is_given_up = self.is_in_phase(DeploymentPhase::Failed)
            && self.deployment.is_some_and(|deployment| alloc.is_in(&deployment.id))
            && alloc.verdict() != Some(true)
            && wanted.group.update.is_some();
        let policy = self.job.reschedule_policy(&wanted.group);
        let delay = reschedule::next_delay(&policy, &alloc.spec.reschedules, finished_at);
        delay
            .filter(|_| alloc.has_failed && !is_given_up)
            .map_or(NextAction::Keep, |delay| NextAction::Reschedule(finished_at, delay))
    }
}

/// Whether two specs differ only in what a running allocation reads when it needs it. Any field
/// that is not cleared here, a new one too, replaces the allocation.
pub(super) fn gives_the_same_runs(old: &AllocSpec, new: &AllocSpec) -> bool {
    fn fixed_part(spec: &AllocSpec) -> (&JobHeader, Group) {
        let task = |task: &Task| Task {
            restart: None,
            kill_timeout: Duration::ZERO,
            kill_signal: None,
            shutdown_delay: Duration::ZERO,
            constraints: Vec::new(),
            actions: Vec::new(),
            services: Vec::new(),
            ..task.clone()
        };
        let mut tasks: Vec<_> = spec.group.tasks.iter().map(task).collect();
        sort::by(&mut tasks, |a, b| a.name.cmp(&b.name));
        let group = Group {
            count: 0,
            restart: None,
            reschedule: None,
            constraints: Vec::new(),
            ephemeral_disk: Default::default(),
            shutdown_delay: Duration::ZERO,
            services: Vec::new(),
            update: None,
            migrate: None,
            disconnect: Default::default(),
            tasks,
            ..Group::clone(&spec.group)
        };
        (&spec.job, group)
    }
    fixed_part(old) == fixed_part(new)
}
