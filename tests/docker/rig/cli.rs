//! The `hostler` command, on a sandbox.

use std::process::{Child, Command, Stdio};

use crate::support::Sandbox;

pub const HOSTLER: &str = env!("CARGO_BIN_EXE_hostler");

/// With the sandbox's `agent.hcl` and data directory.
pub fn hostler(sandbox: &Sandbox, arguments: &[&str]) -> Command {
    let mut command = Command::new(HOSTLER);
    command.arg("--config").arg(sandbox.path("agent.hcl"));
    command.arg("--data-dir").arg(sandbox.data_dir()).args(arguments);
    command.current_dir(sandbox.root()).env("TMPDIR", sandbox.dir("tmp")).stdin(Stdio::null());
    command
}

/// A batch job with one task, `work`. `more` goes in its `config` block.
pub fn job(driver: &str, image: &str, script: &str, more: &str) -> String {
    format!(
        r#"job "test" {{
          type = "batch"
          group "main" {{
            restart {{ attempts = 0 }}
            reschedule {{ attempts = 0 }}
            task "work" {{
              driver = {driver:?}
              config {{
                image   = {image:?}
                command = "/bin/sh"
                args    = ["-c", {script:?}]
                {more}
              }}
            }}
          }}
        }}"#
    )
}

/// Dropping it kills it.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
