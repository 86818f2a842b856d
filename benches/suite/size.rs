//! The sizes of stripped executables.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::Suite;
use crate::support::{NomadVersion, Sandbox, peers, process};
use crate::table::{Row, Target};
use crate::usage::megabytes;

pub fn rows(suite: &Suite) -> Vec<Row> {
    let row = |name, path: &Path| Row::new("stripped executable, MB", name, [stripped(path)]);
    vec![
        row("embedded host, feature `host`", &embedded_host(suite)).target(Target::AtMost(6.5)),
        row("`hostler`", &suite.build.hostler).target(Target::AtMost(16.0)),
        row("`hostler-keeper`", &suite.build.keeper),
        row("`nomad`", &peers::nomad(NomadVersion::New)),
    ]
}

fn stripped(path: &Path) -> f64 {
    let sandbox = Sandbox::new();
    process::run(Command::new("strip").arg("-o").arg(sandbox.path("stripped")).arg(path));
    megabytes(sandbox.path("stripped").metadata().unwrap().len())
}

/// Builds the example with the core alone, which the suite's own build cannot give.
fn embedded_host(suite: &Suite) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--no-default-features", "--features=host", "--example=embedded-host"]);
    cargo.args(["--message-format=json-render-diagnostics", "--manifest-path"]);
    cargo.arg(peers::repository("Cargo.toml")).stderr(Stdio::inherit());
    cargo.arg(if cfg!(debug_assertions) { "--profile=dev" } else { "--profile=bench" });
    // An embedder keeps unwinding, which confines a panic to its plugin.
    cargo.arg("--config=profile.release.panic='unwind'");
    // The suite runs as root, and must leave no file of root's in the build directory.
    let built = suite.build.hostler.metadata().unwrap();
    let printed = process::run(cargo.uid(built.uid()).gid(built.gid()));
    let mut messages = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    messages.find_map(|message| Some(message["executable"].as_str()?.into())).unwrap()
}
