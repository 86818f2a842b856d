//! One built-in driver, in a host that has no other plugin.

use std::sync::Arc;

use hostler::Host;
use hostler::plugin::Driver;
use serde_json::Value;

use crate::lifecycle::Task;

pub struct Hosted {
    pub driver: Arc<dyn Driver>,
    pub host: Host,
    name: &'static str,
    config: Value,
}

impl Hosted {
    pub fn new(name: &'static str, config: Value) -> Self {
        let host = Host::builder()
            .without_builtins()
            .plugin(hostler::builtin::by_name(name).unwrap())
            .plugin_config(name, &config)
            .keeper(env!("CARGO_BIN_EXE_hostler-keeper"))
            .start()
            .unwrap();
        host.first_batch();
        Self { driver: host.drivers().dispense(name).unwrap(), host, name, config }
    }

    /// Replaces the host with one that remembers nothing.
    pub fn restart(&mut self) -> Arc<dyn Driver> {
        *self = Self::new(self.name, self.config.clone());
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
        let error = task.start(&self.driver).err().expect(reason);
        assert!(error.message().contains(reason), "{reason:?} is not in: {error}");
    }
}
