//! Gives new allocations what no other holds: ports, cores, devices, volumes and room.

mod devices;
mod given;
mod ports;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

pub(super) use devices::{choose_devices, describe_groups};
pub(crate) use given::Held;
pub(super) use ports::current_host_ips;
use rustix::thread::CpuSet;
#[cfg(all(feature = "csi", feature = "jobs"))]
pub(super) use volumes::csi_volume_name;

use super::device_use::{DeviceIds, each};
use super::record::{AllocRecord, AllocSpec, Assigned, Origin};
use super::shared::Shared;
use super::snapshot::TaskSnapshot;
use super::{Shortage, TaskError};
use crate::model::Node;
use crate::sys::machine;
use crate::sys::thread::lock;

/// The most tasks that may be unfinished at once. Each costs a thread and a keeper.
pub(crate) const MAX_TASKS: usize = 10_000;

/// What allocations and leases hold.
#[derive(Default)]
struct InUse {
    tasks: usize,
    allocs: BTreeSet<String>,
    ports: ports::PortsInUse,
    devices: BTreeSet<(String, String)>,
    cores: BTreeSet<u32>,
    writers: volumes::Writers,
    mhz: u64,
    memory_mb: u64,
}

impl InUse {
    /// What the tasks hold that `counts` picks.
    fn now(shared: &Shared, counts: impl Fn(&TaskSnapshot) -> bool) -> Self {
        let mut in_use = Self { devices: lock(&shared.devices.leased).clone(), ..Self::default() };
        for unreadable in &shared.unreadable {
            in_use.ports.add_everywhere(&unreadable.ports);
            for assigned in &unreadable.assigned {
                in_use.devices.extend(pairs(&assigned.devices));
                in_use.cores.extend(&assigned.cores);
            }
        }
        for alloc in shared.allocs() {
            let tasks = (0..alloc.tasks.len()).map(|index| alloc.snapshot(index));
            for task in tasks.filter(|task| task.holds_resources() && counts(task)) {
                in_use.add(shared, &task);
            }
            // Until the tear-down, its ports may be mapped and its volumes mounted.
            if alloc.hooks.record().is_some() && counts(&alloc.snapshot(0)) {
                in_use.add_alloc(&alloc.record());
            }
        }
        in_use
    }

    fn add(&mut self, shared: &Shared, task: &TaskSnapshot) {
        self.tasks += 1;
        self.add_alloc(&task.alloc);
        self.devices.extend(pairs(task.devices()));
        self.cores.extend(&task.assigned().cores);
        self.mhz += task.cpu_mhz(shared.topology());
        self.memory_mb += u64::from(task.request().memory_mb);
    }

    fn add_alloc(&mut self, alloc: &AllocRecord) {
        if self.allocs.insert(alloc.id.clone()) {
            self.ports.add_alloc(alloc);
            self.writers.add(&alloc.spec);
        }
    }
}

fn pairs(devices: &DeviceIds) -> impl Iterator<Item = (String, String)> {
    each(devices).map(|(group, id)| (group.clone(), id.clone()))
}

/// The group and id of each device that a lease or a task holds, but for the task with that id.
pub(super) fn held_devices(shared: &Shared, except: Option<&str>) -> BTreeSet<(String, String)> {
    InUse::now(shared, |task| Some(task.assigned().task_id.as_str()) != except).devices
}

/// Refuses a number of tasks that no host takes, before anything is made for them.
pub(super) fn check_task_count(count: usize) -> Result<(), TaskError> {
    match count {
        ..=MAX_TASKS => Ok(()),
        _ => Err(Shortage::Room.because(format!(
            "the host would have {count} tasks, and its limit is {MAX_TASKS}: stop some, or lower count"
        ))),
    }
}

/// Refuses a declared job's allocation that may double one whose record cannot be read.
fn check_not_doubled(shared: &Shared, spec: &AllocSpec) -> Result<(), TaskError> {
    let unreadable = shared.unreadable.iter().find(|it| it.job.as_ref() == Some(&spec.job.id));
    match unreadable.filter(|_| spec.origin != Origin::OneOff) {
        None => Ok(()),
        Some(unreadable) => Err(TaskError::Refused(format!(
            "its tasks in {:?} may be running, and their record cannot be decoded: end them, remove that directory, and restart the host",
            unreadable.dir
        ))),
    }
}

