//! `graceful_shutdown`.

use std::fs;
use std::io::ErrorKind::WouldBlock;
use std::io::Read;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use hostler::model::{ExitResult, TaskState};
use hostler::plugin::{Cancel, ErrorKind};
use serde_json::json;

use crate::guest::{AWAIT_BUTTON, EXIT_3, HALT, POWER_OFF, Qemu, SLEEP_A_SECOND};
use crate::lifecycle::{DEADLINE, Task, wait};

/// What QEMU prints when a signal ends it.
const SIGNALLED: &str = "terminating on signal";

fn graceful(qemu: &Qemu, then: &str) -> Task {
    qemu.task(&format!("{AWAIT_BUTTON}asked\n{then}"), json!({}))
}

#[test]
fn the_guest_gets_the_request_and_its_time_before_any_signal() {
    let qemu = Qemu::new();
    let mut task = graceful(&qemu, &format!("{SLEEP_A_SECOND}finished\n{POWER_OFF}"));
    let handle = qemu.boot(&mut task);
    handle.kill(Some("SIGTERM"), DEADLINE, &Cancel::never()).unwrap();
    assert_eq!(wait(&handle), ExitResult::code(0));
    task.expect_closed();
    assert!(task.stdout().contains("finished"), "{}", task.stdout());
    assert!(!task.stderr().contains(SIGNALLED), "{}", task.stderr());
    handle.kill(None, DEADLINE, &Cancel::never()).unwrap();
}

#[test]
fn it_works_after_a_restart_in_a_directory_too_deep_for_a_socket() {
    let mut qemu = Qemu::new();
    let mut task = graceful(&qemu, EXIT_3);
    let deep = task.config.alloc_dir.join("d,".repeat(60));
    fs::create_dir(&deep).unwrap();
    fs::rename(task.config.task_dir(), deep.join(&task.config.name)).unwrap();
    task.config.alloc_dir = deep;
    let stored = qemu.boot(&mut task).stored();
    let handle = task.open(&qemu.0.restart(), &stored);
    handle.kill(None, DEADLINE, &Cancel::never()).unwrap();
    assert_eq!(wait(&handle), ExitResult::code(3));
}

#[test]
fn a_guest_that_stays_up_is_ended_after_the_timeout() {
    let qemu = Qemu::new();
    let mut task = graceful(&qemu, HALT);
    let handle = qemu.boot(&mut task);
    let (began, timeout) = (Instant::now(), Duration::from_secs(3));
    handle.kill(None, timeout, &Cancel::never()).unwrap();
    assert!(began.elapsed() >= timeout);
    assert_eq!(handle.inspect().unwrap().state, TaskState::Exited);
    task.expect_stderr(SIGNALLED);
}

#[test]
fn a_cancelled_stop_sends_no_signal() {
    let qemu = Qemu::new();
    let mut task = graceful(&qemu, HALT);
    let handle = qemu.boot(&mut task);
    let (canceller, cancel) = Cancel::new();
    std::thread::scope(|scope| {
        let stop = scope.spawn(|| handle.kill(None, Duration::MAX, &cancel));
        let canceller = canceller;
        task.expect_stdout("asked");
        drop(canceller);
        assert_eq!(stop.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    });
    assert_eq!(handle.inspect().unwrap().state, TaskState::Running);
}

#[test]
fn without_it_the_guest_is_not_asked() {
    let qemu = Qemu::new();
    let mut task =
        qemu.task(&format!("{AWAIT_BUTTON}{EXIT_3}"), json!({"graceful_shutdown": false}));
    let handle = qemu.boot(&mut task);
    handle.kill(None, DEADLINE, &Cancel::never()).unwrap();
    assert_eq!(wait(&handle), ExitResult::code(0));
    task.expect_stderr(SIGNALLED);
}

#[test]
fn a_stranger_at_the_monitors_path_is_told_nothing() {
    let qemu = Qemu::new();
    let mut task = graceful(&qemu, EXIT_3);
    let handle = qemu.boot(&mut task);
    let socket = task.config.task_dir().join("qm.sock");
    fs::remove_file(&socket).unwrap();
    let stranger = UnixListener::bind(socket).unwrap();
    handle.kill(None, Duration::from_millis(200), &Cancel::never()).unwrap();
    assert_eq!(handle.inspect().unwrap().state, TaskState::Exited);
    stranger.set_nonblocking(true).unwrap();
    let (mut connection, _) = stranger.accept().unwrap();
    connection.set_nonblocking(true).unwrap();
    let read = connection.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(read, Ok(0) | Err(WouldBlock)), "{read:?}");
}
