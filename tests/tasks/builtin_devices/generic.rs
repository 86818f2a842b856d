//! The `generic-device` plugin, on device nodes that the tests make.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use hostler::Host;
use hostler::model::Node;
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use serde_json::{Value, json};

use super::{host_of, wanting, zigbee_config};
use crate::hosting::{self, assert_contains, node_where};
use crate::rig::*;
use crate::support::process::{self, Signal};
use crate::support::wait_until;

const ZIGBEE: &str = "generic/serial/zigbee";

/// Makes a character device, and its directory.
fn make_numbered_node(path: &Path, major: u32, minor: u32) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let (kind, mode) = (FileType::CharacterDevice, Mode::from_raw_mode(0o600));
    mknodat(CWD, path, kind, mode, makedev(major, minor)).unwrap();
}

/// Makes a node that reads as `/dev/zero` does.
fn make_node(rig: &Rig, name: &str) -> PathBuf {
    make_numbered_node(&rig.path(name), 1, 5);
    rig.path(name)
}

fn zigbee(rig: &Rig, path: &str) -> Value {
    json!({"type": "serial", "name": "zigbee", "path": rig.path(path)})
}

fn with(mut block: Value, more: Value) -> Value {
    block.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    block
}

fn builder(blocks: &[Value]) -> hostler::HostBuilder {
    host_of("generic-device", json!({"device": blocks}))
}

/// The ids of `group`, less the sandbox's path.
fn ids(rig: &Rig, node: &Node, group: &str) -> Vec<String> {
    let root = format!("{}/", rig.root().display());
    let groups = node.devices().into_iter().filter(|it| it.id() == group);
    groups.flat_map(|it| &it.devices).map(|it| it.id.replace(&root, "")).collect()
}

#[track_caller]
fn wait_for_ids(rig: &Rig, host: &Host, expected: &[&str]) {
    node_where(host, &format!("{expected:?}"), |node| ids(rig, node, ZIGBEE) == expected);
}

fn configure(rig: &Rig, body: &str) {
    rig.configure(&format!("plugin \"generic-device\" {{\n {}\n }}", zigbee_config(body)));
}

#[test]
fn without_a_block_the_plugins_do_not_run() {
    let rig = Rig::new();
    let node = hosting::start(rig.builder()).node();
    let names: Vec<_> = node.plugins().iter().map(|it| it.name.clone()).collect();
    assert!(!names.iter().any(|name| name == "generic-device" || name == "cdi"), "{names:?}");
    assert_contains(rig.hostler(&["plugins", "generic-device"]).ok(), &["task_path"]);
    rig.configure("plugin \"generic-devices\" {}");
    rig.hostler(&["fingerprint"]).fails(0, &["did you mean \"generic-device\""]);
}

#[test]
fn directories_and_the_targets_of_links_may_come_and_go() {
    let rig = Rig::new();
    let host = hosting::start(builder(&[zigbee(&rig, "dev/*/by-id/usb-*")]));
    for round in 0..20 {
        let target = format!("elsewhere/{round}/ttyUSB{round}");
        symlink(format!("../../../{target}"), rig.dir("dev/serial/by-id").join("usb-a")).unwrap();
        make_node(&rig, &target);
        wait_for_ids(&rig, &host, &["dev/serial/by-id/usb-a"]);
        let link = rig.path("dev/serial/by-id/usb-a").display().to_string();
        let given = host.devices().reserve(ZIGBEE, &[&link]).unwrap();
        assert_eq!(Path::new(&given.devices[0].host_path), rig.path(&target));
        assert_eq!([&given.devices[0].task_path, &given.env["DEVICE_ZIGBEE"]], [&link; 2]);
        match round % 4 {
            0 => fs::remove_file(rig.path(&target)),
            1 => fs::rename(rig.path("elsewhere"), rig.path(&format!("moved{round}"))),
            2 => fs::rename(rig.path("dev"), rig.path(&format!("moved{round}"))),
            _ => fs::remove_dir_all(rig.path("dev/serial")),
        }
        .unwrap();
        assert!(host.devices().reserve(ZIGBEE, &[&link]).is_err());
        wait_for_ids(&rig, &host, &[]);
        let _ = fs::remove_dir_all(rig.path("dev"));
    }
}

#[test]
fn a_node_that_is_replaced_between_two_scans_is_reported_gone_first() {
    let rig = Rig::new();
    let path = make_node(&rig, "dev/tty0");
    let host = hosting::start(builder(&[zigbee(&rig, "dev/tty*")]));
    let mut updates = host.subscribe();
    fs::rename(make_node(&rig, "dev/next"), &path).unwrap();
    let mut events = Vec::new();
    wait_until("two events", || {
        let update = updates.next_within(std::time::Duration::ZERO);
        events.extend(update.into_iter().flat_map(|it| it.events).map(|it| it.message));
        events.len() >= 2
    });
    assert_contains(events[0].to_lowercase(), &["removed"]);
    assert_contains(events[1].to_lowercase(), &["added"]);
    wait_for_ids(&rig, &host, &["dev/tty0"]);
}

