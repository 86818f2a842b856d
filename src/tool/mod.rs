//! Finds a program of the host, and runs it to its end within limits.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, kill_process};

use crate::plugin::{Cancel, CancelPoll, ErrorKind, PluginError};
use crate::sys::files::{is_executable, on_path};
use crate::sys::isolation::{Doing, transient};
use crate::sys::process::Process;
use crate::sys::spawn::{self, Setup};

/// How many bytes from the end of a failed program's output an error quotes.
const MAX_QUOTE: usize = 1000;

/// An executable file, by its absolute path.
#[derive(Clone, Debug)]
pub(crate) struct Tool(PathBuf);

/// How to run a [`Tool`].
pub(crate) struct Call<'a> {
    /// What errors call it, such as `rkt fetch`. They leave out its arguments, which may be secret.
    pub(crate) what: &'a str,
    pub(crate) dir: &'a Path,
    pub(crate) stdin: &'a [u8],
    /// Whether standard error counts as standard output.
    pub(crate) merge_output: bool,
    /// The most that it can print on each stream. After that it is killed.
    pub(crate) max_output: usize,
    pub(crate) timeout: Duration,
    pub(crate) cancel: Cancel,
    /// Whether it has the host's environment.
    pub(crate) inherits_env: bool,
    /// Its own variables.
    pub(crate) env: &'a [(&'a str, &'a OsStr)],
    /// Its umask and its ruleset. The call sets the rest.
    pub(crate) setup: Setup<'a>,
}

impl<'a> Call<'a> {
    /// A call with no input, that should answer at once.
    pub(crate) fn new(what: &'a str) -> Self {
        let (dir, timeout) = (Path::new("/"), Duration::from_secs(60));
        Self {
            what,
            dir,
            stdin: &[],
            merge_output: false,
            max_output: 16 << 20,
            timeout,
            cancel: Cancel::never(),
            inherits_env: true,
            env: &[],
            setup: Setup::default(),
        }
    }
}

/// How a [`Tool`] has ended, and what it printed.
pub(crate) struct Output {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Tool {
    pub(crate) fn at(path: &Path) -> Self {
        Self(path.into())
    }

    /// The program `name`: a path, or a name on the host's `PATH`.
    pub(crate) fn find(name: &str) -> Result<Self, PluginError> {
        let (found, missing) = if name.contains('/') {
            (
                std::path::absolute(name).ok().filter(|file| is_executable(file)),
                "is not an executable file",
            )
        } else {
            (on_path(name), "was not found on PATH")
        };
        found.map(Self).ok_or_else(|| PluginError::other(format!("{name} {missing}")))
    }

    /// It and `args`, as a task's command line.
    pub(crate) fn argv(&self, args: impl IntoIterator<Item = String>) -> Vec<String> {
        [self.0.to_string_lossy().into_owned()].into_iter().chain(args).collect()
    }

    /// Runs it, and gives its standard output if it succeeds.
    pub(crate) fn run(
        &self,
        args: &[impl AsRef<OsStr>],
        call: &Call,
    ) -> Result<String, PluginError> {
        let Output { status, stdout, stderr } = self.output(args, call)?;
        if status.success() {
            return Ok(stdout);
        }
        let text = if call.merge_output { stdout.trim() } else { stderr.trim() };
        let last = &text[text.floor_char_boundary(text.len().saturating_sub(MAX_QUOTE))..];
        let last = last.split_whitespace().collect::<Vec<_>>().join(" ");
        let error = PluginError::other(format!("{} failed ({status}): {last}", call.what));
        Err(match transient::full_disk_in(&last) {
            Some(cause) => error.recoverable().caused_by(cause),
            None => error,
        })
    }

