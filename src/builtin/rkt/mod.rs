//! `rkt`: a pod with one app, run by the `rkt` command.

mod cli;
mod command;
mod images;
mod pod;
mod settings;

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use self::cli::{Cli, Uuid};
use self::images::Images;
use self::pod::{Pod, PodRecord};
use self::settings::Settings;
use super::process::{Program, Supervisor};
use super::runtime::Pins;
use crate::model::{
    Capabilities, CreatedResources, DriverFingerprint, FsIsolation, StoredHandle, TaskConfig,
    TaskNetwork,
};
use crate::plugin::{
    Cancel, Driver, ErrorKind, Plugin, PluginError, Started, TaskContext, TaskHandle,
};
use crate::schema::{Spec, Type};

/// A kind of created resource: an image that the driver has fetched, by its id.
const IMAGE: &str = "image";
/// A kind of created resource: all the pods of one [`owner`].
const PODS: &str = "pods";
const UNSIGNED_IMAGE_HELP: &str = "rkt takes only an image that a trusted key has signed: set \
    trust_prefix, or for an unsigned or Docker image set insecure_options = [\"image\"]";

#[derive(Deserialize)]
#[serde(default)]
struct Config {
    volumes_enabled: bool,
    path: String,
}

impl Default for Config {
    fn default() -> Self {
        Self { volumes_enabled: true, path: "rkt".into() }
    }
}

pub(super) fn plugins() -> Vec<Plugin> {
    let defaults = Config::default();
    let rkt = Plugin::driver("rkt", "0.1.0", |config: Config, context| {
        Ok(Rkt { config, images: Images::default(), supervisor: Supervisor::new(context) })
    });
    vec![rkt.schema(Spec::object([
        ("volumes_enabled", Spec::attr(Type::Bool).default(defaults.volumes_enabled)),
        ("path", Spec::attr(Type::String).default(defaults.path)),
    ]))]
}

/// What names a task through all its runs. Its pods are marked with it.
fn owner(task: &TaskConfig) -> String {
    format!("{}/{}", task.alloc_id, task.name)
}

struct Rkt {
    config: Config,
    images: Images,
    supervisor: Supervisor,
}

impl Rkt {
    fn cli(&self) -> Result<Cli, PluginError> {
        Cli::find(&self.config.path)
    }

    fn settings(&self, task: &TaskConfig) -> Result<Settings, PluginError> {
        Settings::of(task, self.config.volumes_enabled)
    }

    fn detect(&self) -> Result<DriverFingerprint, PluginError> {
        let cli = self.cli()?;
        if !rustix::process::geteuid().is_root() {
            return Err(PluginError::other("Driver must run as root"));
        }
        let versions = cli.versions()?;
        let found = DriverFingerprint::healthy()
            .attribute("driver.rkt", true)
            .attribute("driver.rkt.version", versions.rkt)
            .attribute("driver.rkt.appc.version", versions.appc);
        Ok(match self.config.volumes_enabled {
            true => found.attribute("driver.rkt.volumes.enabled", true),
            false => found,
        })
    }

    fn notes(
        &self,
        cli: &Cli,
        task: &TaskConfig,
        settings: &Settings,
        uuid: &Uuid,
    ) -> Result<PodRecord, PluginError> {
        let port_map = cli.app_ports(uuid, &settings.forwarded_ports())?;
        Ok(PodRecord { uuid: uuid.clone(), image: self.images.fetched_for(&owner(task)), port_map })
    }

    /// Runs a pod that has been prepared, and returns when its app has started.
    fn run(
        &self,
        cli: &Cli,
        task: &TaskConfig,
        settings: &Settings,
        uuid: &Uuid,
        cancel: &Cancel,
    ) -> Result<Started, PluginError> {
        let notes = self.notes(cli, task, settings, uuid)?;
        // The task's user and environment are the app's. rkt itself needs root, and the host's tools.
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let env = std::env::vars_os().filter_map(text);
        let mut program = Program::new(task, cli.argv(command::run_prepared(task, settings, uuid)));
        program.env = env.filter(|(name, _)| name == "PATH" || name.starts_with("RKT_")).collect();
        program.user.clear();
        program.notes = notes.to_map();
        let pod = Pod::new(cli.clone(), self.supervisor.start(task, program, cancel)?, notes);
        let network = pod.await_start(cancel).inspect_err(|_| drop(pod.destroy(true)))?;
        Ok(Started { network, handle: Arc::new(pod) })
    }
}

