//! `raw_exec`.

use std::fs;
use std::time::Duration;

use hostler::model::{DriverHealth, ExecInput, ExitResult, NetworkIsolation};
use hostler::plugin::{Cancel, ErrorKind, ExecSession};
use serde_json::json;

use crate::builtin::{Builtin, shell};
use crate::lifecycle::{self, DEADLINE, eventually, strings, wait};
use crate::support::process::alive;

lifecycle::suite!(suite, Builtin::raw_exec());

#[test]
fn is_off_until_enabled() {
    let off = Builtin::new("raw_exec", json!({}));
    let report = off.driver.fingerprint().unwrap();
    assert_eq!(
        (report.health, report.description.as_str()),
        (DriverHealth::Undetected, "disabled")
    );
    assert!(off.refusal(&mut off.task(shell("true"))).contains("enabled = true"));
    let report = Builtin::raw_exec().driver.fingerprint().unwrap();
    assert_eq!(report.attributes["driver.raw_exec"], true.into());
}

#[test]
fn arguments_pass_through_no_shell() {
    let raw = Builtin::raw_exec();
    let mut task = raw.task(json!({"command": "printf", "args": ["%s|", "$HOME", "a b; c", ""]}));
    assert_eq!(raw.output(&mut task), "$HOME|a b; c||");
}

#[test]
fn a_script_in_local_runs_whatever_its_mode() {
    for driver in [Builtin::raw_exec(), Builtin::exec()] {
        for command in ["run.sh", "local/run.sh"] {
            let mut task = driver.task(json!({"command": command}));
            fs::write(task.config.task_dir().join("local/run.sh"), "#!/bin/sh\nls local").unwrap();
            assert_eq!(driver.output(&mut task), "run.sh\n");
        }
    }
}

#[test]
fn a_file_that_is_no_program_is_not_given_to_a_shell() {
    for driver in [Builtin::raw_exec(), Builtin::exec()] {
        let mut task = driver.task(json!({"command": "run.sh"}));
        fs::write(task.config.task_dir().join("local/run.sh"), "exit 0\n").unwrap();
        let refusal = driver.refusal(&mut task);
        assert!(refusal.contains("Exec format error") && refusal.contains("#!"), "{refusal}");
    }
}

#[test]
fn a_task_inherits_no_descriptor_or_signal_state() {
    for driver in [Builtin::raw_exec(), Builtin::exec()] {
        let mut task = driver.task(shell("ls /proc/$$/fd; true"));
        assert_eq!(driver.output(&mut task), "0\n1\n2\n");
        let mut task = driver
            .task(json!({"command": "grep", "args": ["-E", "Sig(Blk|Ign)", "/proc/self/status"]}));
        assert_eq!(
            driver.output(&mut task),
            "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n"
        );
    }
}

#[test]
fn runs_as_another_user() {
    let raw = Builtin::raw_exec();
    let mut task = raw.task(shell("id -un > /dev/stdout; id -G"));
    task.config.user = "nobody".into();
    assert_eq!(raw.output(&mut task), "nobody\n65534\n");
    task.config.user = "no-such-user".into();
    assert!(raw.refusal(&mut task).contains("no user \"no-such-user\""));
}

#[test]
fn a_start_that_fails_says_why_and_leaves_no_keeper() {
    let raw = Builtin::raw_exec();
    for (command, why) in [
        ("no-such-program", "\"no-such-program\""),
        ("/etc/passwd", "denied"),
        ("", "empty"),
        ("a\0b", "a\\0b"),
    ] {
        let mut task = raw.task(json!({"command": command}));
        let refusal = raw.refusal(&mut task);
        assert!(refusal.contains(why), "{refusal}");
        assert!(!task.config.alloc_dir.join(".keeper/main").exists());
    }
}

