//! A one-shot command that is interrupted, or whose output goes nowhere.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::rig::{HOSTLER, Rig};
use crate::support::process::Signal;
use crate::support::report::Group;
use crate::support::{Fault, Fixture, Spec, wait_for};

#[track_caller]
fn was_asked_to_stop(fixture: &Fixture) {
    let journal = fixture.journal();
    assert!(journal.running().is_empty());
    assert_eq!(journal.calls("GRPCController/Shutdown").len(), journal.launches().len());
}

#[test]
fn a_signal_during_the_start_stops_the_plugins() {
    for (command, signal) in
        [("fingerprint", Signal::INT), ("plugins", Signal::TERM), ("validate", Signal::INT)]
    {
        let rig = Rig::new();
        let slow = rig.install(Spec::driver("slow").fault(Fault::Hang("SetConfig")));
        let running = rig.spawn(command);
        slow.wait_for_call("SetConfig", 1);
        let ran = running.end(signal).dies_by(signal);
        assert_eq!(ran.stdout + &ran.stderr, "");
        was_asked_to_stop(&slow);
        assert!(rig.leftovers().is_empty());
    }
}

#[test]
fn a_signal_during_a_wait_stops_the_plugins() {
    for (command, fault, call) in [
        ("fingerprint", Fault::NoFingerprint, "Fingerprint"),
        ("reserve fixture/gadget/gpu dev0", Fault::Hang("Reserve"), "Reserve"),
    ] {
        let rig = Rig::new();
        let gpu = rig.install(Spec::device("gpu").fault(fault));
        let running = rig.spawn(command);
        gpu.wait_for_call(call, 1);
        running.end(Signal::TERM).dies_by(Signal::TERM);
        was_asked_to_stop(&gpu);
        assert!(rig.leftovers().is_empty());
    }
}

#[test]
fn a_hangup_stops_the_plugins_unless_it_is_ignored() {
    let rig = Rig::new();
    let gpu = rig.install(Spec::device("gpu").fault(Fault::NoFingerprint));
    let start = |disposition| {
        let mut env = rig.program("env");
        rig.start(env.args([disposition, HOSTLER, "fingerprint", "--config", "agent.hcl"]))
    };
    let running = start("--default-signal=HUP");
    gpu.serving_pid();
    running.end(Signal::HUP).dies_by(Signal::HUP);
    was_asked_to_stop(&gpu);

    let running = start("--ignore-signal=HUP");
    gpu.serving_pid();
    running.signal(Signal::HUP);
    gpu.send(Group::new("acme/gpu/a1").healthy("0"));
    running.wait().exits(0).has_row("acme/gpu/a1 0 healthy");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let rig = Rig::new();
    let gpu = rig.install(Spec::device("gpu"));
    for command in ["fingerprint", "fingerprint --json", "plugins", "stats"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = rig.command(command).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{command}");
    }
    was_asked_to_stop(&gpu);
}

#[test]
fn a_watch_ends_with_its_reader_though_nothing_changes() {
    let rig = Rig::new();
    rig.install(Spec::device("gpu"));
    let _agent = rig.agent();
    for command in ["fingerprint --watch --json", "status --watch --json"] {
        let mut watch = rig.command(command).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(watch.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        wait_for("the watch's end", || watch.try_wait().unwrap());
        assert!(watch.wait().unwrap().success());
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let rig = Rig::new();
    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = rig.command("fingerprint").stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("stdout cannot be written to"));
}
