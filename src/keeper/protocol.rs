//! What a keeper is asked, and where.
//!
//! A connection carries one request and its reply, a `Result<T, KeeperError>`. A keeper may be older
//! than its host, so what is here may be added to, and never changed.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use rustix::fs::{AtFlags, unlinkat};
use serde::{Deserialize, Serialize};

use crate::model::{ExitResult, ProcessId, Resources};
use crate::sys::files::{pinned, private_file};
use crate::sys::isolation::cgroup::Cgroup;
use crate::sys::isolation::launch::Launch;
use crate::sys::isolation::{message, transient};
use crate::sys::untrusted;

/// Rises when a start gains a setting that an older keeper would not obey.
pub(super) const VERSION: u32 = 2;

/// More than a [`RunState`] takes as JSON.
const EXIT_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Ping,
    /// The reply is its [`VERSION`]. The first release's keeper answers [`KeeperError::Failed`].
    Version,
    CollectLogs(LogLimits),
    Drain,
    End,
    /// A call about the run with that id.
    Run(String, Call),
    /// With a socket attached, for all the output. The reply is false if there is a follower
    /// already. A keeper of the first release knows neither this nor what follows.
    Follow,
    /// With a socket attached, for a datagram of [`LogErrors`] when there are more than these.
    /// The reply is those so far.
    WatchLogErrors(LogErrors),
    LogErrors,
    /// The reply is whether there is a follower.
    IsFollowed,
    /// Tells the follower why some output never reached the FIFOs.
    ReportLoss(String),
    /// With a pidfd attached. The keeper ends when that process has exited.
    EndWithHost,
}

/// How much of each of a task's two streams is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogLimits {
    pub(crate) max_files: u32,
    pub(crate) max_file_bytes: u64,
    /// No files are written. The output is only for a follower.
    #[serde(default)]
    pub(crate) disabled: bool,
}

/// The output that could not be written to a task's log files, over all its runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LogErrors {
    pub(crate) task_id: String,
    pub(crate) bytes: u64,
    /// Where the last error was, and what.
    pub(crate) cause: String,
}

impl LogErrors {
    pub(super) fn add(&mut self, bytes: usize, cause: impl std::fmt::Display) {
        self.bytes += bytes as u64;
        self.cause = cause.to_string();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub(super) const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// What the names of its log files have before their numbers.
    pub(crate) fn file_prefix(self, task: &str) -> String {
        format!("{task}.{}.", if self == Self::Stdout { "stdout" } else { "stderr" })
    }
}

/// The directory of an allocation's log files. Its tasks can write to it, and replace it.
pub(crate) fn log_dir(alloc_dir: &Path) -> PathBuf {
    alloc_dir.join("alloc/logs")
}

/// What to run, and its limits if it has a cgroup.
pub(super) type Start = (Launch, Resources);

/// What a driver asks about one run. The reply is its [`RunState`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// With the three standard streams attached. It ends any earlier run.
    ///
    /// A keeper ignores the fields that it does not know. So this is sent under a name that has
    /// the [`VERSION`], which an older keeper refuses.
    #[serde(rename = "Start2", alias = "Start")]
    Start(Box<Start>),
    State,
    /// Answered when it has ended.
    Wait,
    Signal(i32),
    /// Kills all of it.
    Kill,
    /// Kills all of it, and forgets it.
    Destroy,
    /// With the three standard streams attached, or for a terminal a socket. A second reply is
    /// the command's `ExitResult`. Hanging up kills the command.
    Exec {
        argv: Vec<String>,
        terminal: Option<(u16, u16)>,
    },
}

/// One run of a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunState {
    pub(crate) id: String,
    pub(crate) keeper: ProcessId,
    pub(crate) process: ProcessId,
    pub(crate) started_at: SystemTime,
    pub(crate) ended: Option<(SystemTime, ExitResult)>,
    /// The cgroup that has its limits. A keeper of the first release does not report it.
    #[serde(default)]
    pub(crate) cgroup: Option<Cgroup>,
    #[serde(default)]
    pub(crate) is_isolated: bool,
}

/// Why a request to a keeper failed. The names of its variants are part of the protocol.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum KeeperError {
    #[error("the task's keeper is not running")]
    NoKeeper,
    #[error("the task's keeper does not know this run of it")]
    NoSuchRun,
    /// Nothing is known of the keeper or its task. A keeper never sends this.
    #[error("the task's keeper cannot be reached: {0}")]
    #[serde(skip)]
    Unreachable(#[source] io::Error),
    #[error("{0}")]
    Failed(String),
    /// It failed for a full disk or a shortage, and may succeed later.
    #[error("{message}")]
    Transient {
        message: String,
        #[serde(with = "os_code")]
        source: io::Error,
    },
}

