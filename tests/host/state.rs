//! The data directory, and what can befall it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hostler::HostError;
use hostler::model::{DriverFingerprint, PluginState};
use hostler::plugin::{Driver, Plugin, PluginError};
use hostler::store::{StateStore, StoreError};

use crate::hosting::*;
use crate::reattach::store;
use crate::support::report::Driver as Report;
use crate::support::{Sandbox, Spec, process};

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn the_state_of_format_1_opens_whole() {
    /// Reports the id that its host has read from the state.
    struct Witness(String);
    impl Driver for Witness {
        fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
            Ok(DriverFingerprint::healthy().attribute("host", self.0.as_str()))
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write("data/state/state.db", include_bytes!("state-v1.db"));
    sandbox.install(Spec::driver("v1-driver"));
    assert_eq!(store(&sandbox).list("plugin").unwrap().len(), 2);
    let witness = Plugin::driver("witness", "1.0.0", |(), context| {
        Ok(Witness(context.host_id().unwrap().into()))
    });
    let host = start(builder(&sandbox).data_dir(sandbox.path("data")).plugin(witness));

    assert_eq!(host.node().attributes()["host"], "4abe6a47-5959-444d-ad6c-2883016d2c60");
    assert_contains(wait_for_log("plugin \"v1-driver\" (pid"), &["its process is gone"]);
    host.shutdown();
    assert_eq!(store(&sandbox).list("damaged").unwrap(), []);
}

#[test]
fn a_damaged_state_doubles_no_plugin() {
    let sandbox = Sandbox::new();
    let driver = sandbox.install(Spec::driver("d"));
    start(durable(&sandbox)).detach();
    fs::write(sandbox.data_dir().join("state/state.db"), "rubbish".repeat(1000)).unwrap();
    let _host = start(durable(&sandbox));
    assert_eq!((driver.running().len(), driver.journal().launches().len()), (1, 2));
    assert_contains(
        wait_for_log(&format!("{}/state/state.db\" is damaged", sandbox.data_dir().display())),
        &["ERROR", ".damaged-"],
    );
}

#[test]
fn one_host_has_a_data_directory_and_keeps_it_private() {
    let sandbox = Sandbox::new();
    let driver = sandbox.install(Spec::driver("d"));
    let host = start(durable(&sandbox));
    let second = durable(&sandbox).start().unwrap_err();
    assert!(
        matches!(second, HostError::Locked { holder, .. } if holder == Some(std::process::id())),
        "{second}"
    );
    assert_eq!(driver.journal().launches().len(), 1);
    let mode = |name| sandbox.data_dir().join(name).metadata().unwrap().mode() & 0o777;
    assert_eq!(["", "state", "state/state.db", "run"].map(mode), [0o711, 0o700, 0o600, 0o700]);
    start(durable(&sandbox).stateless());
    assert_eq!(driver.running(), Vec::from_iter(status(&host.node(), "d").pid));
}

#[test]
fn a_running_host_writes_nothing_to_its_data_directory() {
    let sandbox = Sandbox::new();
    let driver = sandbox.install(Spec::driver("flash"));
    let host = start(durable(&sandbox).runtime_dir(sandbox.path("run")));
    let contents = || {
        files_under(&sandbox.data_dir())
            .into_iter()
            .map(|path| (path.metadata().unwrap().modified().unwrap(), path))
    };
    let before: Vec<_> = contents().collect();
    driver.log("info", "a line");
    driver.send(Report::unhealthy("a change"));
    wait_for_log("flash: a line");
    node_where(&host, "the change", |node| !node.driver("flash").unwrap().healthy);
    assert_eq!(contents().collect::<Vec<_>>(), before);
}

#[test]
fn a_data_directory_may_have_any_name() {
    for name in ["long".repeat(50), "a|b".into(), "a,b".into(), "?#% ü".into()] {
        let sandbox = Sandbox::new();
        let driver = sandbox.install(Spec::driver("d"));
        sandbox.link("example-fs-device", env!("CARGO_BIN_EXE_example-fs-device"));
        start(builder(&sandbox).data_dir(sandbox.path(&name))).detach();
        assert!(
            start(builder(&sandbox).data_dir(sandbox.path(&name))).first_batch().failed.is_empty()
        );
        let [launch] = &driver.journal().launches()[..] else { panic!("it was not reattached") };
        assert!(!Path::new(&launch.env["TMPDIR"]).parent().unwrap().exists());
    }
}

/// A small file system of the test's own.
struct Disk(PathBuf);

impl Disk {
    fn mount(&self, options: &str) {
        process::run(
            Command::new("mount").args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(&self.0),
        );
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        process::run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}

#[test]
fn on_a_full_disk_running_plugins_go_on_and_no_plugin_runs_unrecorded() {
    let sandbox = Sandbox::new();
    let [killed, other] = ["killed", "other"].map(|name| sandbox.install(Spec::driver(name)));
    let disk = Disk(sandbox.dir("data"));
    disk.mount("size=1m");
    let host = start(builder(&sandbox).data_dir(&disk.0).runtime_dir(sandbox.path("run")));
    fs::write(disk.0.join("ballast"), vec![1; 2 << 20]).unwrap_err();

    killed.kill();
    let is_full = |error: String| error.contains("state.db\" is full");
    node_where(&host, "the full disk", |node| {
        status(node, "killed").last_error.is_some_and(is_full)
    });
    assert_eq!(killed.journal().calls("Fingerprint").len(), 1);
    other.send(Report::unhealthy("still heard"));
    node_where(&host, "the other's report", |node| !node.driver("other").unwrap().healthy);
    fs::remove_file(disk.0.join("ballast")).unwrap();
    node_where(&host, "the plugin back", |node| {
        status(node, "killed").state == PluginState::Running
    });
}

#[test]
fn a_read_only_disk_is_named() {
    let sandbox = Sandbox::new();
    let disk = Disk(sandbox.dir("data"));
    disk.mount("ro");
    let error = builder(&sandbox).data_dir(&disk.0).start().unwrap_err();
    assert!(matches!(error, HostError::Store(StoreError::ReadOnly { .. })), "{error}");
}
