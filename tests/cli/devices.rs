//! `hostler stats` and `hostler reserve`.

use serde_json::json;

use crate::rig::Rig;
use crate::support::{Fault, Spec};

#[test]
fn stats_are_a_table_or_nomads_json() {
    let rig = Rig::new();
    rig.example(&["a"]);
    let ran = rig.run("stats").exits(0).has_row("nomad/file/mock a summary 5 bytes");
    ran.has_row("nomad/file/mock a size 5 bytes").has_row("nomad/file/mock a modify_time");
    let stats = rig.run("stats --json").exits(0).json();
    let (group, device) =
        (&stats["DeviceStats"][0], &stats["DeviceStats"][0]["InstanceStats"]["a"]);
    assert_eq!([&group["Vendor"], &group["Type"], &group["Name"]], ["nomad", "file", "mock"]);
    assert_eq!(
        device["Summary"],
        json!({"IntNumeratorVal": 5, "Unit": "bytes", "Desc": "Size of the file"})
    );
    assert!(
        device["Stats"]["Attributes"]["mode"]["StringVal"].as_str().unwrap().starts_with("-rw")
    );
}

#[test]
fn stats_say_why_there_are_none() {
    let rig = Rig::new();
    rig.example(&[]);
    rig.run("stats").exits(0).says(&["no plugin reports a device"]);
    rig.install(Spec::device("mute").fault(Fault::Unimplemented("Stats")));
    rig.run("stats").exits(0).says(&["no statistics of the group \"fixture/gadget/mute\""]);
}

#[test]
fn a_reservation_has_variables_mounts_and_device_nodes() {
    let rig = Rig::new();
    let reservation = json!({
        "envs": {"GPU": "0"},
        "mounts": [{"host_path": "/lib/gpu", "task_path": "/gpu", "read_only": true}],
        "devices": [{"host_path": "/dev/gpu0", "task_path": "/dev/gpu", "permissions": "rw"}],
    });
    rig.install(Spec::device("gpu").set("reservation", reservation));
    let ran = rig.run("reserve fixture/gadget/gpu dev0 dev1").exits(0).has_row("GPU 0");
    ran.has_row("/lib/gpu /gpu read-only").has_row("/dev/gpu0 /dev/gpu rw");
    assert_eq!(
        rig.run("reserve --json fixture/gadget/gpu dev0").exits(0).json(),
        json!({
            "Envs": {"GPU": "0"},
            "Mounts": [{"HostPath": "/lib/gpu", "TaskPath": "/gpu", "ReadOnly": true}],
            "Devices": [{"HostPath": "/dev/gpu0", "TaskPath": "/dev/gpu", "CgroupPerms": "rw"}],
        })
    );
}

#[test]
fn a_wrong_name_is_bad_usage_and_a_plugins_refusal_a_failure() {
    let rig = Rig::new();
    rig.install(Spec::device("gpu").fault(Fault::Fail("Reserve", "all taken")));
    rig.run("reserve gpu dev0").exits(2).says(&["no device group", "fixture/gadget/gpu"]);
    rig.run("reserve fixture/gadget/gpu dev9").exits(2).says(&["no device \"dev9\""]);
    rig.run("reserve fixture/gadget/gpu").exits(2).says(&["<ID>"]);
    rig.run("reserve fixture/gadget/gpu dev0").exits(1).says(&["\"gpu\"", "all taken"]);
}
