//! The built-in process drivers, through `hostler serve`.

use std::sync::Arc;

use hostler::model::{ExecInput, ExecOutput, TaskConfig, TaskState};
use hostler::plugin::{Cancel, Driver, ErrorKind, ExecSession};
use serde_json::{Value, json};

use crate::external::External;
use crate::jar;
use crate::lifecycle::{self, DEADLINE, Subject, Task, Workload};
use crate::support::{process, wait_until};

struct Served(External, &'static str);

fn served(name: &'static str) -> Served {
    let config = if name == "raw_exec" { json!({"enabled": true}) } else { json!({}) };
    let hostler = env!("CARGO_BIN_EXE_hostler").as_ref();
    let external = External::link(&format!("hostler-{name}"), hostler, |builder| {
        builder.plugin_args("plugin", ["serve", name]).plugin_config("plugin", config)
    });
    Served(external, name)
}

impl Subject for Served {
    fn driver(&mut self) -> Arc<dyn Driver> {
        self.0.driver()
    }

    fn restart(&mut self) -> Arc<dyn Driver> {
        self.0.kill()
    }

    fn script(&mut self, script: &str, task: &mut TaskConfig) -> Value {
        if self.1 != "java" {
            return json!({"command": "/bin/sh", "args": ["-c", script]});
        }
        jar::install(&task.task_dir());
        json!({"jar_path": "local/shell.jar", "args": [script]})
    }
}

lifecycle::suite!(raw_exec, served("raw_exec"));
lifecycle::suite!(exec, served("exec"));
lifecycle::suite!(java, served("java"));

#[test]
fn its_attributes_are_under_the_offered_name() {
    let node = served("java").0.host.node();
    let names: Vec<_> = node.driver("hostler-java").unwrap().attributes.keys().collect();
    assert!(names.iter().any(|name| *name == "driver.hostler-java.version"), "{names:?}");
    assert!(names.iter().all(|name| name.starts_with("driver.hostler-java")), "{names:?}");
}

#[test]
fn the_death_of_the_plugin_is_not_the_tasks() {
    let mut subject = served("raw_exec");
    let (mut task, handle) = Task::run(&mut subject, Workload::Idles, "echo ready; sleep 600");
    task.expect_stdout("ready");
    let waiting = handle.clone().wait_channel(&Cancel::never());
    let driver = subject.restart();
    let waited = waiting.recv_timeout(DEADLINE).unwrap();
    for error in [waited.unwrap_err(), handle.inspect().unwrap_err(), handle.stats().unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    }
    assert_eq!(task.open(&driver, &handle.stored()).inspect().unwrap().state, TaskState::Running);
}

#[test]
fn streaming_exec_carries_more_than_any_buffer_holds_both_ways_at_once() {
    let mut subject = served("raw_exec");
    let (_task, handle) = Task::run(&mut subject, Workload::Idles, "sleep 600");
    // The first piece is over the largest message that a plugin takes.
    let mut pieces = vec!["x".repeat(5 << 20)];
    pieces.extend((0..3000).map(|line| format!("{line}\n")));
    let input = pieces.iter().map(|piece| ExecInput::Stdin(piece.as_bytes().into()));
    let input = input.chain([ExecInput::CloseStdin]).collect();
    let (stdout, _, exit) = lifecycle::stream(&handle, "cat", false, input);
    assert!(exit.is_success() && stdout == pieces.concat(), "{exit:?}, {} bytes", stdout.len());
}

#[test]
fn cancelling_a_streamed_command_kills_it() {
    let mut subject = served("raw_exec");
    let (_task, handle) = Task::run(&mut subject, Workload::Idles, "sleep 600");
    let command = lifecycle::strings(["/bin/sh", "-c", "echo $$; exec sleep 600"]);
    let (session, _input, output) = ExecSession::new(command, false);
    let (canceller, cancel) = Cancel::new();
    let running = std::thread::spawn(move || handle.exec_streaming(session, &cancel));
    let ExecOutput::Stdout(pid) = output.recv_timeout(DEADLINE).unwrap() else { panic!("no pid") };
    let pid = String::from_utf8(pid).unwrap().trim().parse().unwrap();
    assert!(process::alive(pid));
    drop(canceller);
    assert_eq!(running.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    wait_until("the command's end", || !process::alive(pid));
}
