//! The host's and the drivers' end of a keeper.

use std::env;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::FlockOperation;
use serde::de::DeserializeOwned;

use super::executable::Executable;
use super::follower::OutputReceiver;
use super::protocol::{
    Call, KeeperDir, KeeperError, LogErrors, LogLimits, Request, RunState, Stream, VERSION,
};
use crate::model::ProcessId;
use crate::sys::isolation::{Doing, message, transient};
use crate::sys::process::Process;
use crate::sys::spawn;

/// Far longer than any call takes on a loaded machine.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Where one task's keeper listens. It holds no descriptor, and dropping it ends nothing.
#[derive(Clone, Debug)]
pub(crate) struct Keeper {
    keeper_dir: KeeperDir,
    process: Option<ProcessId>,
}

impl Keeper {
    /// The names of the tasks in `alloc_dir` that have a keeper, or had one that was killed.
    pub(crate) fn tasks_in(alloc_dir: &Path) -> io::Result<Vec<String>> {
        let entries = match std::fs::read_dir(alloc_dir.join(super::protocol::DIR_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?,
        };
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    /// The keeper of that task, whether or not it runs.
    pub(crate) fn of(alloc_dir: &Path, task: &str) -> Self {
        Self {
            keeper_dir: KeeperDir { alloc_dir: alloc_dir.into(), task: task.into() },
            process: None,
        }
    }

    /// Connects only to `process`, and not to another process that listens on its socket.
    pub(crate) fn only(self, process: ProcessId) -> Self {
        Self { process: Some(process), ..self }
    }

    /// Starts it, unless it runs. `named` is for [`Executable::find`].
    pub(crate) fn ensure(&self, named: Option<&Path>) -> io::Result<()> {
        self.keeper_dir.check()?;
        let (deadline, mut pause) = (Instant::now() + CALL_TIMEOUT, Duration::ZERO);
        loop {
            match self.request(&Request::Ping) {
                Err(KeeperError::NoKeeper) if Instant::now() < deadline => {}
                other => return other.map_err(io::Error::other),
            }
            // A second round means that another keeper was just starting or ending.
            std::thread::sleep(std::mem::replace(&mut pause, Duration::from_millis(20)));
            self.spawn(&Executable::find(named)?)?;
        }
    }

    /// Ends a keeper that an earlier release has left running. Call it only between two runs.
    pub(crate) fn end_if_older(&self) -> io::Result<()> {
        match self.send(&Request::Version, &[]).and_then(|connection| Self::reply(&connection)) {
            Ok(VERSION..) | Err(KeeperError::NoKeeper) => Ok(()),
            Ok(_) | Err(KeeperError::Failed(_)) => self.end(),
            Err(other) => Err(io::Error::other(other)),
        }
    }

    fn spawn(&self, executable: &Executable) -> io::Result<()> {
        let mut command = executable.command();
        command.arg(std::path::absolute(&self.keeper_dir.alloc_dir)?).arg(&self.keeper_dir.task);
        let inherited = env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH");
        // The keeper forks, so the host need not reap it. It closes its output once it listens. If it
        // fails, it prints the reason to stderr, and the code of a transient error to stdout.
        let output = spawn::output(command, inherited).doing(format_args!("run {executable}"))?;
        if output.status.success() && output.stderr.is_empty() {
            return Ok(());
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let why = if stderr.is_empty() { output.status.to_string() } else { stderr.trim().into() };
        let code = String::from_utf8_lossy(&output.stdout).trim().parse().ok();
        Err(transient::with_code(format!("{executable} did not start: {why}"), code))
    }

    /// Makes the keeper create the FIFOs of [`fifo_paths`](Self::fifo_paths) and copy them into
    /// `alloc/logs/TASK.stdout.N` and `TASK.stderr.N`, going on from the highest `N`. Writers may
    /// come and go. A second call changes the limits.
    pub(crate) fn collect_logs(&self, limits: LogLimits) -> io::Result<()> {
        self.request(&Request::CollectLogs(limits)).map_err(io::Error::other)
    }

    /// Makes the keeper kill the task and exit when this process has exited.
    pub(crate) fn end_with_this_process(&self) -> io::Result<()> {
        let this = Process::of_child(std::process::id())?;
        let connection = self.send(&Request::EndWithHost, &[this.pidfd()]);
        connection.and_then(|it| Self::reply(&it)).map_err(io::Error::other)
    }

    /// The FIFOs for the task's stdout and stderr.
    pub(crate) fn fifo_paths(&self) -> [PathBuf; 2] {
        Stream::BOTH.map(|stream| self.keeper_dir.dir().join(self.keeper_dir.fifo_name(stream)))
    }

    /// Subscribes to all output from now on. `None` if the keeper has a follower already.
    pub(crate) fn follow(&self) -> io::Result<Option<OutputReceiver>> {
        let (receiver, theirs) = OutputReceiver::pair()?;
        let connection = self.send(&Request::Follow, &[theirs.as_fd()]);
        let is_new: bool = connection.and_then(|it| Self::reply(&it)).map_err(io::Error::other)?;
        Ok(is_new.then_some(receiver))
    }

    /// Whether a host has subscribed with [`follow`](Self::follow).
    #[cfg(feature = "docker")]
    pub(crate) fn is_followed(&self) -> io::Result<bool> {
        match self.send(&Request::IsFollowed, &[]).and_then(|connection| Self::reply(&connection)) {
            Err(KeeperError::NoKeeper | KeeperError::Failed(_)) => Ok(false),
            other => other.map_err(io::Error::other),
        }
    }

    /// Tells a follower, if there is one, why some output never reached the FIFOs.
    #[cfg(feature = "docker")]
    pub(crate) fn report_loss(&self, why: &str) {
        let _ = self.request(&Request::ReportLoss(why.into()));
    }

    /// As [`log_errors`](Self::log_errors), and has it send later counts to `socket`. It counts on
    /// from `known`, which an earlier keeper may have counted.
    pub(crate) fn watch_log_errors(
        &self,
        known: LogErrors,
        socket: BorrowedFd,
    ) -> io::Result<Option<LogErrors>> {
        self.ask_for_log_errors(&Request::WatchLogErrors(known), &[socket])
    }

    /// What it could not write to the log files. `None` if it does not run, or is of the first
    /// release, which does not count that.
    pub(crate) fn log_errors(&self) -> io::Result<Option<LogErrors>> {
        self.ask_for_log_errors(&Request::LogErrors, &[])
    }

    fn ask_for_log_errors(
        &self,
        request: &Request,
        fds: &[BorrowedFd],
    ) -> io::Result<Option<LogErrors>> {
        match self.send(request, fds).and_then(|connection| Self::reply(&connection)) {
            Err(KeeperError::NoKeeper | KeeperError::Failed(_)) => Ok(None),
            other => other.map(Some).map_err(io::Error::other),
        }
    }

    /// Returns when the FIFOs have no writer and all that was in them is in the files, or after
    /// two seconds. A keeper that does not run is no error.
    pub(crate) fn drain(&self) -> io::Result<()> {
        match self.request(&Request::Drain) {
            Err(KeeperError::NoKeeper) => Ok(()),
            other => other.map_err(io::Error::other),
        }
    }

    /// Kills the keeper's children, drains, removes the FIFOs and its own directory, and
    /// returns when it has exited, or has only a follower left to serve. A keeper that does not
    /// run is no error.
    pub(crate) fn end(&self) -> io::Result<()> {
        self.keeper_dir.check()?;
        match self.send(&Request::End, &[]) {
            // Its exit closes the connection.
            Ok(mut connection) => {
                connection.read_to_end(&mut Vec::new()).map(drop).or_else(ignore_hang_up)?
            }
            Err(KeeperError::NoKeeper) => {}
            Err(other) => return Err(io::Error::other(other)),
        }
        self.remove_unused_dir();
        self.keeper_dir.unlink_fifos();
        Ok(())
    }

    /// Makes a call about the run `id`, and leaves the answers to [`reply`](Self::reply).
    pub(crate) fn begin(
        &self,
        id: &str,
        call: Call,
        fds: &[BorrowedFd],
    ) -> Result<UnixStream, KeeperError> {
        self.send(&Request::Run(id.into(), call), fds)
    }

    /// Reads one answer.
    pub(crate) fn reply<T: DeserializeOwned>(connection: &UnixStream) -> Result<T, KeeperError> {
        message::receive(connection).map_err(connection_error)?.0
    }

    /// The state of the run `id`, if it ended while it had a keeper.
    pub(crate) fn saved(&self, id: &str) -> io::Result<Option<RunState>> {
        self.keeper_dir.saved(id)
    }

    /// The state of the run `id`, from the keeper or from what it left. `None` if neither knows it.
    pub(crate) fn find(&self, id: &str) -> io::Result<Option<RunState>> {
        self.keeper_dir.check()?;
        // The keeper answers in order, so it has by then handled any start that an earlier host sent.
        match self.begin(id, Call::State, &[]).and_then(|connection| Self::reply(&connection)) {
            Ok(state) => return Ok(Some(state)),
            Err(KeeperError::NoSuchRun) => {}
            Err(KeeperError::NoKeeper) if !self.holds_lock()? => {}
            Err(KeeperError::NoKeeper) => {
                return Err(io::Error::other("it runs, and does not answer"));
            }
            Err(other) => return Err(io::Error::other(other)),
        }
        self.saved(id)
    }

    /// A keeper locks its directory for as long as it may have a run.
    fn holds_lock(&self) -> io::Result<bool> {
        let dir = match self.keeper_dir.open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            opened => opened?,
        };
        match rustix::fs::flock(&dir, FlockOperation::NonBlockingLockShared) {
            Err(rustix::io::Errno::WOULDBLOCK) => Ok(true),
            locked => Ok(locked.map(|()| false)?),
        }
    }

    /// Removes what a keeper that has died left of the run `id`.
    pub(crate) fn forget(&self, id: &str) {
        self.keeper_dir.forget(id);
        self.remove_unused_dir();
    }

    /// Removes the directory, unless a keeper holds it.
    fn remove_unused_dir(&self) {
        if let Ok(dir) = self.keeper_dir.open()
            && rustix::fs::flock(&dir, FlockOperation::NonBlockingLockExclusive).is_ok()
        {
            self.keeper_dir.remove();
        }
    }

    fn request(&self, request: &Request) -> Result<(), KeeperError> {
        Self::reply(&self.send(request, &[])?)
    }

    fn send(&self, request: &Request, fds: &[BorrowedFd]) -> Result<UnixStream, KeeperError> {
        let connection = self.connect().map_err(connection_error)?;
        message::send(&connection, request, fds).map_err(connection_error)?;
        Ok(connection)
    }

    fn connect(&self) -> io::Result<UnixStream> {
        let dir = self.keeper_dir.open()?;
        let connection = UnixStream::connect(KeeperDir::socket(&dir))?;
        let peer = rustix::net::sockopt::socket_peercred(&connection)?;
        if let Some(id) = &self.process
            && (id.pid != peer.pid.as_raw_pid().unsigned_abs() || Process::find(id)?.is_none())
        {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        if peer.uid != rustix::process::geteuid() {
            return Err(io::Error::other(format!(
                "another user listens in {:?}",
                self.keeper_dir.dir()
            )));
        }
        connection.set_read_timeout(Some(CALL_TIMEOUT))?;
        connection.set_write_timeout(Some(CALL_TIMEOUT))?;
        Ok(connection)
    }
}

fn ignore_hang_up(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::ConnectionReset { Ok(()) } else { Err(error) }
}

/// Distinguishes a keeper that is gone from a transient error, such as a lack of descriptors.
fn connection_error(cause: io::Error) -> KeeperError {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    match cause.kind() {
        NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof => {
            KeeperError::NoKeeper
        }
        _ => KeeperError::Unreachable(cause),
    }
}