/// An OS error travels as its code.
mod os_code {
    use std::io;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(error: &io::Error, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_i32(error.raw_os_error().unwrap_or_default())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<io::Error, D::Error> {
        i32::deserialize(from).map(io::Error::from_raw_os_error)
    }
}

impl From<io::Error> for KeeperError {
    fn from(cause: io::Error) -> Self {
        let message = cause.to_string();
        match transient::code_of(&cause).map(io::Error::from_raw_os_error) {
            Some(source) => Self::Transient { message, source },
            None => Self::Failed(message),
        }
    }
}

/// Sends a reply. A caller that has gone needs none.
pub(super) fn send_reply<T: Serialize>(caller: &UnixStream, reply: Result<T, KeeperError>) {
    let _ = message::send(caller, &reply, &[]);
}

/// A keeper's directory: its socket, the task's FIFOs, and the end of the last run.
#[derive(Clone, Debug)]
pub(super) struct KeeperDir {
    pub(super) alloc_dir: PathBuf,
    pub(super) task: String,
}

/// The directory of an allocation that holds its keepers' files.
pub(super) const DIR_NAME: &str = ".keeper";

impl KeeperDir {
    pub(super) fn dir(&self) -> PathBuf {
        self.alloc_dir.join(DIR_NAME).join(&self.task)
    }

    pub(super) fn open(&self) -> io::Result<OwnedFd> {
        untrusted::open_dir(&self.dir())
    }

    pub(super) fn log_dir(&self) -> PathBuf {
        log_dir(&self.alloc_dir)
    }

    /// Nomad's name for the FIFO.
    pub(super) fn fifo_name(&self, stream: Stream) -> String {
        format!(".{}fifo", stream.file_prefix(&self.task))
    }

    /// Removes the FIFOs' names in `alloc/logs`.
    pub(super) fn unlink_fifos(&self) {
        if let Ok(dir) = untrusted::open_dir(&self.log_dir()) {
            for stream in Stream::BOTH {
                let _ = unlinkat(&dir, self.fifo_name(stream), AtFlags::empty());
            }
        }
    }

    /// The socket in the opened directory, by a path that fits a socket address however deep it is.
    pub(super) fn socket(dir: &impl AsRawFd) -> PathBuf {
        pinned(dir).join("socket")
    }

    /// Keeps a run's end for a host that comes back after the keeper has gone.
    pub(super) fn save(&self, state: &RunState) -> io::Result<()> {
        let (file, bytes) = (private_file(&self.dir().join("exit"))?, serde_json::to_vec(state)?);
        // In place, so that it needs no more space than was reserved.
        file.write_all_at(&bytes, 0)?;
        file.set_len(bytes.len() as u64)
    }

    /// Takes the space that [`save`](Self::save) needs, since the disk may be full by then.
    pub(super) fn reserve_exit(&self) -> io::Result<()> {
        private_file(&self.dir().join("exit"))?.write_all_at(&[b' '; EXIT_BYTES], 0)
    }

    pub(super) fn saved(&self, id: &str) -> io::Result<Option<RunState>> {
        let bytes = match fs::read(self.dir().join("exit")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        // A keeper that was killed may have written only part of it.
        Ok(serde_json::from_slice(&bytes).ok().filter(|state: &RunState| state.id == id))
    }

    pub(super) fn forget(&self, id: &str) {
        if let Ok(Some(_)) = self.saved(id) {
            let _ = fs::remove_file(self.dir().join("exit"));
        }
    }

    /// Removes it. `.keeper` stays, since another task's keeper may be starting there.
    pub(super) fn remove(&self) {
        let dir = self.dir();
        let [stdout, stderr] = Stream::BOTH.map(|stream| self.fifo_name(stream));
        for file in ["socket", "exit", &stdout, &stderr] {
            let _ = fs::remove_file(dir.join(file));
        }
        let _ = fs::remove_dir(dir);
    }

    /// Refuses a task name that is not a single path component.
    pub(super) fn check(&self) -> io::Result<()> {
        if Path::new(&self.task).file_name().is_some_and(|name| *name == *self.task) {
            return Ok(());
        }
        let message =
            format!("{:?} cannot name a task: use a name that a file could have", self.task);
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_is_refused_by_an_older_keeper_and_taken_from_an_older_driver() {
        let sent = serde_json::to_value(Call::Start(Box::default())).unwrap();
        let (name, start) = sent.as_object().unwrap().iter().next().unwrap();
        assert_eq!(*name, format!("Start{VERSION}"));
        let launch =
            serde_json::json!({"argv": ["a"], "env": {}, "dir": "/", "prefer_local": true});
        serde_json::from_value::<Call>(serde_json::json!({"Start": [launch, start[1]]})).unwrap();
    }
}
