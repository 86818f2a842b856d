//! The settings of a host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{DataDir, Host, HostError};
use crate::loader::{Catalog, Limits, Loader, RuntimeDir, Timing};
use crate::model::{ClientSettings, PluginKind, Topology};
use crate::plugin::{Cancel, Context, Plugin};
use crate::plugin_manager::{DriverFilter, TaskEventFactory, TaskEventHandler};
use crate::schema::tree::Place;
use crate::schema::{Config, ConfigError};
use crate::store::{MemoryStore, Record, SqliteStore, StateStore, StoreError};
use crate::sys::{machine, watcher::Watcher};
use crate::wire::client::Connector;

/// The settings of a [`Host`]. Where two calls set the same thing, the later counts.
///
/// By default a host has the built-in drivers, no plugin directory, and its state in memory.
/// Plugins are named here by their *label*: an executable's file name, or an in-process plugin's
/// own name.
#[derive(Clone)]
#[must_use]
pub struct HostBuilder {
    pub(crate) plugin_dir: Option<PathBuf>,
    /// The executable's path and arguments.
    pub(super) only_executable: Option<(PathBuf, Vec<String>)>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) runtime_dir: Option<PathBuf>,
    pub(super) stateless: bool,
    store: Option<Arc<dyn StateStore>>,
    /// What a stateless host has in place of variables of its own.
    #[cfg(feature = "jobs")]
    pub(super) fixed_variables: Option<crate::variables::Variables>,
    #[cfg(feature = "cluster")]
    pub(crate) cluster: Option<Arc<dyn super::membership::Join>>,
    pub(super) builtins: bool,
    pub(super) plugins: Vec<Plugin>,
    #[cfg(feature = "csi")]
    pub(super) csi_plugins: Vec<crate::loader::CsiPlugin>,
    pub(crate) blocks: BTreeMap<String, Block>,
    pub(crate) filter: DriverFilter,
    /// Where agent files have the allow list and the deny list.
    pub(crate) filter_places: [Place; 2],
    pub(super) api_versions: BTreeMap<PluginKind, Vec<String>>,
    pub(super) limits: Limits,
    pub(super) timing: Timing,
    pub(super) interrupt: Cancel,
    pub(super) task_events: Option<TaskEventFactory>,
    /// The context for plugins, without the fields that are known only after the start.
    pub(crate) context: Context,
    pub(crate) client: ClientSettings,
    pub(crate) warnings: Vec<String>,
    pub(super) config_errors: Vec<ConfigError>,
}

/// What a `plugin` block holds.
#[derive(Clone, Default)]
pub(crate) struct Block {
    pub(crate) args: Vec<String>,
    pub(crate) config: Config,
    pub(crate) sha256: Option<String>,
}

impl Default for HostBuilder {
    fn default() -> Self {
        Self {
            plugin_dir: None,
            only_executable: None,
            data_dir: None,
            runtime_dir: None,
            stateless: false,
            store: None,
            #[cfg(feature = "jobs")]
            fixed_variables: None,
            #[cfg(feature = "cluster")]
            cluster: None,
            builtins: true,
            plugins: Vec::new(),
            #[cfg(feature = "csi")]
            csi_plugins: Vec::new(),
            blocks: BTreeMap::new(),
            filter: DriverFilter::default(),
            filter_places: Default::default(),
            api_versions: BTreeMap::new(),
            limits: Limits::default(),
            timing: Timing::default(),
            interrupt: Cancel::never(),
            task_events: None,
            context: Context::default(),
            client: ClientSettings::default(),
            warnings: Vec::new(),
            config_errors: Vec::new(),
        }
    }
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl HostBuilder {
    /// Runs every executable in `dir`. The default is `plugins` in the data directory.
    pub fn plugin_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.plugin_dir = Some(dir.into());
        self
    }

    /// Runs the executable at `path` and no other plugin, whatever else is set, to measure or test
    /// it alone. Its label gives its config, and its arguments too if `args` is empty.
    #[doc(hidden)] // For `hostler bench`.
    pub fn only_executable(
        mut self,
        path: impl Into<PathBuf>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.only_executable = Some((path.into(), strings(args)));
        self
    }

