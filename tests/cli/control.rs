//! `hostler status`, and the socket behind it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::rig::{Rig, plugin};
use crate::support::process::{self, Signal};
use crate::support::report::Driver;
use crate::support::{DEADLINE, Spec, wait_until};

fn connect(rig: &Rig) -> UnixStream {
    let stream = UnixStream::connect(rig.path("data/state/agent.sock")).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

fn answer(mut stream: UnixStream) -> String {
    let mut answer = Vec::new();
    // An agent that hangs up on unread input resets the connection, after its answer.
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8(answer).unwrap()
}

const WATCH: &[u8] = b"{\"Status\": {\"Watch\": true}}\n";

#[test]
fn status_shows_state_pid_restarts_last_error_and_events() {
    let rig = Rig::new();
    let driver = rig.install(Spec::driver("box"));
    let _agent = rig.agent();
    driver.stderr("out of cheese");
    driver.exit(3);
    let node = rig.wait_for_status("the restart", |node| {
        plugin(node, "box")["Restarts"] == 1 && plugin(node, "box")["State"] == "running"
    });
    let event = node["Events"].as_array().unwrap().last().unwrap();
    assert_eq!(
        [&event["Subsystem"], &event["Details"]["driver"], &event["Message"]],
        ["Driver", "box", "Healthy"]
    );
    let ran = (rig.run("status").exits(0))
        .has_row(&format!("box driver running {} 1", driver.pid()))
        .has_row("Last error of \"box\": it exited (exit status: 3)")
        .has_row("| out of cheese");
    assert!(ran.stdout.contains("Z  driver box  plugin failed"), "{}", ran.stdout);
}

#[test]
fn status_follows_the_node_until_the_agent_ends() {
    let rig = Rig::new();
    let driver = rig.install(Spec::driver("box"));
    let agent = rig.agent();
    let (text, json) = (rig.spawn("status --watch"), rig.spawn("status --watch --json"));
    text.wait_for_text("RESTARTS", 1);
    json.wait_for_text("\n", 1);
    driver.send(Driver::unhealthy("no engine"));
    text.wait_for_text("driver box: unhealthy (no engine)", 1);
    json.wait_for_text("\n", 2);
    assert_eq!(json.json_lines()[1]["Events"][0]["Message"], "no engine");
    agent.end(Signal::USR2).exits(0);
    text.wait().exits(1).says(&["the agent has closed the connection"]);
}

#[test]
fn one_shot_commands_run_beside_the_agent() {
    let rig = Rig::new();
    let driver = rig.install(Spec::driver("box"));
    let _agent = rig.agent();
    let pid = driver.pid();
    for command in ["fingerprint", "plugins", "validate"] {
        rig.run(command).exits(0);
    }
    assert_eq!(driver.running(), [pid]);
}

#[test]
fn a_bad_request_is_told_why() {
    let rig = Rig::new();
    let _agent = rig.agent();
    let huge = vec![b' '; 17 << 20];
    let deep = "[".repeat(100_000) + "\n";
    for (request, why) in [
        (&b"hello\n"[..], "cannot be read"),
        (b"{\"Dance\": {}}\n", "same version"),
        (deep.as_bytes(), "cannot be read"),
        (&huge, "over the limit"),
        (b"{\"Status\":", "in time"),
    ] {
        let mut client = connect(&rig);
        let _ = client.write_all(request);
        let answer = answer(client);
        assert!(answer.starts_with("{\"Error\":") && answer.contains(why), "{answer}");
    }
    rig.status();
}

#[test]
fn a_client_that_does_not_read_holds_up_nobody() {
    let rig = Rig::new();
    let driver = rig.install(Spec::driver("box"));
    let agent = rig.agent();
    let mut stuck = connect(&rig);
    stuck.write_all(WATCH).unwrap();
    // One node is more than the socket's buffer holds.
    driver.send(Driver::healthy("big").attr("driver.box.big", "x".repeat(1 << 20)));
    rig.wait_for_status("the big report", |node| {
        node["Drivers"]["box"]["HealthDescription"] == "big"
    });
    driver.send(Driver::healthy("small"));
    rig.wait_for_status("the next report", |node| {
        node["Drivers"]["box"]["HealthDescription"] == "small"
    });
    agent.end(Signal::TERM).exits(0);
}

#[test]
fn clients_are_limited_and_those_that_leave_cost_nothing() {
    let rig = Rig::new();
    let agent = rig.agent();
    let watch = |_| {
        let mut client = connect(&rig);
        client.write_all(WATCH).and_then(|()| client.read_exact(&mut [0])).unwrap();
        client
    };
    let clients: Vec<_> = (0..128).map(watch).collect();
    rig.run("status").exits(1).says(&["128 clients"]);
    drop(clients);
    wait_until("the clients' threads to end", || {
        !process::threads(agent.pid()).contains(&"control-client".into())
    });
    rig.status();
}