#[test]
fn a_change_that_overflows_the_queue_shows_and_no_watch_is_leaked() {
    let rig = Rig::new();
    rig.dir("dev");
    configure(&rig, &format!("path = {:?}", rig.path("dev/*/tty")));
    let agent = rig.agent();
    let has = |id: &str| rig.hostler(&["status", "--json"]).ok().contains(id);
    let watches = || -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", agent.pid())).unwrap();
        let text = descriptors.filter_map(|it| fs::read_to_string(it.unwrap().path()).ok());
        text.map(|it| it.matches("inotify wd:").count()).sum()
    };
    wait_until("the first scan", || has("zigbee"));
    let before = watches();

    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    process::signal(agent.pid(), Signal::STOP);
    let names = [rig.write("dev/.a", ""), rig.path("dev/.b")];
    for turn in 0..limit.trim().parse().unwrap() {
        fs::rename(&names[turn % 2], &names[(turn + 1) % 2]).unwrap();
    }
    make_node(&rig, "dev/one/tty");
    process::signal(agent.pid(), Signal::CONT);
    wait_until("the device", || has("dev/one/tty"));
    assert_eq!(watches(), before + 1);
    fs::rename(rig.path("dev/one"), rig.path("moved")).unwrap();
    wait_until("the watch to go", || watches() == before);
}

#[test]
fn the_first_block_that_matches_a_node_has_it() {
    let rig = Rig::new();
    for name in ["dev/ttyUSB0", "dev/ttyUSB1", "dev/ttyACM0"] {
        make_node(&rig, name);
    }
    rig.dir("dev/ttyUSB-dir");
    symlink("ttyUSB1", rig.path("dev/stick")).unwrap();
    symlink("ttyUSB-loop", rig.path("dev/ttyUSB-loop")).unwrap();
    let named = |name, path| with(zigbee(&rig, path), json!({"name": name}));
    let blocks = [
        zigbee(&rig, "dev/stick"),
        named("rest", "dev/ttyUSB*"),
        named("rest", "dev/ttyACM*"),
        named("whole", "dev"),
    ];
    let node = hosting::start(builder(&blocks)).node();
    assert_eq!(ids(&rig, &node, ZIGBEE), ["dev/stick"]);
    assert_eq!(ids(&rig, &node, "generic/serial/rest"), ["dev/ttyACM0", "dev/ttyUSB0"]);
    let whole = node.devices().into_iter().find(|it| it.name == "whole").unwrap();
    assert_contains(&whole.devices[0].health_description, &["is a directory"]);
}

#[test]
fn tasks_get_their_nodes_and_every_device_is_used_before_one_is_shared() {
    let rig = Rig::new();
    for name in ["dev/ttyA", "dev/ttyB"] {
        make_node(&rig, name);
    }
    let (path, control) = (rig.path("dev/tty*"), make_node(&rig, "dev/control"));
    configure(
        &rig,
        &format!(
            "path = {path:?}\n extra_paths = [{control:?}, \"/absent\"]\n count = 2\n task_path = \"/dev/zigbee\"\n permissions = \"r\""
        ),
    );
    let script = format!(
        "echo $DEVICE_ZIGBEE; head -qc2 /dev/zigbee* {control:?} | wc -c; test ! -w /dev/zigbee"
    );
    for (count, expected) in [
        (1, "/dev/zigbee\n4\n"),
        (2, "/dev/zigbee,/dev/zigbee1\n6\n"),
        (4, "/dev/zigbee,/dev/zigbee1\n6\n"),
    ] {
        assert_eq!(rig.run(&job("exec", &script, &wanting(ZIGBEE, count))).ok(), expected);
    }
    let unmounted = rig.run(&job("raw_exec", "echo $DEVICE_ZIGBEE", &wanting(ZIGBEE, 2))).ok();
    assert_eq!(unmounted, format!("{0}/ttyA,{0}/ttyB\n", rig.path("dev").display()));
    rig.run(&job("exec", "true", &wanting(ZIGBEE, 5))).fails(1, &["4 free"]);
    rig.assert_nothing_is_left();
}

#[test]
fn a_block_that_cannot_work_is_refused_with_its_key() {
    let rig = Rig::new();
    let block = |more| with(zigbee(&rig, "tty*"), more);
    for (blocks, expected) in [
        (vec![json!({"type": "a", "name": "b"})], "give it a path or a usb block"),
        (vec![block(json!({"path": "dev/tty*"}))], "not an absolute path"),
        (vec![block(json!({"path": "/dev/**/tty"}))], "write each level"),
        (vec![block(json!({"path": "/dev/tty["}))], "is no pattern"),
        (vec![block(json!({"extra_paths": [""]}))], "extra_paths"),
        (vec![block(json!({"name": "a/b"}))], "name is"),
        (vec![block(json!({"count": 0}))], "count is 0"),
        (vec![block(json!({"count": 1001}))], "from 1 to 1000"),
        (vec![block(json!({"permissions": "rx"}))], "permissions is"),
        (vec![block(json!({"task_path": "/dev/../x"}))], "task_path is"),
        (vec![block(json!({"usb": {"vendor": "acme"}}))], "usb.vendor is"),
        (vec![block(json!({})), block(json!({"type": "video"}))], "both set DEVICE_ZIGBEE"),
    ] {
        assert_contains(builder(&blocks).start().unwrap_err(), &[expected]);
    }
}

