//! A plugin's output in the host's log.

use crate::hosting::*;
use crate::support::{Fault, Sandbox, Spec};

#[test]
fn lines_reach_the_log_with_name_and_level() {
    let sandbox = Sandbox::new();
    let plugin =
        sandbox.install(Spec::device("talker").file_name("file").fault(Fault::LongStderrLine));
    let host = start(builder(&sandbox));
    plugin.log("warn", "running hot");
    plugin.stderr("[ERROR] plain \x1b[2J");
    assert_eq!(wait_for_log("talker: running hot"), "WARN talker: running hot");
    assert_eq!(wait_for_log("talker: plain"), "ERROR talker: plain \\u{1b}[2J");
    assert!(wait_for_log("[cut]").len() < 66_000);
    wait_for_log("after the long line");

    plugin.panic("out of cheese");
    assert!(wait_for_log("talker: panic: out of cheese").starts_with("ERROR"));
    assert!(wait_for_log("talker: goroutine ").starts_with("ERROR"));
    let node = node_where(&host, "the fault", |node| status(node, "talker").last_error.is_some());
    assert_contains(
        status(&node, "talker").last_error.unwrap(),
        &["exit status: 2", "| panic: out of cheese"],
    );
}

#[test]
fn what_go_prints_is_drained_after_a_reattach_too() {
    let sandbox = Sandbox::new();
    let plugin = sandbox.install(Spec::driver("printer").stdio());
    for round in ["first", "second"] {
        let host = start(durable(&sandbox));
        // Far more than its pipe holds.
        plugin.print(&"flood ".repeat(100), 1000);
        plugin.print(round, 1);
        wait_for_log(&format!("printer: {round}"));
        host.detach();
    }
    assert_eq!(plugin.journal().launches().len(), 1);
}

#[test]
fn what_is_logged_with_no_host_is_read_once_by_the_next() {
    let sandbox = Sandbox::new();
    let plugin = sandbox.install(Spec::driver("lonely"));
    let host = start(durable(&sandbox));
    plugin.log("info", "before");
    wait_for_log("lonely: before");
    host.detach();
    plugin.log("info", "between");
    let _host = start(durable(&sandbox));
    wait_for_log("lonely: between");
    assert_eq!((logged("lonely: before").len(), plugin.journal().launches().len()), (1, 1));
}
