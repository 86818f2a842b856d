//! What the manager and all its runners share.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::Sender;

use super::changes::Changes;
use super::device_pool::DevicePool;
use super::log_errors::LogErrorListener;
use super::record::{AllocRecord, Assigned};
use super::view::AllocEntry;
use super::writer::Writer;
use super::{TaskError, temporary_root};
use crate::batcher::Feed;
use crate::job::{JobId, TaskCsiPlugin};
use crate::keeper::OutputReceiver;
use crate::loader::{Catalog, Timing};
use crate::model::{ClientSettings, Node, PluginKind, PortMapping, Reservation, Topology};
use crate::plugin::Context;
use crate::plugin_manager::{DispenseError, Registry};
use crate::store::StateStore;
use crate::sys::thread::lock;
use crate::volumes::VolumeCatalog;

type Reserve = dyn Fn(&str, &[String]) -> Result<Reservation, DispenseError> + Send + Sync;
/// Puts a task's plugin in the node, given its socket, where it sees the directory for its volumes
/// if not at the host's path, and its allocation's id. It returns what takes the plugin out again.
pub(crate) type RegisterCsi = dyn Fn(&TaskCsiPlugin, &Path, Option<&Path>, &str) -> Result<Box<dyn FnOnce() + Send>, String>
    + Send
    + Sync;

/// What allocations need of their host.
pub(crate) struct HostParts {
    pub(crate) registry: Arc<Registry>,
    pub(crate) feed: Arc<Feed>,
    /// Reserves devices of a group through their plugin.
    pub(crate) reserve: Box<Reserve>,
    pub(crate) register_csi: Box<RegisterCsi>,
    #[cfg(all(feature = "csi", feature = "jobs"))]
    pub(crate) csi: Arc<crate::csi_volumes::CsiCatalog>,
    /// For local allocations: see [`Shared::backend`].
    #[cfg(feature = "jobs")]
    pub(crate) backend: Arc<dyn super::backend::Backend>,
    #[cfg(feature = "cluster")]
    pub(crate) cluster: Option<Arc<super::cluster_link::ClusterLink>>,
    /// There is one if the agent file has a `consul` block.
    #[cfg(feature = "jobs")]
    pub(crate) consul: Option<Arc<crate::consul::Consul>>,
    /// There is one if the agent file has an enabled `vault` block.
    #[cfg(feature = "jobs")]
    pub(crate) vault: Option<Arc<crate::vault::Vault>>,
    /// Encrypts the handles that hold the values of variables.
    #[cfg(feature = "jobs")]
    pub(crate) key: Arc<crate::variables::KeyFile>,
    pub(crate) store: Arc<dyn StateStore>,
    /// Whether another host can find the tasks.
    pub(crate) durable: bool,
    pub(crate) context: Context,
    pub(crate) client: ClientSettings,
    /// Holds the allocations' directories, if they outlast the host.
    pub(crate) alloc_dir: Option<PathBuf>,
    pub(crate) timing: Timing,
}

impl HostParts {
    pub(crate) fn is_in_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        return self.cluster.is_some();
        #[cfg(not(feature = "cluster"))]
        false
    }
}

/// What an allocation whose record cannot be read may still be using.
#[derive(Debug)]
pub(super) struct Unreadable {
    pub(super) ports: Vec<PortMapping>,
    pub(super) assigned: Vec<Assigned>,
    /// The job for which its tasks may be running.
    pub(super) job: Option<JobId>,
    pub(super) dir: PathBuf,
}

/// The allocations. Only the manager adds and removes them.
#[derive(Default)]
struct Table {
    by_id: BTreeMap<String, Arc<AllocEntry>>,
    /// Each local job's, by their serial numbers. A cluster may have a job of the same name.
    by_job: BTreeMap<JobId, BTreeMap<u64, Arc<AllocEntry>>>,
}

pub(crate) struct Shared {
    pub(crate) host: HostParts,
    pub(crate) writer: Writer,
    /// Holds the allocations' directories.
    pub(super) root: PathBuf,
    /// Held from the first allocation on, if no other host could find the tasks.
    root_lock: Mutex<Option<File>>,
    pub(super) boot_id: Option<String>,
    pub(super) unreadable: Vec<Unreadable>,
    /// Only the manager changes it.
    pub(crate) volumes: VolumeCatalog,
    table: Mutex<Table>,
    /// Notified at each change of a job, an allocation or a task.
    pub(crate) changes: Arc<Changes>,
    /// Notified at each verdict on an allocation's health.
    pub(crate) verdicts: Changes,
    has_ended: AtomicBool,
    /// Where each followed task's output goes, by the task's id.
    pub(crate) followers: Mutex<BTreeMap<String, Sender<OutputReceiver>>>,
    pub(super) log_errors: LogErrorListener,
    pub(crate) devices: DevicePool,
    #[cfg(feature = "jobs")]
    pub(super) checker: crate::services::Checker,
    /// Held from the choice of a dynamic user until the task's record shows it.
    pub(super) choosing_user: Mutex<()>,
    /// Held while tasks' cpusets are changed.
    pub(super) changing_cpusets: Mutex<()>,
}

