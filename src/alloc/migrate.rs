//! Turns the `task` records of state format 1 into allocations.
//!
//! The new records are written, then the format marker, and only then are the old ones removed.
//! Nothing runs meanwhile, so a host that is killed at any point can do it all again.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::event::EventLog;
use super::record::{
    AllocRecord, AllocSpec, Assigned, Halt, JobHeader, Origin, Stage, StoredTask, TaskJournal,
    TaskRecord,
};
use super::restart::Attempts;
use crate::job::{Group, JobId, JobKind, Port, RestartPolicy, Task};
use crate::model::{CreatedResources, ExitResult, PortMapping, StoredHandle, TaskNetwork, sort};
use crate::store::{Record, StateStore, StoreError};
use crate::sys::isolation::cgroup::Cgroup;

pub(super) const OLD_KIND: &str = "task";
const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
struct FormatMarker {
    format: u32,
}

impl Record for FormatMarker {
    const KIND: &'static str = "format";
}

#[derive(Deserialize)]
struct OldAlloc {
    id: String,
    dir: PathBuf,
    index: u32,
    group: String,
    job_id: String,
    job_name: String,
    namespace: String,
    kind: JobKind,
    ports: Vec<PortMapping>,
}

#[derive(Deserialize)]
struct OldTask {
    id: String,
    alloc: OldAlloc,
    /// Its `meta` has the job's and the group's too.
    task: Task,
    policy: RestartPolicy,
    devices: BTreeMap<String, Vec<String>>,
    stage: Stage,
    stop: bool,
    handle: Option<StoredHandle>,
    created: CreatedResources,
    cgroup: Option<Cgroup>,
    dynamic_user: Option<u32>,
    network: Option<TaskNetwork>,
    attempts: Attempts,
    restarts: u32,
    exit: Option<ExitResult>,
    error: Option<String>,
    created_at: SystemTime,
    started_at: Option<SystemTime>,
    finished_at: Option<SystemTime>,
    messages: EventLog,
}

/// Brings the store to this release's format. An old record that cannot be decoded stays in place.
pub(super) fn migrate(store: &dyn StateStore) -> Result<(), StoreError> {
    let marker = store.list(FormatMarker::KIND)?.pop();
    let format =
        marker.and_then(|(_, value)| FormatMarker::decode(&value).ok()).map(|it| it.format);
    if let Some(found) = format.filter(|&found| found > FORMAT) {
        let why = format!(
            "it has format {found}, and this hostler reads up to {FORMAT}: upgrade hostler"
        );
        return Err(StoreError::Other(why.into()));
    }
    let (mut keys, mut old) = (Vec::new(), Vec::new());
    for (key, value) in store.list(OLD_KIND)? {
        if let Ok(task) = crate::store::decode::<OldTask>(&value) {
            keys.push(key);
            old.push(task);
        }
    }
    if format.is_none() {
        store.begin_migration()?;
        write_allocations(store, old)?;
        FormatMarker { format: FORMAT }.save(store, "self")?;
    }
    keys.iter().try_for_each(|key| store.remove(OLD_KIND, key))?;
    store.end_migration()
}

fn write_allocations(store: &dyn StateStore, mut old: Vec<OldTask>) -> Result<(), StoreError> {
    sort::by(&mut old, |a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
    let mut allocs = BTreeMap::new();
    for task in old {
        let serial = allocs.len() as u64;
        let record =
            allocs.entry(task.alloc.id.clone()).or_insert_with(|| empty_alloc(&task, serial));
        let stored = add_task(record, task);
        stored.save(store, &record.task_key(record.assigned.len() - 1))?;
    }
    allocs.iter().try_for_each(|(id, record)| record.save(store, id))
}

/// The allocation of `first`, with no task yet.
fn empty_alloc(first: &OldTask, serial: u64) -> AllocRecord {
    let old = &first.alloc;
    let job = JobHeader {
        id: JobId::new(&old.namespace, &old.job_id),
        name: old.job_name.clone(),
        kind: old.kind,
        meta: BTreeMap::new(),
        payload: Vec::new(),
        parent_id: None,
    };
    let ports = old.ports.iter().map(|port| Port::new(&port.label)).collect();
    let group = Group { ports, ..Group::new(&old.group, []) };
    AllocRecord {
        id: old.id.clone(),
        serial,
        dir: old.dir.clone(),
        created_at: first.created_at,
        spec: AllocSpec::new(Arc::new(job), Arc::new(group), old.index, Origin::Migrated),
        ports: old.ports.clone(),
        assigned: Vec::new(),
        volume_ids: Default::default(),
        stop: None,
        stopped_tasks: Default::default(),
        health: None,
        finished_at: None,
    }
}

fn add_task(alloc: &mut AllocRecord, old: OldTask) -> StoredTask {
    if old.stop {
        alloc.stopped_tasks.insert(alloc.assigned.len());
    }
    alloc.assigned.push(Assigned { task_id: old.id, devices: old.devices, cores: Vec::new() });
    Arc::make_mut(&mut alloc.spec.group).tasks.push(Task { restart: Some(old.policy), ..old.task });
    let record = TaskRecord {
        stage: old.stage,
        delay: old.policy.interval.max(old.policy.delay.saturating_mul(2)),
        halt: old.stop.then_some(Halt::Stop),
        handle: old.handle,
        created: old.created,
        // A finished task's record still named the cgroup that it had had.
        cgroup: old.cgroup.filter(|_| !matches!(old.stage, Stage::Finished(_))),
        dynamic_user: old.dynamic_user,
        network: old.network,
        attempts: old.attempts,
        restarts: old.restarts,
        exit: old.exit,
        error: old.error,
        started_at: old.started_at,
        finished_at: old.finished_at,
        ..TaskRecord::default()
    };
    StoredTask {
        record: Arc::new(record),
        journal: TaskJournal { events: old.messages, unlogged_bytes: 0 },
    }
}
