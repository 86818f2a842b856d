//! `qemu`: a virtual machine that boots from a disk image.

mod command;
mod handle;
mod policy;

use std::sync::Arc;

use self::command::Settings;
use self::handle::Machine;
use self::policy::Policy;
use super::process::{Program, Supervisor};
use super::runtime::{Call, Tool, version_after};
use crate::model::{
    Capabilities, CreatedResources, DriverFingerprint, FsIsolation, NetworkMode, StoredHandle,
    TaskConfig, TaskNetwork, shorten,
};
use crate::plugin::{Cancel, Driver, Plugin, PluginError, Started, TaskContext, TaskHandle};
use crate::schema::Spec;

const EMULATOR: &str = "qemu-system-x86_64";

pub(super) fn plugins() -> Vec<Plugin> {
    let qemu = Plugin::driver("qemu", "0.1.0", |policy: Policy, context| {
        Ok(Qemu { policy: policy.checked()?, supervisor: Supervisor::new(context) })
    });
    vec![qemu.schema(Policy::schema())]
}

struct Qemu {
    policy: Policy,
    supervisor: Supervisor,
}

impl Qemu {
    fn settings(&self, task: &TaskConfig) -> Result<Settings, PluginError> {
        let settings = Settings::of(task)?;
        self.policy.check_args(&settings.args)?;
        self.policy.check_image(task, &settings.image_path)?;
        Ok(settings)
    }
}

fn version() -> Result<String, PluginError> {
    let text =
        Tool::find(EMULATOR)?.run(&["--version"], &Call::new("qemu-system-x86_64 --version"))?;
    version_after(&text, "version").map(String::from).ok_or_else(|| {
        PluginError::other(format!("{EMULATOR} gave no version: {:?}", shorten(text.trim(), 200)))
    })
}

impl Driver for Qemu {
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
        Ok(match version() {
            Ok(version) => self.supervisor.checked(
                DriverFingerprint::healthy()
                    .attribute("driver.qemu", true)
                    .attribute("driver.qemu.version", version),
            ),
            Err(why) => DriverFingerprint::undetected(why.to_string()),
        })
    }

    fn task_schema(&self) -> Result<Option<Spec>, PluginError> {
        Ok(Some(Settings::schema()))
    }

    fn capabilities(&self) -> Result<Capabilities, PluginError> {
        Ok(Capabilities {
            fs_isolation: FsIsolation::Image,
            network_modes: vec![NetworkMode::Host, NetworkMode::Group],
            ..Capabilities::default()
        })
    }

    fn validate(&self, task: &TaskConfig) -> Result<(), PluginError> {
        self.settings(task).map(drop)
    }

    fn prestart(
        &self,
        task: &TaskContext,
        _: &mut CreatedResources,
        _: &Cancel,
    ) -> Result<Option<TaskNetwork>, PluginError> {
        Ok(self.settings(task.config())?.network())
    }

    fn start(&self, task: &TaskContext, cancel: &Cancel) -> Result<Started, PluginError> {
        let task = task.config();
        let settings = self.settings(task)?;
        let image = self.policy.find_image(task, &settings.image_path)?;
        let argv = Tool::find(EMULATOR)?.argv(settings.arguments(task, &image)?);
        let process = self.supervisor.start(task, Program::new(task, argv), cancel)?;
        let network = settings.network();
        Ok(Started { handle: Arc::new(Machine::new(process, &settings)), network })
    }

    fn open(&self, stored: &StoredHandle) -> Result<Arc<dyn TaskHandle>, PluginError> {
        let settings = stored.config.decode()?;
        Ok(Arc::new(Machine::new(self.supervisor.open(stored)?, &settings)))
    }

    fn abandon(&self, stored: &StoredHandle) -> Result<(), PluginError> {
        self.supervisor.abandon(stored)
    }
}
