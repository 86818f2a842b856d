//! Property tests: a job is changed, and its allocations thrive or fail, in a random order.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;

use super::deployment::DeploymentPhase;
use super::observed::Observed;
use super::reconcile::compare;
use super::record::JobRecord;
use super::rollout::{self, Action};
use crate::alloc::{AllocSpec, Health};
use crate::job::{Group, Job, JobId, JobKind, Task, UpdateStrategy};
use crate::schema::Config;

/// A job's record and allocations. It stands in for the jobs thread and for the runners.
struct World {
    record: JobRecord,
    allocs: Vec<Observed>,
}

fn job(image: u8, count: u32, update: UpdateStrategy) -> Job {
    let task = Task::new("t", format!("driver-{image}"), Config::default());
    let group = Group { count, update: Some(update), ..Group::new("g", [task]) };
    Job::new("j", JobKind::Service, [group])
}

fn strategy() -> impl Strategy<Value = UpdateStrategy> {
    (1..4u32, 0..5u32, any::<bool>(), any::<bool>()).prop_map(
        |(max_parallel, canary, auto_promote, auto_revert)| UpdateStrategy {
            max_parallel,
            canary,
            auto_promote,
            auto_revert,
            ..UpdateStrategy::default()
        },
    )
}

fn runs(alloc: &Observed, image: u8) -> bool {
    alloc.spec.group.tasks[0].driver == format!("driver-{image}")
}

impl World {
    /// With `job` deployed.
    fn new(job: Job) -> Self {
        let mut world = Self { record: JobRecord::empty(JobId::from(&job)), allocs: Vec::new() };
        world.declare(job);
        world.settle();
        world
    }

    fn declare(&mut self, job: Job) {
        // A killed host goes on from what it has stored.
        let stored = rmp_serde::to_vec_named(&self.record.deployments).unwrap();
        self.record.deployments = crate::store::decode(&stored).unwrap();
        self.record = rollout::declare(&self.record, Arc::new(job), &self.allocs);
        self.converge(false);
    }

    fn act(&mut self, action: Action) {
        let id = self.record.deployment().map(|it| it.id.clone()).unwrap_or_default();
        if let Ok(next) = rollout::act(&self.record, &id, &action, &self.allocs) {
            self.record = next;
        }
        self.converge(false);
    }

    /// Takes every step that needs no allocation to move.
    fn converge(&mut self, mut is_overdue: bool) {
        for _ in 0..20 {
            let mut difference = compare(&self.record, &self.allocs, &|_| true);
            let next = rollout::advance(&self.record, &self.allocs, &difference, &|_| is_overdue);
            is_overdue = false;
            if let Some(next) = next {
                self.record = next;
                continue;
            }
            let mut has_moved = !difference.to_place.is_empty() || !difference.to_update.is_empty();
            for alloc in &mut self.allocs {
                has_moved |= difference.to_stop.contains(&alloc.id) && !alloc.is_told_to_stop;
                alloc.is_told_to_stop |= difference.to_stop.contains(&alloc.id);
                if let Some(spec) = difference.to_update.remove(&alloc.id) {
                    alloc.health.take_if(|_| spec.deployment_id != alloc.spec.deployment_id);
                    alloc.spec = spec;
                }
            }
            difference.to_place.into_iter().for_each(|spec| self.place(spec));
            if !has_moved {
                return;
            }
        }
        panic!("the comparison never comes to rest");
    }

    fn place(&mut self, spec: AllocSpec) {
        let is_extra = |spec: &AllocSpec| self.record.is_extra_canary(spec);
        let is_double = |other: &Observed| {
            !other.is_finished() && other.spec.index == spec.index && !is_extra(&other.spec)
        };
        assert!(is_extra(&spec) || !self.allocs.iter().any(is_double), "a copy runs twice");
        self.allocs.push(Observed {
            id: self.allocs.len().to_string(),
            serial: self.allocs.len() as u64,
            spec,
            is_told_to_stop: false,
            has_stopped_tasks: false,
            finished_at: None,
            has_failed: false,
            health: None,
        });
    }

    /// Lets one allocation stop or get its verdict, and says whether any had that to do.
    fn step(&mut self, pick: usize, is_good: &dyn Fn(&Observed) -> bool) -> bool {
        let can_move =
            |it: &&mut Observed| !it.is_finished() && (it.is_told_to_stop || it.health.is_none());
        let mut movable = Vec::from_iter(self.allocs.iter_mut().filter(can_move));
        let count = movable.len();
        let Some(alloc) = movable.get_mut(pick % count.max(1)) else { return false };
        if alloc.is_told_to_stop {
            alloc.finished_at = Some(SystemTime::now());
        } else if is_good(alloc) {
            alloc.health = Some(Health::healthy());
        } else {
            alloc.health = Some(Health::unhealthy("it is bad".into()));
            alloc.has_failed = !pick.is_multiple_of(3);
            alloc.finished_at = alloc.has_failed.then(SystemTime::now);
        }
        self.converge(false);
        true
    }

