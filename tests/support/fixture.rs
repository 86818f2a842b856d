//! Drives an installed Go fixture.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::wait::{DEADLINE, poll};
use super::{Call, Journal, Spec, process};

/// A stream that a fixture serves.
#[derive(Clone, Copy, Debug)]
pub enum Stream {
    /// A device's or a driver's fingerprints.
    Fingerprint,
    /// A device's stats.
    Stats,
    /// A driver's task events.
    Events,
}

impl Stream {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Fingerprint => "fingerprint",
            Self::Stats => "stats",
            Self::Events => "events",
        }
    }
}

/// A fixture in a sandbox's plugin directory. The host under test launches it.
///
/// A command goes to the newest launch that runs. One that sends on a stream first waits for that
/// stream to open. What a command changes lasts as long as that process.
#[derive(Clone, Debug)]
pub struct Fixture {
    path: PathBuf,
    state_dir: PathBuf,
}

impl Fixture {
    pub(super) fn new(path: PathBuf, state_dir: PathBuf) -> Self {
        Self { path, state_dir }
    }

    /// The executable.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The executable's file name, which is the label of its `plugin` block.
    pub fn file_name(&self) -> &str {
        self.path.file_name().unwrap().to_str().unwrap()
    }

    /// An empty `plugin` block for it.
    pub fn block(&self) -> String {
        format!("plugin {:?} {{}}\n", self.file_name())
    }

    /// Replaces the settings for later launches.
    pub fn reconfigure(&self, spec: Spec) {
        let spec =
            spec.set("state_dir", self.state_dir.to_str()).set("owner_pid", std::process::id());
        // Renamed into place, since a launch may be reading it.
        let draft = self.state_dir.join("settings");
        fs::write(&draft, spec.settings.to_string()).unwrap();
        fs::rename(draft, self.path.with_added_extension("json")).unwrap();
    }

    /// What it has seen so far.
    pub fn journal(&self) -> Journal {
        Journal::read(&self.state_dir)
    }

