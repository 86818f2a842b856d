//! `hostler agent`: its signals, and what it tells systemd.

use std::os::unix::net::UnixDatagram;

use serde_json::{Value, json};

use crate::rig::{Rig, plugin, with_schema};
use crate::support::process::{self, Signal};
use crate::support::report::Driver;
use crate::support::{DEADLINE, Fault, Spec, wait_until};

#[test]
fn sigterm_and_sigint_stop_plugins_by_request_and_then_by_force() {
    for signal in [Signal::TERM, Signal::INT] {
        let rig = Rig::new();
        let polite = rig.install(Spec::driver("polite"));
        let stubborn = rig.install(Spec::device("stubborn").fault(Fault::IgnoreShutdown));
        rig.agent().end(signal).exits(0).says(&["is killed"]);
        assert_eq!(polite.journal().calls("Driver/Shutdown").len(), 1);
        for journal in [polite.journal(), stubborn.journal()] {
            assert_eq!(journal.calls("GRPCController/Shutdown").len(), 1);
            assert!(journal.running().is_empty());
        }
        rig.run("status").exits(1).says(&["no agent runs", "hostler agent"]);
    }
}

#[test]
fn the_units_restart_signal_leaves_drivers_to_the_next_agent() {
    let unit = include_str!("../../docs/hostler.service");
    for line in ["RestartKillSignal=SIGUSR2", "KillMode=process", "RuntimeDirectoryPreserve=yes"] {
        assert!(unit.lines().any(|has| has == line), "{line}");
    }
    let rig = Rig::new();
    let [driver, device] = [Spec::driver("box"), Spec::device("gpu")].map(|spec| rig.install(spec));
    let start = || rig.spawn("agent --runtime-dir run").ready();
    start().end(Signal::USR2).exits(0);
    let (driver_pid, device_pid) = (driver.pid(), device.pid());
    assert!(!rig.data_dir().join("run").exists());

    let agent = start();
    assert_eq!(plugin(&rig.status(), "box")["Pid"], driver_pid);
    assert!(!process::alive(device_pid) && device.running().len() == 1);
    agent.end(Signal::TERM).exits(0);
    assert!(!process::alive(driver_pid));
}

#[test]
fn in_the_background_the_command_returns_when_the_agent_is_ready_or_has_failed() {
    let rig = Rig::new();
    rig.install(Spec::driver("box"));
    rig.run("agent --background").exits(0).says(&["the agent is ready"]);
    let lock = std::fs::read_to_string(rig.data_dir().join("state/lock")).unwrap();
    let agent = lock.trim().parse().unwrap();
    let (status, second) = (rig.run("status"), rig.run("agent --background"));
    process::signal(agent, Signal::TERM);
    wait_until("the agent to end", || !process::alive(agent));
    status.exits(0);
    second.exits(1).says(&[&agent.to_string()]);
}

#[test]
fn an_agent_whose_log_is_not_read_reloads_and_ends() {
    let rig = Rig::new();
    let driver = rig.install(Spec::driver("box"));
    let (unread, stderr) = std::io::pipe().unwrap();
    let size = rustix::pipe::fcntl_getpipe_size(&unread).unwrap();
    std::io::Write::write_all(&mut &stderr, &vec![b'x'; size]).unwrap();
    let agent = rig.start_with_stderr(&mut rig.command("agent"), Some(stderr.into()));
    wait_until("the agent's socket", || rig.run("status").status.success());
    rig.run("reload").exits(0);
    agent.end(Signal::TERM).exits(0);
    assert!(driver.running().is_empty());
}

#[test]
fn a_driver_that_logs_while_no_agent_runs_survives_and_is_heard_again() {
    for signal in [Signal::KILL, Signal::USR2] {
        let rig = Rig::new();
        let driver = rig.install(Spec::driver("box").stdio());
        rig.agent().end(signal);
        let pid = driver.pid();
        // More than a pipe holds.
        driver.command(
            json!({"do": "log", "level": "debug", "message": "x".repeat(200), "count": 500}),
        );
        driver.log("info", "in between");

        let agent = rig.spawn("agent --log-level debug").ready();
        driver.log("info", "afterwards");
        driver.print("through the stdio service", 1);
        for text in ["box: in between", "box: afterwards", "through the stdio service"] {
            agent.wait_for_text(text, 1);
        }
        assert_eq!(plugin(&rig.status(), "box")["Pid"], pid);
    }
}

