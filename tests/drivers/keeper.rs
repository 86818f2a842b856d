//! What becomes of a task when its keeper, or its host, is not what it was.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use hostler::model::ExitResult;
use hostler::plugin::{Cancel, ErrorKind};
use rustix::process::Signal;

use crate::builtin::{Builtin, parent, pid, shell};
use crate::lifecycle::{eventually, wait};
use crate::support::process::{alive, signal, threads};

const SLEEPER: &str = "echo ready; exec sleep 600";

#[test]
fn is_one_thread_out_of_the_tasks_reach_and_ends_with_the_run() {
    let raw = Builtin::raw_exec();
    let mut task = raw.task(shell(SLEEPER));
    let handle = raw.ready(&mut task);
    let keeper = parent(pid(&handle));
    assert_eq!(threads(keeper), ["hostler-keeper"]);
    let home = task.config.alloc_dir.join(".keeper/main");
    assert_eq!(fs::metadata(&home).unwrap().permissions().mode() & 0o777, 0o700);
    handle.destroy(true).unwrap();
    eventually("the keeper's end", || !alive(keeper));
    assert!(!home.exists());
}

#[test]
fn works_in_a_directory_too_deep_for_a_socket() {
    let raw = Builtin::raw_exec();
    let mut task = raw.task(shell("echo deep"));
    task.config.alloc_dir.push("d".repeat(200));
    fs::create_dir_all(task.config.task_dir()).unwrap();
    assert_eq!(raw.output(&mut task), "deep\n");
    task.config.name = "../up".into();
    assert!(raw.refusal(&mut task).contains("cannot name a task"));
}

#[test]
fn a_task_that_loses_its_keeper_is_ended_and_reported_lost() {
    for driver in [Builtin::raw_exec(), Builtin::exec()] {
        let mut task = driver.task(shell("sleep 600 & echo ready; wait"));
        let handle = driver.ready(&mut task);
        let first = pid(&handle);
        signal(parent(first), Signal::KILL);
        eventually("the first process's end", || !alive(first));
        assert_eq!(handle.wait(&Cancel::never()).unwrap_err().kind(), ErrorKind::TaskNotFound);
        task.expect_closed();
        assert_eq!(
            driver.driver.open(&handle.stored()).err().unwrap().kind(),
            ErrorKind::TaskNotFound
        );
        driver.driver.abandon(&handle.stored()).unwrap();
    }
}

#[test]
fn an_exit_outlives_the_keeper() {
    let raw = Builtin::raw_exec();
    let mut task = raw.task(shell(SLEEPER));
    let handle = raw.ready(&mut task);
    let keeper = parent(pid(&handle));
    signal(keeper, Signal::TERM);
    eventually("the keeper's end", || !alive(keeper));
    assert_eq!(wait(&raw.driver.open(&handle.stored()).unwrap()), ExitResult::signalled(15));
    handle.destroy(false).unwrap();
    assert!(!task.config.alloc_dir.join(".keeper/main").exists());
}

#[test]
fn a_stranger_with_the_pid_or_the_socket_is_left_alone() {
    let raw = Builtin::raw_exec();
    let (mut task, mut other) = (raw.task(shell(SLEEPER)), raw.task(shell(SLEEPER)));
    let (handle, stranger) = (raw.ready(&mut task), raw.ready(&mut other));
    let mut stored = handle.stored();
    handle.destroy(true).unwrap();

    let mut state: serde_json::Value = stored.decode().unwrap();
    state["process"]["pid"] = pid(&stranger).into();
    state["process"]["start_time"] = 1.into();
    state["keeper"]["pid"] = std::process::id().into();
    stored.driver_state = rmp_serde::to_vec_named(&state).unwrap();
    let home = task.config.alloc_dir.join(".keeper/main");
    fs::create_dir(&home).unwrap();
    let listener = UnixListener::bind(home.join("socket")).unwrap();

    assert_eq!(raw.driver.open(&stored).err().unwrap().kind(), ErrorKind::TaskNotFound);
    raw.driver.abandon(&stored).unwrap();
    assert_eq!(std::io::read_to_string(listener.accept().unwrap().0).unwrap(), "");
    stranger.kill(Some("SIGTERM"), Duration::from_secs(60), &Cancel::never()).unwrap();
    assert_eq!(wait(&stranger), ExitResult::signalled(15));
}

#[test]
fn a_run_that_its_host_never_stored_gives_way_to_the_next() {
    let raw = Builtin::raw_exec();
    let mut task = raw.task(shell(SLEEPER));
    let first = raw.ready(&mut task);
    let first_pid = pid(&first);
    assert!(raw.refusal(&mut task).contains("started already"));
    task.config.id.push('2');
    let second = task.start(&raw.driver).unwrap();
    assert!(!alive(first_pid));
    first.destroy(true).unwrap();
    assert!(alive(pid(&second)));
}

#[test]
fn ends_with_its_task_when_its_directory_is_removed() {
    let raw = Builtin::raw_exec();
    let mut task = raw.task(shell(SLEEPER));
    let pid = pid(&raw.ready(&mut task));
    let keeper = parent(pid);
    fs::remove_dir_all(&task.config.alloc_dir).unwrap();
    eventually("the end of both", || !alive(keeper) && !alive(pid));
}