impl Driver for Rkt {
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
        Ok(match self.detect() {
            Ok(found) => self.supervisor.require_keeper(found),
            Err(why) => DriverFingerprint::undetected(why.to_string()),
        })
    }

    fn task_schema(&self) -> Result<Option<Spec>, PluginError> {
        Ok(Some(Settings::schema()))
    }

    fn capabilities(&self) -> Result<Capabilities, PluginError> {
        let fs_isolation = FsIsolation::Image;
        Ok(Capabilities {
            signals: true,
            exec: true,
            mounts: true,
            fs_isolation,
            ..Capabilities::default()
        })
    }

    fn validate(&self, task: &TaskConfig) -> Result<(), PluginError> {
        self.settings(task).map(drop)
    }

    fn prestart(
        &self,
        context: &TaskContext,
        created: &mut CreatedResources,
        cancel: &Cancel,
    ) -> Result<Option<TaskNetwork>, PluginError> {
        let (cli, task) = (self.cli()?, context.config());
        let settings = self.settings(task)?;
        created.add(PODS, owner(task));
        if let Some(trust) = command::trust(&settings) {
            cli.download("rkt trust", &trust, task, cancel)?;
        }
        context.emit(format!("Fetching image {}", settings.image));
        let fetch = || {
            let fetched = cli.fetch(&command::fetch(&settings), task, cancel);
            if fetched.is_err() && !cancel.is_cancelled() && settings.has_default_checks() {
                context.emit(UNSIGNED_IMAGE_HELP);
            }
            fetched
        };
        if let Some(id) = self.images.acquire(&cli, &owner(task), &settings.image, fetch, cancel)? {
            created.add(IMAGE, id);
        }
        Ok(None)
    }

    fn start(&self, context: &TaskContext, cancel: &Cancel) -> Result<Started, PluginError> {
        let (cli, task) = (self.cli()?, context.config());
        let settings = self.settings(task)?;
        if settings.ignores_port_map() {
            context.emit("port_map has no effect on the host's network");
        }
        let start = || {
            let pod = command::prepare(task, &settings, &owner(task), Pins::new(task)?)?;
            let uuid = cli.prepare(&pod, task, cancel)?;
            let started = self.run(&cli, task, &settings, &uuid, cancel);
            // Should this fail too, cleanup finds the pod by its mark.
            started.inspect_err(|_| drop(cli.remove_pod(&uuid)))
        };
        start().inspect_err(|_| drop(Pins::remove(task)))
    }

    fn open(&self, stored: &StoredHandle) -> Result<Arc<dyn TaskHandle>, PluginError> {
        let process = self.supervisor.open(stored)?;
        let notes = PodRecord::from_map(process.notes())?;
        if let Some(id) = &notes.image {
            self.images.restore(&owner(&stored.config), id);
        }
        Ok(Arc::new(Pod::new(Cli::find_or_assume(&self.config.path), process, notes)))
    }

    fn find(&self, task: &TaskConfig) -> Result<Option<Started>, PluginError> {
        let unknown = |cause: PluginError| {
            let message = format!("cannot look for the task's pod: {}", cause.message());
            PluginError::new(ErrorKind::Unavailable, message).recoverable().caused_by(cause)
        };
        let cli = self.cli().map_err(unknown)?;
        let Some(run) = Supervisor::find_run(task)? else {
            // A pod may have been prepared, and never run.
            return cli.remove_prepared_pods_of(&owner(task)).map(|()| None).map_err(unknown);
        };
        let Some(uuid) = cli.latest_pod_of(&owner(task)).map_err(unknown)? else {
            self.supervisor.adopt(task, run, Default::default())?.destroy(true)?;
            return Err(PluginError::new(
                ErrorKind::TaskNotFound,
                "the task's pod has been removed",
            ));
        };
        let notes = self.notes(&cli, task, &task.decode()?, &uuid).map_err(unknown)?;
        let pod = Pod::new(cli, self.supervisor.adopt(task, run, notes.to_map())?, notes);
        let network = pod.await_start(&Cancel::never()).inspect_err(|_| drop(pod.destroy(true)))?;
        Ok(Some(Started { network, handle: Arc::new(pod) }))
    }

    fn abandon(&self, stored: &StoredHandle) -> Result<(), PluginError> {
        self.supervisor.abandon(stored)?;
        self.cli()?.remove_pods_of(&owner(&stored.config))
    }

    fn destroy_orphans(&self, alloc_id: &str, _: &Path) -> Result<(), PluginError> {
        let prefix = format!("{alloc_id}/");
        self.cli()?.remove_marked_pods(|owner| owner.starts_with(&prefix))
    }

    fn cleanup(
        &self,
        task: &TaskConfig,
        created: &mut CreatedResources,
    ) -> Result<(), PluginError> {
        let cli = self.cli()?;
        for owner in created.ids(PODS).to_vec() {
            cli.remove_pods_of(&owner).map_err(PluginError::recoverable)?;
            created.remove(PODS, &owner);
        }
        Pins::remove(task)?;
        self.images.release(&owner(task));
        for id in created.ids(IMAGE).to_vec() {
            self.images.remove_if_unused(&cli, &id).map_err(PluginError::recoverable)?;
            created.remove(IMAGE, &id);
        }
        Ok(())
    }
}
