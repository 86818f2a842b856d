//! Finds a program of the host, and runs it to its end within limits.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::sys::exec::without_shell;
use crate::sys::files::{is_executable, on_path};
use crate::sys::process::Process;
use crate::sys::spawn::{detach, tie_to_this_thread};
use crate::sys::task::Doing;

/// The most that a program can print on each stream. After that its writes fail.
const MAX_OUTPUT: u64 = 16 << 20;
/// How much of a failed program's last words an error quotes.
const MAX_QUOTE: usize = 1000;
const CANCEL_PERIOD: Duration = Duration::from_millis(50);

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
    pub(crate) timeout: Duration,
    pub(crate) cancel: Cancel,
}

impl<'a> Call<'a> {
    /// A call with no input, that should answer at once.
    pub(crate) fn new(what: &'a str) -> Self {
        let (dir, timeout) = (Path::new("/"), Duration::from_secs(60));
        Self { what, dir, stdin: &[], merge_output: false, timeout, cancel: Cancel::never() }
    }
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

    /// Runs it, and gives its standard output if it succeeds. It does not outlive the call.
    pub(crate) fn run(
        &self,
        args: &[impl AsRef<OsStr>],
        call: &Call,
    ) -> Result<String, PluginError> {
        let Call { what, timeout, cancel, .. } = call;
        let (mut stdin, stdout) = (memory_file()?, sink()?);
        let stderr = if call.merge_output { stdout.try_clone()? } else { sink()? };
        stdin.write_all(call.stdin)?;
        stdin.rewind()?;
        let mut command = Command::new(&self.0);
        command.args(args).current_dir(call.dir).stdin(Stdio::from(stdin));
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let spawned =
            without_shell(tie_to_this_thread(detach(&mut command))).and_then(Command::spawn);
        let mut child = spawned.doing(format_args!("run {:?} in {:?}", self.0, call.dir))?;
        let began = Instant::now();
        let ended = Process::of_child(child.id()).map(|process| {
            while !process.wait(CANCEL_PERIOD)
                && !cancel.is_cancelled()
                && began.elapsed() < *timeout
            {}
            let ended = process.has_exited();
            process.kill_group();
            ended
        });
        child.kill()?;
        let status = child.wait()?;
        match ended? {
            true if status.success() => Ok(printed(stdout)?),
            true => {
                let text = printed(stderr)?;
                let text = text.trim();
                let last = &text[text.floor_char_boundary(text.len().saturating_sub(MAX_QUOTE))..];
                let last = last.split_whitespace().collect::<Vec<_>>().join(" ");
                Err(PluginError::other(format!("{what} failed ({status}): {last}")))
            }
            false if cancel.is_cancelled() => {
                Err(PluginError::new(ErrorKind::Cancelled, format!("{what} was cancelled")))
            }
            false => {
                let message = format!("{what} did not end within {timeout:?}, and was killed");
                Err(PluginError::new(ErrorKind::TimedOut, message))
            }
        }
    }
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create("tool", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

/// Takes output with no thread to read it. It is sparse, so it costs only what is written.
fn sink() -> io::Result<File> {
    let file = memory_file()?;
    file.set_len(MAX_OUTPUT)?;
    fcntl_add_seals(&file, SealFlags::GROW | SealFlags::SHRINK)?;
    Ok(file)
}

/// The child shared the file's offset, which therefore says how much it wrote.
fn printed(mut sink: File) -> io::Result<String> {
    let mut bytes = vec![0; sink.stream_position()?.min(MAX_OUTPUT) as usize];
    sink.read_exact_at(&mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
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
    fn a_failure_quotes_the_last_words() {
        let error = sh("seq 100000 >&2; echo the cause >&2; exit 3", Call::new("it")).unwrap_err();
        let message = error.message();
        assert!(message.starts_with("it failed (exit status: 3): "), "{message}");
        assert!(message.ends_with("100000 the cause") && message.len() < 1100, "{message}");
    }

    #[test]
    fn a_program_that_floods_hangs_or_is_cancelled_ends() {
        assert!(sh("yes", Call::new("it")).unwrap_err().message().starts_with("it failed"));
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
