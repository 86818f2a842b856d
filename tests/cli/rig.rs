//! Runs the binary in a sandbox.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::support::process::{self, Signal};
use crate::support::{Sandbox, Spec, wait_for};

pub const HOSTLER: &str = env!("CARGO_BIN_EXE_hostler");
pub const EXAMPLE: &str = env!("CARGO_BIN_EXE_example-fs-device");
pub const NO_BUILTINS: &str =
    r#"client { options { "driver.denylist" = "docker,exec,java,qemu,raw_exec,rkt" } }"#;
const NOBODY: u32 = 65534;

/// A sandbox whose `agent.hcl` names its directories and turns the built-in drivers off.
pub struct Rig {
    sandbox: Sandbox,
    runs: AtomicU32,
}

impl std::ops::Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Rig {
    pub fn new() -> Self {
        let rig = Self { sandbox: Sandbox::new(), runs: AtomicU32::new(0) };
        rig.dir("tmp");
        rig.configure("");
        rig
    }

    /// Writes `agent.hcl`, with `body` from its first line.
    pub fn configure(&self, body: &str) -> PathBuf {
        self.config(&format!("{body}\ndata_dir = {:?}\n{NO_BUILTINS}", self.data_dir()))
    }

    /// Runs the example device in-process, on these files.
    pub fn example(&self, files: &[&str]) {
        self.dir("files");
        files.iter().for_each(|name| drop(self.write(&format!("files/{name}"), "12345")));
        self.configure(
            r#"plugin "example-fs-device" { config { dir = "files", list_period = "20ms" } }"#,
        );
    }

    /// Any program, with an environment that leads nowhere but into the sandbox.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(self.root())
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("HOME", self.path("home"))
            .env("TMPDIR", self.path("tmp"))
            .env("DOCKER_HOST", format!("unix://{}", self.path("no-docker.sock").display()))
            .stdin(Stdio::null());
        command
    }

    /// `hostler --config agent.hcl ARGS`, where `args` is split at spaces.
    pub fn command(&self, args: &str) -> Command {
        let mut command = self.program(HOSTLER);
        command.args(["--config", "agent.hcl"]).args(args.split_whitespace());
        command
    }

    /// `hostler ARGS` as a user who is not root.
    pub fn as_nobody(&self, args: &str) -> Command {
        // The build directory, and that of a prebuilt gRPC, may be closed to others.
        let copy = self.path("hostler");
        if !copy.exists() {
            process::run(Command::new("install").args(["-m755", HOSTLER]).arg(&copy));
            let linked = process::run(Command::new("ldd").arg(HOSTLER));
            let libraries =
                linked.lines().filter_map(|line| line.split_once("=> ")?.1.rsplit_once(" ("));
            let own = libraries
                .map(|(path, _)| path)
                .filter(|path| !path.starts_with("/lib") && !path.starts_with("/usr/"));
            for library in own.map(Path::new) {
                fs::copy(library, self.dir("lib").join(library.file_name().unwrap())).unwrap();
            }
            for dir in ["home", "tmp"] {
                std::os::unix::fs::chown(self.dir(dir), Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        let mut command = self.program(copy);
        command
            .uid(NOBODY)
            .gid(NOBODY)
            .env("LD_LIBRARY_PATH", self.path("lib"))
            .args(args.split_whitespace());
        command
    }

    pub fn start(&self, command: &mut Command) -> Running {
        self.start_with_stderr(command, None)
    }

    /// With `None`, it is a file that [`Running`] reads.
    pub fn start_with_stderr(&self, command: &mut Command, other: Option<Stdio>) -> Running {
        let number = self.runs.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["out", "err"].map(|end| self.path(&format!("{number}.{end}")));
        let [out, err] = [&stdout, &stderr].map(|path| Stdio::from(File::create(path).unwrap()));
        command.stdout(out).stderr(other.unwrap_or(err));
        Running { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn spawn(&self, args: &str) -> Running {
        self.start(&mut self.command(args))
    }

    #[track_caller]
    pub fn run(&self, args: &str) -> Ran {
        self.spawn(args).wait()
    }

    /// Starts an agent, and waits until it is ready.
    #[track_caller]
    pub fn agent(&self) -> Running {
        self.spawn("agent").ready()
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.run("status --json").exits(0).json()
    }

    #[track_caller]
    pub fn wait_for_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || Some(self.status()).filter(&holds))
    }

    /// What commands have left in their temporary directory.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path("tmp")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

/// A command that runs. Dropping it kills the command.
pub struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(process::signal(self.pid(), signal));
    }

    /// Waits until stdout and stderr have had `text` that many times.
    #[track_caller]
    pub fn wait_for_text(&self, text: &str, times: usize) {
        wait_for(&format!("{text:?}"), || {
            let alive = process::alive(self.pid());
            let found = (self.stdout() + &self.stderr()).matches(text).count() >= times;
            assert!(found || alive, "it ended before {text:?}");
            found.then_some(())
        });
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        self.wait_for_text("the agent is ready", 1);
        self
    }

    /// The whole lines of stdout so far, each as JSON.
    pub fn json_lines(&self) -> Vec<Value> {
        let stdout = self.stdout();
        let whole = stdout.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        let status = wait_for("the command's end", || self.child.try_wait().unwrap());
        Ran { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    #[track_caller]
    pub fn end(self, signal: Signal) -> Ran {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- stdout\n{}--- stderr\n{}", self.stdout(), self.stderr());
        }
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn dies_by(self, signal: Signal) -> Self {
        assert_eq!(self.status.signal(), Some(signal.as_raw()), "{self:?}");
        self
    }

    /// Asserts that stderr has each of `parts`.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(self.stderr.contains(part), "no {part:?} in:\n{}", self.stderr);
        }
        self
    }

    /// Asserts that stdout has a line that starts with these words, however they are spaced.
    #[track_caller]
    pub fn has_row(self, words: &str) -> Self {
        let spaced = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + " ";
        let found = self.stdout.lines().any(|line| spaced(line).starts_with(&spaced(words)));
        assert!(found, "no row {words:?} in:\n{}", self.stdout);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A plugin's entry in a node's or a catalog's `Plugins`, or null.
pub fn plugin<'a>(json: &'a Value, name: &str) -> &'a Value {
    let mut plugins = json["Plugins"].as_array().unwrap().iter();
    plugins.find(|plugin| plugin["Name"] == name).unwrap_or(&Value::Null)
}

/// The ids of a node's devices.
pub fn device_ids(node: &Value) -> Vec<&str> {
    let groups = node["NodeResources"]["Devices"].as_array().unwrap().iter();
    let devices = groups.flat_map(|group| group["Instances"].as_array().unwrap());
    devices.map(|device| device["ID"].as_str().unwrap()).collect()
}

/// Gives a fixture the fields `count`, which is a number, and `period`, which has a default.
pub fn with_schema(spec: Spec, count_is_required: bool) -> Spec {
    spec.schema(json!({"object": {
        "count": {"attr": {"type": "number", "required": count_is_required}},
        "period": {"default": {
            "primary": {"attr": {"name": "period", "type": "string"}},
            "default": {"literal": "\"5s\""},
        }},
    }}))
}