#[test]
fn sighup_touches_only_the_plugins_that_changed() {
    let rig = Rig::new();
    let [same, changed, removed] = ["same", "changed", "removed"]
        .map(|name| rig.install(with_schema(Spec::driver(name), false)));
    let agent = rig.agent();
    let (same_pid, changed_pid) = (same.pid(), changed.pid());

    rig.configure("plugin \"changed\" { config { count = 2 } }");
    std::fs::remove_file(removed.path()).unwrap();
    rig.install(Spec::device("added"));
    agent.signal(Signal::HUP);
    let node = rig.wait_for_status("the reload", |node| {
        let changed = plugin(node, "changed");
        plugin(node, "added")["State"] == "running"
            && changed["State"] == "running"
            && changed["Pid"] != changed_pid
    });
    assert_eq!(plugin(&node, "same")["Pid"], same_pid);
    assert_eq!(same.journal().launches().len(), 1);
    assert_eq!(changed.wait_for_call("SetConfig", 2).config()["count"], 2);
    assert_eq!(*plugin(&node, "removed"), Value::Null);
    assert!(removed.running().is_empty() && !process::alive(changed_pid));
}

#[test]
fn a_bad_reload_keeps_the_old_config() {
    let rig = Rig::new();
    let driver = rig.install(with_schema(Spec::driver("box"), false));
    let agent = rig.agent();
    let pid = driver.pid();
    for (times, bad) in (1..).zip(["plugin \"box\" { config { cuont = 2 } }", "plugin = = {"]) {
        rig.configure(bad);
        agent.signal(Signal::HUP);
        agent.wait_for_text("the old config stays: agent.hcl:1:", times);
        assert_eq!(driver.running(), [pid]);
    }
    rig.configure("");
    agent.signal(Signal::HUP);
    agent.wait_for_text("reloaded", 1);
    assert_eq!(plugin(&rig.status(), "box")["Pid"], pid);
}

#[test]
fn sigterm_cuts_short_a_reload_that_hangs() {
    let rig = Rig::new();
    let driver = rig.install(with_schema(Spec::driver("box"), false));
    let agent = rig.agent();
    driver.reconfigure(with_schema(Spec::driver("box"), false).fault(Fault::Hang("SetConfig")));
    rig.configure("plugin \"box\" { config { count = 2 } }");
    agent.signal(Signal::HUP);
    driver.wait_for_call("SetConfig", 2);
    let log = agent.end(Signal::TERM).exits(0).stderr;
    assert!(
        driver.running().is_empty() && !log.contains("reloaded") && !log.contains("ERROR"),
        "{log}"
    );
}

#[test]
fn signals_during_the_start_are_not_lost() {
    for signal in [Signal::HUP, Signal::TERM, Signal::USR2] {
        let rig = Rig::new();
        let slow = rig.install(Spec::driver("slow").fault(Fault::NoHandshake));
        let agent = rig.spawn("agent");
        slow.pid();
        agent.signal(signal);
        if signal == Signal::HUP {
            agent.wait_for_text("reloaded", 1);
            agent.signal(Signal::TERM);
        }
        agent.wait().exits(0);
        assert!(slow.running().is_empty());
    }
}

#[test]
fn systemd_hears_of_readiness_reloads_and_the_end() {
    let rig = Rig::new();
    let driver = rig.install(Spec::driver("box").fault(Fault::NoFingerprint));
    let systemd = UnixDatagram::bind(rig.path("notify")).unwrap();
    let next = || {
        let mut notice = [0; 1024];
        systemd
            .recv(&mut notice)
            .map(|length| String::from_utf8_lossy(&notice[..length]).into_owned())
    };
    let agent = rig.start(rig.command("agent").env("NOTIFY_SOCKET", rig.path("notify")));
    wait_until("the control socket", || rig.path("data/state/agent.sock").exists());
    rig.run("status --timeout 1ms").exits(1).says(&["still waits", "\"box\""]);
    systemd.set_nonblocking(true).unwrap();
    assert!(next().is_err(), "it is not ready before its first batch");
    systemd.set_nonblocking(false).unwrap();
    systemd.set_read_timeout(Some(DEADLINE)).unwrap();

    driver.send(Driver::healthy("fine"));
    assert_eq!(next().unwrap(), "READY=1\n");
    agent.signal(Signal::HUP);
    assert!(next().unwrap().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert!(next().unwrap().starts_with("READY=1\n"));
    agent.end(Signal::TERM).exits(0);
    assert_eq!(next().unwrap(), "STOPPING=1\n");
    assert!(!driver.journal().launches()[0].env.contains_key("NOTIFY_SOCKET"));
}
