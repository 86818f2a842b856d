//! One task at one moment: what its job says, what it was given, and how far it has come.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::device_use::DeviceIds;
use super::lifecycle::is_poststop;
use super::record::{AllocRecord, Assigned, Origin, Stage, TaskRecord};
use crate::job::{Port, ResourceRequest, RestartPolicy, Task};
use crate::keeper::Keeper;
use crate::model::{ClientSettings, NetworkResource, PortMapping, Resources, Topology};

#[derive(Clone)]
pub(crate) struct TaskSnapshot {
    pub(crate) alloc: Arc<AllocRecord>,
    /// Its place in its group.
    pub(crate) index: usize,
    pub(crate) record: Arc<TaskRecord>,
}

impl TaskSnapshot {
    pub(crate) fn spec(&self) -> &Task {
        &self.alloc.spec.group.tasks[self.index]
    }

    pub(crate) fn assigned(&self) -> &Assigned {
        &self.alloc.assigned[self.index]
    }

    /// The devices that it holds now.
    pub(crate) fn devices(&self) -> &DeviceIds {
        self.record.devices.reassigned.as_ref().unwrap_or(&self.assigned().devices)
    }

    /// Whether it stops when a device is unplugged, and waits for another. A poststop task does not,
    /// since its group could then never finish.
    pub(super) fn follows_devices(&self) -> bool {
        !self.devices().is_empty()
            && matches!(self.alloc.spec.origin, Origin::Declared(_))
            && !is_poststop(self.spec())
    }

    /// What the node lacks, while the task waits for a device.
    pub(crate) fn waits_for_device(&self) -> Option<&String> {
        self.record.devices.lacking.as_ref().filter(|_| matches!(self.record.stage, Stage::Due(_)))
    }

    pub(crate) fn dir(&self) -> PathBuf {
        self.alloc.dir.join(&self.spec().name)
    }

    pub(super) fn keeper(&self) -> Keeper {
        Keeper::of(&self.alloc.dir, &self.spec().name)
    }

    /// Its own `meta`, over its group's, over its job's.
    pub(crate) fn meta(&self) -> BTreeMap<&String, &String> {
        let spec = &self.alloc.spec;
        [&spec.job.meta, &spec.group.meta, &self.spec().meta].into_iter().flatten().collect()
    }

    pub(super) fn restart_policy(&self) -> RestartPolicy {
        let spec = &self.alloc.spec;
        let own = self.spec().restart.or(spec.group.restart);
        own.unwrap_or(RestartPolicy::default_for(spec.job.kind))
    }

    /// Whether an exit with 0 is the end of it, and no reason for a restart.
    pub(super) fn completes_on_success(&self) -> bool {
        self.spec().lifecycle.map_or(self.alloc.spec.job.kind.is_batch(), |it| !it.sidecar)
    }

    /// How long it has to end after its signal.
    pub(super) fn kill_timeout(&self, settings: &ClientSettings) -> Duration {
        let in_job = self.spec().kill_timeout;
        let asked =
            self.record.kill_timeout.filter(|it| it.from == in_job).map_or(in_job, |it| it.to);
        asked.min(settings.max_kill_timeout.unwrap_or(Duration::MAX))
    }

    /// Its `resources`, with an operator's changes.
    pub(crate) fn request(&self) -> &ResourceRequest {
        self.record.resources.as_ref().unwrap_or(&self.spec().resources)
    }

    /// Its `cpu`, or the speed of its cores.
    pub(crate) fn cpu_mhz(&self, topology: &Topology) -> u64 {
        match &self.assigned().cores[..] {
            [] => self.request().cpu_mhz.into(),
            own => topology.cores.iter().filter(|it| own.contains(&it.id)).map(|it| it.mhz).sum(),
        }
    }

    /// All of its allocation's ports, at the addresses that the node had when it last started.
    pub(crate) fn ports(&self) -> Vec<PortMapping> {
        let mut ports = self.alloc.ports.clone();
        for (index, port) in ports.iter_mut().enumerate() {
            if let Some(ip) = self.record.host_ips.get(index).or(self.record.address.as_ref()) {
                port.host_ip.clone_from(ip);
            }
        }
        ports
    }

    /// The same ports: those of its group's `network`, and for each task those of its `resources`.
    pub(crate) fn ports_by_owner(&self) -> (Vec<PortMapping>, Vec<Vec<PortMapping>>) {
        let (group, mut ports) = (&self.alloc.spec.group, self.ports().into_iter());
        let mut take = |wanted: &[Port]| ports.by_ref().take(wanted.len()).collect();
        let shared = take(&group.ports);
        (shared, group.tasks.iter().map(|task| take(task.resources.ports())).collect())
    }

    /// The `network` of its `resources`, as its driver is told it.
    fn network(&self, ports: Vec<PortMapping>) -> Option<NetworkResource> {
        let mut network = NetworkResource::default();
        let wanted = self.spec().resources.network.as_ref()?;
        for (wanted, port) in wanted.iter().zip(ports) {
            network.ip = port.host_ip;
            match wanted.fixed {
                Some(_) => network.reserved_ports.push((port.label, port.value)),
                None => network.dynamic_ports.push((port.label, port.value)),
            }
        }
        Some(network)
    }

    /// Its limits and ports, as its driver is told them.
    pub(super) fn resources(&self, topology: &Topology) -> Resources {
        let asked = self.request();
        let is_unlimited = self.spec().has_builtin_driver("raw_exec") && !asked.limits_raw_exec;
        let mut resources = Resources::new(
            self.cpu_mhz(topology).try_into().unwrap_or(i64::MAX),
            // A job that states no memory reserves none either.
            if is_unlimited { 0 } else { asked.memory_mb.into() },
            if is_unlimited { -1 } else { asked.memory_max() },
            topology.total_mhz(),
        );
        let (shared, mut of_tasks) = self.ports_by_owner();
        resources.ports = shared;
        resources.networks.extend(self.network(of_tasks.swap_remove(self.index)));
        let cores = self.assigned().cores.iter().map(u32::to_string);
        resources.linux.cpuset_cpus = cores.collect::<Vec<_>>().join(",");
        if let Some(cgroup) = &self.record.cgroup {
            resources.linux.cpuset_cgroup = cgroup.path().display().to_string();
        }
        resources
    }

    /// Whether it still has its ports, cores and devices, which it keeps while it may run again.
    pub(crate) fn holds_resources(&self) -> bool {
        let may_be_revived = self.alloc.spec.has_source() || self.spec().lifecycle.is_some();
        !self.alloc.is_finished() && (self.record.outcome().is_none() || may_be_revived)
    }

    /// Whether this is its first run, so that what holds for every run has not been said yet.
    pub(super) fn is_first_run(&self) -> bool {
        self.record.restarts == 0 && self.record.started_at.is_none()
    }
}
