//! Volumes through kills of the agent, reboots, and plugins that come and go.

use std::fs;

use hostler::task::Phase;
use rustix::mount::{UnmountFlags, unmount};
use serde_json::json;

use super::scene::*;
use crate::hosting::{assert_contains, start};
use crate::rig::*;
use crate::support::process::{self, Signal};
use crate::support::{Disks, wait_until};

fn create(rig: &Rig) {
    rig.write("db.hcl", Disks::volume_file("db", ""));
    wait_until("the volume", || rig.hostler(&["volume", "create", "db.hcl"]).code == Some(0));
}

fn runs(disks: &Disks) -> usize {
    fs::read_to_string(disks.dir("db").join("runs")).unwrap_or_default().lines().count()
}

#[test]
fn an_agent_that_is_killed_in_any_call_goes_on_from_there() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    rig.configure(&disks.block());
    let mut agent = rig.agent();
    create(&rig);
    for (round, call) in [SET_UP, TEAR_DOWN].concat().into_iter().enumerate() {
        let before = disks.plugin.journal().calls(call).len();
        disks.fail(json!({call: {"hang": true}}));
        let script = format!("echo {round} >> /data/runs");
        rig.write("job.hcl", job_with(&volume("db", WRITER, ""), &script));
        rig.hostler(&["job", "run", "-detach", "job.hcl"]).ok();
        disks.plugin.wait_for_call(call, before + 1);
        agent.end(Signal::KILL);
        agent = rig.agent();
        wait_until("the run, and the end of its claim", || {
            let volume = rig.hostler(&["volume", "status", "-json", "db"]).json();
            runs(&disks) > round && volume["CurrentWriters"] == 0 && volume["Schedulable"] == true
        });
        assert_eq!(runs(&disks), round + 1, "{call}");
        assert_clean(&rig, &disks);
    }
}

#[test]
fn after_a_reboot_an_allocation_waits_for_a_plugin_that_is_a_task() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let agent = rig.agent();
    // It starts only once the file `go` exists.
    let go = rig.write("go", "");
    let script = format!(
        "until [ -e {} ]; do sleep 0.05; done; exec {}",
        go.display(),
        disks.plugin.path().display()
    );
    let command = format!("command = {:?}", disks.plugin.path());
    let shell = format!("command = \"/bin/sh\"\n args = [\"-c\", {script:?}]");
    rig.write("disks.hcl", disks.job("raw_exec").replace(&command, &shell));
    rig.hostler(&["job", "run", "-detach", "disks.hcl"]).ok();
    create(&rig);
    let job = job_with(&volume("db", WRITER, ""), &format!("echo run >> /data/runs; {IDLE}"));
    rig.write(
        "test.hcl",
        job.replace("batch", "system").replacen(
            "reschedule {\n attempts = 0\n unlimited = false\n }",
            "",
            1,
        ),
    );
    rig.hostler(&["job", "run", "-detach", "test.hcl"]).ok();
    wait_until("the first run", || runs(&disks) == 1);
    rig.task_in("work", "running");

    agent.end(Signal::KILL);
    let agent = rig.agent();
    rig.task_in("work", "running");
    wait_until("the plugin", || {
        rig.hostler(&["volume", "status", "-json", "db"]).json()["Schedulable"] == true
    });
    assert_eq!(calls(&disks, 1), SET_UP, "a volume that is mounted needs no call");

    agent.end(Signal::KILL);
    fs::remove_file(&go).unwrap();
    let mut doomed = rig.processes();
    let mut next = 0;
    while let Some(&pid) = doomed.get(next) {
        doomed.extend(process::children(pid));
        next += 1;
    }
    for pid in doomed {
        process::start_time(pid).inspect(|&started| process::end(pid, started));
    }
    rig.mounts().iter().for_each(|point| unmount(point, UnmountFlags::DETACH).unwrap());
    let _agent = rig.agent();
    wait_until("the wait", || {
        rig.hostler(&["task", "list", "--json"]).ok().contains("it waits for volume")
    });
    assert_eq!(runs(&disks), 1);
    rig.write("go", "");
    wait_until("the second run", || runs(&disks) == 2);
    assert_eq!(rig.task_in("work", "running")["Restarts"], 0);
    assert_eq!(calls(&disks, 1), [SET_UP, SET_UP].concat());

    // The plugin is stopped while the volume is being released, and lasts until that is done.
    disks.fail(json!({"NodeUnpublishVolume": {"delay_ms": 1000}}));
    rig.hostler(&["job", "stop", "-detach", "test"]).ok();
    rig.hostler(&["job", "stop", "disks"]).ok();
    assert_clean(&rig, &disks);
    wait_until("the plugin's directory to go", || !rig.data_dir().join("csi").exists());
}