#[test]
fn the_whole_tree_ends_with_the_task() {
    let raw = Builtin::raw_exec();
    let strays = "(setsid sleep 600 & echo $!); setsid sleep 600 & echo $!; echo ready";
    for stopped in [true, false] {
        let mut task =
            raw.task(shell(&format!("{strays}; until [ -e local/go ]; do sleep 0.1; done")));
        let handle = raw.ready(&mut task);
        let pids: Vec<u32> = task.stdout().lines().filter_map(|line| line.parse().ok()).collect();
        let measured = handle.stats().unwrap().by_pid;
        assert_eq!(pids.iter().filter(|pid| measured.contains_key(&pid.to_string())).count(), 2);
        if stopped {
            handle.kill(None, DEADLINE, &Cancel::never()).unwrap();
        } else {
            task.go();
        }
        assert_eq!(
            wait(&handle),
            if stopped { ExitResult::signalled(2) } else { ExitResult::code(0) }
        );
        assert!(!pids.into_iter().any(alive));
    }
}

#[test]
fn a_busy_task_shows_in_its_stats() {
    for driver in [Builtin::raw_exec(), Builtin::exec()] {
        let mut task = driver.task(shell("echo ready; while :; do :; done"));
        let handle = driver.ready(&mut task);
        eventually("processor time", || {
            let cpu = handle.stats().unwrap().total.cpu;
            cpu.percent > Some(1.0) && cpu.total_ticks > Some(1.0)
        });
    }
}

#[test]
fn a_command_that_is_late_or_cancelled_is_killed() {
    let raw = Builtin::raw_exec();
    let mut task = raw.task(shell("echo ready; exec sleep 600"));
    let handle = raw.ready(&mut task);
    let processes = || handle.stats().unwrap().by_pid.len();
    let command = strings(["sh", "-c", "yes & sleep 600"]);
    let late = handle.exec(&command, Duration::from_millis(200), &Cancel::never());
    assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
    eventually("the command's end", || processes() == 1);

    let (session, _input, unread) = ExecSession::new(command, false);
    let (canceller, cancel) = Cancel::new();
    std::thread::scope(|scope| {
        let call = scope.spawn(|| handle.exec_streaming(session, &cancel));
        eventually("a full channel", || unread.is_full());
        drop(canceller);
        assert_eq!(call.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    });
    eventually("the command's end", || processes() == 1);
    assert_eq!(handle.signal("SIGNOPE").unwrap_err().kind(), ErrorKind::InvalidArgument);
    handle.exec(&[], DEADLINE, &Cancel::never()).unwrap_err();
}

#[test]
fn a_stream_carries_much_and_a_plain_exec_keeps_a_mebibyte() {
    let raw = Builtin::raw_exec();
    let mut task = raw.task(shell("echo ready; exec sleep 600"));
    let handle = raw.ready(&mut task);
    let text = "0123456789abcde\n".repeat(200_000);
    let input = vec![ExecInput::Stdin(text.clone().into()), ExecInput::CloseStdin];
    assert!(lifecycle::stream(&handle, "cat", false, input).0 == text);
    let flood = strings(["head", "-c", "3000000", "/dev/zero"]);
    let result = handle.exec(&flood, Duration::ZERO, &Cancel::never()).unwrap();
    assert_eq!((result.stdout.len(), result.exit.exit_code), (1 << 20, 0));
}

#[test]
fn joins_its_groups_network() {
    let raw = Builtin::raw_exec();
    let holder =
        json!({"command": "unshare", "args": ["--net", "sh", "-c", "echo ready; exec sleep 600"]});
    let mut holder = raw.task(holder);
    let mut network = NetworkIsolation::default();
    network.path = format!("/proc/{}/ns/net", crate::builtin::pid(&raw.ready(&mut holder)));
    let expected = format!("{}\n", fs::read_link(&network.path).unwrap().display());
    for driver in [Builtin::raw_exec(), Builtin::exec()] {
        let mut task = driver.task(shell("readlink /proc/self/ns/net"));
        task.config.network_isolation = Some(network.clone());
        assert_eq!(driver.output(&mut task), expected);
    }
}
