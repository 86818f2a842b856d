//! Reloading a running host.

use std::fs;

use hostler::HostError;
use serde_json::json;

use crate::hosting::*;
use crate::launch::one_field;
use crate::support::{Fault, Fixture, Sandbox, Spec, wait_until};

/// Replaces the executable with a copy of itself, as an upgrade does.
pub fn upgrade(sandbox: &Sandbox, plugin: &Fixture) {
    fs::copy(plugin.path(), sandbox.path("new")).unwrap();
    fs::rename(sandbox.path("new"), plugin.path()).unwrap();
}

#[test]
fn only_what_changed_is_touched() {
    let sandbox = Sandbox::new();
    let names = ["same", "config", "args", "upgraded", "removed", "denied", "allowed"];
    let plugins = names.map(|name| sandbox.install(Spec::driver(name).schema(one_field(false))));
    let [same, config, args, upgraded, removed, denied, allowed] = &plugins;
    let settings = || durable(&sandbox).plugin_config("same", json!({"socket": "a"}));
    let host = start(settings().deny_drivers(["allowed"]));
    let (before, kept) = (host.node(), same.pid());

    upgrade(&sandbox, upgraded);
    fs::remove_file(removed.path()).unwrap();
    let added = sandbox.install(Spec::driver("added"));
    let settings = settings()
        .plugin_config("config", json!({"socket": "b"}))
        .plugin_args("args", ["-stdio=true"]);
    host.reload(settings.deny_drivers(["denied"])).unwrap();

    let running = [&added, allowed, args, config, same, upgraded];
    let node = node_where(&host, "the new set", |node| {
        node.drivers().into_keys().eq(running.map(Fixture::file_name))
            && running.iter().all(|plugin| {
                Vec::from_iter(status(node, plugin.file_name()).pid) == plugin.running()
            })
    });
    assert_eq!((same.pid(), same.journal().launches().len()), (kept, 1));
    for name in ["config", "args", "upgraded"] {
        assert_ne!(status(&node, name).pid, status(&before, name).pid);
    }
    assert_eq!(config.wait_for_call("SetConfig", 2).config(), json!({"socket": "b"}));
    wait_until("the unwanted have stopped", || {
        removed.running().is_empty() && denied.running().is_empty()
    });
    assert_eq!(messages(&node), [""; 0]);
}

#[test]
fn a_bad_config_changes_nothing() {
    let sandbox = Sandbox::new();
    let spec = Spec::device("gpu").schema(one_field(false));
    let (gpu, other) = (sandbox.install(spec.clone()), sandbox.install(Spec::driver("other")));
    let host = start(durable(&sandbox));
    let pids = [gpu.running(), other.running()];

    gpu.reconfigure(spec.fault(Fault::RefuseConfig("no such bus")));
    for config in [json!({"sockit": "a"}), json!({"socket": "refused"})] {
        let reloaded =
            host.reload(durable(&sandbox).plugin_config("gpu", config).deny_drivers(["other"]));
        assert!(matches!(reloaded, Err(HostError::Config(_))));
        assert_eq!([gpu.running(), other.running()], pids);
    }
    host.devices().reserve("fixture/gadget/gpu", &["dev0"]).unwrap();
    host.drivers().dispense("other").unwrap();
}

#[test]
fn a_plugin_that_could_not_run_is_tried_again() {
    let sandbox = Sandbox::new();
    let gpu = sandbox.install(Spec::device("gpu").fault(Fault::ApiVersion("v9")));
    let host = start(builder(&sandbox));
    gpu.reconfigure(Spec::device("gpu"));
    host.reload(builder(&sandbox)).unwrap();
    node_where(&host, "its devices", |node| node.devices().len() == 1);
}