/// The records of `specs`, with serial numbers from `first_serial`. A cluster's come one by one.
pub(super) fn assign(
    shared: &Shared,
    node: &Node,
    specs: Vec<AllocSpec>,
    first_serial: u64,
) -> Result<Vec<AllocRecord>, TaskError> {
    if let [spec @ AllocSpec { cluster: Some(given), .. }] = &specs[..] {
        return Ok(vec![given::assign(shared, spec.clone(), given, first_serial)?]);
    }
    assign_beside(InUse::now(shared, |_| true), shared, node, specs, first_serial, &mut Err)
}

/// Refuses what [`assign`] would once the allocations in `freed` have finished, except for a device
/// that is absent or unhealthy. The first lack of such a device is returned.
pub(super) fn dry_run(
    shared: &Shared,
    node: &Node,
    specs: Vec<AllocSpec>,
    freed: &BTreeSet<String>,
) -> Result<Option<TaskError>, TaskError> {
    let (in_use, mut first) = (InUse::now(shared, |task| !freed.contains(&task.alloc.id)), None);
    assign_beside(in_use, shared, node, specs, 0, &mut |absent| {
        first.get_or_insert(absent);
        Ok(())
    })?;
    Ok(first)
}

/// `on_absent` is given each lack of a device that is not the fault of another task or a lease.
fn assign_beside(
    mut in_use: InUse,
    shared: &Shared,
    node: &Node,
    specs: Vec<AllocSpec>,
    first_serial: u64,
    on_absent: &mut dyn FnMut(TaskError) -> Result<(), TaskError>,
) -> Result<Vec<AllocRecord>, TaskError> {
    let mut own_devices = BTreeSet::new();
    check_task_count(in_use.tasks + specs.iter().map(|it| it.group.tasks.len()).sum::<usize>())?;
    let mut networks = ports::HostNetworks::new(shared);
    let (device_groups, mut records) = (node.devices(), Vec::new());
    for (spec, serial) in specs.into_iter().zip(first_serial..) {
        check_not_doubled(shared, &spec)?;
        let mut record = unassigned(shared, spec, serial);
        let group = record.spec.group.clone();
        record.volume_ids = volumes::assign(shared, &record.spec, &in_use.writers)
            .map_err(|why| Shortage::Volume.because(format!("group {:?}: {why}", group.name)))?;
        record.ports = networks
            .assign(&group, &mut in_use.ports)
            .map_err(|why| Shortage::Port.because(format!("group {:?}: {why}", group.name)))?;
        for (task, assigned) in group.tasks.iter().zip(&mut record.assigned) {
            let lacks =
                |what: Shortage| move |why| what.because(format!("task {:?}: {why}", task.name));
            let choose = |held: &BTreeSet<_>| {
                choose_devices(&task.resources.devices, &device_groups, |it| held.contains(it))
            };
            match choose(&in_use.devices).map_err(lacks(Shortage::Device)) {
                Ok(chosen) => assigned.devices = chosen,
                Err(taken) if choose(&own_devices).is_ok() => return Err(taken),
                Err(absent) => on_absent(absent)?,
            }
            own_devices.extend(pairs(&assigned.devices));
            in_use.devices.extend(pairs(&assigned.devices));
            assigned.cores = assign_cores(shared, task.resources.cores as usize, &mut in_use.cores)
                .map_err(lacks(Shortage::Core))?;
        }
        let alloc = std::sync::Arc::new(record);
        for index in 0..group.tasks.len() {
            in_use.add(
                shared,
                &TaskSnapshot { alloc: alloc.clone(), index, record: Default::default() },
            );
        }
        records.push(std::sync::Arc::unwrap_or_clone(alloc));
    }
    if !records.is_empty() {
        check_capacity(shared, &in_use).map_err(|why| Shortage::Room.because(why))?;
    }
    Ok(records)
}

