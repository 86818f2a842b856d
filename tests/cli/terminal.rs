//! What only a terminal gets.

use std::process::Command;

use crate::rig::{HOSTLER, Rig};
use crate::support::report::Group;
use crate::support::{Fault, Spec, peers};

/// `hostler ARGS` on a terminal of 60 columns.
pub fn on_a_terminal(rig: &Rig, args: &str) -> Command {
    let mut script = rig.program(peers::program("script"));
    let line = format!("stty cols 60 rows 24; exec \"$HOSTLER\" --config agent.hcl {args}");
    script.args(["-qefc", &line, "/dev/null"]).env("HOSTLER", HOSTLER).env("TERM", "xterm");
    script
}

#[test]
fn a_line_says_which_plugins_it_still_waits_for() {
    let rig = Rig::new();
    let slow = rig.install(Spec::device("slow").fault(Fault::NoFingerprint));
    rig.install(Spec::device("quick"));
    let running = rig.start(&mut on_a_terminal(&rig, "fingerprint"));
    running.wait_for_text("still waiting for slow", 1);
    slow.send(Group::new("acme/gpu/a1").healthy("0"));
    running.wait().exits(0).has_row("acme/gpu/a1 0 healthy");
}

#[test]
fn tables_fit_and_no_color_turns_styles_off() {
    let rig = Rig::new();
    let group = Group::new("acme/gpu/a1").unhealthy("0", &"very ".repeat(30));
    rig.install(Spec::device("gpu").fingerprint(group));
    let args = "fingerprint 2>/dev/null";
    let styled = rig.start(&mut on_a_terminal(&rig, args)).wait().exits(0).stdout;
    assert!(styled.contains("\x1b[1mDEVICE GROUP"), "{styled:?}");
    let plain = rig.start(on_a_terminal(&rig, args).env("NO_COLOR", "1")).wait().exits(0).stdout;
    assert!(!plain.contains('\x1b') && plain.lines().all(|line| line.len() <= 60), "{plain}");
    assert_eq!(plain.matches("very").count(), 30);
}
