//! The unmodified `nomad-driver-podman`, on a real Podman.

use std::sync::Arc;

use hostler::model::TaskConfig;
use hostler::plugin::Driver;
use serde_json::{Value, json};

use crate::external::External;
use crate::lifecycle::{self, Promises, Subject};
use crate::support::{Podman, peers};

struct PodmanDriver {
    external: External,
    _podman: Podman,
}

fn podman() -> PodmanDriver {
    let podman = Podman::start();
    let external = External::link("podman", &peers::podman_driver(), |builder| {
        builder.plugin_config(
            "plugin",
            json!({"socket_path": podman.endpoint(), "recover_stopped": false}),
        )
    });
    PodmanDriver { external, _podman: podman }
}

impl Subject for PodmanDriver {
    fn driver(&mut self) -> Arc<dyn Driver> {
        self.external.driver()
    }

    fn restart(&mut self) -> Arc<dyn Driver> {
        self.external.kill()
    }

    fn script(&mut self, script: &str, _: &mut TaskConfig) -> Value {
        // A container's first process has no default for a signal, and a destroy would wait.
        let script = format!("trap 'exit 143' TERM; {script}");
        json!({"image": Podman::IMAGE, "args": ["sh", "-c", script], "network_mode": "none"})
    }

    /// What version 0.5.2 does not do, under any host.
    fn promises(&self) -> Promises {
        Promises {
            // It has Podman write its own log format, both streams in one, to standard output.
            plain_output: false,
            // It polls, and takes a container that is stopping for one that has exited with 0.
            exit_code_after_stop: false,
            // It removes a container that has ended before it is recovered, and reads no code.
            keeps_unseen_exit: false,
            // It copies standard input to Podman, but not its end.
            closes_stdin: false,
            ..Promises::default()
        }
    }
}

lifecycle::suite!(suite, podman());