    /// Runs it to its end, be that a failure. It does not outlive the call.
    pub(crate) fn output(
        &self,
        args: &[impl AsRef<OsStr>],
        call: &Call,
    ) -> Result<Output, PluginError> {
        // A file, unlike a pipe, takes all the input before the program reads any.
        let mut stdin = File::from(memfd_create("tool", MemfdFlags::CLOEXEC).doing("make a file")?);
        stdin.write_all(call.stdin)?;
        stdin.rewind()?;
        let mut streams = [Stream::new()?, Stream::new()?];
        let poll = CancelPoll::new(&call.cancel)?;
        let mut command = Command::new(&self.0);
        command.args(args).current_dir(call.dir).envs(call.env.iter().copied());
        let stderr = &streams[usize::from(!call.merge_output)].writer;
        let stdio = [stdin.as_fd(), streams[0].writer.as_fd(), stderr.as_fd()].map(Some);
        let inherited = std::env::vars_os().filter(|_| call.inherits_env);
        let pid = spawn::start(command, inherited, Setup { stdio, is_tied: true, ..call.setup })
            .doing(format_args!("run {:?} in {:?}", self.0, call.dir))?;
        let ended = Process::of_child(pid.as_raw_pid().cast_unsigned()).map(|process| {
            let ended = follow(&process, &mut streams, &poll, call);
            process.kill_group();
            ended
        });
        kill_process(pid, Signal::KILL).map_err(io::Error::from)?;
        let status = spawn::wait(pid)?;
        ended??;
        let [stdout, stderr] = streams.map(|it| String::from_utf8_lossy(&it.bytes).into_owned());
        Ok(Output { status, stdout, stderr })
    }
}

/// Reads what `process` prints until it exits. Its children may hold the pipes for longer.
fn follow(
    process: &Process,
    streams: &mut [Stream; 2],
    poll: &CancelPoll,
    call: &Call,
) -> Result<(), PluginError> {
    let (Call { what, max_output, timeout, cancel, .. }, began) = (call, Instant::now());
    loop {
        let fds = streams.iter().map(|stream| stream.reader.as_fd()).chain([process.pidfd()]);
        let fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        poll.wait(fds, began.checked_add(*timeout))?;
        // Before the reads, which then find all that it wrote.
        let exited = process.has_exited();
        streams.iter_mut().try_for_each(|stream| stream.read(*max_output))?;
        if streams.iter().any(|stream| stream.bytes.len() > *max_output) {
            let message = format!("{what} printed over {max_output} bytes, and was killed");
            return Err(PluginError::other(message));
        } else if exited {
            return Ok(());
        } else if cancel.is_cancelled() {
            return Err(PluginError::new(ErrorKind::Cancelled, format!("{what} was cancelled")));
        } else if began.elapsed() >= *timeout {
            let message = format!("{what} did not end within {timeout:?}, and was killed");
            return Err(PluginError::new(ErrorKind::TimedOut, message));
        }
    }
}

/// One of a program's outputs. It is a pipe, since a script's `> /dev/stderr` would empty a file.
struct Stream {
    reader: io::PipeReader,
    /// Held, since a pipe with no writer is always ready to be read.
    writer: io::PipeWriter,
    bytes: Vec<u8>,
}

impl Stream {
    fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok(Self { reader, writer, bytes: Vec::new() })
    }

    /// Takes what has come, up to one byte over `limit`.
    fn read(&mut self, limit: usize) -> io::Result<()> {
        let room = limit + 1 - self.bytes.len();
        match (&self.reader).take(room as u64).read_to_end(&mut self.bytes) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sh(script: &str, call: Call) -> Result<String, PluginError> {
        Tool::find("sh").unwrap().run(&["-c", script], &call)
    }

    #[test]
    fn passes_input_and_gives_output() {
        let call = Call { stdin: b"in\n", ..Call::new("it") };
        assert_eq!(sh("cat; pwd; echo noise >&2", call).unwrap(), "in\n/\n");
    }

    #[test]
    fn a_script_may_open_its_streams_by_name() {
        let script = "set -e; echo a; echo b > /dev/stderr; echo c >> /dev/stdout";
        let merged = Call { merge_output: true, ..Call::new("it") };
        assert_eq!(sh(script, merged).unwrap(), "a\nb\nc\n");
    }

    #[test]
    fn a_child_that_holds_the_output_is_not_waited_for() {
        assert_eq!(sh("sleep 1000 & echo done", Call::new("it")).unwrap(), "done\n");
    }

    #[test]
    fn a_failure_quotes_the_last_words() {
        let error = sh("seq 100000 >&2; echo the cause >&2; exit 3", Call::new("it")).unwrap_err();
        let message = error.message();
        assert!(message.starts_with("it failed (exit status: 3): "), "{message}");
        assert!(message.ends_with("100000 the cause") && message.len() < 1100, "{message}");
    }

    #[test]
    fn a_full_disk_keeps_its_code() {
        let script = "echo 'write /a: no space left on device' >&2; exit 254";
        let error = sh(script, Call::new("it")).unwrap_err();
        assert_eq!(transient::code_of(&error), Some(libc::ENOSPC));
    }

    #[test]
    fn a_program_that_floods_hangs_or_is_cancelled_ends() {
        let flood = sh("yes", Call::new("it")).unwrap_err();
        assert_eq!(flood.message(), "it printed over 16777216 bytes, and was killed");
        let terse = || Call { max_output: 3, ..Call::new("it") };
        assert_eq!(sh("echo ab", terse()).unwrap(), "ab\n");
        assert!(sh("echo abc", terse()).unwrap_err().message().contains("over 3 bytes"));
        let brief = Call { timeout: Duration::from_millis(1), ..Call::new("it") };
        assert_eq!(sh("sleep 1000", brief).unwrap_err().kind(), ErrorKind::TimedOut);
        let (_, cancel) = Cancel::new();
        let cancelled = Call { cancel, ..Call::new("it") };
        assert_eq!(sh("sleep 1000", cancelled).unwrap_err().kind(), ErrorKind::Cancelled);
    }

    #[test]
    fn says_where_it_looked() {
        let why = |name| Tool::find(name).unwrap_err().to_string();
        assert_eq!(why("no-such-tool"), "no-such-tool was not found on PATH");
        assert_eq!(why("/dev/null"), "/dev/null is not an executable file");
    }
}
