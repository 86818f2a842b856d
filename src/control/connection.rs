//! Lines of JSON over a socket, each bounded in size and time.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::socket;
use crate::sys::thread::lock;

/// Bytes in a line to the agent: room for the largest job file, escaped.
pub(super) const MAX_REQUEST: usize = 16 << 20;
/// Bytes in a line from the agent.
const MAX_REPLY: usize = 1 << 30;
/// The default time for one line to be sent or received.
const LINE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client waits for a host that has the lock to open its socket.
const START_WAIT: Duration = Duration::from_secs(10);

/// Why an exchange with the agent failed.
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error(
        "no agent runs in {0:?}: start `hostler agent`, or give the --data-dir or --config of the one that runs"
    )]
    NoAgent(PathBuf),
    #[error(
        "process {pid} has {data_dir:?} and serves no control socket: it is no agent, or is still starting"
    )]
    NotServing { data_dir: PathBuf, pid: u32 },
    #[error("the agent in {0:?} answers only its owner: run this as that user")]
    NotOwner(PathBuf),
    #[error("the control socket {path:?} cannot be used: {source}")]
    Socket { path: PathBuf, source: io::Error },
    /// What the other side gave as its reason. Returned by a handler, it goes to the client as it is.
    #[error("{0}")]
    Refused(String),
    #[error("the agent has closed the connection")]
    Closed,
    #[error("the other end of the control socket has not responded in time")]
    TimedOut,
    #[error("a message is over the limit of {0} bytes")]
    TooLong(usize),
    #[error("a message cannot be read ({0}): use the same version of hostler as the agent")]
    Malformed(#[from] serde_json::Error),
    #[error("the control socket has failed: {0}")]
    Io(#[source] io::Error),
}

impl From<io::Error> for ControlError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::TimedOut,
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct ErrorReply {
    error: String,
}

/// The socket, which a connection's handles and the server share.
pub(crate) struct Shared {
    stream: UnixStream,
    /// Keeps the lines of two threads apart.
    sending: Mutex<()>,
}

impl Shared {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self { stream, sending: Mutex::new(()) }
    }

    pub(super) fn close(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

struct Reader(Arc<Shared>);

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0.stream).read(buffer)
    }
}

/// One end of a connection.
pub struct Connection {
    shared: Arc<Shared>,
    reader: BufReader<Reader>,
    /// What has come of the next line. It outlasts a timeout.
    line: Vec<u8>,
    limit: usize,
    /// The time for one line to arrive, or no limit. The default is 30 s.
    pub receive_timeout: Option<Duration>,
    /// The time for the other side to take one line, or no limit. The default is 30 s.
    pub send_timeout: Option<Duration>,
}

impl Connection {
    pub(super) fn new(stream: UnixStream, limit: usize) -> Self {
        Self::on(Arc::new(Shared::new(stream)), limit)
    }

    pub(super) fn on(shared: Arc<Shared>, limit: usize) -> Self {
        Self {
            reader: BufReader::new(Reader(shared.clone())),
            shared,
            line: Vec::new(),
            limit,
            receive_timeout: Some(LINE_TIMEOUT),
            send_timeout: Some(LINE_TIMEOUT),
        }
    }

    /// Connects to the agent of `data_dir`, and sends `request`, which is a [`Request`](super::Request).
    pub fn open(data_dir: &Path, request: &impl Serialize) -> Result<Self, ControlError> {
        let connection = Self::new(connect(data_dir)?, MAX_REPLY);
        match connection.send(request) {
            // An agent that hangs up early has said why, and `receive` gives that.
            Ok(()) | Err(ControlError::Closed) => Ok(connection),
            Err(error) => Err(error),
        }
    }

    /// A second handle, on which another thread can send while this one receives.
    pub fn sender(&self) -> Self {
        Self { send_timeout: self.send_timeout, ..Self::on(self.shared.clone(), self.limit) }
    }