    /// From now on all goes well, and an operator promotes.
    fn settle(&mut self) {
        for _ in 0..200 {
            self.act(Action::Promote(Vec::new()));
            if !self.step(0, &|_| true) {
                return;
            }
        }
        panic!("the allocations never come to rest");
    }

    fn serving(&self, is_good: &dyn Fn(&Observed) -> bool) -> usize {
        self.allocs
            .iter()
            .filter(|it| it.is_live() && is_good(it) && it.verdict() == Some(true))
            .count()
    }

    #[track_caller]
    fn assert_runs_only(&self, image: u8, count: u32) {
        let unfinished = || self.allocs.iter().filter(|alloc| !alloc.is_finished());
        let mut indexes = Vec::from_iter(unfinished().map(|alloc| alloc.spec.index));
        indexes.sort();
        assert_eq!(indexes, Vec::from_iter(0..count), "{:#?}", self.record.deployments);
        assert!(unfinished().all(|alloc| runs(alloc, image) && !alloc.spec.is_canary));
        assert!(compare(&self.record, &self.allocs, &|_| true).is_empty());
        assert_eq!(self.record.deployment().map(|it| it.phase), Some(DeploymentPhase::Successful));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..crate::testing::seeded() })]

    #[test]
    fn a_good_version_never_has_more_than_max_parallel_copies_down(
        count in 1..6u32,
        update in strategy(),
        picks in prop::collection::vec(any::<usize>(), 60),
    ) {
        let mut world = World::new(job(0, count, update));
        world.declare(job(1, count, update));
        for pick in picks {
            let waits = world.record.deployment().unwrap().groups["g"].awaits_promotion();
            let least = if waits { count } else { count.saturating_sub(update.max_parallel) };
            prop_assert!(world.serving(&|it| !waits || runs(it, 0)) >= least as usize);
            if !world.step(pick, &|_| true) {
                if !waits {
                    break;
                }
                world.act(Action::Promote(Vec::new()));
            }
        }
        world.assert_runs_only(1, count);
        prop_assert_eq!(world.allocs.len() as u32, count + count.max(update.canary));
    }

    #[test]
    fn a_bad_version_gets_no_further_than_its_first_copies_and_is_reverted(
        count in 1..6u32,
        update in strategy(),
        picks in prop::collection::vec(any::<usize>(), 0..20),
    ) {
        let (update, is_good) = (UpdateStrategy { auto_revert: true, ..update }, |it: &Observed| runs(it, 0));
        let mut world = World::new(job(0, count, update));
        world.declare(job(1, count, update));
        let least = if update.canary > 0 { count } else { count.saturating_sub(update.max_parallel) };
        for pick in picks {
            world.step(pick, &is_good);
            world.act(Action::Promote(Vec::new()));
            prop_assert!(world.serving(&is_good) >= least as usize);
        }
        world.converge(true);
        prop_assert_eq!(world.record.deployments[1].reverted_to, Some(0));
        world.settle();
        world.assert_runs_only(0, count);
        let survivors = world.allocs[..count as usize].iter().filter(|alloc| alloc.is_live());
        prop_assert_eq!(survivors.count(), least as usize);
    }

    #[test]
    fn whatever_has_happened_a_good_version_ends_with_one_allocation_for_each_copy(
        events in prop::collection::vec((0..12u8, any::<usize>(), 1..5u32, strategy()), 0..40),
        (count, update) in (1..5u32, strategy()),
    ) {
        let mut world = World::new(job(0, 2, UpdateStrategy::default()));
        for (event, pick, count, update) in events {
            match event {
                0 | 1 => world.declare(job((pick % 3) as u8, count, update)),
                2 => world.act([Action::Fail, Action::Pause, Action::Resume][pick % 3].clone()),
                3 => world.act(Action::Promote(Vec::new())),
                4 => world.converge(true),
                5 => {
                    let place = pick % world.allocs.len();
                    let alloc = &mut world.allocs[place];
                    alloc.is_told_to_stop |= !alloc.is_finished();
                    world.converge(false);
                }
                _ => _ = world.step(pick, &|_| event > 7),
            }
        }
        world.declare(job(9, count, update));
        world.settle();
        world.assert_runs_only(9, count);
        prop_assert!(world.record.versions.len() <= 6 && world.record.deployments.len() <= 10);
    }
}

#[test]
fn the_last_stable_version_outlasts_any_number_of_later_ones() {
    let update = UpdateStrategy { auto_revert: true, ..UpdateStrategy::default() };
    let mut world = World::new(job(0, 1, update));
    (1..10).for_each(|image| world.declare(job(image, 1, update)));
    world.act(Action::Fail);
    world.settle();
    world.assert_runs_only(0, 1);
}

#[test]
fn a_revert_that_fails_is_not_reverted() {
    let update = UpdateStrategy {
        auto_revert: true,
        progress_deadline: Duration::ZERO,
        ..UpdateStrategy::default()
    };
    let mut world = World::new(job(0, 1, update));
    world.declare(job(1, 1, update));
    let steps = (0..50).take_while(|_| world.step(1, &|_| false)).count();
    let last = world.record.deployment().unwrap();
    assert_eq!((steps, last.version, last.phase), (3, 2, DeploymentPhase::Failed));
}
