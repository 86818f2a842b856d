//! Crashes, reboots, and plugins that are missing or fail.

use std::fs;

use super::machine::{Machine, PLUGINS, WEB, network, service};
use crate::hosting::assert_contains;
use crate::rig::{IDLE, group, task};
use crate::support::process::{self, Signal};
use crate::support::wait_until;

fn web(name: &str, mode: &str, port: u16) -> String {
    service(name, &(network(mode, port, "") + &task(name, "raw_exec", WEB, "")))
}

/// With `body` as the only plugin of the network `own`.
fn with_own_plugin(body: &str) -> Machine {
    let machine = Machine::new("");
    machine.write("networks/own.conf", r#"{"cniVersion": "1.0.0", "name": "own", "type": "own"}"#);
    machine.plugin("own", body);
    machine
}

fn events(machine: &Machine, job: &str) -> String {
    machine.allocs(job)[0]["TaskStates"].to_string()
}

#[test]
fn a_crash_after_any_plugin_doubles_nothing_and_leaves_nothing() {
    let machine = Machine::new("");
    let mut agent = machine.agent();
    machine.submit(&web("site", "bridge", 8080)).ok();
    machine.page(8080);
    let expected = machine.traces().len();
    machine.stop("site");

    for command in ["ADD", "DEL"] {
        // Each kills the agent once, when its own work is done and not yet noted.
        let kill = format!(
            "[ $CNI_COMMAND = {command} ] && mkdir killed-{command}-$(basename $0) && kill -9 $PPID"
        );
        PLUGINS
            .iter()
            .for_each(|name| machine.plugin(name, &format!("$real || exit; {kill}; true")));
        match command {
            "ADD" => machine.submit(&web("site", "bridge", 8080)),
            _ => machine.hostler(&["job", "stop", "-detach", "site"]),
        };
        for _ in PLUGINS {
            assert!(!agent.wait().success());
            agent = machine.spawn_agent(&mut machine.inside(&["agent"]));
        }
        wait_until("the agent's socket", || machine.hostler(&["task", "list"]).code == Some(0));
        if command == "ADD" {
            machine.page(8080);
            assert_eq!(machine.traces().len(), expected, "{:#?}", machine.traces());
        }
    }
    wait_until("the tear-down", || machine.has_finished("site"));
    machine.assert_no_trace();
}

#[test]
fn after_a_reboot_the_networks_are_built_again_and_no_lease_stays() {
    let mut machine = Machine::new("");
    machine.add_p2p();
    let agent = machine.agent();
    let jobs = [("bridged", "bridge", 8080), ("routed", "cni/p2p", 8081)];
    for (name, mode, port) in jobs {
        machine.submit(&web(name, mode, port)).ok();
    }
    let id_at = |machine: &Machine, port| machine.page(port)[..36].to_owned();
    let before = jobs.map(|(.., port)| id_at(&machine, port));
    let expected = machine.traces().len();

    drop(agent);
    machine.reboot();
    machine.add_p2p();
    assert_eq!(machine.traces(), [machine.path("leases/p2p/10.9.0.2").to_str().unwrap()]);
    let _agent = machine.agent();
    assert_eq!(jobs.map(|(.., port)| id_at(&machine, port)), before);
    assert_eq!(machine.traces().len(), expected, "{:#?}", machine.traces());
    jobs.iter().for_each(|(name, ..)| machine.stop(name));
    machine.assert_no_trace();
}

#[test]
fn the_rules_of_a_namespace_that_has_vanished_serve_its_task_and_then_go() {
    let machine = Machine::new("bridge_network_subnet_ipv6 = \"fd00:7::/64\"");
    let agent = machine.agent();
    machine.submit(&web("site", "bridge", 8080)).ok();
    let page = machine.page(8080);
    agent.end(Signal::KILL);
    machine.sh("umount /run/netns/*");
    let _agent = machine.agent();
    machine.task_in("site", "running");
    assert_eq!(machine.page(8080), page);
    machine.stop("site");
    machine.assert_no_trace();
}

#[test]
fn a_task_does_not_start_in_a_namespace_that_has_vanished() {
    let machine = Machine::new("");
    let _agent = machine.agent();
    machine.submit(&web("site", "bridge", 8080)).ok();
    machine.page(8080);
    machine.sh("ip -all netns delete");
    assert_eq!(machine.restart("site", "site").code, Some(1));
    assert_contains(
        machine.task_in("site", "failed").to_string(),
        &["has gone, so its allocation must be replaced"],
    );
    wait_until("the tear-down", || machine.traces().is_empty());
}

#[test]
fn the_network_of_a_lost_record_or_of_a_killed_run_is_removed() {
    let machine = Machine::new("");
    let agent = machine.agent();
    machine.submit(&web("site", "bridge", 8080)).ok();
    machine.page(8080);
    agent.end(Signal::KILL);
    fs::remove_dir_all(machine.data_dir().join("state")).unwrap();
    machine.agent().end(Signal::TERM);
    machine.assert_no_trace();

    let script = format!("echo $$ > {:?}; {WEB}", machine.path("pid"));
    let file = machine.write(
        "job.hcl",
        group(&(network("bridge", 8080, "") + &task("t", "raw_exec", &script, ""))),
    );
    let run = machine.spawn_agent(&mut machine.inside(&["run", file.to_str().unwrap()]));
    let page = machine.page(8080);
    let other = group(&task("t", "raw_exec", "true", ""));
    machine.run(&other).ok();
    assert_eq!(machine.page(8080), page);
    let pid = fs::read_to_string(machine.path("pid")).unwrap().trim().parse().unwrap();
    process::signal(process::children(run.pid())[0], Signal::KILL);
    run.wait();
    crate::support::wait_until("the task to end with its host", || !process::alive(pid));
    machine.run(&other).ok();
    machine.assert_no_trace();
}

#[test]
fn a_job_is_refused_with_what_the_machine_lacks() {
    let machine = Machine::new("");
    machine
        .write("client.hcl", "client {\n cni_path = \"/nowhere\"\n cni_config_dir = \"/none\"\n }");
    let _agent = machine.agent();
    let refusal = |job: &str| {
        let ran = machine.submit(job);
        assert_ne!(ran.code, Some(0), "{job}");
        ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let bridged = web("site", "bridge", 8080);
    assert_contains(
        refusal(&bridged),
        &["\"host-local\"", "/nowhere", "containernetworking-plugins", "cni_path"],
    );
    machine.hostler(&["job", "validate", "job.hcl"]).ok();
    assert_contains(
        refusal(&web("site", "cni/lan", 8080)),
        &["\"/none\" has no CNI network named \"lan\""],
    );
    let named = service(
        "site",
        &(network("none", 8080, "hostname = \"a\"") + &task("t", "raw_exec", IDLE, "")),
    );
    assert_contains(refusal(&named), &["\"raw_exec\"", "cannot set a hostname"]);
    assert_eq!(machine.hostler(&["task", "list", "--json"]).json(), serde_json::json!([]));
}

#[test]
fn a_plugin_that_fails_or_answers_wrongly_fails_the_allocation_with_the_cause() {
    let machine = with_own_plugin("");
    let job = group(&(network("cni/own", 8080, "") + &task("t", "raw_exec", "echo ran", "")));
    for (body, cause) in [
        (r#"echo '{"code": 7, "msg": "no", "details": "never"}'; exit 1"#, "failed: no: never"),
        ("echo broken >&2; exit 3", "broken"),
        ("echo '<html>'", "no result in JSON"),
        (r#"echo '{"interfaces": [null], "ips": [{"interface": 9}]}'"#, "no address"),
        ("yes", "printed over"),
    ] {
        machine.plugin("own", body);
        let ran = machine.run(&job);
        assert_contains(&ran.stderr, &["CNI plugin \"own\"", cause]);
        assert!(ran.code != Some(0) && ran.stdout.is_empty(), "{ran:?}");
    }
    machine.assert_no_trace();
}

#[test]
fn a_plugin_is_asked_again_if_it_says_so_and_a_poststop_task_still_has_the_network() {
    let busy = r#"[ $CNI_COMMAND = ADD ] && mkdir asked && echo '{"code": 11}' && exit 1"#;
    let answer = r#"echo $CNI_COMMAND >> calls; echo '{"ips": [{"address": "10.5.0.2/24"}]}'"#;
    let machine = with_own_plugin(&format!("{busy}; {answer}"));
    let script = format!("echo $NOMAD_ALLOC_IP_http >> {:?}", machine.path("calls"));
    let poststop = task("after", "raw_exec", &script, "lifecycle {\n hook = \"poststop\"\n }");
    let body = network("cni/own", 8080, "") + &task("t", "raw_exec", "true", "") + &poststop;
    machine.run(&group(&body)).ok();
    assert_eq!(fs::read_to_string(machine.path("calls")).unwrap(), "DEL\nADD\n10.5.0.2\nDEL\n");
    machine.assert_no_trace();
}

#[test]
fn a_stop_cancels_a_set_up_that_hangs() {
    let machine = with_own_plugin("[ $CNI_COMMAND = DEL ] || { touch hangs; exec sleep 600; }");
    let _agent = machine.agent();
    let poststop = task("after", "raw_exec", "true", "lifecycle {\n hook = \"poststop\"\n }");
    let body = network("cni/own", 8080, "") + &task("t", "raw_exec", IDLE, "") + &poststop;
    machine.submit(&service("site", &body)).ok();
    wait_until("the plugin to hang", || machine.path("hangs").exists());
    machine.task_in("t", "pending");
    machine.stop("site");
    assert!(!events(&machine, "site").contains("\"Started\""));
    machine.assert_no_trace();
}

#[test]
fn a_set_up_that_hangs_after_a_crash_holds_back_neither_recovery_nor_the_order_of_a_stop() {
    let answer = r#"echo '{"ips": [{"address": "10.5.0.2/24"}]}'"#;
    let machine = with_own_plugin(answer);
    let agent = machine.agent();
    let listed = "service {\n name = \"web\"\n provider = \"nomad\"\n port = \"http\"\n }\n";
    let (hostler, data) = (crate::rig::HOSTLER, machine.data_dir());
    let ask = format!("{hostler} --data-dir {} service list --json", data.display());
    let script = format!("trap '{ask}; echo ended; exit' INT TERM; {IDLE}");
    let body = network("cni/own", 8080, "") + listed + &task("t", "raw_exec", &script, "");
    machine.submit(&service("site", &body)).ok();
    machine.logged("t", "ready");
    agent.end(Signal::KILL);
    // Without its note, the attachment is made again.
    machine.sh("rm /run/cni/.hostler/*.json");
    machine.plugin("own", "[ $CNI_COMMAND = DEL ] || { touch hangs; exec sleep 600; }");

    let _agent = machine.agent();
    wait_until("the plugin to hang", || machine.path("hangs").exists());
    wait_until("the recovery", || {
        machine.hostler(&["task", "exec", "t", "--", "true"]).code == Some(0)
    });
    assert_contains(machine.hostler(&["service", "list", "--json"]).ok(), &["web"]);
    machine.stop("site");
    assert_eq!(machine.logged("t", "ended"), "ready\n[]\nended\n");
    machine.assert_no_trace();
}

#[test]
fn a_port_is_free_only_after_the_tear_down_which_outlasts_a_crash() {
    let machine = Machine::new("");
    machine.plugin("portmap", "[ ! -e broken ] || { echo stuck; exit 1; }; exec $real");
    let agent = machine.agent();
    machine.submit(&web("old", "bridge", 8080)).ok();
    machine.page(8080);
    machine.write("broken", "");
    machine.hostler(&["job", "stop", "-detach", "old"]).ok();
    wait_until("the event", || events(&machine, "old").contains("could not be cleaned up"));
    agent.end(Signal::KILL);

    let _agent = machine.agent();
    let new = web("new", "bridge", 8080);
    assert_contains(&machine.submit(&new).stderr, &["8080"]);
    assert_ne!(machine.allocs("old")[0]["ClientStatus"], "complete");
    fs::remove_file(machine.path("broken")).unwrap();
    wait_until("the tear-down", || machine.has_finished("old"));
    machine.assert_no_trace();
    machine.submit(&new).ok();
    assert!(machine.page(8080).starts_with(machine.allocs("new")[0]["ID"].as_str().unwrap()));
    machine.stop("new");
}
