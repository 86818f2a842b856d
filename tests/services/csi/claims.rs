//! What a plugin is asked for an allocation, and who may share a volume.

use hostler::task::{Phase, Shortage, TaskError};
use serde_json::json;

use super::scene::*;
use crate::hosting::assert_contains;
use crate::rig::*;
use crate::support::Disks;

#[test]
fn only_the_calls_that_a_plugin_has_are_made_and_they_are_undone_in_reverse() {
    for (controller, node) in [(vec![1, 2], vec![1]), (vec![1], vec![1]), (vec![1, 2], vec![])] {
        let rig = Rig::new();
        let disks = Disks::with(&rig, json!({"controller": controller, "node": node}));
        let host = host_with(&rig, &disks, "");
        let (_, alloc) = run(&rig, &host, &job_with(&volume("db", WRITER, ""), "echo 1 > /data/n"));
        assert_eq!(ended(&alloc).tasks[0].phase, Phase::Complete);
        assert_eq!(std::fs::read_to_string(disks.dir("db").join("n")).unwrap(), "1\n");
        let mut expected = [SET_UP, TEAR_DOWN].concat();
        expected.retain(|call| controller.contains(&2) || !call.starts_with("Controller"));
        expected.retain(|call| node.contains(&1) || !call.contains("tage"));
        assert_eq!(calls(&disks, 1), expected);
        assert_clean(&rig, &disks);
    }
}

#[test]
fn the_modes_options_contexts_and_secrets_reach_the_plugin() {
    let rig = Rig::new();
    let disks = Disks::with(&rig, json!({"token": "hunter2"}));
    let more = Disks::capability("multi-node-reader-only", "file-system")
        + "secrets {\n token = \"hunter2\"\n}\nmount_options {\n fs_type = \"ext4\"\n mount_flags = [\"noatime\"]\n}";
    let host = host_with(&rig, &disks, &more);
    let options = "read_only = true\n mount_options {\n mount_flags = [\"sync\"]\n }";
    let request = volume("db", "multi-node-reader-only", options);
    let (task, alloc) = run(&rig, &host, &job_with(&request, "touch /data/new || echo refused"));
    ended(&alloc);
    assert_eq!(stdout(&task), "refused\n");

    let [attach, stage, publish] = SET_UP.map(|call| disks.plugin.wait_for_call(call, 1).request);
    assert_eq!((&attach["node_id"], &attach["readonly"]), (&json!("node-1"), &json!(true)));
    assert_eq!(attach["volume_capability"]["mount"]["mount_flags"], json!(["noatime"]));
    for request in [&stage, &publish] {
        let mount = json!({"fs_type": "ext4", "mount_flags": ["sync"]});
        let capability = json!({"block": null, "mount": mount, "access_mode": {"mode": 3}});
        assert_eq!(request["volume_capability"], capability);
        assert_eq!(request["volume_context"], json!({"pool": "fixture"}));
    }
    assert_eq!(publish["readonly"], true);
    assert_clean(&rig, &disks);
}

#[test]
fn a_block_volume_is_a_device_in_the_task() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, "");
    let block = |text: String| text.replace("file-system", "block-device");
    host.csi_volumes().create(&spec(&block(Disks::volume_file("raw", "")))).unwrap();
    let job = job_with(&block(volume("raw", WRITER, "")), "stat -c '%F %t:%T' /data");
    let (task, alloc) = run(&rig, &host, &job);
    ended(&alloc);
    assert_eq!(stdout(&task), "block special file f0:7\n", "{}", events(&task));
    assert_clean(&rig, &disks);
}

#[test]
fn a_request_that_the_volume_or_its_users_rule_out_is_refused() {
    let rig = Rig::new();
    let disks = Disks::with(&rig, json!({"topology": {"rack": "r1"}, "max_volumes": 1}));
    let one_writer = "multi-node-single-writer";
    let host = host_with(&rig, &disks, &Disks::capability(one_writer, "file-system"));
    let in_rack = |id: &str, rack: &str| {
        let request = format!(
            "topology_request {{\n required {{\n topology {{ segments {{ rack = {rack:?} }} }}\n }}\n}}"
        );
        host.csi_volumes().create(&spec(&Disks::volume_file(id, &request))).unwrap();
    };
    in_rack("near[0]", "r1");
    in_rack("far", "r2");
    let refused = |request: String, saying: &[&str]| {
        let error = host.tasks().run(&rig.load(&job_with(&request, IDLE))).unwrap_err();
        assert!(matches!(error, TaskError::Unplaced { lacks: Shortage::Volume, .. }), "{error}");
        assert_contains(error, saying);
    };
    refused(volume("dc", WRITER, ""), &["\"dc\"", "hostler volume create"]);
    refused(volume("db", SHARED, ""), &["no capability for multi-node-multi-writer"]);
    refused(volume("far", WRITER, ""), &["r2", "this machine is in", "r1"]);

    let start = |request: String| {
        let (task, alloc) = run(&rig, &host, &job_with(&request, IDLE));
        printed(&task, "ready");
        alloc
    };
    let sole = start(volume("db", WRITER, ""));
    refused(volume("db", WRITER, ""), &["\"test.main[0]\" has it as single-node-writer"]);
    refused(volume("db", WRITER, "read_only = true"), &["has it as single-node-writer"]);
    sole.kill().unwrap();
    ended(&sole);

    let both = ["", "read_only = true"].map(|more| start(volume("db", one_writer, more)));
    refused(volume("db", one_writer, ""), &["has it as multi-node-single-writer"]);
    let (waiting, last) =
        run(&rig, &host, &job_with(&volume("near", WRITER, "per_alloc = true"), "true"));
    wait_for_event(&waiting, "allows this machine 1 volumes at a time");
    both.iter().for_each(|alloc| alloc.kill().unwrap());
    assert_eq!(ended(&last).tasks[0].phase, Phase::Complete);
    assert_clean(&rig, &disks);
}

