//! [`Host`]: the loader, the instance threads and the batcher, wired together.

#[cfg(feature = "tasks")]
mod abandoned;
mod access;
mod builder;
#[cfg(feature = "csi")]
mod csi;
#[cfg(feature = "csi")]
mod csi_checks;
#[cfg(all(feature = "csi", feature = "jobs"))]
mod csi_volumes;
mod data_dir;
mod error;
#[cfg(feature = "tasks")]
mod keeper_main;
#[cfg(feature = "tasks")]
mod leases;
#[cfg(feature = "cluster")]
mod membership;
mod names;
mod plan;
#[cfg(feature = "tasks")]
mod tasks;
#[cfg(feature = "jobs")]
mod variables;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use access::{Devices, Drivers};
pub use builder::HostBuilder;
#[cfg(feature = "csi")]
pub use csi::Csi;
pub(crate) use data_dir::DataDir;
pub use error::HostError;
#[cfg(feature = "tasks")]
pub use keeper_main::{keeper_main, run_keeper_if_asked};
#[cfg(feature = "cluster")]
pub(crate) use membership::{HostIdentity, Join, Membership};
use names::DriverLists;
use plan::Plan;

use crate::batcher::{Batcher, FirstBatch, Subscription};
use crate::loader::{Catalog, Loader, Standing};
use crate::model::{Counters, Node};
use crate::plugin_manager::{Ending, Fleet, PendingReload, ProbeWait, Registry};
use crate::schema::ConfigError;
use crate::sys::attributes;
use crate::sys::thread::lock;

/// Runs plugins, keeps them alive, and merges what they report into one [`Node`].
///
/// Dropping it stops its plugins and its threads; [`detach`](Self::detach) leaves the plugins
/// running. gRPC's core keeps a few threads of its own until the process ends.
///
/// ```
/// use hostler::Host;
/// use hostler::builtin::FsConfig;
///
/// let config = FsConfig { dir: "src".into(), ..Default::default() };
/// let builder = Host::builder().allow_drivers(["raw_exec"]);
/// let host = builder.plugin_config("example-fs-device", config).start()?;
/// let node = host.first_batch().node;
/// assert!(node.devices()[0].devices.iter().any(|device| device.id == "lib.rs"));
///
/// let reservation = host.devices().reserve("nomad/file/mock", &["lib.rs"])?;
/// assert_eq!(reservation.mounts[0].task_path, "/tmp/task-mounts/lib.rs");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Host {
    fleet: Arc<Fleet>,
    /// Serialises reloads. Nothing else takes this lock.
    reloading: Mutex<()>,
    /// The skipped files and warnings of the last scan.
    notes: Mutex<Catalog>,
    #[cfg(feature = "tasks")]
    tasks: tasks::Runner,
    registry: Arc<Registry>,
    batcher: Batcher,
    loader: Arc<Loader>,
    /// The last field, so that the directory stays locked until all the others are dropped.
    data_dir: Option<DataDir>,
}

