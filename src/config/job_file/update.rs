//! Reads how a group's allocations are replaced: `update`, `migrate` and `disconnect`.

use super::blocks::{choice, flag, refuse, single};
use super::keys::{self, Keys};
use crate::config::cursor::Parsed;
use crate::config::section::Section;
use crate::job::{Disconnect, HealthCheck, JobKind, MigrateStrategy, UpdateStrategy};
use crate::schema::value::Value;

const ANY: i64 = i32::MAX as i64;
const RECONCILE: [&str; 4] = ["best_score", "keep_original", "keep_replacement", "longest_running"];

/// The `key` blocks of `parents`, of those that have one.
fn written<'a>(parents: &[Section<'a>], key: &'a str, keys: &Keys) -> Parsed<Vec<Section<'a>>> {
    parents.iter().filter_map(|parent| single(*parent, key, keys).transpose()).collect()
}

/// `parents` has the job's block, and then the group's.
pub(super) fn strategy(parents: &[Section<'_>], kind: JobKind) -> Parsed<Option<UpdateStrategy>> {
    let blocks = written(parents, "update", &keys::UPDATE)?;
    let Some(last) = blocks.last() else { return Ok(None) };
    let mut it = UpdateStrategy::default();
    for block in &blocks {
        it.max_parallel = block.number("max_parallel", 0, ANY)?.unwrap_or(it.max_parallel);
        it.health_check =
            choice(*block, "health_check", HealthCheck::NAMES)?.unwrap_or(it.health_check);
        it.min_healthy_time = block.duration("min_healthy_time")?.unwrap_or(it.min_healthy_time);
        it.healthy_deadline = block.duration("healthy_deadline")?.unwrap_or(it.healthy_deadline);
        it.progress_deadline = block.duration("progress_deadline")?.unwrap_or(it.progress_deadline);
        it.canary = block.number("canary", 0, ANY)?.unwrap_or(it.canary);
        it.auto_promote = block.get("auto_promote", Value::to_bool)?.unwrap_or(it.auto_promote);
        it.auto_revert = block.get("auto_revert", Value::to_bool)?.unwrap_or(it.auto_revert);
        it.stagger = block.duration("stagger")?.unwrap_or(it.stagger);
    }
    it.check(kind).map_err(|problem| refuse(*last, problem))?;
    Ok(Some(it))
}

/// `parents` has the job's block, and then the group's.
pub(super) fn migrate(parents: &[Section<'_>], kind: JobKind) -> Parsed<Option<MigrateStrategy>> {
    let blocks = written(parents, "migrate", &keys::MIGRATE)?;
    let Some(last) = blocks.last() else { return Ok(None) };
    let mut it = MigrateStrategy::default();
    for block in &blocks {
        it.max_parallel = block.number("max_parallel", 0, ANY)?.unwrap_or(it.max_parallel);
        it.health_check =
            choice(*block, "health_check", HealthCheck::NAMES)?.unwrap_or(it.health_check);
        it.min_healthy_time = block.duration("min_healthy_time")?.unwrap_or(it.min_healthy_time);
        it.healthy_deadline = block.duration("healthy_deadline")?.unwrap_or(it.healthy_deadline);
    }
    it.check(kind).map_err(|problem| refuse(*last, problem))?;
    Ok(Some(it))
}

/// The group's block, or else the keys that Nomad had for it before 1.8.
pub(super) fn disconnect(group: Section<'_>) -> Parsed<Disconnect> {
    let Some(block) = single(group, "disconnect", &keys::DISCONNECT)? else {
        return Ok(Disconnect {
            lost_after: group.duration("max_client_disconnect")?,
            stop_on_client_after: group.duration("stop_after_client_disconnect")?,
            replace: flag(group, "prevent_reschedule_on_lost")?.then_some(false),
            reconcile: None,
        });
    };
    let disconnect = Disconnect {
        lost_after: block.duration("lost_after")?.filter(|time| !time.is_zero()),
        stop_on_client_after: block.duration("stop_on_client_after")?,
        replace: block.get("replace", Value::to_bool)?,
        reconcile: block.one_of("reconcile", &RECONCILE)?,
    };
    if disconnect.lost_after.is_some() && disconnect.stop_on_client_after.is_some() {
        return Err(refuse(block, "set lost_after or stop_on_client_after, not both".into()));
    }
    Ok(disconnect)
}
