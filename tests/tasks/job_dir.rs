//! The agent's job directory, and what it does when the machine shuts down.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::hosting::assert_contains;
use crate::operator::*;
use crate::rig::*;
use crate::support::process::{self, Signal};
use crate::support::{wait_for, wait_until};

fn service(id: &str, more: &str) -> String {
    job_of(id, "service", &idle("serve", more))
}

#[track_caller]
fn one_running(rig: &Rig, job: &str) -> String {
    eventually(rig, "job status", job);
    wait_for(job, || running(rig, job).pop())
}

#[test]
fn good_files_are_applied_and_a_bad_one_leaves_its_job_as_it_was() {
    let rig = Rig::new();
    rig.write("jobs/web.nomad.hcl", service("web", ""));
    rig.write("jobs/cache.nomad", service("cache", ""));
    for backup in
        ["web.nomad.hcl~", ".web.nomad.hcl.swp", ".#web.nomad.hcl", "#web.hcl#", "a.hcl.bak"]
    {
        rig.write(&format!("jobs/{backup}"), service("web", "user = \"nobody\""));
    }
    rig.configure(&format!("job_dir = {:?}", rig.path("jobs")));
    let agent = rig.agent();
    let (web, cache) = (one_running(&rig, "web"), one_running(&rig, "cache"));
    cli(&rig, "reload").ok();
    assert_eq!(status(&rig, "web")["Version"], 0);

    rig.write("jobs/web.nomad.hcl", service("web", "").replace("args", "argz"));
    rig.write("jobs/cache.nomad", service("cache", "env {\n A = \"new\"\n }"));
    rig.write("jobs/broken.hcl", "\njob {");
    process::signal(agent.pid(), Signal::HUP);
    let places = ["broken.hcl:2", "web.nomad.hcl:15", "did you mean"];
    assert_contains(eventually(&rig, "status", "Job file not applied"), &places);
    assert_contains(fs::read_to_string(rig.path("agent.log")).unwrap(), &places);
    cli(&rig, "reload").fails(1, &places);
    assert_eq!(cli(&rig, "status --json").json()["JobFileErrors"][1]["Line"], 15);
    assert_ne!(one_running(&rig, "cache"), cache);
    assert_eq!(running(&rig, "web"), [&*web]);

    fs::remove_file(rig.path("jobs/web.nomad.hcl")).unwrap();
    rig.write("jobs/broken.hcl", service("cache", ""));
    cli(&rig, "reload").fails(1, &["broken.hcl\" has the job \"cache\" too", "cache.nomad\" has"]);
    assert_eq!(status(&rig, "cache")["Version"], 1);

    for open in ["jobs", "jobs/broken.hcl"] {
        let set_mode = |mode| fs::set_permissions(rig.path(open), fs::Permissions::from_mode(mode));
        set_mode(0o757).unwrap();
        cli(&rig, "reload").fails(1, &[&format!("{open}: any user can write to it")]);
        set_mode(0o755).unwrap();
    }

    fs::remove_file(rig.path("jobs/broken.hcl")).unwrap();
    agent.end(Signal::TERM);
    let _agent = rig.agent();
    cli(&rig, "reload").ok();
    assert_eq!(cli(&rig, "status --json").json()["JobFileErrors"], json!([]));
    assert_eq!(
        (running(&rig, "web"), status(&rig, "cache")["Version"].clone()),
        (vec![web], json!(1))
    );
    rig.configure("plugin \"raw_exec\" {\n config {\n enabeld = true\n }\n }");
    cli(&rig, "reload").fails(1, &["the old config stays", "enabeld"]);
    cli(&rig, "job stop web cache").ok();
}

#[test]
fn only_a_changed_file_undoes_what_a_command_has_done() {
    let rig = Rig::new();
    let with_value = |value| service("web", &format!("env {{\n A = \"{value}\"\n }}"));
    let version = || status(&rig, "web")["Version"].clone();
    rig.configure(&format!("job_dir = {:?}", rig.dir("jobs")));
    let mut agent = rig.agent();
    declare(&rig, &with_value(0));
    for (value, command, expected) in
        [(0, "job scale web 2", 1), (1, "job revert web 0", 3), (2, "job stop web", 5)]
    {
        rig.write("jobs/web.hcl", with_value(value));
        cli(&rig, "reload").ok();
        assert_eq!(version(), expected - 1);
        cli(&rig, command).ok();
        agent.end(Signal::TERM);
        agent = rig.agent();
        rig.write("jobs/web.hcl", format!("# A comment.\n{}", with_value(value)));
        cli(&rig, "reload").ok();
        assert_eq!(version(), expected, "{command}");
    }
}

#[test]
fn a_job_that_the_node_cannot_take_yet_is_tried_again() {
    let rig = Rig::new();
    let with_port = |id| {
        let port = "network {\n port \"web\" {\n static = 18091\n }\n }\n";
        job_of(id, "batch", &(port.to_owned() + &idle("serve", "")))
    };
    rig.configure("job_dir = \"overridden\"");
    let _agent = rig.agent_from(&mut rig.command(&["agent", "--job-dir", "jobs"]));
    cli(&rig, "reload").fails(1, &["jobs: the job_dir cannot be read"]);
    declare(&rig, &with_port("holder"));
    rig.write("jobs/late.hcl", with_port("late"));
    cli(&rig, "reload").fails(1, &["late.hcl", "18091", "tries it again"]);
    cli(&rig, "job stop holder").ok();
    one_running(&rig, "late");
    wait_until("no error", || cli(&rig, "status --json").json()["JobFileErrors"] == json!([]));
    cli(&rig, "job stop late").ok();
}

#[test]
fn tasks_are_stopped_only_when_systemd_says_that_the_machine_is_stopping() {
    let rig = Rig::new();
    let systemctl = rig.script("systemctl", &format!("cat {:?}; exit 1", rig.path("state")));
    fs::rename(systemctl, rig.dir("bin").join("systemctl")).unwrap();
    let path = format!("{}:/usr/bin:/bin", rig.path("bin").display());
    let start = || rig.agent_from(rig.command(&["agent"]).env("PATH", &path));
    let marks = rig.path("marks");
    let script = format!("trap 'echo down >> {marks:?}; exit' USR1; echo up >> {marks:?}; {IDLE}");
    let marked = || fs::read_to_string(&marks).unwrap();

    let agent = start();
    declare(
        &rig,
        &job_of("web", "batch", &task("work", "raw_exec", &script, "kill_signal = \"SIGUSR1\"")),
    );
    rig.logged("work", "ready");
    rig.write("state", "degraded\n");
    agent.end(Signal::TERM);
    let agent = start();
    cli(&rig, "task exec work true").ok();
    assert_eq!(marked(), "up\n");

    rig.write("state", "stopping\n");
    agent.end(Signal::TERM);
    assert_eq!(marked(), "up\ndown\n");
    let _agent = start();
    wait_until("the task to run again", || marked() == "up\ndown\nup\n");
    cli(&rig, "job stop web").ok();
}
