//! Reads the allocations that the host before this one stored.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Deserialize;

use super::hook_state::HookRecord;
use super::migrate;
use super::record::{AllocRecord, Assigned, StoredTask, UnacceptedRun};
use super::shared::Unreadable;
use crate::job::JobId;
use crate::model::{PortMapping, StoredHandle, sort};
use crate::store::{Record, StateStore, StoreError};

pub(super) struct Loaded {
    /// Oldest first, each with its tasks.
    pub(super) allocs: Vec<(AllocRecord, Vec<StoredTask>)>,
    /// By the id of each allocation that is yet to be torn down.
    pub(super) hooks: BTreeMap<String, HookRecord>,
    pub(super) unreadable: Vec<Unreadable>,
    /// The id of each allocation that the store has, or nothing if some cannot be told.
    pub(super) ids: Option<BTreeSet<String>>,
}

/// What can often still be read of an allocation, or of a task of state format 1.
#[derive(Default, Deserialize)]
#[serde(default)]
struct UndecodedRecord {
    id: String,
    dir: Option<PathBuf>,
    ports: Vec<PortMapping>,
    assigned: Vec<Assigned>,
    alloc: Option<Box<UndecodedRecord>>,
    devices: BTreeMap<String, Vec<String>>,
    /// The job for which its tasks may be running.
    #[serde(skip)]
    job: Option<JobId>,
}

impl UndecodedRecord {
    /// What can be read of an allocation, from its own record and from its tasks'.
    fn of_alloc(id: &str, value: &[u8], states: &BTreeMap<String, Vec<u8>>) -> Self {
        let mut remains: Self = crate::store::decode(value).unwrap_or_default();
        let prefix = format!("{id}/");
        for (_, state) in states.iter().filter(|(key, _)| key.starts_with(&prefix)) {
            let Ok(task) = StoredTask::decode(state) else {
                let job = AllocRecord::decode(value).ok().map(|it| it.spec.job.id.clone());
                remains.job = remains.job.or(job);
                continue;
            };
            let reassigned = task.record.devices.reassigned.clone();
            remains
                .assigned
                .extend(reassigned.map(|it| Assigned { devices: it, ..Assigned::default() }));
            if let Some(StoredHandle { config, .. }) = &task.record.handle {
                remains.job = Some(JobId::new(&config.namespace, &config.job_id));
                remains.dir = Some(config.alloc_dir.clone());
                remains.ports.extend_from_slice(&config.resources.ports);
                let own = config.resources.networks.iter();
                let own = own.flat_map(|it| it.reserved_ports.iter().chain(&it.dynamic_ports));
                remains
                    .ports
                    .extend(own.map(|&(_, value)| PortMapping { value, ..Default::default() }));
            }
        }
        remains
    }
}

pub(super) fn load(store: &dyn StateStore) -> Result<Loaded, StoreError> {
    migrate::migrate(store)?;
    for (key, run) in UnacceptedRun::load_all(store)? {
        run.alloc_ids.iter().try_for_each(|id| AllocRecord::remove(store, id))?;
        UnacceptedRun::remove(store, &key)?;
    }
    let states: BTreeMap<_, _> = store.list(StoredTask::KIND)?.into_iter().collect();
    // If one cannot be decoded, the hooks that its allocation needs are still torn down.
    let hooks = store.list(HookRecord::KIND)?.into_iter();
    let hooks = hooks.map(|(id, it)| (id, HookRecord::decode(&it).unwrap_or_default())).collect();
    let mut loaded =
        Loaded { allocs: Vec::new(), hooks, unreadable: Vec::new(), ids: Some(BTreeSet::new()) };
    let mut ids = BTreeSet::new();
    for (id, value) in store.list(AllocRecord::KIND)? {
        ids.insert(id.clone());
        match decode(&value, &states) {
            Ok((mut record, tasks)) => {
                record.finished_at.take_if(|_| loaded.hooks.contains_key(&id));
                loaded.allocs.push((record, tasks));
            }
            Err(cause) => {
                let remains = UndecodedRecord::of_alloc(&id, &value, &states);
                loaded.keep_reserved(store, AllocRecord::KIND, &id, &value, remains, &cause)?;
            }
        }
    }
    for (key, value) in store.list(migrate::OLD_KIND)? {
        loaded.keep_reserved(
            store,
            migrate::OLD_KIND,
            &key,
            &value,
            crate::store::decode(&value).unwrap_or_default(),
            "it is not a task's record",
        )?;
    }
    // The rest are of allocations whose removal was cut short.
    for key in states.keys().filter(|key| !key.split('/').next().is_some_and(|id| ids.contains(id)))
    {
        StoredTask::remove(store, key)?;
    }
    for id in loaded.hooks.keys().filter(|id| !ids.contains(*id)) {
        HookRecord::remove(store, id)?;
    }
    loaded.ids.iter_mut().for_each(|known| known.append(&mut ids));
    sort::by_key(&mut loaded.allocs, |(record, _)| record.serial);
    Ok(loaded)
}

fn decode(
    value: &[u8],
    states: &BTreeMap<String, Vec<u8>>,
) -> Result<(AllocRecord, Vec<StoredTask>), String> {
    let mut record = AllocRecord::decode(value).map_err(|cause| cause.to_string())?;
    let count = record.spec.group.tasks.len();
    if record.assigned.len() != count || record.stopped_tasks.last() >= Some(&count) {
        return Err("its tasks and their resources do not match".into());
    }
    let task = |index| match states.get(&record.task_key(index)) {
        Some(value) => StoredTask::decode(value).map_err(|cause| cause.to_string()),
        None => Ok(StoredTask::default()),
    };
    let tasks: Vec<_> = (0..count).map(task).collect::<Result<_, _>>()?;
    if tasks.iter().all(|task| task.record.outcome().is_some()) {
        let last = tasks.iter().filter_map(|task| task.record.finished_at).max();
        record.finished_at = Some(last.unwrap_or(record.created_at));
    }
    Ok((record, tasks))
}

impl Loaded {
    /// Keeps what an unreadable record's tasks may be using from other tasks, for as long as their
    /// directory exists. After that the record is set aside.
    fn keep_reserved(
        &mut self,
        store: &dyn StateStore,
        kind: &str,
        key: &str,
        value: &[u8],
        mut remains: UndecodedRecord,
        cause: &str,
    ) -> Result<(), StoreError> {
        if let Some(alloc) = remains.alloc.take() {
            let task = Assigned { devices: remains.devices, ..Assigned::default() };
            remains = UndecodedRecord { assigned: vec![task], ..*alloc };
            self.ids.iter_mut().for_each(|ids| _ = ids.insert(remains.id.clone()));
        } else if kind == migrate::OLD_KIND {
            self.ids = None;
        }
        if remains.dir.as_ref().is_some_and(|dir| !dir.exists()) {
            return crate::store::set_aside(store, kind, key, value);
        }
        log::error!(
            "the {kind} record {key:?} cannot be decoded ({cause}). Its tasks may be running, so they \
             keep their ports and devices: end them, remove their directory, and restart the host"
        );
        let UndecodedRecord { ports, assigned, job, dir, .. } = remains;
        self.unreadable.push(Unreadable { ports, assigned, job, dir: dir.unwrap_or_default() });
        Ok(())
    }
}