impl Shared {
    pub(super) fn new(
        host: HostParts,
        unreadable: Vec<Unreadable>,
        volumes: VolumeCatalog,
    ) -> io::Result<Self> {
        let temporary = || temporary_root::path(host.context.host_id().unwrap_or_default());
        Ok(Self {
            root: host.alloc_dir.clone().map_or_else(temporary, Ok)?,
            root_lock: Mutex::default(),
            writer: Writer::start(host.store.clone())?,
            host,
            boot_id: crate::sys::process::boot_id().ok(),
            unreadable,
            volumes,
            table: Mutex::default(),
            changes: Arc::default(),
            verdicts: Changes::default(),
            has_ended: AtomicBool::new(false),
            followers: Mutex::default(),
            log_errors: LogErrorListener::default(),
            devices: DevicePool::default(),
            #[cfg(feature = "jobs")]
            checker: Default::default(),
            choosing_user: Mutex::default(),
            changing_cpusets: Mutex::default(),
        })
    }

    /// What the hooks of `alloc` reach.
    #[cfg(feature = "jobs")]
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(crate) fn backend(&self, alloc: &AllocRecord) -> &Arc<dyn super::backend::Backend> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.host.cluster.as_ref().filter(|_| alloc.spec.cluster.is_some()) {
            return &cluster.backend;
        }
        &self.host.backend
    }

    /// Call it before an allocation's directory is made.
    pub(super) fn claim_root(&self) -> io::Result<()> {
        let mut held = lock(&self.root_lock);
        if held.is_none() && !self.host.durable {
            let host_id = self.host.context.host_id().unwrap_or_default();
            *held = Some(temporary_root::claim(&self.root, host_id)?);
        }
        Ok(())
    }

    pub(super) fn topology(&self) -> &Topology {
        self.host.context.topology()
    }

    /// Whether the driver with that name runs inside the host.
    pub(super) fn has_driver_in_process(&self, name: &str) -> bool {
        let catalog = Catalog { plugins: self.host.registry.catalog().0, ..Catalog::default() };
        catalog.get(PluginKind::Driver, name).is_some_and(|entry| entry.path.is_none())
    }

    /// The latest node, even before the first batch.
    pub(crate) fn node(&self) -> Node {
        self.host.feed.preview(Duration::ZERO, |_| true)
    }

    pub(crate) fn alloc(&self, id: &str) -> Option<Arc<AllocEntry>> {
        lock(&self.table).by_id.get(id).cloned()
    }

    /// Every allocation, in no useful order.
    pub(crate) fn allocs(&self) -> Vec<Arc<AllocEntry>> {
        lock(&self.table).by_id.values().cloned().collect()
    }

    /// A local job's allocations, oldest first.
    pub(crate) fn allocs_of(&self, job: &JobId) -> Vec<Arc<AllocEntry>> {
        let table = lock(&self.table);
        table.by_job.get(job).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// The local jobs that have allocations.
    pub(crate) fn job_ids(&self) -> Vec<JobId> {
        lock(&self.table).by_job.keys().cloned().collect()
    }

    pub(super) fn insert(&self, alloc: &Arc<AllocEntry>) {
        let record = alloc.record();
        let mut table = lock(&self.table);
        table.by_id.insert(alloc.id.clone(), alloc.clone());
        if record.spec.cluster.is_none() {
            let of_job = table.by_job.entry(record.spec.job.id.clone()).or_default();
            of_job.insert(record.serial, alloc.clone());
        }
        drop(table);
        self.changes.notify(&record.spec.job.id);
    }

    pub(super) fn remove(&self, record: &AllocRecord) {
        let (mut table, job) = (lock(&self.table), &record.spec.job.id);
        table.by_id.remove(&record.id);
        if let Some(of_job) = table.by_job.get_mut(job) {
            of_job.remove(&record.serial);
            if of_job.is_empty() {
                table.by_job.remove(job);
            }
        }
        drop(table);
        self.changes.notify(job);
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::SeqCst)
    }

    pub(crate) fn check_not_ended(&self) -> Result<(), TaskError> {
        if self.has_ended() { Err(TaskError::HostEnded) } else { Ok(()) }
    }

    /// Wakes every caller that waits, for good.
    pub(super) fn set_ended(&self) {
        self.has_ended.store(true, Ordering::SeqCst);
        self.allocs().iter().for_each(|alloc| alloc.changes.notify_end());
        self.changes.notify_end();
    }
}
