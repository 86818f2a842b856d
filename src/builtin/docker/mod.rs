//! The `docker` driver, over the Engine API.
//!
//! The engine holds a task's state, so a handle is little more than a container's id. `engine`
//! speaks the API; `container` works out what to ask it for; `launch` creates and starts it;
//! `images` gets and counts images; `logs` copies output from a process that outlives the host;
//! `recovery` finds containers that have no handle; `janitor` removes what is left.

mod container;
mod engine;
mod exec;
mod files;
mod fingerprint;
mod handle;
mod images;
mod janitor;
mod launch;
mod logs;
mod options;
mod recovery;
mod sandbox;
mod settings;
mod shared;
mod stats;

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use container::{Plan, Request};
use engine::{Container, EngineError, EngineFeatures};
use fingerprint::Prober;
use handle::{Handle, Record};
use images::{ImageRequest, Reference};
use janitor::Janitor;
use launch::Launch;
use logs::Logs;
pub(crate) use logs::copy_docker_logs;
use options::Options;
use settings::Settings;
use shared::Shared;

use crate::builtin::runtime::Pins;
use crate::model::{
    Capabilities, CreatedResources, DriverFingerprint, FsIsolation, NetworkIsolation, NetworkMode,
    StoredHandle, TaskConfig, TaskNetwork,
};
use crate::plugin::{
    Cancel, Context, Driver, ErrorKind, Plugin, PluginError, Refresh, Started, TaskContext,
    TaskHandle,
};
use crate::schema::Spec;
use crate::sys::thread::lock;

/// The kind of created resource that an image's id is filed under.
const IMAGE: &str = "image";

pub(super) fn plugins() -> Vec<Plugin> {
    vec![Plugin::driver("docker", "0.1.0", Docker::new).schema(settings::schema())]
}

struct Docker {
    settings: Arc<Settings>,
    /// An error if `DOCKER_HOST` is invalid. The driver is then undetected, and its config stands.
    shared: Result<Arc<Shared>, String>,
    prober: Mutex<Prober>,
    janitor: Mutex<Option<Janitor>>,
}

impl Docker {
    fn new(settings: Settings, context: &Context) -> Result<Self, PluginError> {
        settings.check()?;
        let endpoint = settings.endpoint(|name| std::env::var(name).ok());
        let settings = Arc::new(settings);
        let shared = endpoint.map(|it| Arc::new(Shared::new(settings.clone(), it, context)));
        Ok(Self { settings, shared, prober: Mutex::default(), janitor: Mutex::default() })
    }

    fn shared(&self) -> Result<&Arc<Shared>, PluginError> {
        self.shared.as_ref().map_err(PluginError::other)
    }

    fn plan(
        &self,
        task: &TaskConfig,
        features: EngineFeatures,
    ) -> Result<(Options, Plan), PluginError> {
        let (settings, options) = (&*self.settings, task.decode()?);
        let (owner, cores) =
            self.shared.as_ref().map_or(("", 1), |it| (it.owner(task), it.cores()));
        let task_cores = self.shared.as_ref().ok().and_then(|it| it.context.task_cores.as_deref());
        let request =
            Request { settings, task, options: &options, owner, cores, task_cores, features };
        let plan = Plan::new(request)?;
        Ok((options, plan))
    }
}

/// Who holds a task's image. It is the same for each of the task's runs.
fn image_user(task: &TaskConfig) -> String {
    format!("{}/{}", task.alloc_id, task.name)
}

/// The container's address in its first network that has one.
fn network_of(container: &Container, options: &Options) -> TaskNetwork {
    let mut network = TaskNetwork { port_map: options.port_map.clone(), ..TaskNetwork::default() };
    let v6 = options.advertise_ipv6_address;
    for (name, addresses) in &container.network_settings.networks {
        let address = if v6 { &addresses.v6 } else { &addresses.v4 };
        if !address.is_empty() {
            // The default bridge cannot be reached from another machine.
            network.address.clone_from(address);
            network.auto_advertise = v6 || name != "bridge";
            break;
        }
    }
    network
}

