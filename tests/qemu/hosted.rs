//! One built-in driver, in a host that has no other plugin.

use std::sync::Arc;

use hostler::Host;
use hostler::plugin::Driver;
use serde_json::Value;

use crate::lifecycle::Task;
use crate::support::Sandbox;

pub struct Hosted {
    pub driver: Arc<dyn Driver>,
    pub host: Host,
    name: &'static str,
    config: Value,
    /// Where its executable is, if it runs in another process.
    plugins: Option<Sandbox>,
}

impl Hosted {
    pub fn new(name: &'static str, config: Value) -> Self {
        Self::start(name, config, None)
    }

    /// Moves the driver to a process of its own, behind `hostler serve`.
    #[cfg(feature = "cli")]
    pub fn serve(&mut self) {
        let plugins = Sandbox::new();
        plugins.link(self.name, env!("CARGO_BIN_EXE_hostler"));
        *self = Self::start(self.name, self.config.clone(), Some(plugins));
    }

    fn start(name: &'static str, config: Value, plugins: Option<Sandbox>) -> Self {
        let builder = Host::builder().without_builtins().plugin_config(name, &config);
        let builder = match &plugins {
            Some(plugins) => builder
                .plugin_dir(plugins.plugin_dir())
                .plugin_args(name, ["serve", name, "--as", name]),
            None => builder.plugin(hostler::builtin::by_name(name).unwrap()),
        };
        let host = builder.keeper(env!("CARGO_BIN_EXE_hostler-keeper")).start().unwrap();
        host.first_batch();
        Self { driver: host.drivers().dispense(name).unwrap(), host, name, config, plugins }
    }

    /// Replaces the host and the driver with ones that remember nothing.
    pub fn restart(&mut self) -> Arc<dyn Driver> {
        *self = Self::start(self.name, self.config.clone(), self.plugins.take());
        self.driver.clone()
    }

    /// A task with that `config` block, not yet started.
    pub fn task(&self, block: &Value) -> Task {
        let mut task = Task::new(&*self.driver);
        task.configure(&*self.driver, block).unwrap();
        task
    }

    #[track_caller]
    pub fn refuses(&self, task: &mut Task, reason: &str) {
        let error = task.start(&self.driver).expect_err(reason);
        assert!(error.message().contains(reason), "{reason:?} is not in: {error}");
    }
}
