//! What tests of the library's host share. Include it beside `support`, with `#[path]`.

#![allow(dead_code)]

use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use hostler::model::{Node, PluginStatus};
use hostler::{Host, HostBuilder, Timing};

use crate::support::{DEADLINE, Sandbox, wait_for};

/// Quick to restart, and patient with a loaded machine.
pub fn timing() -> Timing {
    let mut timing = Timing::default();
    timing.backoff_initial = Duration::from_millis(5);
    timing.backoff_max = Duration::from_millis(200);
    timing.stats_interval = Duration::from_millis(50);
    timing.health_timeout = DEADLINE;
    timing.handshake = DEADLINE;
    // Longer than a test waits, so that a first batch that comes has not waited for this.
    timing.first_batch = 10 * DEADLINE;
    timing
}

/// A host of the sandbox's plugins alone.
pub fn builder(sandbox: &Sandbox) -> HostBuilder {
    capture_logs();
    Host::builder().without_builtins().plugin_dir(sandbox.plugin_dir()).timing(timing())
}

/// The same, with a data directory.
pub fn durable(sandbox: &Sandbox) -> HostBuilder {
    builder(sandbox).data_dir(sandbox.data_dir())
}

/// Starts the host and waits for its first batch.
#[track_caller]
pub fn start(builder: HostBuilder) -> Host {
    let host = builder.start().unwrap();
    host.first_batch_within(DEADLINE).expect("the first batch");
    host
}

/// Waits for a published node that passes `test`.
#[track_caller]
pub fn node_where(host: &Host, what: &str, test: impl Fn(&Node) -> bool) -> Node {
    let (mut updates, deadline) = (host.subscribe(), Instant::now() + DEADLINE);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        if let Some(update) = updates.next_within(left).filter(|update| test(&update.node)) {
            return update.node;
        }
    }
    panic!("no node with {what}: the last is {:#?}", host.node());
}

#[track_caller]
pub fn status(node: &Node, name: &str) -> PluginStatus {
    let found = node.plugins().into_iter().find(|status| status.name == name);
    found.unwrap_or_else(|| panic!("no plugin {name} in {node:#?}")).clone()
}

/// The messages of the node's events.
pub fn messages(node: &Node) -> Vec<String> {
    node.events().iter().map(|event| event.message.clone()).collect()
}

#[track_caller]
pub fn assert_contains(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

/// Lines of every host in this process, as `LEVEL message`, but for those of floods.
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Capture;

impl log::Log for Capture {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let line = format!("{} {}", record.level(), record.args());
        if record.target() != "hostler::output" || !line.contains("flood") {
            LINES.lock().unwrap().push(line);
        }
    }

    fn flush(&self) {}
}

pub fn capture_logs() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        log::set_logger(&Capture).unwrap();
        log::set_max_level(log::LevelFilter::Trace);
    });
}

/// The lines so far that hold `text`.
pub fn logged(text: &str) -> Vec<String> {
    LINES.lock().unwrap().iter().filter(|line| line.contains(text)).cloned().collect()
}

/// Waits for a line that holds `text`.
#[track_caller]
pub fn wait_for_log(text: &str) -> String {
    wait_for(&format!("a log line with {text:?}"), || logged(text).pop())
}
