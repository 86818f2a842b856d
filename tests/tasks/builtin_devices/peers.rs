//! The built-in device plugins under real Nomad, and exported devices under real Podman.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::zigbee_config;
use crate::rig::*;
use crate::support::{Nomad, NomadVersion, Podman, Role, gpu, peers, process};

/// The ids of the node's devices.
fn ids(node: &Value) -> Vec<&str> {
    let groups = node["NodeResources"]["Devices"].as_array().into_iter().flatten();
    let devices = groups.flat_map(|group| group["Instances"].as_array().into_iter().flatten());
    devices.filter_map(|device| device["ID"].as_str()).collect()
}

#[test]
fn nomad_gives_its_own_exec_driver_the_devices_of_both_plugins() {
    let rig = Rig::new();
    gpu::install(&rig, true);
    // So that Nomad has no choice of GPU.
    fs::remove_file(rig.path("driver/gpu1")).unwrap();
    let served = |name: &str, config: &str| {
        rig.link(&format!("hostler-{name}"), HOSTLER);
        format!("plugin \"hostler-{name}\" {{\n args = [\"serve\", {name:?}]\n {config}\n }}\n")
    };
    let ports = format!("path = {:?}\n task_path = \"/dev/zigbee\"", rig.path("dev/by-id/*"));
    let specs = format!("config {{\n spec_dirs = [{:?}]\n }}", rig.path("cdi"));
    let config =
        rig.config(&(served("generic-device", &zigbee_config(&ports)) + &served("cdi", &specs)));
    // Nomad would fill the task's root with a copy of the system, which takes minutes.
    let bin = rig.dir("bin");
    fs::copy(peers::program("busybox"), bin.join("busybox")).unwrap();
    for name in ["grep", "head", "ls", "sh", "stat", "touch", "wc"] {
        symlink("busybox", bin.join(name)).unwrap();
    }
    let root = format!(
        "client {{\n chroot_env {{\n {bin:?} = \"/bin\"\n \"/etc/passwd\" = \"/etc/passwd\"\n }}\n}}"
    );
    let nomad = Nomad::builder(NomadVersion::New, Role::Dev).hcl(&root).config(config).start();

    gpu::make_node(&rig.path("dev/ttyUSB0"));
    symlink("../ttyUSB0", rig.dir("dev/by-id").join("stick")).unwrap();
    nomad.wait_for_node("the port and the GPUs", |node| ids(node).len() == 3);
    let script = format!("{} && head -c3 $DEVICE_ZIGBEE | wc -c", gpu::PROBE);
    // Nomad's `exec` gives a node the host's owner and mode, and the task no group for it.
    for node in ["dev/ttyUSB0", "driver/gpu0", "driver/gpuctl", "driver/card0"] {
        process::run(std::process::Command::new("chmod").arg("666").arg(rig.path(node)));
    }
    let task = json!({
        "Name": "main",
        "Driver": "exec",
        "Env": {"PATH": "/bin:/usr/bin"},
        "Config": {"command": "/bin/sh", "args": ["-c", script]},
        "Resources": {"Devices": [{"Name": "serial", "Count": 1}, {"Name": "gpu", "Count": 1}]},
    });
    let group = json!({"Name": "main", "RestartPolicy": {"Attempts": 0}, "Tasks": [task]});
    nomad.send(
        "POST",
        "/v1/jobs",
        &json!({"Job": {"ID": "probe", "Type": "batch", "TaskGroups": [group]}}),
    );
    let ended = nomad.wait_for("the task to end", || {
        let first = nomad.try_get("/v1/job/probe/allocations")?.get(0)?.clone();
        (first["TaskStates"]["main"]["State"] == "dead").then_some(first)
    });
    let id = ended["ID"].as_str().unwrap();
    let logs = |stream| nomad.cli(["alloc", "logs", stream, id]);
    assert_eq!(logs("-stdout"), format!("{}3\n", gpu::PROBED), "{}{ended}", logs("-stderr"));

    fs::remove_dir_all(rig.path("dev")).unwrap();
    fs::remove_dir_all(rig.path("cdi")).unwrap();
    nomad.wait_for_node("every device to go", |node| ids(node).is_empty());
}

#[test]
fn podman_runs_a_container_with_exported_devices() {
    let rig = Rig::new();
    gpu::make_node(&rig.path("dev/ttyUSB0"));
    rig.write("files/a b", "from a file\n");
    rig.write("files/a-b", "from another\n");
    let ports = format!("path = {:?}\n task_path = \"/dev/zigbee\"", rig.path("dev/tty*"));
    let blocks = format!(
        "plugin \"generic-device\" {{\n {}\n }}\nplugin \"example-fs-device\" {{\n config {{\n dir = {:?}\n }}\n }}\n",
        zigbee_config(&ports),
        rig.path("files"),
    );
    rig.configure(&blocks);
    let other = rig.write("cdi/other.txt", "");
    let export = || rig.hostler(&["cdi", "export", "--dir", "cdi", "--json"]).json();
    let exported = export();
    let names: Vec<_> =
        exported.as_array().unwrap().iter().filter_map(|it| it["Name"].as_str()).collect();
    assert_eq!(names[1..], ["nomad/file=a-b", "nomad/file=a-b-2"]);

    // Podman reads only the machine's directories, so its mount namespace gets a `/run` of its own.
    let podman = Podman::start();
    let mut mount = podman.namespace().command("sh");
    let script = r#"mount -t tmpfs tmpfs /run && cp -r "$0" /run/cdi"#;
    process::run(mount.args(["-c", script]).arg(rig.path("cdi")));
    let script = "echo $DEVICE_ZIGBEE; head -c3 $DEVICE_ZIGBEE | wc -c; cat /tmp/task-mounts/*";
    let run = [
        "run",
        "--rm",
        "--device",
        names[0],
        "--device",
        names[1],
        Podman::IMAGE,
        "sh",
        "-c",
        script,
    ];
    assert_eq!(podman.cli(run), "/dev/zigbee\n3\nfrom a file\n");

    // The `cdi` plugin does not list those devices a second time, and its own are not exported.
    rig.configure(&(blocks + &gpu::plugin_block(&rig)));
    assert!(!rig.hostler(&["fingerprint"]).ok().contains("/cdi"));
    fs::copy(rig.path("cdi/nomad_file.hostler.json"), rig.path("cdi/copy.json")).unwrap();
    crate::hosting::assert_contains(rig.hostler(&["fingerprint"]).ok(), &["nomad/file/cdi"]);
    assert_eq!(export(), exported);
    fs::remove_file(rig.path("dev/ttyUSB0")).unwrap();
    assert_eq!(export().as_array().unwrap().len(), 2);
    assert!(other.exists() && !rig.path("cdi/generic_serial.hostler.json").exists());
}
