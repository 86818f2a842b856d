//! Where the real peers are. A missing one fails the test.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use super::process::run;

/// The releases of Nomad that tests run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NomadVersion {
    /// 1.6.3.
    Old,
    /// 1.11.3. It loads only executables that have a `plugin` block.
    New,
}

impl NomadVersion {
    /// Both, for a loop.
    pub const ALL: [Self; 2] = [Self::Old, Self::New];

    /// The release number.
    pub fn number(self) -> &'static str {
        match self {
            Self::Old => "1.6.3",
            Self::New => "1.11.3",
        }
    }
}

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[track_caller]
fn cached(path: &str) -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let cache = match variable("XDG_CACHE_HOME") {
        Some(cache) => PathBuf::from(cache),
        None => PathBuf::from(variable("HOME").expect("HOME is not set")).join(".cache"),
    };
    let path = cache.join("hostler").join(path);
    assert!(path.is_file(), "{path:?} is missing: run scripts/setup peers");
    path
}

/// The `nomad` executable. Start agents with [`super::Nomad`], which keeps them off the network.
#[track_caller]
pub fn nomad(version: NomadVersion) -> PathBuf {
    cached(&format!("nomad-{}/bin/nomad", version.number()))
}

/// The unmodified `nomad-driver-podman`. Always give it [`super::Podman::plugin_block`].
#[track_caller]
pub fn podman_driver() -> PathBuf {
    cached("podman-driver/bin/nomad-driver-podman")
}

/// The directory of the CNI reference plugins.
#[track_caller]
pub fn cni_plugins() -> PathBuf {
    cached("cni-plugins/lib/cni/bridge").parent().unwrap().to_owned()
}

/// The `consul` executable.
#[track_caller]
pub fn consul() -> PathBuf {
    cached("consul/bin/consul")
}

/// The `vault` executable.
#[track_caller]
pub fn vault() -> PathBuf {
    cached("vault/bin/vault")
}

/// A program from a Debian package, such as `java` or `busybox`.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates =
        env::split_paths(&path).chain(["/usr/sbin".into()]).map(|dir| dir.join(name));
    match candidates.find(|path| path.is_file()) {
        Some(path) => path,
        None => panic!("{name} is missing: run scripts/setup peers"),
    }
}

/// The directory with `hostler` and `hostler-keeper` of the last release.
pub fn last_release() -> PathBuf {
    run(&mut Command::new(repository("tests/fixtures/build-release"))).trim_end().into()
}

/// The Go fixture, built first if its sources changed.
pub fn go_fixture() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        let printed = run(&mut Command::new(repository("tests/fixtures/build")));
        printed.trim_end().into()
    })
}

/// Runs `cargo build ARGS` in the repository, and returns the executables.
pub fn cargo_build(args: &[&str]) -> Vec<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    // The tests may run as root where the build did not, and must leave no file of root's there.
    let builder = env::current_exe().unwrap().metadata().unwrap();
    cargo.uid(builder.uid()).gid(builder.gid());
    // Cargo sets these for a test, and ring's build script runs again when they differ.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"]
            .iter()
            .any(|it| name.to_string_lossy().starts_with(it))
        {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(repository("")).args(["build", "--offline", "--message-format=json"]);
    let printed = run(cargo.args(args));
    let messages = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from)).collect()
}