#[test]
fn a_claim_outlasts_its_plugin_until_that_returns_or_the_volume_is_deregistered_by_force() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = start(builder(&rig));
    let plugin = || {
        let job = disks.job("raw_exec").replace("system", "batch");
        run(&rig, &host, &job).1
    };
    let strand = |plugin: hostler::task::HostedAlloc| {
        let (task, alloc) = run(&rig, &host, &job_with(&volume("db", WRITER, ""), IDLE));
        printed(&task, "ready");
        assert_contains(
            host.csi_volumes().deregister("default", "db", true).unwrap_err(),
            &["has it"],
        );
        plugin.kill().unwrap();
        assert_eq!(ended(&plugin).tasks[0].phase, Phase::Stopped);
        task.kill().unwrap();
        wait_for_event(&task, "it waits to release volume");
        alloc
    };
    let first = plugin();
    host.csi_volumes().create(&spec(&Disks::volume_file("db", ""))).unwrap();
    let stranded = strand(first);
    let second = plugin();
    ended(&stranded);
    assert_clean(&rig, &disks);

    let stranded = strand(second);
    assert_contains(
        host.csi_volumes().deregister("default", "db", false).unwrap_err(),
        &["has it"],
    );
    host.csi_volumes().deregister("default", "db", true).unwrap();
    ended(&stranded);
    assert_eq!(rig.data_dir().join("csi/disks").read_dir().unwrap().count(), 0);
}

#[test]
fn a_plugin_whose_mounts_stay_in_its_task_is_told_its_own_paths_and_gives_no_volume() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let host = start(builder(&rig));
    let block = "csi_plugin {\n id = \"disks\"\n type = \"node\"\n stage_publish_base_dir = \"/volumes\"\n }";
    let script = r#"cd /local; until [ -e go ]; do sleep 0.05; done; exec ./plugin -type=csi -state_dir=/local '-calls={"NodePublishVolume":{"ignore":true}}'"#;
    let (plugin, _) = run(&rig, &host, &job("exec", script, block));
    wait_until("its directory", || plugin.info().phase == Phase::Running);
    let local = plugin.info().dir.join("local");
    let mut install = std::process::Command::new("install");
    process::run(install.arg(disks.plugin.path()).arg(local.join("plugin")));
    fs::write(local.join("go"), "").unwrap();
    host.csi_volumes().register(&spec(&Disks::volume_file("db", ""))).unwrap();
    let (task, alloc) = run(&rig, &host, &job_with(&volume("db", WRITER, ""), "true"));
    assert_eq!(ended(&alloc).tasks[0].phase, Phase::Failed);
    assert_contains(events(&task), &["nothing is mounted", "raw_exec"]);
    assert_contains(fs::read_to_string(local.join("journal")).unwrap(), &["\"/volumes/db-"]);
    plugin.kill().unwrap();
    finished(&plugin);
}

#[test]
fn a_host_that_keeps_no_state_leaves_no_mount_though_its_plugin_has_gone() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    let mut timing = crate::hosting::timing();
    timing.call = std::time::Duration::from_secs(3);
    let host = start(rig.builder().timing(timing));
    let (_, plugin) = run(&rig, &host, &disks.job("raw_exec").replace("system", "batch"));
    host.csi_volumes().create(&spec(&Disks::volume_file("db", ""))).unwrap();
    let job = job_with(&volume("db", WRITER, ""), IDLE);
    let (task, _) =
        run(&rig, &host, &job.replace("driver =", "kill_timeout = \"10ms\"\n driver ="));
    printed(&task, "ready");
    let staging = disks.state()["disks"]["vol-db"]["staged"].as_str().unwrap().to_owned();
    plugin.kill().unwrap();
    ended(&plugin);
    host.shutdown();
    assert!(!std::path::Path::new(&staging).ancestors().nth(3).unwrap().exists(), "{staging}");
    assert!(disks.dir("db").exists());
}