/// A record with new ids, and no ports, devices or cores.
pub(super) fn unassigned(shared: &Shared, spec: AllocSpec, serial: u64) -> AllocRecord {
    let id = crate::sys::uuid();
    let task = |_| Assigned { task_id: crate::sys::uuid(), ..Assigned::default() };
    AllocRecord {
        dir: shared.root.join(&id),
        id,
        serial,
        created_at: SystemTime::now(),
        ports: Vec::new(),
        volume_ids: BTreeMap::new(),
        assigned: spec.group.tasks.iter().map(task).collect(),
        spec,
        stop: None,
        stopped_tasks: BTreeSet::new(),
        health: None,
        finished_at: None,
    }
}

/// The cores that a task can have to itself.
pub(crate) fn reservable_cores(shared: &Shared) -> Vec<u32> {
    let settings = &shared.host.client;
    let mut all = settings.task_cores(shared.topology());
    // A host in a container, or in a unit with `AllowedCPUs=`, can give out only its own cores.
    if settings.cgroup_parent.is_none()
        && let Ok(own) = rustix::thread::sched_getaffinity(Some(rustix::process::getpid()))
    {
        all.retain(|&id| (id as usize) < CpuSet::MAX_CPU && own.is_set(id as usize));
    }
    all
}

/// Chooses the lowest free cores, and adds them to `taken`.
fn assign_cores(
    shared: &Shared,
    wanted: usize,
    taken: &mut BTreeSet<u32>,
) -> Result<Vec<u32>, String> {
    if wanted == 0 {
        return Ok(Vec::new());
    }
    let all = reservable_cores(shared);
    let mut free: Vec<_> = all.iter().copied().filter(|id| !taken.contains(id)).collect();
    if free.len() < wanted {
        return Err(format!(
            "it needs {wanted} of the {} cores that tasks may have, and {} are free: lower cores, or stop a task that has some",
            all.len(),
            free.len()
        ));
    }
    free.truncate(wanted);
    taken.extend(&free);
    Ok(free)
}

/// Refuses a change to one task's `cpu` and `memory` that would pass what the agent file allows.
pub(crate) fn check_change(shared: &Shared, changed: &TaskSnapshot) -> Result<(), TaskError> {
    let mut in_use =
        InUse::now(shared, |task| task.assigned().task_id != changed.assigned().task_id);
    in_use.add(shared, changed);
    check_compute(shared, &in_use).map_err(|why| Shortage::Room.because(why))
}

fn check_capacity(shared: &Shared, in_use: &InUse) -> Result<(), String> {
    let settings = &shared.host.client;
    if let Some(most) = settings.max_allocs.filter(|&most| in_use.allocs.len() > most) {
        return Err(format!(
            "the node would have {} allocations, and node_max_allocs is {most}: stop some, or lower count",
            in_use.allocs.len()
        ));
    }
    if let Some(reserved) = settings.reserved_disk_mb {
        let space = shared.root.ancestors().find_map(|dir| rustix::fs::statvfs(dir).ok());
        let free = space.map_or(0, |space| (space.f_bavail * space.f_frsize) >> 20);
        if free <= reserved {
            return Err(format!(
                "{:?} has {free} MiB free, and reserved.disk keeps {reserved} from tasks: free some space",
                shared.root
            ));
        }
    }
    check_compute(shared, in_use)
}

/// A node whose agent file sets no bound on CPU or memory takes any amount.
fn check_compute(shared: &Shared, in_use: &InUse) -> Result<(), String> {
    let settings = &shared.host.client;
    let usable_mhz = settings.usable_mhz(shared.topology());
    if settings.reserved_mhz.is_some() && in_use.mhz > usable_mhz {
        return Err(format!(
            "tasks would have {} MHz of cpu, and reserved.cpu leaves them {usable_mhz}: stop some, or ask for less",
            in_use.mhz
        ));
    }
    let total_mb = machine::memory_bytes(settings) >> 20;
    let usable_mb = total_mb.saturating_sub(settings.reserved_memory_mb.unwrap_or(0));
    if settings.reserved_memory_mb.or(settings.memory_total_mb).is_some()
        && in_use.memory_mb > usable_mb
    {
        return Err(format!(
            "tasks would have {} MiB of memory, and memory_total_mb less reserved.memory leaves them {usable_mb}: stop some, or ask for less",
            in_use.memory_mb
        ));
    }
    Ok(())
}