/// The guest of `scripts/release-check` has a real kernel's sysfs, with one such adapter.
#[test]
fn usb_devices_are_found_through_sysfs() {
    let rig = Rig::new();
    for (dir, vendor, product, serial) in [
        ("usb1", "1d6b", "0002", "hub"),
        ("usb1/1-1", "1a86", "7523", "A"),
        ("usb1/1-2", "1a86", "7523", "B"),
        ("usb1/1-3", "046d", "c52b", "C"),
        ("usb1/1-4", "046d", "0825", "D"),
    ] {
        for (name, value) in [("idVendor", vendor), ("idProduct", product), ("serial", serial)] {
            rig.write(&format!("sys/devices/{dir}/{name}"), format!("{value}\n"));
        }
    }
    for (minor, (node, dir)) in (0..).zip([
        ("bus/usb/001/001", "usb1"),
        ("bus/usb/001/002", "usb1/1-1"),
        ("bus/usb/001/003", "usb1/1-2"),
        ("bus/usb/001/004", "usb1/1-3"),
        ("bus/usb/001/005", "usb1/1-4"),
        ("ttyUSB0", "usb1/1-1/1-1:1.0/ttyUSB0/tty/ttyUSB0"),
        ("ttyUSB1", "usb1/1-2/1-2:1.0/ttyUSB1/tty/ttyUSB1"),
        ("input/event3", "usb1/1-3/1-3:1.0/input/input3/event3"),
        ("video0", "usb1/1-4/1-4:1.0/video4linux/video0"),
        ("video1", "platform/video4linux/video1"),
    ]) {
        make_numbered_node(&rig.path(&format!("dev/{node}")), 240, minor);
        rig.dir(&format!("sys/devices/{dir}"));
        let link = rig.dir("sys/dev/char").join(format!("240:{minor}"));
        symlink(format!("../../devices/{dir}"), link).unwrap();
    }
    make_numbered_node(&rig.path("dev/null"), 1, 3);
    let block = |kind: &str, name: &str, more: &str| {
        format!("device {{\n type = {kind:?}\n name = {name:?}\n {more}\n }}\n")
    };
    let blocks = [
        block(
            "serial",
            "zigbee",
            "usb {\n vendor = \"1A86\"\n product = \"7523\"\n serial = \"B\"\n }",
        ),
        block("video", "camera", "path = \"/dev/video*\"\n usb {\n vendor = \"046d\"\n }"),
        block("usb", "keys", "usb {\n vendor = \"0x046d\"\n product = \"c52b\"\n }"),
        block("serial", "hub", "usb {\n vendor = \"1d6b\"\n }"),
    ];
    rig.configure(&format!(
        "plugin \"generic-device\" {{\n config {{\n {} }}\n }}",
        blocks.concat()
    ));
    let hostler = |args: &[&str]| {
        let inner = rig.command(args);
        let script = r#"mount --bind sys /sys && mount --bind dev /dev && exec "$0" "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", script]).arg(HOSTLER).args(inner.get_args());
        process::run(command.current_dir(rig.root()))
    };
    let listed = hostler(&["fingerprint", "--json"]);
    for absent in ["@1-1", "@usb1", "video1"] {
        assert!(!listed.contains(absent), "{absent} is in {listed}");
    }
    for (group, id, variable, nodes) in [
        (ZIGBEE, "1a86:7523@1-2:1.0", "ZIGBEE", &["/dev/ttyUSB1", "/dev/bus/usb/001/003"][..]),
        ("generic/video/camera", "/dev/video0", "CAMERA", &["/dev/video0"]),
        (
            "generic/usb/keys",
            "046d:c52b@1-3",
            "KEYS",
            &["/dev/bus/usb/001/004", "/dev/input/event3"],
        ),
    ] {
        let given: Value =
            serde_json::from_str(&hostler(&["reserve", "--json", group, id])).unwrap();
        assert_eq!(given["Envs"][format!("DEVICE_{variable}")], nodes[0]);
        let paths = given["Devices"].as_array().unwrap().iter().map(|it| &it["TaskPath"]);
        assert_eq!(Vec::from_iter(paths.filter_map(Value::as_str)), nodes);
    }
}

#[test]
fn the_plugin_reports_at_most_10000_ids() {
    let rig = Rig::new();
    for number in 0..10 {
        make_node(&rig, &format!("dev/tty{number}"));
    }
    let shared = with(zigbee(&rig, "dev/tty*"), json!({"count": 1000}));
    let host = hosting::start(builder(std::slice::from_ref(&shared)));
    assert_eq!(ids(&rig, &host.node(), ZIGBEE).len(), 10_000);
    make_node(&rig, "other");
    let host = hosting::start(builder(&[shared, zigbee(&rig, "other")]));
    let status = hosting::status(&host.node(), "generic-device");
    assert_contains(status.last_error.unwrap(), &["over 10000 devices"]);
}
