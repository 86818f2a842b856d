//! What one host makes of the plugins that the last one left.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use hostler::model::PluginKind;
use hostler::store::{MemoryStore, SqliteStore, StateStore};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::hosting::*;
use crate::launch::one_field;
use crate::support::{Fixture, Sandbox, Spec, process, wait_until};

pub fn store(sandbox: &Sandbox) -> SqliteStore {
    SqliteStore::open(sandbox.data_dir().join("state/state.db")).unwrap()
}

/// Changes the stored record of a plugin.
fn forge(sandbox: &Sandbox, name: &str, change: impl Fn(&mut Value)) {
    let store = store(sandbox);
    for (key, bytes) in store.list("plugin").unwrap() {
        let mut record: Value = rmp_serde::from_slice(&bytes).unwrap();
        if record["name"] == name {
            change(&mut record);
            return store.put("plugin", &key, &rmp_serde::to_vec(&record).unwrap()).unwrap();
        }
    }
    panic!("no record of {name}");
}

/// Asserts that the plugin has one process, which is not its first.
#[track_caller]
fn assert_replaced(plugin: &Fixture) {
    let launches = plugin.journal().launches();
    assert_eq!(
        launches.iter().map(|launch| launch.alive()).collect::<Vec<_>>(),
        [false, true],
        "{}",
        plugin.file_name()
    );
}

#[test]
fn drivers_keep_their_pid_and_device_plugins_start_afresh() {
    let sandbox = Sandbox::new();
    let driver = sandbox.install(Spec::driver("d").api_versions(&["0.1.0", "0.2.0"]));
    let (tcp, device) =
        (sandbox.install(Spec::driver("tcp").tcp()), sandbox.install(Spec::device("gpu")));
    start(durable(&sandbox)).detach();
    let host = start(durable(&sandbox).api_versions(PluginKind::Driver, ["0.1.0", "0.2.0"]));

    for driver in [&driver, &tcp] {
        let journal = driver.journal();
        assert_eq!(
            [
                journal.launches().len(),
                journal.calls("SetConfig").len(),
                journal.calls("Init").len()
            ],
            [1; 3]
        );
        assert_eq!(status(&host.node(), driver.file_name()).pid, Some(driver.pid()));
    }
    assert_eq!(host.catalog().get(PluginKind::Driver, "d").unwrap().api_version, "0.2.0");
    assert_replaced(&device);

    let killed = driver.kill();
    node_where(&host, "a new driver", |node| {
        status(node, "d").pid.is_some_and(|pid| pid != killed)
    });
    host.shutdown();
    assert!([driver, tcp, device].iter().all(|plugin| plugin.running().is_empty()));
    assert_eq!(store(&sandbox).list("plugin").unwrap(), []);
    assert!(!sandbox.data_dir().join("run").exists());
}

#[test]
fn a_driver_that_cannot_go_on_is_replaced_or_shut_down() {
    let sandbox = Sandbox::new();
    let names = ["dead", "frozen", "config", "upgraded", "garbled", "denied", "removed", "sound"];
    let plugins = names.map(|name| sandbox.install(Spec::driver(name).schema(one_field(false))));
    let [dead, frozen, config, upgraded, garbled, denied, removed, sound] = &plugins;
    start(durable(&sandbox)).detach();

    dead.kill();
    process::signal(frozen.pid(), Signal::STOP);
    crate::reload::upgrade(&sandbox, upgraded);
    forge(&sandbox, "garbled", |record| *record = json!("rubbish"));
    fs::remove_file(removed.path()).unwrap();
    let mut timing = timing();
    timing.health_timeout = Duration::from_secs(4);
    let host = start(
        durable(&sandbox)
            .timing(timing)
            .plugin_config("config", json!({"socket": "new"}))
            .deny_drivers(["denied"]),
    );

    assert!(host.first_batch().failed.is_empty());
    [dead, frozen, config, upgraded, garbled].into_iter().for_each(assert_replaced);
    assert_eq!(sound.journal().launches().len(), 1);
    for unwanted in [denied, removed] {
        wait_until("the unwanted have stopped", || unwanted.running().is_empty());
        assert_eq!(unwanted.journal().calls("GRPCController/Shutdown").len(), 1);
    }
}

#[test]
fn a_driver_that_shares_no_api_version_any_more_is_launched_afresh() {
    let sandbox = Sandbox::new();
    let driver = sandbox.install(Spec::driver("d"));
    start(durable(&sandbox)).detach();
    driver.reconfigure(Spec::driver("d").api_versions(&["0.2.0"]));
    let _host = start(durable(&sandbox).api_versions(PluginKind::Driver, ["0.2.0"]));
    assert_replaced(&driver);
}

#[test]
fn strangers_at_the_pid_or_the_address_are_left_alone() {
    let sandbox = Sandbox::new();
    let [reused, usurped] = ["reused", "usurped"].map(|name| sandbox.install(Spec::driver(name)));
    start(durable(&sandbox)).detach();

    reused.kill();
    let mut stranger = Command::new("sleep").arg("600").spawn().unwrap();
    let server = UnixListener::bind(sandbox.path("stranger.sock")).unwrap();
    let line = json!(format!("1|2|unix|{}|grpc", sandbox.path("stranger.sock").display()));
    forge(&sandbox, "reused", |record| {
        (record["process"]["pid"], record["handshake"]) = (stranger.id().into(), line.clone())
    });
    forge(&sandbox, "usurped", |record| record["handshake"] = line.clone());
    let host = start(durable(&sandbox));
    [&reused, &usurped].into_iter().for_each(assert_replaced);
    host.shutdown();

    assert_eq!(stranger.try_wait().unwrap(), None);
    stranger.kill().and_then(|()| stranger.wait()).unwrap();
    // The host may connect to ask the kernel who listens, but says nothing.
    server.set_nonblocking(true).unwrap();
    for connection in server
        .incoming()
        .take_while(|next| !matches!(next, Err(error) if error.kind() == ErrorKind::WouldBlock))
    {
        assert_eq!(std::io::read_to_string(connection.unwrap()).unwrap(), "");
    }
    assert!(sandbox.path("stranger.sock").exists());
}

#[test]
fn a_bad_config_leaves_the_recorded_drivers_running() {
    let sandbox = Sandbox::new();
    let plugins = ["misconfigured", "other"]
        .map(|name| sandbox.install(Spec::driver(name).schema(one_field(false))));
    start(durable(&sandbox)).detach();
    durable(&sandbox).plugin_config("misconfigured", json!({"sockit": 1})).start().unwrap_err();
    let _host = start(durable(&sandbox));
    assert!(
        plugins
            .iter()
            .all(|plugin| plugin.journal().launches().len() == 1 && plugin.running().len() == 1)
    );
}

#[test]
fn detaching_needs_a_store_that_outlasts_the_host() {
    let sandbox = Sandbox::new();
    let driver = sandbox.install(Spec::driver("d"));
    start(builder(&sandbox)).detach();
    assert!(driver.running().is_empty());

    let store = Arc::new(MemoryStore::default());
    start(builder(&sandbox).store(store.clone())).detach();
    let pid = driver.pid();
    assert_eq!(status(&start(builder(&sandbox).store(store)).node(), "d").pid, Some(pid));
}
