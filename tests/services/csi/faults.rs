//! Each call fails in turn.

use hostler::task::Phase;
use serde_json::json;

use super::scene::*;
use crate::hosting::assert_contains;
use crate::rig::*;
use crate::support::{Disks, wait_until};

fn writer() -> String {
    job_with(&volume("db", WRITER, ""), "echo run >> /data/runs")
}

fn count(disks: &Disks, call: &str) -> usize {
    disks.plugin.journal().calls(call).len()
}

#[test]
fn a_set_up_call_that_may_succeed_later_is_made_again() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, "");
    let faults = [
        (SET_UP[0], "FAILED_PRECONDITION"),
        (SET_UP[0], "RESOURCE_EXHAUSTED"),
        (SET_UP[1], "ABORTED"),
        (SET_UP[1], "DEADLINE_EXCEEDED"),
        (SET_UP[2], "UNAVAILABLE"),
    ];
    for (call, code) in faults {
        disks.fail(json!({call: {"code": code, "error": "not now"}}));
        let before = count(&disks, call);
        let (task, alloc) = run(&rig, &host, &writer());
        disks.plugin.wait_for_call(call, before + 4);
        disks.fail(json!({}));
        assert_eq!(ended(&alloc).tasks[0].phase, Phase::Complete, "{code}: {}", events(&task));
        assert_clean(&rig, &disks);
    }
    assert_eq!(std::fs::read_to_string(disks.dir("db").join("runs")).unwrap(), "run\n".repeat(5));
}

#[test]
fn any_other_error_of_a_set_up_call_fails_the_allocation_and_all_is_undone() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, "");
    let codes = ["INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "UNIMPLEMENTED", "INTERNAL"];
    for (call, code) in SET_UP.into_iter().flat_map(|call| codes.map(|code| (call, code))) {
        disks.fail(json!({call: {"code": code, "error": "never"}}));
        let before = count(&disks, call);
        let (task, alloc) = run(&rig, &host, &writer());
        assert_eq!(ended(&alloc).tasks[0].phase, Phase::Failed, "{call} {code}");
        assert_contains(events(&task), &["SetupFailure", call, "never"]);
        assert_eq!(count(&disks, call), before + 1, "{call} {code}");
        assert_clean(&rig, &disks);
    }
    // The plugin says that it has published the volume, and has not.
    disks.fail(json!({"NodePublishVolume": {"ignore": true}}));
    let (task, alloc) = run(&rig, &host, &writer());
    assert_eq!(ended(&alloc).tasks[0].phase, Phase::Failed);
    assert_contains(events(&task), &["nothing is mounted"]);
    assert!(!disks.dir("db").join("runs").exists());
    assert_clean(&rig, &disks);
}

#[test]
fn a_tear_down_call_is_made_until_it_succeeds_and_the_claim_is_kept_meanwhile() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, "");
    for (index, call) in TEAR_DOWN.into_iter().enumerate() {
        disks.fail(json!({call: {"code": "INTERNAL", "error": "stuck"}}));
        let before = TEAR_DOWN.map(|call| count(&disks, call));
        let (task, alloc) = run(&rig, &host, &writer());
        wait_for_event(&task, "stuck");
        for later in index + 1..TEAR_DOWN.len() {
            assert_eq!(count(&disks, TEAR_DOWN[later]), before[later], "{call}");
        }
        assert!(alloc.info().finished_at.is_none());
        assert!(host.tasks().run(&rig.load(&writer())).is_err(), "a second writer was placed");
        let deleted = host.csi_volumes().delete("default", "db", &Default::default());
        assert_contains(deleted.unwrap_err(), &["has it: stop that first"]);
        disks.fail(json!({}));
        ended(&alloc);
        assert_clean(&rig, &disks);
    }
}

#[test]
fn a_volume_that_its_plugin_has_lost_is_unmounted_all_the_same() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, "");
    let gone = json!({"code": "NOT_FOUND"});
    disks.fail(json!({TEAR_DOWN[0]: gone, TEAR_DOWN[1]: gone, TEAR_DOWN[2]: gone}));
    ended(&run(&rig, &host, &writer()).1);
    assert_eq!(calls(&disks, 1), [SET_UP, TEAR_DOWN].concat());
    assert_eq!(rig.data_dir().join("csi/disks").read_dir().unwrap().count(), 0);
    assert!(disks.dir("db").join("runs").exists(), "its files were removed");
}

#[test]
fn a_plugin_that_dies_in_a_call_gets_it_again_and_a_call_that_hangs_ends_with_a_stop() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, "");
    for call in [SET_UP, TEAR_DOWN].concat() {
        let pid = disks.plugin.pid();
        disks.fail(json!({call: {"exit": 1}}));
        let (task, alloc) = run(&rig, &host, &writer());
        assert_eq!(ended(&alloc).tasks[0].phase, Phase::Complete, "{call}: {}", events(&task));
        assert_ne!(disks.plugin.pid(), pid);
        assert_clean(&rig, &disks);
    }
    for call in SET_UP {
        disks.fail(json!({call: {"hang": true}}));
        let before = count(&disks, call);
        let (_, alloc) = run(&rig, &host, &writer());
        disks.plugin.wait_for_call(call, before + 1);
        alloc.stop(Default::default()).unwrap();
        ended(&alloc);
        assert_clean(&rig, &disks);
    }
}

#[test]
fn a_controllers_error_leaves_the_volume_as_it_was() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = host_with(&rig, &disks, "");
    let (volumes, no_secrets) = (host.csi_volumes(), Default::default());
    let broken = json!({"code": "INTERNAL", "error": "broken"});
    disks.fail(json!({
        "CreateVolume": broken, "ValidateVolumeCapabilities": broken, "DeleteVolume": broken,
        "ControllerExpandVolume": broken,
    }));
    let file = |id, more| spec(&Disks::volume_file(id, more));
    let results = [
        ("CreateVolume", volumes.create(&file("new", ""))),
        ("ValidateVolumeCapabilities", volumes.register(&file("new", ""))),
        ("ControllerExpandVolume", volumes.create(&file("db", "capacity_min = \"1GB\""))),
        ("DeleteVolume", volumes.delete("default", "db", &no_secrets)),
    ];
    for (call, result) in results {
        assert_contains(result.unwrap_err(), &[&format!("{call} (Internal): broken")]);
    }
    let listed =
        Vec::from_iter(volumes.list().into_iter().map(|it| (it.spec.id, it.spec.capacity_min)));
    assert_eq!(listed, [("db".into(), None)]);

    disks.fail(json!({"CreateVolume": {"ignore": true}, "DeleteVolume": {"code": "NOT_FOUND"}}));
    assert_contains(volumes.create(&file("new", "")).unwrap_err(), &["names no volume"]);
    volumes.delete("default", "db", &no_secrets).unwrap();
    disks.fail(json!({"CreateVolume": {"code": "ABORTED"}}));
    let before = count(&disks, "CreateVolume");
    assert_contains(volumes.create(&file("new", "")).unwrap_err(), &["Aborted"]);
    assert_eq!(count(&disks, "CreateVolume"), before + 3);

    disks.fail(json!({"CreateVolume": {"hang": true}}));
    std::thread::scope(|threads| {
        let create = threads.spawn(|| volumes.create(&file("new", "")));
        wait_until("the call", || count(&disks, "CreateVolume") == before + 4);
        host.shutdown();
        assert_contains(create.join().unwrap().unwrap_err(), &["the host has ended"]);
    });
}