    /// Sends one line. After an error the connection is of no more use.
    pub fn send(&self, message: &impl Serialize) -> Result<(), ControlError> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let _turn = lock(&self.shared.sending);
        // A part of the line may be out, and the next line would be read as the rest of it.
        self.write(&line).inspect_err(|_| _ = self.shared.stream.shutdown(Shutdown::Write))
    }

    fn write(&self, mut rest: &[u8]) -> Result<(), ControlError> {
        let (mut stream, start) = (&self.shared.stream, Instant::now());
        while !rest.is_empty() {
            stream.set_write_timeout(time_left(self.send_timeout, start)?)?;
            match stream.write(rest) {
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Makes the other side's `receive` give [`ControlError::Refused`].
    pub(super) fn refuse(&self, why: &dyn std::fmt::Display) {
        let _ = self.send(&ErrorReply { error: why.to_string() });
    }

    /// The next line. It may be called again after [`ControlError::TimedOut`].
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, ControlError> {
        let start = Instant::now();
        while !self.line.ends_with(b"\n") {
            self.shared.stream.set_read_timeout(time_left(self.receive_timeout, start)?)?;
            let come = match self.reader.fill_buf() {
                Ok([]) => return Err(ControlError::Closed),
                Ok(come) => come,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error.into()),
            };
            let taken = come.iter().position(|&byte| byte == b'\n').map_or(come.len(), |at| at + 1);
            if self.line.len() + taken > self.limit {
                return Err(ControlError::TooLong(self.limit));
            }
            self.line.extend_from_slice(&come[..taken]);
            self.reader.consume(taken);
        }
        let line = std::mem::take(&mut self.line);
        match serde_json::from_slice::<ErrorReply>(&line) {
            Ok(reply) if line.starts_with(b"{") => Err(ControlError::Refused(reply.error)),
            _ => Ok(serde_json::from_slice(&line)?),
        }
    }

    /// Whether the other side has gone, or the agent is ending. It does not block.
    pub fn is_closed(&self) -> bool {
        let mut socket = [PollFd::new(&self.shared.stream, PollFlags::empty())];
        poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Ends the connection for every handle, and wakes a thread that is blocked on it.
    pub fn close(&self) {
        self.shared.close();
    }
}

fn time_left(limit: Option<Duration>, start: Instant) -> Result<Option<Duration>, ControlError> {
    match limit.map(|limit| limit.saturating_sub(start.elapsed())) {
        Some(Duration::ZERO) => Err(ControlError::TimedOut),
        left => Ok(left),
    }
}

fn connect(data_dir: &Path) -> Result<UnixStream, ControlError> {
    let start = Instant::now();
    loop {
        let source = match socket::at(data_dir, |path| UnixStream::connect(path)) {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        let data_dir = data_dir.to_owned();
        return Err(match source.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => match socket::holder(&data_dir) {
                Some(_) if start.elapsed() < START_WAIT => {
                    std::thread::sleep(Duration::from_millis(20));
                    continue;
                }
                Some(pid) => ControlError::NotServing { data_dir, pid },
                None => ControlError::NoAgent(data_dir),
            },
            ErrorKind::PermissionDenied => ControlError::NotOwner(data_dir),
            _ => ControlError::Socket { path: socket::path(&data_dir), source },
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_follows_a_line_that_was_cut_off() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut agent = Connection::new(ours, MAX_REQUEST);
        let mut client = Connection::new(theirs, MAX_REPLY);
        agent.send_timeout = Some(Duration::from_millis(50));
        assert!(matches!(agent.send(&"x".repeat(2 << 20)), Err(ControlError::TimedOut)));
        // This makes room for another line.
        client.receive_timeout = Some(Duration::from_millis(50));
        assert!(client.receive::<String>().is_err());
        agent.refuse(&ControlError::TimedOut);
        agent.close();
        assert!(matches!(client.receive::<String>(), Err(ControlError::Closed)));
    }
}