    /// Keeps state in `dir`, so that drivers and tasks outlive the host. It is created if need
    /// be, and only one host can use it at a time.
    pub fn data_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(dir.into());
        self
    }

    /// Puts sockets and plugin output under `dir`, which spares a data directory on flash. The
    /// default is the data directory, or with none the system's temporary directory.
    pub fn runtime_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.runtime_dir = Some(dir.into());
        self
    }

    /// Keeps state in `store`, and not in the data directory's SQLite file.
    pub fn store(mut self, store: Arc<dyn StateStore>) -> Self {
        self.store = Some(store);
        self
    }

    /// Keeps state in memory whatever else is set, so that this host can run beside the one that
    /// owns the data directory. That still gives the default plugin directory.
    pub fn stateless(mut self) -> Self {
        self.stateless = true;
        self
    }

    /// Runs `plugin` in this process, in place of any built-in one of its type and name.
    pub fn plugin(mut self, plugin: Plugin) -> Self {
        self.plugins.push(plugin);
        self
    }

    /// Leaves out the [built-in plugins](crate::builtin).
    pub fn without_builtins(mut self) -> Self {
        self.builtins = false;
        self
    }

    /// Sets a plugin's config from a struct or a map. It is checked against the plugin's schema.
    pub fn plugin_config(mut self, label: &str, config: impl Serialize) -> Self {
        match Config::from_value(&config) {
            Ok(config) => self.block(label).config = config,
            Err(error) => self.config_errors.push(error.in_plugin(label)),
        }
        self
    }

    /// Sets the arguments of a plugin's executable.
    pub fn plugin_args(
        mut self,
        label: &str,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.block(label).args = strings(args);
        self
    }

    /// Runs a plugin's executable only if it has this SHA-256, in hex.
    pub fn plugin_sha256(mut self, label: &str, sha256: impl Into<String>) -> Self {
        self.block(label).sha256 = Some(sha256.into());
        self
    }

    /// Runs only the drivers with these names. An empty list allows all.
    pub fn allow_drivers(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.filter.allow = strings(names);
        self.filter_places[0] = Place::default();
        self
    }

    /// Never runs the drivers with these names, even if they are allowed.
    pub fn deny_drivers(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.filter.deny = strings(names);
        self.filter_places[1] = Place::default();
        self
    }

    /// Sets the API versions that the host speaks with one type of plugin. The default is
    /// [`API_VERSION`](crate::plugin::API_VERSION).
    pub fn api_versions(
        mut self,
        kind: PluginKind,
        versions: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.api_versions.insert(kind, strings(versions));
        self
    }

    /// Sets the bounds on sizes and rates.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets the deadlines, the back-off and the stats interval.
    pub fn timing(mut self, timing: Timing) -> Self {
        self.timing = timing;
        self
    }

    /// Makes a start, a probe or a reload with this builder give up once `cancel` is cancelled,
    /// with [`HostError::Interrupted`]. What it has launched is stopped, and the rest runs on.
    pub fn interrupt_on(mut self, cancel: Cancel) -> Self {
        self.interrupt = cancel;
        self
    }

    /// For each event of a driver's, asks `factory` for the handler of that allocation id and
    /// task name. An event with no handler is dropped.
    pub fn task_events(
        mut self,
        factory: impl Fn(&str, &str) -> Option<TaskEventHandler> + Send + Sync + 'static,
    ) -> Self {
        self.task_events = Some(Arc::new(factory));
        self
    }

    /// Says where `hostler-keeper` is. By default the keeper is the running executable if that has
    /// called [`run_keeper_if_asked`](crate::run_keeper_if_asked), or else is beside it or on `PATH`.
    #[cfg(feature = "tasks")]
    pub fn keeper(mut self, path: impl Into<PathBuf>) -> Self {
        self.context.keeper = Some(path.into());
        self
    }

    /// Launches or reattaches to the plugins and configures them, side by side.
    ///
    /// If a config is refused, that is an error, and nothing has been fingerprinted. A plugin that
    /// fails in any other way fails alone: see [`Host::first_batch`]. One that is slow to start is
    /// not waited for.
    pub fn start(self) -> Result<Host, HostError> {
        Host::start(&self)
    }

    /// Launches each plugin, asks what it is, gives it its config, and stops it. It touches no state.
    pub fn probe(self) -> Result<Catalog, HostError> {
        Host::probe(&self.stateless())
    }

    pub(crate) fn block(&mut self, label: &str) -> &mut Block {
        self.blocks.entry(label.to_owned()).or_default()
    }

    pub(super) fn state_dir(&self) -> Option<&Path> {
        self.data_dir.as_deref().filter(|_| !self.stateless)
    }

    /// The directory that holds the allocations' directories, if they outlast the host.
    pub(super) fn alloc_dir(&self, data_dir: Option<&Path>) -> Option<PathBuf> {
        let named = self.client.alloc_dir.as_ref().filter(|_| !self.stateless);
        let named = named.map(|dir| std::path::absolute(dir).unwrap_or_else(|_| dir.clone()));
        data_dir.map(|dir| named.unwrap_or_else(|| dir.join("alloc")))
    }

    /// The store, and whether it outlasts the host.
    pub(super) fn open_store(
        &self,
        data_dir: Option<&Path>,
    ) -> Result<(Arc<dyn StateStore>, bool), StoreError> {
        let own_store = self.store.clone().filter(|_| !self.stateless);
        let durable = own_store.is_some() || data_dir.is_some();
        let store: Arc<dyn StateStore> = match (own_store, data_dir) {
            (Some(store), _) => store,
            (None, Some(dir)) => Arc::new(SqliteStore::open(DataDir::state(dir).join("state.db"))?),
            (None, None) => Arc::new(MemoryStore::default()),
        };
        Ok((store, durable))
    }

    pub(crate) fn loader(&self, data_dir: Option<&DataDir>) -> Result<Loader, HostError> {
        let data_dir = data_dir.map(DataDir::path);
        let (store, durable) = self.open_store(data_dir)?;
        let host_id = HostRecord::id(&*store)?;
        let topology =
            Topology { total_mhz_override: self.client.total_mhz, ..machine::topology() };
        let mut context = self.context.clone();
        context.cgroup_parent.clone_from(&self.client.cgroup_parent);
        context.chroot_env.clone_from(&self.client.chroot_env);
        let task_cores = self.client.task_cores(&topology);
        context.task_cores = (task_cores.len() < topology.cores.len()).then_some(task_cores);
        context.topology = Arc::new(topology);
        context.data_dir = data_dir.map(Path::to_owned);
        context.host_id = Some(host_id.clone());
        #[cfg(feature = "docker")]
        context.store.replace(Arc::downgrade(&store));
        let watcher = Arc::new(Watcher::start().map_err(HostError::Thread)?);
        #[cfg(feature = "tasks")]
        {
            context.readiness = Arc::new(crate::sys::watcher::ready::Readiness::on(&watcher));
        }
        Ok(Loader {
            outputs: Default::default(),
            limits: self.limits.clone(),
            timing: self.timing.clone(),
            api_versions: self.api_versions.clone(),
            context,
            store,
            durable,
            watcher,
            runtime: self.open_runtime_dir(data_dir, &host_id)?,
            connector: Connector::new(self.limits.message, self.timing.call)
                .schema_depth(self.limits.schema_depth),
        })
    }

    fn open_runtime_dir(
        &self,
        data_dir: Option<&Path>,
        host_id: &str,
    ) -> Result<RuntimeDir, StoreError> {
        // The data directory's path outlasts a damaged store, which the id does not.
        let name = RuntimeDir::name(data_dir.unwrap_or(host_id.as_ref()));
        let parent = match (self.runtime_dir.clone().filter(|_| !self.stateless), data_dir) {
            (Some(dir), _) => dir,
            (None, Some(dir)) => return RuntimeDir::open(dir.join("run"), &name),
            (None, None) => std::env::temp_dir(),
        };
        let made = std::fs::create_dir_all(&parent).and_then(|()| std::path::absolute(&parent));
        RuntimeDir::open(made.map_err(|cause| StoreError::io(&parent, cause))?.join(&name), &name)
    }
}

impl std::fmt::Debug for HostBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut shown = f.debug_struct("HostBuilder");
        shown
            .field("plugin_dir", &self.plugin_dir)
            .field("data_dir", &self.data_dir)
            .finish_non_exhaustive()
    }
}

/// What the store keeps of the host itself.
#[derive(Serialize, Deserialize)]
struct HostRecord {
    id: String,
}

impl Record for HostRecord {
    const KIND: &'static str = "host";
}

impl HostRecord {
    /// The host's id, which is made at its first start.
    fn id(store: &dyn StateStore) -> Result<String, StoreError> {
        if let Some((_, record)) = Self::load_all(store)?.pop() {
            return Ok(record.id);
        }
        let record = Self { id: crate::sys::uuid() };
        record.save(store, "self").map(|()| record.id)
    }
}