impl Host {
    /// A builder with every default.
    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }

    /// Builds a host that runs no plugin yet.
    fn assemble(builder: &HostBuilder, plan: &Plan) -> Result<Self, HostError> {
        let deadline = Instant::now() + builder.timing.first_batch;
        let data_dir = builder.state_dir().map(DataDir::open).transpose()?;
        let loader = Arc::new(builder.loader(data_dir.as_ref())?);
        let storage = builder.alloc_dir(builder.data_dir.as_deref());
        let storage = storage.unwrap_or_else(std::env::temp_dir);
        let machine = attributes::all(loader.context.topology(), &builder.client, &storage);
        #[cfg(feature = "jobs")]
        let machine =
            machine.into_iter().chain(crate::network::attributes(&builder.client)).collect();
        let expected = Fleet::first_entry_ids(&plan.candidates);
        let batcher = Batcher::start(machine, loader.limits.events_kept, expected, Some(deadline))
            .map_err(HostError::Thread)?;
        let registry = Arc::<Registry>::default();
        lock(&registry.task_events).extend(builder.task_events.clone());
        Ok(Self {
            fleet: Arc::new(Fleet::new(loader.clone(), registry.clone(), batcher.inbox.clone())),
            reloading: Mutex::default(),
            #[cfg(feature = "tasks")]
            tasks: tasks::Runner::default(),
            notes: Mutex::default(),
            registry,
            batcher,
            loader,
            data_dir,
        })
    }

    fn start(builder: &HostBuilder) -> Result<Self, HostError> {
        let plan = Plan::of(builder)?;
        plan::check_machine(builder).map_err(|why| HostError::Setting(ConfigError::new(why)))?;
        let host = Self::assemble(builder, &plan)?;
        host.apply(plan, host.loader.recover()?)?;
        #[cfg(feature = "tasks")]
        if let Err(error) = host.start_tasks(builder) {
            // A failed start must not stop the drivers that were already running.
            host.detach();
            return Err(error);
        }
        Ok(host)
    }

    fn probe(builder: &HostBuilder) -> Result<Catalog, HostError> {
        let mut plan = Plan::of(builder)?;
        // The files may be meant for another machine.
        plan.notes.warnings.extend(plan::check_machine(builder).err());
        let host = Self::assemble(builder, &plan)?;
        let fleet = &host.fleet;
        let pending = fleet
            .prepare(plan.candidates, Vec::new(), ProbeWait::Full, &plan.interrupt)
            .map_err(HostError::Thread)?;
        if plan.interrupt.is_cancelled() {
            fleet.abandon(pending);
            return Err(HostError::Interrupted);
        }
        fleet.register(&pending, plan.filter);
        let config_errors = host.config_errors(&pending, &plan.driver_lists);
        let refused_configs = pending.refused_configs().collect();
        *lock(&host.notes) = Catalog { config_errors, refused_configs, ..plan.notes };
        let catalog = host.catalog();
        fleet.abandon(pending);
        Ok(catalog)
    }

    fn apply(
        &self,
        plan: Plan,
        records: Vec<crate::loader::PluginRecord>,
    ) -> Result<(), HostError> {
        let _turn = lock(&self.reloading);
        let fleet = &self.fleet;
        #[cfg(feature = "csi")]
        let _announcement = fleet
            .announce(&plan.candidates, |added| csi_checks::check_all(&plan.candidates, added))
            .map_err(HostError::Setting)?;
        // The healthy plugins keep at least half of the first batch's time.
        let probe_wait = ProbeWait::Until(Instant::now() + self.loader.timing.first_batch / 2);
        let pending = fleet
            .prepare(plan.candidates, records, probe_wait, &plan.interrupt)
            .map_err(HostError::Thread)?;
        if plan.interrupt.is_cancelled() {
            fleet.abandon(pending);
            return Err(HostError::Interrupted);
        }
        let errors = self.config_errors(&pending, &plan.driver_lists);
        if !errors.is_empty() {
            fleet.abandon(pending);
            return Err(HostError::Config(errors));
        }
        *lock(&self.notes) = plan.notes;
        fleet.commit(pending, plan.filter);
        let catalog = self.catalog();
        catalog.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        catalog.skipped.iter().for_each(|(path, reason)| log::info!("skipped {path:?}: {reason}"));
        Ok(())
    }

    fn config_errors(&self, pending: &PendingReload, lists: &DriverLists) -> Vec<ConfigError> {
        let (mut plugins, _) = self.registry.catalog();
        plugins.extend(pending.entries().cloned());
        [pending.config_errors(), lists.errors(&plugins)].concat()
    }

    /// Waits until every plugin has reported or failed, or until
    /// [`Timing::first_batch`](crate::Timing::first_batch) has passed since the start.
    pub fn first_batch(&self) -> FirstBatch {
        let failed =
            || FirstBatch { node: self.node(), failed: Vec::new(), timed_out: self.waiting_for() };
        self.first_batch_within(Duration::MAX).unwrap_or_else(failed)
    }

    /// The first batch, if it is published within `timeout`.
    pub fn first_batch_within(&self, timeout: Duration) -> Option<FirstBatch> {
        self.batcher.feed.first_batch(timeout)
    }

    /// The plugins that the first batch still waits for.
    pub fn waiting_for(&self) -> Vec<String> {
        self.batcher.feed.waiting_for()
    }

    /// The latest published node. Before the first batch it has only the machine's attributes.
    pub fn node(&self) -> Node {
        self.batcher.feed.node()
    }

    /// The current node, and each one after it.
    pub fn subscribe(&self) -> Subscription {
        self.batcher.feed.subscribe()
    }

    /// The last lines that the running plugin of this name has written, such as one that is late.
    pub fn last_output(&self, plugin: &str) -> Vec<String> {
        self.loader.outputs.last_lines(plugin)
    }

    /// How much each plugin has reported, and how many nodes have been published.
    pub fn counters(&self) -> Counters {
        Counters { snapshots: self.batcher.feed.published(), plugins: self.registry.counters() }
    }

    /// The plugins that the host knows of now.
    pub fn catalog(&self) -> Catalog {
        let (plugins, failed) = self.registry.catalog();
        let mut catalog = Catalog { plugins, failed, ..lock(&self.notes).clone() };
        // An executable that replaces a built-in plugin is intended, so it gets no warning.
        let losers = catalog
            .plugins
            .iter()
            .filter(|entry| entry.standing == Standing::Shadowed && entry.path.is_some());
        let clash = |loser: &crate::CatalogEntry| {
            let (kind, name) = loser.id();
            let winner = catalog.get(kind, name)?.origin();
            Some(format!(
                "two plugins are the {kind} {name:?}: {winner} is used, and {} is not",
                loser.origin()
            ))
        };
        let clashes: Vec<_> = losers.filter_map(clash).collect();
        catalog.warnings.extend(clashes);
        catalog
    }

    /// The devices: their statistics, reservations and leases.
    pub fn devices(&self) -> Devices {
        Devices {
            registry: self.registry.clone(),
            feed: self.batcher.feed.clone(),
            timing: self.loader.timing.clone(),
            #[cfg(feature = "tasks")]
            allocs: self
                .tasks
                .jobs
                .get()
                .map(|it| Arc::downgrade(&it.manager.shared))
                .unwrap_or_default(),
        }
    }

    /// The drivers.
    pub fn drivers(&self) -> Drivers {
        Drivers { registry: self.registry.clone(), timeout: self.loader.timing.call }
    }

    /// Reads the plugin directory again, and takes the plugins, their configs and the driver
    /// lists from `builder`. Its other settings count only at a start.
    ///
    /// Only plugins whose executable, arguments or config changed are replaced, and those that had
    /// [failed](crate::model::PluginState::Failed). A replacement takes its config before the old
    /// one is stopped, so after an error nothing has changed.
    pub fn reload(&self, builder: HostBuilder) -> Result<(), HostError> {
        let plan = Plan::of(&builder)?;
        #[cfg(feature = "cluster")]
        if let Some((membership, settings)) = self.membership().zip(builder.cluster.as_ref()) {
            membership.reload(&**settings)?;
        }
        self.apply(plan, Vec::new())
    }

    /// Stops the plugins: by request, and by force after
    /// [`Timing::stop_grace`](crate::Timing::stop_grace). Dropping the host does the same.
    ///
    /// Tasks run on for the next host, as under Nomad. With no data directory and no store, none
    /// could find them, so they are stopped first.
    pub fn shutdown(self) {}

    /// Ends the host and leaves its tasks and external plugins running, for the next host with the same
    /// state. With no data directory and no store, none could find them, so they are stopped.
    pub fn detach(self) {
        #[cfg(feature = "tasks")]
        self.end_tasks();
        self.fleet.end_all(Ending::Detach);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        #[cfg(feature = "tasks")]
        self.end_tasks();
        self.fleet.end_all(Ending::Stop);
        self.loader.runtime.remove_unused();
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host")
            .field("data_dir", &self.data_dir.as_ref().map(DataDir::path))
            .finish_non_exhaustive()
    }
}
