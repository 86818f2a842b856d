//! `hostler volume` for CSI volumes, their files, and their secrets.

use std::fs;

use hostler::config::VolumeFile;
use serde_json::json;

use super::scene::*;
use crate::hosting::assert_contains;
use crate::rig::*;
use crate::support::process::Signal;
use crate::support::{Disks, wait_until};

const SECRETS: &str = "secrets {\n token = \"hunter2\"\n}\nmount_options {\n mount_flags = [\"password=swordfish\"]\n}\n";

#[test]
fn a_volume_is_created_registered_shown_and_removed_and_no_secret_shows() {
    let rig = Rig::new();
    let disks = Disks::with(&rig, json!({"token": "hunter2"}));
    rig.configure(&disks.block());
    let agent = || rig.agent_from(&mut rig.command(&["--log-level", "trace", "agent"]));
    let first = agent();
    let seen = std::cell::RefCell::new(String::new());
    let hostler = |line: &str| {
        let ran = rig.hostler(&Vec::from_iter(line.split(' ')));
        seen.borrow_mut().extend([&*ran.stdout, &ran.stderr]);
        ran
    };
    assert_eq!(hostler("volume status -type csi").ok(), "No CSI volumes\n");
    let more = format!("{SECRETS}capacity_min = \"1GiB\"\nparameters {{\n tier = \"fast\"\n}}");
    rig.write("db.hcl", Disks::volume_file("db", &more));
    wait_until("the plugin", || hostler("volume create db.hcl").code == Some(0));
    assert_eq!(hostler("volume create db.hcl").ok(), "Created external volume vol-db with ID db\n");
    let created = disks.plugin.journal().calls("CreateVolume");
    assert_eq!(created.len(), 1);
    assert_eq!(created[0].request["parameters"], json!({"tier": "fast"}));
    rig.write("moved.hcl", Disks::volume_file("db", &more.replace("fast", "slow")));
    hostler("volume create moved.hcl").fails(1, &["its parameters cannot change"]);

    let alias = Disks::volume_file("alias", &format!("{SECRETS}external_id = \"vol-db\""));
    rig.write("alias.hcl", alias.replace("hunter2", "hunter3"));
    hostler("volume register alias.hcl").fails(1, &["Unauthenticated", "\"[redacted]\" is wrong"]);
    rig.write("alias.hcl", alias.replace(WRITER, SHARED));
    hostler("volume register alias.hcl").fails(1, &["does not confirm", "no network disk"]);
    rig.write("alias.hcl", &alias);
    hostler("volume create alias.hcl").fails(1, &["external_id", "register it"]);
    hostler("volume register -namespace other alias.hcl").ok();

    first.end(Signal::KILL);
    let _agent = agent();
    rig.detach(&job_with(&volume("db", WRITER, ""), IDLE));
    rig.logged("work", "ready");
    let shown = hostler("volume status -json d").json();
    for (key, value) in json!({
        "ID": "db", "ExternalID": "vol-db", "PluginID": "disks", "Provider": "disks.test",
        "Capacity": 1 << 30, "Schedulable": true, "ControllerRequired": true, "AccessMode": WRITER,
        "CurrentWriters": 1, "MountOptions": {"FSType": "", "MountFlags": ["[REDACTED]"]},
    })
    .as_object()
    .unwrap()
    {
        assert_eq!(&shown[key], value, "{key}");
    }
    assert_contains(hostler("volume status db").ok(), &["= 1 GiB", "[REDACTED]", "running"]);
    assert!(!hostler("volume status").ok().contains("alias"));
    assert_contains(hostler("volume status -namespace * -plugin_id disks").ok(), &["alias", "db"]);
    hostler("volume status -type csi alias").fails(1, &["no CSI volume"]);
    for command in ["delete", "deregister", "deregister -force"] {
        hostler(&format!("volume {command} db")).fails(1, &["has it: stop that first"]);
    }
    hostler("task stop work").ok();
    assert_clean(&rig, &disks);
    let foreground = job_with(&volume("db", WRITER, ""), "echo mounted");
    wait_until("a run through the agent", || rig.run(&foreground).stdout == "mounted\n");

    wait_until("the release", || hostler("volume status -json db").json()["CurrentWriters"] == 0);
    hostler("volume delete db").fails(1, &["also registered as \"alias\""]);
    hostler("volume deregister -namespace other alias").ok();
    hostler("volume delete d").fails(1, &["no such volume"]);
    hostler("volume delete -secret a=b -secret token=hunter4 db").fails(1, &["Unauthenticated"]);
    let mut stored = fs::read(rig.path("agent.log")).unwrap();
    for file in rig.data_dir().join("state").read_dir().unwrap() {
        stored.extend(fs::read(file.unwrap().path()).unwrap_or_default());
    }
    let everything = format!("{}{}", String::from_utf8_lossy(&stored), seen.borrow());
    assert!(everything.contains("csi_volume"), "the state was not read");
    assert!(!everything.contains("hunter") && !everything.contains("swordfish"));
    assert_eq!(hostler("volume delete db").ok(), "Successfully deleted volume \"db\"!\n");
    assert!(!disks.dir("db").exists());
}

