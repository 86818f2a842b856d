//! Chooses the finished allocations to remove, and removes them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::hooks::{dirs, sticky_source_of};
use super::record::{AllocRecord, Origin, StoredTask};
use super::shared::Shared;
use super::view::AllocEntry;

/// How many finished allocations are kept by default, besides those that are always kept.
const FINISHED_KEPT: usize = 50;
/// How long a cluster's allocation is kept after its end, if its data migrates.
const MIGRATION_TIME: Duration = Duration::from_secs(600);

/// Of `finished`, which is in the order of finishing, those that are too many.
///
/// It leaves out what is `pinned` by its job, what a caller holds, what a sticky disk is yet to
/// move from, and each job's latest failure.
pub(super) fn collectable(
    shared: &Shared,
    finished: &[Arc<AllocEntry>],
    pinned: &BTreeSet<String>,
) -> Vec<Arc<AllocEntry>> {
    let limit = shared.host.client.gc_max_allocs.unwrap_or(FINISHED_KEPT);
    let oldest = &finished[..finished.len().saturating_sub(limit)];
    let is_free = |alloc: &&Arc<AllocEntry>| {
        !pinned.contains(&alloc.id)
            && Arc::strong_count(&alloc.lease) == 1
            && !may_migrate(&alloc.record())
    };
    let mut collectable: Vec<_> = oldest.iter().filter(is_free).cloned().collect();
    if !collectable.is_empty() {
        let mut kept = latest_failures(finished, limit);
        for alloc in shared.allocs() {
            let record = alloc.record();
            let may_run = !record.is_finished() || pinned.contains(&alloc.id);
            if may_run && alloc.tasks.iter().all(|task| task.record().started_at.is_none()) {
                let source = |record: &AllocRecord| {
                    shared.alloc(sticky_source_of(record)?).map(|it| it.record())
                };
                kept.extend(
                    std::iter::successors(source(&record), |it| source(it)).map(|it| it.id.clone()),
                );
            }
        }
        collectable.retain(|alloc| !kept.contains(&alloc.id));
    }
    collectable
}

/// Whether another node may yet fetch its data. A drain can end more allocations than are kept.
fn may_migrate(record: &AllocRecord) -> bool {
    let is_recent = |time: SystemTime| time.elapsed().unwrap_or_default() < MIGRATION_TIME;
    record.spec.cluster.is_some()
        && record.spec.group.ephemeral_disk.migrate
        && record.finished_at.is_some_and(is_recent)
}

/// Each job's latest failure. Anyone may make up ids for one-off runs, so only `most_undeclared` of
/// theirs are kept.
fn latest_failures(finished: &[Arc<AllocEntry>], most_undeclared: usize) -> BTreeSet<String> {
    let (mut jobs, mut failures, mut undeclared) = (BTreeSet::new(), BTreeSet::new(), 0);
    let failed = finished.iter().rev().filter(|alloc| alloc.has_failed()).map(|it| it.record());
    // A cluster's servers keep the failures of its jobs.
    for record in failed.filter(|record| record.spec.cluster.is_none()) {
        if jobs.insert(record.spec.job.id.clone()) {
            let is_declared = matches!(record.spec.origin, Origin::Declared(_));
            undeclared += usize::from(!is_declared);
            if is_declared || undeclared <= most_undeclared {
                failures.insert(record.id.clone());
            }
        }
    }
    failures
}

/// Removes an allocation's directory, and only then its records, so that nothing is ever unowned.
pub(super) fn remove(
    shared: &Shared,
    alloc: &AllocEntry,
) -> Result<(), Box<dyn std::error::Error>> {
    let record = alloc.record();
    dirs::remove(&record.dir)?;
    shared.writer.remove::<AllocRecord>(&record.id)?;
    for index in 0..alloc.tasks.len() {
        shared.writer.remove::<StoredTask>(&record.task_key(index))?;
    }
    shared.remove(&record);
    Ok(())
}