#[test]
fn one_allocation_takes_a_volume_while_another_releases_it_and_the_last_unstages() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, &Disks::capability(SHARED, "file-system"));
    let job = job_with(&volume("db", SHARED, ""), &format!("echo run >> /data/runs; {IDLE}"));
    let start = || {
        let (task, alloc) = run(&rig, &host, &job);
        printed(&task, "ready");
        alloc
    };
    let (first, second) = (start(), start());
    first.kill().unwrap();
    ended(&first);
    let again = ["ControllerPublishVolume", "NodePublishVolume", "NodeUnpublishVolume"];
    assert_eq!(calls(&disks, 1), [SET_UP, again].concat());

    disks.fail(json!({"NodeUnstageVolume": {"delay_ms": 500}}));
    second.kill().unwrap();
    disks.plugin.wait_for_call("NodeUnstageVolume", 1);
    let third = start();
    assert_eq!(std::fs::read_to_string(disks.dir("db").join("runs")).unwrap(), "run\n".repeat(3));
    assert_eq!(disks.plugin.journal().calls("NodeStageVolume").len(), 2);
    assert_ne!(disks.state()["disks"]["vol-db"]["staged"], "");
    disks.fail(json!({}));
    third.kill().unwrap();
    assert_clean(&rig, &disks);
}

#[test]
fn two_namespaces_have_a_volume_with_one_id_and_stage_it_apart() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, "");
    let mut other = spec(&Disks::volume_file("db", "namespace = \"other\""));
    assert_contains(host.csi_volumes().create(&other).unwrap_err(), &["has its name"]);
    other.name = "other".into();
    host.csi_volumes().create(&other).unwrap();
    let allocs = ["default", "other"].map(|namespace| {
        let job =
            job_with(&volume("db", WRITER, ""), &format!("echo {namespace} > /data/of; {IDLE}"));
        let (task, alloc) = run(
            &rig,
            &host,
            &job.replacen("group", &format!("namespace = {namespace:?}\n group"), 1),
        );
        printed(&task, "ready");
        alloc
    });
    let state = disks.state();
    assert_ne!(state["disks"]["vol-db"]["staged"], state["disks"]["vol-other"]["staged"]);
    let written =
        ["db", "other"].map(|it| std::fs::read_to_string(disks.dir(it).join("of")).unwrap());
    assert_eq!(written, ["default\n", "other\n"]);
    allocs.iter().for_each(|alloc| alloc.kill().unwrap());
    assert_clean(&rig, &disks);
}

#[test]
fn a_larger_capacity_expands_a_volume_on_the_node_too_now_or_at_its_next_mount() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, "capacity_min = \"1MiB\"");
    let resize = |more: &str| host.csi_volumes().create(&spec(&Disks::volume_file("db", more)));
    assert_eq!(resize("capacity_min = \"2MiB\"").unwrap().capacity, 2 << 20);
    assert_contains(resize("capacity_max = \"1MiB\"").unwrap_err(), &["cannot shrink"]);
    let (task, alloc) = run(&rig, &host, &job_with(&volume("db", WRITER, ""), IDLE));
    printed(&task, "ready");
    assert_eq!(resize("capacity_min = \"3MiB\"").unwrap().capacity, 3 << 20);
    resize("capacity_min = \"3MiB\"").unwrap();
    let (controller, node) = ("ControllerExpandVolume", "NodeExpandVolume");
    assert_eq!(calls(&disks, 1), [&[controller][..], &SET_UP, &[node, controller, node]].concat());

    let options = resize("mount_options {\n fs_type = \"xfs\"\n}");
    assert_contains(options.unwrap_err(), &["cannot change while it is in use"]);
    let mut readers = spec(&Disks::volume_file("db", ""));
    readers.capabilities = spec(&Disks::volume_file("db", "").replace(WRITER, SHARED)).capabilities;
    assert_contains(host.csi_volumes().register(&readers).unwrap_err(), &["keep that capability"]);
    alloc.kill().unwrap();
    assert_clean(&rig, &disks);
}

#[test]
fn a_volume_with_too_many_settings_is_refused_before_its_plugin_creates_it() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, "");
    let large = format!("parameters {{\n text = {:?}\n}}", "x".repeat(256 << 10));
    let refusal = host.csi_volumes().create(&spec(&Disks::volume_file("large", &large)));
    assert_contains(refusal.unwrap_err(), &["the limit is 262144"]);
    assert_eq!(calls(&disks, 0), ["CreateVolume"]);
}
