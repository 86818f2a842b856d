//! Takes the ports, cores and devices that a cluster's servers have chosen for an allocation.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{InUse, check_task_count, pairs, unassigned, volumes};
use crate::alloc::assignment::ClusterAlloc;
use crate::alloc::record::{AllocRecord, AllocSpec};
use crate::alloc::shared::Shared;
use crate::alloc::snapshot::TaskSnapshot;
use crate::alloc::{Shortage, TaskError};

/// What the host's own jobs and leases hold, which the servers must not hand out.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Held {
    pub(crate) ports: BTreeSet<i32>,
    /// The group and id of each.
    pub(crate) devices: BTreeSet<(String, String)>,
    pub(crate) cores: BTreeSet<u32>,
    pub(crate) mhz: u64,
    pub(crate) memory_mb: u64,
    pub(crate) allocs: usize,
}

impl Held {
    pub(crate) fn locally(shared: &Shared) -> Self {
        let is_local = |task: &TaskSnapshot| task.alloc.spec.cluster.is_none();
        let InUse { devices, cores, mhz, memory_mb, allocs, .. } = InUse::now(shared, is_local);
        let records = allocs.iter().filter_map(|id| shared.alloc(id)).map(|alloc| alloc.record());
        let ports = records.flat_map(|record| record.ports.clone());
        let ports = ports.chain(shared.unreadable.iter().flat_map(|it| it.ports.clone()));
        let ports = ports.map(|port| port.value).collect();
        Self { ports, devices, cores, mhz, memory_mb, allocs: allocs.len() }
    }

    /// What one allocation holds, apart from its CPU and memory.
    pub(crate) fn by(record: &AllocRecord) -> Self {
        Self {
            ports: record.ports.iter().map(|port| port.value).collect(),
            devices: record.assigned.iter().flat_map(|task| pairs(&task.devices)).collect(),
            cores: record.assigned.iter().flat_map(|task| task.cores.clone()).collect(),
            ..Self::default()
        }
    }

    /// Names something of this that `given` has too.
    pub(crate) fn clash(&self, given: &ClusterAlloc) -> Option<(Shortage, String)> {
        let port = given.ports.iter().find(|port| self.ports.contains(&port.value));
        let core = given.cores.values().flatten().find(|core| self.cores.contains(core));
        let device = given.devices.values().flat_map(pairs).find(|it| self.devices.contains(it));
        (port.map(|port| (Shortage::Port, format!("the port {}", port.value))))
            .or(core.map(|core| (Shortage::Core, format!("the core {core}"))))
            .or(device.map(|(group, id)| (Shortage::Device, format!("{id:?} of {group:?}"))))
    }
}

/// The servers have judged whether it fits beside their other allocations. They may not have heard
/// yet of a local job.
pub(super) fn assign(
    shared: &Shared,
    spec: AllocSpec,
    given: &Arc<ClusterAlloc>,
    serial: u64,
) -> Result<AllocRecord, TaskError> {
    let dir = shared.root.join(&given.id);
    if shared.alloc(&given.id).is_some() || shared.unreadable.iter().any(|it| it.dir == dir) {
        return Err(TaskError::Refused(format!(
            "its tasks in {dir:?} may be running, and their record cannot be decoded: end them, and remove that directory"
        )));
    }
    let unfinished = shared.allocs().into_iter().filter(|alloc| !alloc.record().is_finished());
    check_task_count(unfinished.map(|it| it.tasks.len()).sum::<usize>() + spec.group.tasks.len())?;
    if let Some((lacks, what)) = Held::locally(shared).clash(given) {
        return Err(lacks.because(format!("a job that was run on the node itself has {what}")));
    }
    let mut record = unassigned(shared, spec, serial);
    record.id.clone_from(&given.id);
    record.dir = dir;
    record.ports.clone_from(&given.ports);
    record.volume_ids = volumes::assign(shared, &record.spec, &volumes::Writers::default())
        .map_err(|why| Shortage::Volume.because(why))?;
    for (task, assigned) in record.spec.group.tasks.iter().zip(&mut record.assigned) {
        assigned.devices = given.devices.get(&task.name).cloned().unwrap_or_default();
        assigned.cores = given.cores.get(&task.name).cloned().unwrap_or_default();
    }
    Ok(record)
}
