//! A connection whose waits can be cancelled, as a transport for ureq.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

use crate::plugin::{Cancel, CancelPoll};

const BUFFER_BYTES: usize = 64 << 10;

/// The conditions that end a call early.
#[derive(Clone, Debug)]
pub(crate) struct WaitLimits {
    pub(crate) cancel: Cancel,
    pub(crate) deadline: Option<Instant>,
    /// The longest that the server may be silent.
    pub(crate) idle_timeout: Option<Duration>,
}

impl WaitLimits {
    /// When a wait that began at `since` times out.
    pub(super) fn end(&self, since: Instant) -> Option<Instant> {
        let idle = self.idle_timeout.and_then(|timeout| since.checked_add(timeout));
        self.deadline.into_iter().chain(idle).min()
    }

    pub(super) fn check(&self, since: Instant) -> io::Result<()> {
        if self.cancel.is_cancelled() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        if let Some(timeout) = self.idle_timeout.filter(|&timeout| since.elapsed() >= timeout) {
            let message = format!("it has timed out after {timeout:?} of silence");
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(())
    }
}

/// One connection, for one call. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Socket {
    fd: Arc<OwnedFd>,
    poll: CancelPoll,
    pub(crate) wait_limits: WaitLimits,
}

impl Socket {
    /// `fd` must not block.
    pub(crate) fn new(fd: OwnedFd, wait_limits: WaitLimits) -> io::Result<Self> {
        Ok(Self { fd: Arc::new(fd), poll: CancelPoll::new(&wait_limits.cancel)?, wait_limits })
    }

    /// Makes a TCP connection. `timeout` limits that step alone.
    pub(super) fn connect_to(
        address: &SocketAddr,
        timeout: Duration,
        wait_limits: WaitLimits,
    ) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let fd = net::socket_with(family, SocketType::STREAM, flags, None)?;
        net::sockopt::set_tcp_nodelay(&fd, true)?;
        net::sockopt::set_socket_keepalive(&fd, true)?;
        let socket =
            Self::new(fd, WaitLimits { idle_timeout: Some(timeout), ..wait_limits.clone() })?;
        // A second `connect` gives the result of the first.
        socket.retry_when_ready(PollFlags::OUT, || match net::connect(&socket.fd, address) {
            Ok(()) | Err(Errno::ISCONN) => Ok(0),
            Err(Errno::INPROGRESS | Errno::ALREADY) => Err(Errno::AGAIN),
            Err(error) => Err(error),
        })?;
        Ok(Self { wait_limits, ..socket })
    }

    /// The same connection, with waits that `cancel` ends in place of the call's token.
    pub(crate) fn with_cancel(&self, cancel: &Cancel) -> io::Result<Self> {
        let wait_limits = WaitLimits { cancel: cancel.clone(), ..self.wait_limits };
        Ok(Self { fd: self.fd.clone(), poll: CancelPoll::new(cancel)?, wait_limits })
    }

    /// Repeats `attempt` for as long as it would block.
    fn retry_when_ready(
        &self,
        ready: PollFlags,
        mut attempt: impl FnMut() -> Result<usize, Errno>,
    ) -> io::Result<usize> {
        let since = Instant::now();
        loop {
            self.wait_limits.check(since)?;
            match attempt() {
                Err(Errno::AGAIN) => {
                    self.poll.wait([PollFd::new(&self.fd, ready)], self.wait_limits.end(since))?;
                }
                Err(Errno::INTR) => {}
                done => return Ok(done?),
            }
        }
    }

    pub(crate) fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let attempt = || net::send(&self.fd, bytes, SendFlags::NOSIGNAL);
            bytes = &bytes[self.retry_when_ready(PollFlags::OUT, attempt)?..];
        }
        Ok(())
    }

    /// Says that nothing more will be sent.
    pub(crate) fn end_sending(&self) {
        let _ = net::shutdown(&self.fd, net::Shutdown::Write);
    }
}

/// ureq is handed a socket that is connected already.
impl Connector for Socket {
    type Out = HttpTransport;

    fn connect(
        &self,
        _: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<HttpTransport>, ureq::Error> {
        Ok(Some(HttpTransport::new(self.clone())))
    }
}

/// The socket is connected already, so no name is resolved.
impl Resolver for Socket {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut unused = self.empty();
        unused.push(SocketAddr::from(([0, 0, 0, 0], 0)));
        Ok(unused)
    }
}

#[derive(Debug)]
pub(crate) struct HttpTransport {
    socket: Socket,
    buffers: LazyBuffers,
}

impl HttpTransport {
    pub(super) fn new(socket: Socket) -> Self {
        Self { socket, buffers: LazyBuffers::new(BUFFER_BYTES, BUFFER_BYTES) }
    }
}

impl Transport for HttpTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        Ok(self.socket.send(&self.buffers.output()[..amount])?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        let (socket, room) = (&self.socket, self.buffers.input_append_buf());
        let count =
            socket.retry_when_ready(PollFlags::IN, || rustix::io::read(&socket.fd, &mut *room))?;
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    fn is_open(&mut self) -> bool {
        // It is never used again.
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_silence_is_a_timeout_that_names_its_limit() {
        let idle_timeout = Some(Duration::from_secs(2));
        let limits = WaitLimits { cancel: Cancel::never(), deadline: None, idle_timeout };
        assert!(limits.check(Instant::now()).is_ok());
        let error = limits.check(Instant::now() - Duration::from_secs(2)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        assert_eq!(error.to_string(), "it has timed out after 2s of silence");
    }
}
