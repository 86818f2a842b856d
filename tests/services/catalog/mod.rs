//! Services in the local catalog, and their checks.

mod checks;
mod grpc;
mod lifecycle;
mod restarts;
pub mod server;
mod templates;

use std::collections::BTreeSet;
use std::time::Duration;

use hostler::Host;
use hostler::task::{EventKind, HostedAlloc, Job, ServiceRegistration, TaskInfo};
use serde_json::Value;

use crate::rig::*;
use crate::support::{DEADLINE, wait_for};

/// Every port is on the loopback, and a change is rendered at once.
pub const AGENT: &str = "client {\n network_interface = \"lo\"\n template {\n wait {\n min = \"0s\"\n max = \"0s\"\n }\n }\n }";

pub fn rig() -> Rig {
    let rig = Rig::new();
    rig.configure(AGENT);
    rig
}

/// A service job of one group, with no deployment and no rescheduling. Its network has the port
/// `dynamic`, and a port `atN` with the number N for each that `body` names.
pub fn service_job(id: &str, body: &str) -> String {
    let named = body.split("port = \"at").skip(1).filter_map(|rest| rest.split('"').next());
    let fixed = |number| {
        format!("port \"at{number}\" {{\n static = {number}\n ignore_collision = true\n }}\n")
    };
    let ports = String::from_iter(BTreeSet::from_iter(named).into_iter().map(fixed));
    let body = format!("network {{\n port \"dynamic\" {{}}\n {ports} }}\n {body}");
    format!(
        "job {id:?} {{\n update {{\n max_parallel = 0\n }}\n group \"main\" {{\n reschedule {{\n attempts = 0\n unlimited = false\n }}\n {body}\n }}\n }}\n"
    )
}

pub fn sleeper(name: &str, more: &str) -> String {
    task(name, "raw_exec", "exec sleep 1000", more)
}

/// A service at a port of the loopback that the test serves.
pub fn service_at(name: &str, port: u16, more: &str) -> String {
    format!(
        "service {{\n name = {name:?}\n address = \"127.0.0.1\"\n port = \"at{port}\"\n {more}\n }}\n"
    )
}

pub fn check(name: &str, kind: &str, more: &str) -> String {
    let timeout = if more.contains("timeout") { "" } else { "timeout = \"50s\"" };
    format!(
        "check {{\n name = {name:?}\n type = {kind:?}\n interval = \"1s\"\n {timeout}\n {more}\n }}\n"
    )
}

pub fn http_check(name: &str, path: &str, more: &str) -> String {
    check(name, "http", &format!("path = {path:?}\n {more}"))
}

pub fn script_check(name: &str, script: &str, more: &str) -> String {
    check(name, "script", &format!("command = \"/bin/sh\"\n args = [\"-c\", {script:?}]\n {more}"))
}

pub fn template(data: &str, destination: &str, more: &str) -> String {
    format!(
        "template {{\n data = {data:?}\n destination = {destination:?}\n splay = \"0s\"\n {more}\n }}\n"
    )
}

/// The job, with checks that run more often than a file allows.
fn quick(rig: &Rig, text: &str) -> Job {
    let mut job = rig.load(text);
    for group in &mut job.groups {
        let of_tasks = group.tasks.iter_mut().flat_map(|task| &mut task.services);
        for check in group.services.iter_mut().chain(of_tasks).flat_map(|it| &mut it.checks) {
            check.interval = Duration::from_millis(30);
        }
    }
    job
}

/// Declares a job, and gives its newest allocation.
#[track_caller]
fn declare(rig: &Rig, host: &Host, text: &str) -> HostedAlloc {
    let id = host.jobs().run(&quick(rig, text)).unwrap().id;
    let newest = || host.jobs().status(&id).unwrap().allocations.pop();
    host.jobs().allocation(&wait_for("an allocation", newest).id).unwrap()
}

#[track_caller]
fn copies(
    host: &Host,
    name: &str,
    holds: impl Fn(&[ServiceRegistration]) -> bool,
) -> Vec<ServiceRegistration> {
    let found = host.services().wait_until(name, DEADLINE, holds);
    found.unwrap_or_else(|| panic!("{:#?}", host.services().list()))
}

#[track_caller]
fn healthy(host: &Host, name: &str) -> ServiceRegistration {
    copies(host, name, |all| matches!(all, [one] if one.is_healthy())).remove(0)
}

fn events(task: &TaskInfo, kind: EventKind) -> Vec<&str> {
    task.events.iter().filter(|event| event.kind == kind).map(|event| &*event.text).collect()
}

/// Runs `hostler` with the words of `line`.
pub fn cli(rig: &Rig, line: &str) -> Ran {
    rig.hostler(&Vec::from_iter(line.split(' ')))
}

/// `job run -detach`. Gives the job's newest allocation.
#[track_caller]
pub fn submit(rig: &Rig, id: &str, text: &str) -> Value {
    rig.write("job.hcl", text);
    cli(rig, "job run -detach job.hcl").ok();
    wait_for("an allocation", || newest(rig, id))
}

pub fn newest(rig: &Rig, job: &str) -> Option<Value> {
    let status = cli(rig, &format!("job status -json {job}")).json();
    status[0]["Allocations"].as_array()?.last().cloned()
}

/// Waits until a file in an allocation's directory holds `text`.
#[track_caller]
pub fn rendered(dir: impl AsRef<std::path::Path>, path: &str, text: &str) {
    let read = || std::fs::read_to_string(dir.as_ref().join(path)).ok();
    crate::support::poll(DEADLINE, || read().filter(|found| found == text));
    assert_eq!(read().as_deref(), Some(text));
}
