//! The `cdi` plugin.

use std::fs;

use hostler::Host;
use hostler::model::{Device, Node};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use super::{host_of, wanting};
use crate::hosting::{self, assert_contains, node_where};
use crate::rig::*;
use crate::support::gpu;

const NPU: &str = "acme.example/npu/cdi";

/// A host that reads `etc`, and then `cdi`.
fn start(rig: &Rig) -> Host {
    hosting::start(host_of("cdi", json!({"spec_dirs": [rig.path("etc"), rig.path("cdi")]})))
}

fn spec(devices: &[(&str, Value)]) -> Value {
    let devices =
        devices.iter().map(|(name, edits)| json!({"name": name, "containerEdits": edits}));
    json!({"cdiVersion": "1.1.0", "kind": "acme.example/npu", "devices": Value::from_iter(devices)})
}

/// A spec whose devices set `FROM`.
fn simple(names: &[&str], from: &str) -> String {
    let edits = json!({"env": [format!("FROM={from}")]});
    spec(&Vec::from_iter(names.iter().map(|name| (*name, edits.clone())))).to_string()
}

fn device(node: &Node, name: &str) -> Option<Device> {
    let mut all = node.devices().into_iter().flat_map(|group| &group.devices);
    all.find(|it| it.id.ends_with(&format!("={name}"))).cloned()
}

/// Waits for the device to be healthy, unhealthy or absent, and gives its description.
#[track_caller]
fn wait_for_health(host: &Host, name: &str, healthy: Option<bool>) -> String {
    let what = format!("{name} as {healthy:?}");
    let node = node_where(host, &what, |node| device(node, name).map(|it| it.healthy) == healthy);
    device(&node, name).unwrap_or_default().health_description
}

fn origin(host: &Host, name: &str) -> String {
    host.devices().reserve(NPU, &[format!("acme.example/npu={name}")]).unwrap().env["FROM"].clone()
}

#[test]
fn a_gpus_spec_works_in_an_exec_task_and_each_gpu_is_listed_once() {
    let rig = Rig::new();
    gpu::install(&rig, false);
    let node = start(&rig).node();
    let [group] = node.devices()[..] else { panic!("{node:#?}") };
    assert_eq!(group.id(), "gpu.example/gpu/cdi");
    assert_eq!(group.devices, ["gpu.example/gpu=0", "gpu.example/gpu=1"].map(Device::healthy));
    assert_contains(&group.attributes["skipped_hooks"], &["enable-cuda-compat"]);

    rig.configure(&gpu::plugin_block(&rig));
    assert_eq!(rig.run(&job("exec", gpu::PROBE, &wanting("gpu", 1))).ok(), gpu::PROBED);
    let both = job("exec", "cd /dev; echo gpu*", &wanting("gpu.example/gpu", 2));
    assert_eq!(rig.run(&both).ok(), "gpu0 gpu1 gpuctl\n");
    rig.assert_nothing_is_left();

    let strict = json!({"spec_dirs": [rig.path("cdi")], "optional_hooks": []});
    let why = wait_for_health(&hosting::start(host_of("cdi", strict)), "0", Some(false));
    assert_contains(why, &["add \"enable-cuda-compat\" to optional_hooks"]);
}

#[test]
fn the_later_directory_wins_and_a_conflict_in_one_is_unhealthy() {
    let rig = Rig::new();
    let host = start(&rig);
    rig.write("etc/a.json", simple(&["one", "two"], "a"));
    wait_for_health(&host, "one", Some(true));
    rig.write("etc/b.yaml", simple(&["one"], "b"));
    assert_contains(wait_for_health(&host, "one", Some(false)), &["a.json", "b.yaml"]);
    assert_eq!(origin(&host, "two"), "a");
    rig.write("cdi/c.json", simple(&["one"], "c"));
    rig.write("cdi/ignored.txt", simple(&["one"], "d"));
    rig.write("cdi/below/ignored.json", simple(&["one"], "e"));
    wait_for_health(&host, "one", Some(true));
    assert_eq!(origin(&host, "one"), "c");
    fs::remove_dir_all(rig.path("etc")).unwrap();
    wait_for_health(&host, "two", None);
    fs::remove_dir_all(rig.path("cdi")).unwrap();
    wait_for_health(&host, "one", None);
}