/// Makes the handle of a container that has started, and copies its output.
fn adopt(
    shared: &Arc<Shared>,
    task: &TaskConfig,
    options: &Options,
    container: &Container,
    report: &dyn Fn(String),
) -> Result<Started, PluginError> {
    let network = network_of(container, options);
    let record = Record {
        container_id: container.id.clone(),
        started_at: container.state.started_at.unwrap_or_else(SystemTime::now),
        network: network.clone(),
        image: shared.images.pulled_image(&container.image),
    };
    let handle = Handle::new(shared.clone(), StoredHandle::new(task, &record)?, record);
    shared.remember(&container.id, task);
    // The container runs, so this is no failure of the start. A wait tries again.
    if let Err(cause) = handle.logs.ensure_copier() {
        report(format!("The task's output is not being collected yet: {cause}"));
        handle.warn_of_logs(cause);
    }
    Ok(Started { handle: Arc::new(handle), network: Some(network) })
}

impl Driver for Docker {
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
        Ok(match &self.shared {
            Ok(shared) => lock(&self.prober).probe(&shared.engine, &self.settings),
            Err(why) => DriverFingerprint::undetected(why),
        })
    }

    fn refresh(&self) -> Refresh {
        Refresh::every(fingerprint::PERIOD)
    }

    fn init(&self) -> Result<(), PluginError> {
        let mut janitor = lock(&self.janitor);
        if let (Ok(shared), None) = (&self.shared, &*janitor) {
            shared.images.restore(&shared.context).map_err(|cause| {
                PluginError::other(format!("cannot read the list of images: {cause}"))
                    .caused_by(cause)
            })?;
            *janitor = Some(Janitor::start(shared.clone())?);
        }
        Ok(())
    }

    fn shutdown(&self) -> Result<(), PluginError> {
        let janitor = lock(&self.janitor).take();
        if let Some(janitor) = janitor {
            janitor.stop();
        }
        if let Ok(shared) = &self.shared {
            shared.stopped.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn task_schema(&self) -> Result<Option<Spec>, PluginError> {
        Ok(Some(options::schema()))
    }

    fn capabilities(&self) -> Result<Capabilities, PluginError> {
        Ok(Capabilities {
            signals: true,
            exec: true,
            fs_isolation: FsIsolation::Image,
            network_modes: vec![NetworkMode::Host, NetworkMode::Group, NetworkMode::Task],
            must_create_network: true,
            mounts: true,
            disable_log_collection: self.settings.disable_log_collection,
            ..Capabilities::default()
        })
    }

    fn validate(&self, task: &TaskConfig) -> Result<(), PluginError> {
        self.plan(task, EngineFeatures::default()).map(drop)
    }

    fn prestart(
        &self,
        context: &TaskContext,
        created: &mut CreatedResources,
        cancel: &Cancel,
    ) -> Result<Option<TaskNetwork>, PluginError> {
        let task = context.config();
        let (options, _) = self.plan(task, EngineFeatures::default())?;
        Logs::wait_for_last_run(task, cancel);
        let load = Some(&options.load).filter(|load| !load.is_empty());
        let archive = load.map(|load| container::archive_path(task, load)).transpose()?;
        let reference = Reference::parse("image", &options.image)?;
        let report = |message| {
            let mut event = task.event(message);
            event.annotations.insert("image".into(), reference.to_string());
            context.emit_event(event);
        };
        let request = ImageRequest {
            reference: reference.clone(),
            user: &image_user(task),
            force_pull: options.force_pull,
            archive: archive.as_ref(),
            login: &options.auth,
            auth_soft_fail: options.auth_soft_fail,
            timeout: options
                .image_pull_timeout
                .as_ref()
                .unwrap_or(&self.settings.image_pull_timeout)
                .get(),
            report: &report,
        };
        if let Some(id) = self.shared()?.images.obtain(request, cancel)? {
            created.add(IMAGE, id);
        }
        let port_map = Some(options.port_map).filter(|ports| !ports.is_empty());
        Ok(port_map.map(|port_map| TaskNetwork { port_map, ..TaskNetwork::default() }))
    }

    /// It cannot be cancelled once the container is being created, since that would leak it.
    fn start(&self, context: &TaskContext, cancel: &Cancel) -> Result<Started, PluginError> {
        let (task, shared) = (context.config(), self.shared()?);
        let features = shared.engine.features(cancel).map_err(|it| it.doing("start the task"))?;
        let (options, plan) = self.plan(task, features)?;
        if cancel.is_cancelled() {
            return Err(EngineError::Cancelled.doing("start the task"));
        }
        let attempts = [options.container_exists_attempts, self.settings.container_exists_attempts];
        let (name, mut body) = (plan.name.clone(), plan.prepare()?);
        let unpin = |_: &PluginError| drop(Pins::remove(task));
        container::pin_sources(task, &mut body["HostConfig"]).inspect_err(unpin)?;
        // These two ask for no log, and for a container that never waits for its log.
        let logging = &body["HostConfig"]["LogConfig"];
        let may_attach = logging["Type"] != "none" && logging["Config"]["mode"] != "non-blocking";
        let prepare_logs = |id: &str, is_new: bool| {
            Logs::of(shared, task, id).prepare(may_attach && is_new).map_err(|cause| {
                PluginError::other(format!("cannot collect the task's output: {cause}"))
                    .caused_by(cause)
            })
        };
        let launch = Launch {
            name: &name,
            body: &body,
            attempts: attempts.into_iter().find(|&count| count > 0).unwrap_or(1) as u32,
            before_start: &prepare_logs,
            report: &|warning| context.emit(warning),
            cancel,
        };
        let (container, _) = launch.run(shared).inspect_err(unpin)?;
        adopt(shared, task, &options, &container, &|message| context.emit(message))
    }

    /// It succeeds while the engine is unreachable, since after an error Nomad starts a second copy.
    fn open(&self, stored: &StoredHandle) -> Result<Arc<dyn TaskHandle>, PluginError> {
        let (shared, record) = (self.shared()?, stored.decode::<Record>()?);
        let image = record.image.clone();
        let handle = Handle::new(shared.clone(), stored.clone(), record);
        let call = shared.engine.get(&["containers", handle.id(), "json"]);
        match call.timeout(Some(engine::PROBE_TIMEOUT)).parse::<Container>() {
            Err(error) if error.is_missing() => return Err(handle.not_found()),
            // With `gc.container` off, a container outlasts its run.
            Ok(it) if !it.state.running && !handle.logs.exists() && !self.settings.gc.container => {
                return Err(handle.not_found());
            }
            _ => {}
        }
        shared.remember(handle.id(), &stored.config);
        if let Some(image) = &image {
            shared.images.adopt(image, &image_user(&stored.config));
        }
        if let Err(cause) = handle.logs.ensure_copier() {
            handle.warn_of_logs(cause);
        }
        Ok(Arc::new(handle))
    }

    fn find(&self, task: &TaskConfig) -> Result<Option<Started>, PluginError> {
        let unknown = |why: &dyn std::fmt::Display| {
            let message = format!("cannot look for the task's container: {why}");
            PluginError::new(ErrorKind::Unavailable, message).recoverable()
        };
        let shared = self.shared.as_ref().map_err(|why| unknown(why))?;
        let found = recovery::find_run(shared, task).map_err(|it| unknown(&it).caused_by(it))?;
        let Some(container) = found else { return Ok(None) };
        // Release 0.1.0 prepared the copier only after the start.
        if let Err(cause) = Logs::of(shared, task, &container.id).create() {
            log::warn!("cannot copy the output of task {:?}: {cause}", task.name);
        }
        adopt(shared, task, &task.decode()?, &container, &drop).map(Some)
    }

    fn abandon(&self, stored: &StoredHandle) -> Result<(), PluginError> {
        let Ok(record) = stored.decode() else { return Ok(()) };
        Handle::new(self.shared()?.clone(), stored.clone(), record).destroy(true)
    }

    fn destroy_orphans(&self, alloc_id: &str, alloc_dir: &Path) -> Result<(), PluginError> {
        recovery::destroy_orphans(self.shared()?, alloc_id, alloc_dir)
    }

    fn cleanup(
        &self,
        task: &TaskConfig,
        created: &mut CreatedResources,
    ) -> Result<(), PluginError> {
        self.shared()?.images.release(&image_user(task));
        for id in created.ids(IMAGE).to_vec() {
            created.remove(IMAGE, &id);
        }
        Ok(())
    }

    fn create_network(
        &self,
        alloc_id: &str,
        hostname: &str,
    ) -> Result<(NetworkIsolation, bool), PluginError> {
        sandbox::create(self.shared()?, alloc_id, hostname)
    }

    fn destroy_network(&self, alloc_id: &str, _: &NetworkIsolation) -> Result<(), PluginError> {
        sandbox::destroy(self.shared()?, alloc_id)
    }
}
