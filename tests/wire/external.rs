//! A driver plugin, in a host of its own.

// Each binary uses only a part.
#![allow(dead_code)]

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hostler::plugin::Driver;
use hostler::{Host, HostBuilder};

use crate::support::{Sandbox, process, wait_for, wait_until};

pub struct External {
    name: String,
    pub host: Host,
    pub sandbox: Sandbox,
}

impl External {
    /// Runs `executable`, which reports `name`. Its label is `plugin`.
    pub fn link(
        name: &str,
        executable: &Path,
        more: impl FnOnce(HostBuilder) -> HostBuilder,
    ) -> Self {
        let sandbox = Sandbox::new();
        sandbox.link("plugin", executable);
        Self::start(name, sandbox, more)
    }

    /// Runs what is in the sandbox's plugin directory, and waits until `name` is healthy.
    pub fn start(
        name: &str,
        sandbox: Sandbox,
        more: impl FnOnce(HostBuilder) -> HostBuilder,
    ) -> Self {
        let builder = Host::builder().without_builtins().plugin_dir(sandbox.plugin_dir());
        let host = more(builder).start().unwrap();
        host.first_batch_within(Duration::from_secs(120));
        let node = host.node();
        assert!(
            node.driver(name).is_some_and(|it| it.healthy),
            "{:?}",
            (node.drivers(), node.plugins())
        );
        Self { name: name.into(), host, sandbox }
    }

    pub fn driver(&self) -> Arc<dyn Driver> {
        self.host.drivers().dispense(&self.name).unwrap()
    }

    pub fn pid(&self) -> u32 {
        wait_for("the plugin's pid", || self.host.node().plugins()[0].pid)
    }

    /// Sends the plugin SIGKILL, and gives the one that the host launches next.
    pub fn kill(&self) -> Arc<dyn Driver> {
        let old = self.pid();
        assert!(process::signal(old, process::Signal::KILL));
        self.successor(old)
    }

    /// Waits until the process `old` has been replaced.
    pub fn successor(&self, old: u32) -> Arc<dyn Driver> {
        wait_until("a new plugin", || {
            let node = self.host.node();
            node.plugins()[0].pid.is_some_and(|pid| pid != old)
                && node.driver(&self.name).is_some_and(|it| it.healthy)
        });
        self.driver()
    }
}
