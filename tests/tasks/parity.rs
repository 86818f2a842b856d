//! The same job file under real Nomad and under hostler.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;

use crate::rig::*;
use crate::support::{Nomad, NomadVersion, Role, peers, process};

/// What only Nomad sets, as `docs/jobs.md` says, and what its agent inherits from the test.
const NOMADS_OWN: [&str; 3] = ["NOMAD_CPU_CORES=", "NOMAD_PARENT_CGROUP=", "NOMAD_ADDR="];

/// What a task did, less what differs from one run to the next.
#[derive(Debug, PartialEq)]
struct Seen {
    stdout: Vec<String>,
    stderr: String,
    code: Value,
    restarts: Value,
}

fn seen(stdout: &str, stderr: String, code: &Value, restarts: &Value) -> Seen {
    let env: BTreeMap<_, _> = stdout.lines().filter_map(|line| line.split_once('=')).collect();
    let mut text = stdout.to_owned();
    let root = env.get("NOMAD_ALLOC_DIR").and_then(|dir| dir.strip_suffix("/alloc"));
    let varying = ["ALLOC_ID", "SHORT_ALLOC_ID", "IP_http", "HOST_PORT_http", "HOST_PORT_admin_ui"];
    let values = varying.map(|name| (name, env.get(&*format!("NOMAD_{name}")).copied()));
    for (name, value) in [("ROOT", root)].into_iter().chain(values) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            text = text.replace(value, &format!("<{name}>"));
        }
    }
    let is_shared = |line: &&str| !NOMADS_OWN.iter().any(|name| line.starts_with(name));
    let stdout = text.lines().filter(is_shared).map(String::from).collect();
    Seen { stdout, stderr, code: code.clone(), restarts: restarts.clone() }
}

/// Only what the job uses, since Nomad copies all that `chroot_env` names.
fn chroot_env() -> String {
    let programs = ["/bin/sh", "/bin/env", "/bin/grep", "/bin/sort", "/bin/ls", "/bin/id"];
    let listed = process::run(Command::new("ldd").args(programs));
    let libraries =
        listed.split_whitespace().filter(|it| it.starts_with('/') && it.contains(".so"));
    let files: BTreeSet<_> = libraries.chain(programs).chain(["/etc/passwd"]).collect();
    let line = |file| format!("{:?} = {file:?}\n", std::fs::canonicalize(file).unwrap());
    format!("client {{ chroot_env {{\n{}}} }}", files.into_iter().map(line).collect::<String>())
}

fn compare(version: NomadVersion) {
    let rig = Rig::new();
    let client = "datacenter = \"east\"\nclient {\n meta {\n rack = \"r1\"\n }\n }";
    rig.configure(client);
    let file = peers::repository("tests/tasks/jobs/parity.nomad.hcl");
    let args = ["-detach", "-var", "who=the world", file.to_str().unwrap()];
    let nomad = Nomad::builder(version, Role::Both).config(rig.path("base.hcl"));
    let nomad = nomad.config(rig.path("agent.hcl")).hcl(&chroot_env()).start();
    let _agent = rig.agent();
    nomad.cli([&["job", "run"], &args[..]].concat());
    let ours = rig.hostler(&[&["run", "--json"], &args[..]].concat());
    let ours: Vec<Value> = serde_json::from_str(&ours.stdout).unwrap();
    assert_eq!(ours.len(), 7);

    let mut differences = Vec::new();
    for name in ours.iter().map(|task| task["Name"].as_str().unwrap()) {
        let (alloc, state) = nomad.wait_for(name, || {
            let allocs = nomad.get("/v1/job/parity/allocations");
            let is_dead = |alloc: &&Value| alloc["TaskStates"][name]["State"] == "dead";
            let alloc = allocs.as_array()?.iter().find(is_dead)?;
            Some((alloc["ID"].as_str()?.to_owned(), alloc["TaskStates"][name].clone()))
        });
        let log = |stream| {
            let path = format!("/v1/client/fs/cat/{alloc}?path=alloc/logs/{name}.{stream}.0");
            nomad.http("GET", &path, "").unwrap().1
        };
        let exit =
            state["Events"].as_array().unwrap().iter().rfind(|it| it["Type"] == "Terminated");
        let code = exit.map_or(&Value::Null, |event| &event["ExitCode"]);
        let theirs = seen(&log("stdout"), log("stderr"), code, &state["Restarts"]);

        let followed = rig.hostler(&["task", "logs", "--follow", name]);
        let listed = rig.hostler(&["task", "list", "--json"]).json();
        let task = listed.as_array().unwrap().iter().find(|task| task["Name"] == name).unwrap();
        let ours = seen(&followed.stdout, followed.stderr, &task["ExitCode"], &task["Restarts"]);
        if ours != theirs {
            differences.push(format!("task {name}: ours {ours:#?}, Nomad's {theirs:#?}, {state}"));
        }
        assert_eq!(task["State"] == "failed", state["Failed"] == true, "task {name}");
    }
    nomad.cli(["job", "stop", "-purge", "-detach", "parity"]);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_job_does_what_it_does_under_nomad_1_6() {
    compare(NomadVersion::Old);
}

#[test]
fn a_job_does_what_it_does_under_nomad_1_11() {
    compare(NomadVersion::New);
}
