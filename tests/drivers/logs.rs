//! A keeper's logs, through the messages that a host sends it. They are spelt out here because a
//! keeper must understand the hosts of other releases.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::builtin::{Builtin, parent, pid, shell};
use crate::lifecycle::{Task, eventually, wait};
use crate::support::process::{alive, children, fds, threads};

/// A task whose keeper collects its logs. Dropping it ends the keeper.
struct Kept {
    task: Task,
    pid: u32,
}

impl Kept {
    fn new(mut task: Task, max_files: u32, max_file_bytes: u64) -> Self {
        // The suite reads the FIFOs of `main` itself.
        task.config.name = "kept".into();
        fs::rename(task.config.alloc_dir.join("main"), task.config.task_dir()).unwrap();
        task.config.stdout_path.set_file_name(".kept.stdout.fifo");
        task.config.stderr_path.set_file_name(".kept.stderr.fifo");
        let mut keeper = Command::new(env!("CARGO_BIN_EXE_hostler-keeper"));
        // It closes its standard error once it listens.
        let started = keeper.arg(&task.config.alloc_dir).arg("kept").output();
        assert_eq!(String::from_utf8_lossy(&started.unwrap().stderr), "");
        let mut kept = Self { task, pid: 0 };
        let peer = rustix::net::sockopt::socket_peercred(kept.send(json!("Ping"))).unwrap();
        kept.pid = peer.pid.as_raw_pid().unsigned_abs();
        kept.ask(
            json!({"CollectLogs": {"max_files": max_files, "max_file_bytes": max_file_bytes}}),
        );
        kept
    }

    fn send(&self, request: Value) -> UnixStream {
        let path = self.task.config.alloc_dir.join(".keeper/kept/socket");
        let (mut socket, body) = (UnixStream::connect(path).unwrap(), request.to_string());
        socket.write_all(&[&(body.len() as u32).to_be_bytes(), body.as_bytes()].concat()).unwrap();
        socket
    }

    fn reply(&self, request: Value) -> Value {
        let mut reply = Vec::new();
        self.send(request).read_to_end(&mut reply).unwrap();
        serde_json::from_slice(&reply[4..]).unwrap()
    }

    fn ask(&self, request: Value) {
        assert_eq!(self.reply(request), json!({"Ok": null}));
    }

    fn file(&self, stream: &str, index: u32) -> PathBuf {
        self.task.config.shared_dir().join(format!("logs/kept.{stream}.{index}"))
    }

    fn files(&self, stream: &str) -> Vec<String> {
        (0..200).filter_map(|index| fs::read_to_string(self.file(stream, index)).ok()).collect()
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if alive(self.pid) {
            let _ = self.send(json!("End")).read(&mut [0]);
        }
    }
}

#[test]
fn one_keeper_is_the_parent_and_keeps_the_last_of_the_logs() {
    let raw = Builtin::raw_exec();
    let script = "until [ -e local/go ]; do sleep 0.1; done; seq 200000; echo end >&2";
    let mut kept = Kept::new(raw.task(shell(script)), 3, 100_000);
    let handle = kept.task.start(&raw.driver).unwrap();
    assert_eq!(parent(pid(&handle)), kept.pid);
    kept.task.go();
    wait(&handle);
    kept.ask(json!("Drain"));
    let files = kept.files("stdout");
    assert!(files.len() == 3 && files.iter().all(|file| file.len() <= 100_000));
    let (all, last): (String, _) =
        ((1..=200_000).map(|line| format!("{line}\n")).collect(), files.concat());
    assert!(last.len() > 190_000 && all.ends_with(&last));
    assert_eq!(kept.files("stderr"), ["end\n"]);
}

#[test]
fn stays_level_through_150_restarts() {
    let exec = Builtin::exec();
    let mut kept = Kept::new(exec.task(shell("echo $RUN")), 10, 1 << 20);
    let held = |pid| (fds(pid).len(), threads(pid).len(), children(pid).len());
    let before = held(kept.pid);
    for run in 0..150 {
        kept.task.config.id = format!("run-{run}");
        kept.task.config.env.insert("RUN".into(), run.to_string());
        kept.ask(json!({"CollectLogs": {"max_files": 10, "max_file_bytes": 1 << 20}}));
        let handle = kept.task.start(&exec.driver).unwrap();
        assert!(wait(&handle).is_success());
        handle.destroy(false).unwrap();
    }
    kept.ask(json!("Drain"));
    assert_eq!(held(kept.pid), before);
    assert_eq!(kept.files("stdout"), [(0..150).map(|run| format!("{run}\n")).collect::<String>()]);
}

#[test]
fn serves_any_writer_and_outlasts_a_request_that_it_does_not_know() {
    let kept = Kept::new(Builtin::raw_exec().task(shell("")), 2, 1000);
    fs::write(&kept.task.config.stdout_path, "one\n").unwrap();
    assert!(kept.reply(json!("Dance"))["Err"]["Failed"].as_str().unwrap().contains("Dance"));
    let mut lingering = fs::File::create(&kept.task.config.stdout_path).unwrap();
    kept.ask(json!("Drain"));
    lingering.write_all(b"two").unwrap();
    kept.send(json!("End")).read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(kept.files("stdout"), ["one\ntwo"]);
    eventually("the keeper's end", || !alive(kept.pid));
}
