//! A connection to one server, and the thread that does all its I/O.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::error::RpcError;
use super::link::Link;
use super::stream::{SharedMux, Stream};
use crate::sys::thread::{Thread, lock};

/// The first byte of a connection that goes on with yamux, and on which a server may open streams.
const MODE_MULTIPLEX: u8 = 6;
/// How long the server may be quiet before it is pinged.
const PING_AFTER: Duration = Duration::from_secs(5);
/// How long it has to answer a ping or a new stream. By default a heartbeat may be 10 s late.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Takes a stream that the server has opened. It must not block.
pub(super) type Accept = Box<dyn Fn(Stream) + Send>;

/// Dropping it closes the connection.
pub(super) struct Session {
    pub(super) server: String,
    shared: Arc<SharedMux>,
    socket: TcpStream,
}

impl Session {
    /// Returns once the server has answered a ping: the kernel accepts for a frozen one too.
    pub(super) fn start(server: &str, link: Link, accept: Accept) -> io::Result<Self> {
        let (shared, socket) = (Arc::new(SharedMux::new()?), link.socket.try_clone()?);
        let session = Self { server: server.to_owned(), shared: shared.clone(), socket };
        let (sender, answered) = bounded(1);
        shared.change(|mux| mux.ping());
        let mut pump = Pump { link, shared, accept, answered: Some(sender) };
        Thread::spawn("hostler-server", move || {
            let why = pump.run().err().map_or_else(|| "it is not needed".into(), explain);
            lock(&pump.shared.mux).close(&why);
            let _ = pump.link.socket.shutdown(Shutdown::Both);
        })?;
        if answered.recv_timeout(ANSWER_TIMEOUT).is_ok() {
            return Ok(session);
        }
        let why = lock(&session.shared.mux).closed.clone();
        Err(why.map_or_else(silent, io::Error::other))
    }

    pub(super) fn open(&self) -> Result<Stream, RpcError> {
        let signals = self.shared.change(|mux| mux.open()).map_err(|_| self.shared.lost())?;
        Ok(Stream::new(self.shared.clone(), signals))
    }

    /// Why no call can be made on it any more.
    pub(super) fn why_closed(&self) -> Option<String> {
        lock(&self.shared.mux).closed.clone()
    }

    /// Fails the calls on it. The connection lasts while the server has streams, such as an exec.
    pub(super) fn fail_calls(&self, why: &str) {
        self.shared.change(|mux| mux.close_own_streams(why));
    }

    pub(super) fn close(&self, why: &str) {
        lock(&self.shared.mux).close(why);
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close("the connection has been closed");
    }
}

fn silent() -> io::Error {
    io::Error::other(format!("the server has been silent for {ANSWER_TIMEOUT:?}"))
}

fn explain(error: io::Error) -> String {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            "the server has closed the connection".into()
        }
        _ => error.to_string(),
    }
}

struct Pump {
    link: Link,
    shared: Arc<SharedMux>,
    accept: Accept,
    /// Told when the first ping has been answered.
    answered: Option<Sender<()>>,
}

impl Pump {
    /// Moves bytes until the connection fails, or has been retired and has no stream left.
    fn run(&mut self) -> io::Result<()> {
        let (mut buffer, mut unsent) = (vec![0; 16 << 10], vec![MODE_MULTIPLEX]);
        let mut heard = Instant::now();
        loop {
            // Taken before the read, so that a pause of this process is not blamed on the server.
            let now = Instant::now();
            let read = self.link.read(&mut buffer)?;
            let mut mux = lock(&self.shared.mux);
            if read > 0 {
                heard = now;
                mux.receive(&buffer[..read]).map_err(io::Error::other)?;
            }
            if mux.asked.is_none() && now >= heard + PING_AFTER {
                mux.ping();
            }
            let due = mux.asked.map_or(heard + PING_AFTER, |asked| asked + ANSWER_TIMEOUT);
            if now >= due {
                return Err(silent());
            }
            if unsent.is_empty() {
                unsent = mux.take_unsent();
            }
            if mux.closed.is_some() && mux.is_idle() && unsent.is_empty() && !self.link.has_unsent()
            {
                return Ok(());
            }
            if let Some(answered) = self.answered.take_if(|_| mux.has_answered) {
                let _ = answered.send(());
            }
            let accepted = std::mem::take(&mut mux.accepted);
            drop(mux);

            for signals in accepted {
                (self.accept)(Stream::new(self.shared.clone(), signals));
            }
            let had_unsent = self.link.has_unsent();
            let written = self.link.write(&unsent)?;
            unsent.drain(..written);
            let has_flushed = had_unsent && !self.link.has_unsent();
            if read == 0 && written == 0 && !has_flushed {
                self.wait(!unsent.is_empty() || self.link.has_unsent(), due)?;
            }
        }
    }

    fn wait(&self, to_write: bool, due: Instant) -> io::Result<()> {
        let events = if to_write { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let mut fds = [
            PollFd::new(&self.link.socket, events),
            PollFd::new(&self.shared.eventfd, PollFlags::IN),
        ];
        let left = Timespec::try_from(due.saturating_duration_since(Instant::now())).ok();
        match poll(&mut fds, left.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let _ = rustix::io::read(&self.shared.eventfd, &mut [0; 8]);
        Ok(())
    }
}