#[test]
fn a_volume_whose_key_is_lost_waits_until_it_is_registered_again() {
    let rig = Rig::new();
    let disks = Disks::with(&rig, json!({"token": "hunter2"}));
    host_with(&rig, &disks, SECRETS).shutdown();
    fs::remove_file(rig.data_dir().join("state/variables.key")).unwrap();
    let host = crate::hosting::start(builder(&rig));
    let (task, alloc) = run(&rig, &host, &job_with(&volume("db", WRITER, ""), "true"));
    wait_for_event(&task, "its secrets cannot be decrypted");
    let register =
        |secrets: &str| host.csi_volumes().register(&spec(&Disks::volume_file("db", secrets)));
    register(&SECRETS.replace("hunter2", "hunter3")).unwrap();
    ended(&alloc);
    assert_contains(events(&task), &["Unauthenticated", "[redacted]"]);
    register(SECRETS).unwrap();
    let (task, alloc) = run(&rig, &host, &job_with(&volume("db", WRITER, ""), "echo mounted"));
    ended(&alloc);
    assert_eq!(stdout(&task), "mounted\n");
    assert_clean(&rig, &disks);
}

#[test]
fn a_file_reads_the_same_as_json_and_a_fault_in_it_is_named_with_no_secret() {
    let topology = "topology_request {\n preferred {\n topology { segments { \"rack\" = \"R1\", \"zone\" = \"a\" } }\n }\n}";
    let hcl = Disks::volume_file("db", &format!("{SECRETS}snapshot_id = \"s\"\n{topology}"));
    let json = json!({
        "type": "csi", "id": "db", "name": "db", "plugin_id": "disks", "snapshot_id": "s",
        "capability": [{"access_mode": WRITER, "attachment_mode": "file-system"}],
        "secrets": {"token": "hunter2"}, "mount_options": {"mount_flags": ["password=swordfish"]},
        "topology_request": {"preferred": {"topology": [{"segments": {"rack": "R1", "zone": "a"}}]}},
    });
    let read = spec(&format!("\u{feff}{}", hcl.replace('\n', "\r\n")));
    assert_eq!(read, spec(&json.to_string()));
    assert_eq!((read.preferred_topologies[0].len(), &*read.secrets["token"]), (2, "hunter2"));
    assert!(!format!("{read:?}").contains("hunter2"));

    for (from, to, saying) in [
        ("plugin_id", "plugin_di", "did you mean"),
        ("\nid = \"db\"", "", "\"id\" is missing"),
        ("\nid = \"db\"", "\nid = \"../db\"", "slash"),
        ("snapshot_id", "clone_id = \"c\"\nsnapshot_id", "choose one"),
        ("snapshot_id", "capacity_min = \"2G\"\ncapacity_max = \"1G\"\nsnapshot_id", "above its"),
        ("snapshot_id", "access_mode", "capability { }"),
        (WRITER, "single-node-multi-writer", "for host volumes"),
        (" attachment_mode = \"file-system\"", "", "attachment_mode"),
        ("\"hunter2\"", "hunter2", "line 10"),
        ("\"hunter2\"", "[\"hunter2\"]", "a block of strings"),
        ("[\"password=swordfish\"]", "\"password=swordfish\"", "a list of strings"),
    ] {
        assert!(hcl.contains(from), "{from}");
        let error = VolumeFile::read("db.hcl", hcl.replace(from, to).as_bytes()).unwrap_err();
        assert_contains(&error, &["db.hcl", saying]);
        let all = format!("{error:?}");
        assert!(!all.contains("hunter2") && !all.contains("swordfish"), "{all}");
    }
}