    /// The first value that `probe` finds in the journal. Panics, with the calls so far, if none comes.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut probe: impl FnMut(&Journal) -> Option<T>) -> T {
        if let Some(found) = poll(DEADLINE, || probe(&self.journal())) {
            return found;
        }
        let journal = self.journal();
        panic!(
            "waited {DEADLINE:?} for {what} of fixture {:?}: {} launches, running {:?}, calls {:?}",
            self.file_name(),
            journal.launches().len(),
            journal.running(),
            journal.call_names(),
        );
    }

    /// Waits for call number `count`, from 1, of `Method` or `Service/Method`, over all launches.
    #[track_caller]
    pub fn wait_for_call(&self, name: &str, count: usize) -> Call {
        self.wait_for(&format!("{name} call {count}"), |journal| {
            journal.calls(name).into_iter().nth(count - 1)
        })
    }

    /// The launches that run now.
    pub fn running(&self) -> Vec<u32> {
        self.journal().running()
    }

    /// Waits for a launch to run, and gives the newest. It may be a probe.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.wait_for("a launch", |journal| journal.running().pop())
    }

    /// Waits for a running launch that has been asked for fingerprints, and gives the newest.
    #[track_caller]
    pub fn serving_pid(&self) -> u32 {
        self.wait_for("a fingerprint stream", |journal| {
            let asked = journal.calls("Fingerprint");
            let mut running = journal.running().into_iter();
            running.rfind(|pid| asked.iter().any(|call| call.pid == *pid))
        })
    }

    /// Kills the newest launch with SIGKILL, waits until it is dead, and gives its pid.
    #[track_caller]
    pub fn kill(&self) -> u32 {
        let launch = self
            .wait_for("a launch", |journal| journal.launches().into_iter().rfind(|l| l.alive()));
        process::end(launch.pid, launch.started);
        launch.pid
    }

    /// Runs any command of `tests/fixtures/README.md` in the newest launch.
    #[track_caller]
    pub fn command(&self, command: Value) {
        self.command_in(self.pid(), command);
    }

    /// Runs a command in one launch, to its end.
    #[track_caller]
    pub fn command_in(&self, pid: u32, command: Value) {
        let exchange = || {
            let mut socket = UnixStream::connect(self.state_dir.join(format!("{pid}.sock")))?;
            socket.set_read_timeout(Some(DEADLINE))?;
            socket.write_all(command.to_string().as_bytes())?;
            let mut reply = String::new();
            socket.read_to_string(&mut reply).map(|_| reply)
        };
        match exchange() {
            // No reply comes if the command, or the host's answer to it, ended the process.
            Ok(reply) if matches!(reply.trim(), "{}" | "") => {}
            failed => panic!("fixture {:?}: {command}: {failed:?}", self.file_name()),
        }
    }

    /// Sends a fingerprint. See [`super::report`].
    #[track_caller]
    pub fn send(&self, report: impl Into<Value>) {
        self.on_stream(json!({"do": "fingerprint", "report": report.into()}));
    }

    /// Like [`Self::send`], but does not wait for a stream: the next one starts with this report.
    #[track_caller]
    pub fn set_fingerprint(&self, report: impl Into<Value>) {
        self.command(json!({"do": "fingerprint", "report": report.into(), "no_wait": true}));
    }

    /// Emits a task event, whose task id is `ALLOC/TASK`.
    #[track_caller]
    pub fn emit(&self, alloc_id: &str, task_name: &str, message: &str) {
        self.on_stream(json!({"do": "event", "event": {
            "task_id": format!("{alloc_id}/{task_name}"),
            "alloc_id": alloc_id,
            "task_name": task_name,
            "message": message,
        }}));
    }

    /// Ends a stream behind what it has sent: with this error, or cleanly.
    #[track_caller]
    pub fn end(&self, stream: Stream, error: Option<&str>) {
        self.end_after(stream, 0, error);
    }

    /// Ends a stream once it has sent `reports` more.
    #[track_caller]
    pub fn end_after(&self, stream: Stream, reports: u32, error: Option<&str>) {
        let stream = stream.name();
        self.on_stream(json!({"do": "end", "stream": stream, "after": reports, "error": error}));
    }

    /// Starts sending `reports` fingerprints as fast as the host takes them, and returns.
    ///
    /// They count up from 1 in each process: in the group's attribute `seq`, or in `driver.NAME.seq`.
    #[track_caller]
    pub fn flood(&self, reports: u64) {
        self.on_stream(json!({"do": "flood", "reports": reports}));
    }

    /// Logs an hclog line on descriptor 2.
    #[track_caller]
    pub fn log(&self, level: &str, message: &str) {
        self.command(json!({"do": "log", "level": level, "message": message}));
    }

    /// Writes a plain line to descriptor 2.
    #[track_caller]
    pub fn stderr(&self, line: &str) {
        self.command(json!({"do": "write", "to": "2", "text": line, "end": "\n"}));
    }

    /// Prints a line `times` times through Go's `os.Stdout`. Past 64 KiB, a host must drain it.
    #[track_caller]
    pub fn print(&self, line: &str, times: u32) {
        let text = format!("{line}\n");
        self.command(json!({"do": "write", "to": "os.Stdout", "text": text, "repeat": times}));
    }

    /// Makes it die of a Go panic.
    #[track_caller]
    pub fn panic(&self, message: &str) {
        self.command(json!({"do": "panic", "message": message}));
    }

    /// Makes it exit.
    #[track_caller]
    pub fn exit(&self, code: i32) {
        self.command(json!({"do": "exit", "code": code}));
    }

    /// Starts a child that holds its output open and outlives it, and gives the child's pid.
    #[track_caller]
    pub fn spawn_child(&self, own_session: bool) -> u32 {
        self.command(json!({"do": "spawn", "setsid": own_session}));
        self.journal().children().pop().expect("a child")
    }

    #[track_caller]
    fn on_stream(&self, command: Value) {
        self.command_in(self.serving_pid(), command);
    }
}