#[test]
fn a_spec_that_breaks_keeps_its_devices_as_unhealthy_and_harms_no_other() {
    let rig = Rig::new();
    rig.write("etc/good.json", simple(&["good"], "good"));
    rig.write("etc/edited.json", simple(&["edited"], "edited"));
    rig.write("cdi/rival.json", simple(&["good"], "rival").replace("1.1.0", "9.0.0"));
    rig.write("cdi/binary.yaml", [0, 159, 146, 150]);
    rig.write("cdi/deep.yaml", "[".repeat(100_000));
    rig.write("cdi/large.json", " ".repeat(5 << 20));
    rustix::fs::mkfifoat(rustix::fs::CWD, rig.path("cdi/fifo.json"), rustix::fs::Mode::RWXU)
        .unwrap();
    let host = start(&rig);
    assert_contains(hosting::wait_for_log(rig.path("cdi/large").to_str().unwrap()), &["4 MiB"]);
    rig.write("etc/edited.json", "{");
    assert_contains(wait_for_health(&host, "edited", Some(false)), &["edited.json", "line 1"]);
    assert_eq!(origin(&host, "good"), "good");
    let utf16 = format!("\u{feff}\r\n\t{}\r\n", simple(&["edited"], "again"));
    rig.write("etc/edited.json", Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes)));
    wait_for_health(&host, "edited", Some(true));
}

#[test]
fn health_follows_the_files_that_a_device_needs() {
    let rig = Rig::new();
    let node = rig.path("dev/accel/npu0");
    let edits = json!({"deviceNodes": [{"path": node}], "mounts": null});
    rig.write("cdi/npu.json", spec(&[("npu0", edits)]).to_string());
    let host = start(&rig);
    assert_contains(
        wait_for_health(&host, "npu0", Some(false)),
        &["npu0\" is not on this machine"],
    );
    gpu::make_node(&node);
    wait_for_health(&host, "npu0", Some(true));
    fs::remove_file(node).unwrap();
    wait_for_health(&host, "npu0", Some(false));
}

#[test]
fn what_cannot_be_applied_makes_only_that_device_unhealthy() {
    let rig = Rig::new();
    let private = rig.path("dev/private");
    gpu::make_node(&private);
    std::os::unix::fs::chown(&private, None, Some(0)).unwrap();
    let hook = |path: &str, args: &str| {
        let args = Vec::from_iter(args.split(' '));
        json!({"hooks": [{"hookName": "createContainer", "path": path, "args": args}]})
    };
    let nvidia = |args: &str| hook("/usr/bin/nvidia-ctk", &format!("nvidia-ctk hook {args}"));
    let mount = |kind: &str, option: &str| json!({"mounts": [{"hostPath": "/etc", "containerPath": "/x", "type": kind, "options": [option]}]});
    let cases = [
        (hook("/opt/acme/setup", "setup"), "add \"setup\" to optional_hooks"),
        (nvidia("new-hook"), "add \"new-hook\" to optional_hooks"),
        (nvidia("update-ldcache --new-flag x"), "--new-flag"),
        (nvidia("create-symlinks --link a::/lib/b"), "does not mount"),
        (nvidia("create-symlinks --link b::/a --link a::/b"), "does not mount"),
        (nvidia("chmod --mode 777 --path /etc"), "the mode \"777\""),
        (mount("tmpfs", "ro"), "only bind mounts"),
        (mount("bind", "rshared"), "\"rshared\""),
        (json!({"env": ["NAME"]}), "write NAME=VALUE"),
        (json!({"deviceNodes": [{"path": "dev/null"}]}), "make it absolute"),
        (json!({"deviceNodes": [{"path": "/dev/null", "type": "b"}]}), "generate the spec again"),
        (json!({"deviceNodes": [{"path": "/dev/null", "major": 9}]}), "generate the spec again"),
        (json!({"deviceNodes": [{"path": "/dev/null", "permissions": "x"}]}), "permissions"),
        (json!({"deviceNodes": [{"path": private, "fileMode": 0o666}]}), "mode or owner"),
        (json!({"additionalGids": [7]}), "additionalGids has 7"),
        (json!({"intelRdt": {"closID": "a"}}), "intelRdt"),
        (json!({"netDevices": [{"hostInterfaceName": "a", "name": "b"}]}), "netDevices"),
    ];
    let names: Vec<_> = (0..cases.len()).map(|number| number.to_string()).collect();
    let mut devices = vec![("sound", mount("none", "rbind"))];
    devices.extend(names.iter().zip(&cases).map(|(name, (edits, _))| (&**name, edits.clone())));
    rig.write("cdi/npu.json", spec(&devices).to_string());
    let host = start(&rig);
    wait_for_health(&host, "sound", Some(true));
    for (name, (_, expected)) in names.iter().zip(cases) {
        assert_contains(wait_for_health(&host, name, Some(false)), &[expected, "npu.json"]);
        assert!(host.devices().reserve(NPU, &[format!("acme.example/npu={name}")]).is_err());
    }
}

#[test]
fn a_spec_is_held_to_its_version_and_its_fields() {
    let rig = Rig::new();
    let cases = [
        ("\"1.1.0\"", "\"2.0.0\"", "cdiVersion is \"2.0.0\""),
        ("\"1.1.0\"", "\"0.5.0\", \"annotations\": {\"a\": \"b\"}", "set cdiVersion to 0.6.0"),
        ("\"env\"", "\"environment\"", "unknown field `environment`"),
        ("[\"FROM=a\"]", "[]", "has no containerEdits"),
    ];
    for (number, (from, to, _)) in cases.iter().enumerate() {
        let text = simple(&[&format!("d{number}")], "a").replace(from, to);
        rig.write(&format!("cdi/{number}.{}", ["json", "yaml"][number % 2]), text);
    }
    let host = start(&rig);
    for (number, (.., expected)) in cases.iter().enumerate() {
        assert_contains(wait_for_health(&host, &format!("d{number}"), Some(false)), &[expected]);
    }
}

#[test]
fn a_devices_edits_follow_the_specs_and_shared_annotations_are_attributes() {
    let rig = Rig::new();
    let text = "cdiVersion: 0.6.0\nkind: acme.example/npu\nannotations: {memory: 8 GiB}\n\
        containerEdits:\n  env: [FROM=spec, BOTH=a=b]\n  mounts:\n\
        devices:\n\
        - {name: 0, annotations: {model: x1, slot: '0'}, containerEdits: {env: [FROM=zero]}}\n\
        - {name: 1, annotations: {model: x1, slot: '1'}, containerEdits: {env: [ONE=1]}}\n";
    rig.write("cdi/npu.yaml", text);
    let host = start(&rig);
    let node = host.node();
    let attributes = node.devices()[0].attributes.iter().map(|(key, it)| format!("{key}={it}"));
    assert_eq!(Vec::from_iter(attributes), ["memory=8 GiB", "model=x1"]);
    let given = host.devices().reserve(NPU, &["acme.example/npu=0", "acme.example/npu=1"]).unwrap();
    assert_eq!(json!(given.env), json!({"FROM": "zero", "BOTH": "a=b", "ONE": "1"}));
}

#[test]
fn no_damage_to_a_spec_or_a_library_fails_the_plugin() {
    let rig = Rig::new();
    gpu::install(&rig, false);
    rig.write("etc/good.json", simple(&["good"], "good"));
    let host = start(&rig);
    let files = ["cdi/gpu.yaml", "driver/libgpu.so.550.1"]
        .map(|name| (name, fs::read(rig.path(name)).unwrap()));
    let config = Config { cases: 60, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let damage =
        prop::collection::vec((0..700usize, prop_oneof![Just(0), Just(255), any::<u8>()]), 1..20);
    let outcome = runner.run(&(0..2usize, damage), |(which, damage)| {
        let (name, sound) = &files[which];
        let mut bytes = sound.clone();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        rig.write(name, bytes);
        let _ = host.devices().reserve("gpu.example/gpu/cdi", &["gpu.example/gpu=0"]);
        prop_assert_eq!(origin(&host, "good"), "good");
        rig.write(name, sound);
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(hosting::status(&host.node(), "cdi").last_error, None);
}

#[test]
fn fingerprint_names_a_spec_that_cannot_be_read() {
    let rig = Rig::new();
    rig.write("cdi/comma.json", r#"{"kind": "acme.example/npu",}"#);
    rig.write("cdi/large.json", simple(&["0"], "large") + &" ".repeat(4 << 20));
    rig.configure(&gpu::plugin_block(&rig));
    let said = rig.hostler(&["fingerprint"]).stderr;
    assert_contains(said, &["comma.json", "line 1", "large.json", "over 4 MiB"]);
}
