//! One run of a network check, over sockets that never block.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::grpc::GrpcCall;
use super::http::{HttpCall, Step};
use super::probe::{Observation, Target};
use crate::job::CheckKind;
use crate::model::CheckStatus;

/// The most that is read from one connection.
const MAX_INPUT_BYTES: usize = 128 << 10;

/// What all exchanges share.
pub(super) struct Reactor {
    pub(super) epoll: OwnedFd,
    /// By whether they check certificates, and whether they ask for HTTP/2.
    tls_configs: BTreeMap<(bool, bool), Arc<ClientConfig>>,
}

impl Reactor {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            tls_configs: BTreeMap::new(),
        })
    }

    fn tls(&mut self, target: &Target) -> io::Result<ClientConnection> {
        let key = (!target.check.tls_skip_verify, target.check.kind == CheckKind::Grpc);
        let config = match self.tls_configs.get(&key) {
            Some(config) => config.clone(),
            None => {
                let mut config = crate::http::tls_client(key.0).map_err(io::Error::other)?;
                config.alpn_protocols.extend(key.1.then(|| b"h2".to_vec()));
                // Each run checks the certificate that the server has now.
                config.resumption = rustls::client::Resumption::disabled();
                self.tls_configs.entry(key).or_insert(Arc::new(config)).clone()
            }
        };
        let name = target.check.tls_server_name.as_deref().unwrap_or(target.host());
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        ClientConnection::new(config, name).map_err(io::Error::other)
    }
}

enum Call {
    Tcp,
    Http(HttpCall),
    Grpc(GrpcCall),
}

pub(super) struct Exchange {
    /// The key of its socket in the reactor.
    id: u64,
    target: Arc<Target>,
    call: Call,
    connection: Connection,
}

struct Connection {
    socket: TcpStream,
    address: SocketAddr,
    /// The addresses to try if this one refuses.
    untried: Vec<SocketAddr>,
    is_established: bool,
    tls: Option<ClientConnection>,
    unsent: Vec<u8>,
    received: Vec<u8>,
}

impl Exchange {
    pub(super) fn begin(
        reactor: &mut Reactor,
        id: u64,
        target: Arc<Target>,
        mut addresses: Vec<SocketAddr>,
    ) -> io::Result<Self> {
        let call = match target.check.kind {
            CheckKind::Http => Call::Http(HttpCall::new(&target).map_err(io::Error::other)?),
            CheckKind::Grpc => Call::Grpc(GrpcCall::default()),
            _ => Call::Tcp,
        };
        addresses.reverse();
        Ok(Self { connection: Connection::open(reactor, id, addresses)?, id, target, call })
    }

    /// Takes the steps that its socket is ready for. There is a result when the run is over.
    pub(super) fn advance(&mut self, reactor: &mut Reactor) -> io::Result<Option<Observation>> {
        let Self { id, target, call, connection } = self;
        if !connection.is_established {
            if let Some(refusal) = connection.socket.take_error()? {
                if connection.untried.is_empty() {
                    return Err(refusal);
                }
                *connection = Connection::open(reactor, *id, connection.untried.split_off(0))?;
                return Ok(None);
            }
            let (request, has_tls) = match call {
                Call::Tcp => {
                    return Ok(Some(Observation::new(CheckStatus::Passing, "nomad: tcp ok")));
                }
                Call::Http(call) => (call.request(target), call.has_tls()),
                Call::Grpc(_) => (GrpcCall::request(target), target.check.grpc_use_tls),
            };
            connection.is_established = true;
            connection.unsent = request;
            connection.tls = has_tls.then(|| reactor.tls(target)).transpose()?;
        }
        let has_ended = connection.transfer()? || connection.received.len() > MAX_INPUT_BYTES;
        let result = match call {
            Call::Tcp => None,
            Call::Grpc(call) => call.read(&connection.received, &mut connection.unsent),
            Call::Http(call) => match call.read(target, &connection.received, has_ended) {
                Step::Wait => None,
                Step::Done(observation) => Some(observation),
                Step::Redirect(port) => {
                    let address = SocketAddr::new(connection.address.ip(), port);
                    *connection = Connection::open(reactor, *id, vec![address])?;
                    return Ok(None);
                }
            },
        };
        if result.is_none() && has_ended {
            return Err(io::Error::other("the server has sent no complete answer"));
        }
        epoll::modify(
            &reactor.epoll,
            &connection.socket,
            EventData::new_u64(*id),
            connection.interest(),
        )?;
        Ok(result)
    }

    /// At the timeout, an HTTP answer whose body has not ended is judged by its status.
    pub(super) fn result_so_far(&mut self) -> Option<Observation> {
        let Call::Http(call) = &mut self.call else { return None };
        match call.read(&self.target, &self.connection.received, true) {
            Step::Done(observation) => Some(observation),
            Step::Wait | Step::Redirect(_) => None,
        }
    }
}

/// `None` if the call would have had to wait.
fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl Connection {
    /// Begins to connect to the last address that does not fail at once.
    fn open(reactor: &Reactor, id: u64, mut untried: Vec<SocketAddr>) -> io::Result<Self> {
        let connect = |address: SocketAddr| {
            let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
            net::sockopt::set_tcp_nodelay(&socket, true)?;
            match net::connect(&socket, &address) {
                Ok(()) | Err(Errno::INPROGRESS) => Ok(TcpStream::from(socket)),
                Err(error) => Err(io::Error::from(error)),
            }
        };
        let (address, socket) = loop {
            let address = untried.pop().ok_or_else(|| io::Error::other("it has no address"))?;
            match connect(address) {
                Err(_) if !untried.is_empty() => {}
                last => break (address, last?),
            }
        };
        epoll::add(&reactor.epoll, &socket, EventData::new_u64(id), EventFlags::OUT)?;
        let (unsent, received) = Default::default();
        Ok(Self { socket, address, untried, is_established: false, tls: None, unsent, received })
    }

    fn interest(&self) -> EventFlags {
        // During a handshake, TLS takes no more than its buffer holds.
        let has_output = match &self.tls {
            Some(tls) => tls.wants_write() || !tls.is_handshaking() && !self.unsent.is_empty(),
            None => !self.unsent.is_empty(),
        };
        if has_output { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN }
    }

    /// Reads once and writes once. Returns whether the server has closed the connection.
    fn transfer(&mut self) -> io::Result<bool> {
        let Some(tls) = &mut self.tls else {
            let mut chunk = [0; 16 << 10];
            let count = unless_blocked(self.socket.read(&mut chunk))?;
            self.received.extend(&chunk[..count.unwrap_or(0)]);
            if count.is_none() && !self.unsent.is_empty() {
                self.unsent.drain(..unless_blocked(self.socket.write(&self.unsent))?.unwrap_or(0));
            }
            return Ok(count == Some(0));
        };
        unless_blocked(tls.read_tls(&mut self.socket))?;
        tls.process_new_packets().map_err(io::Error::other)?;
        // Many servers close the connection without TLS's own notice.
        if !matches!(unless_blocked(tls.reader().read_to_end(&mut self.received)), Ok(None)) {
            return Ok(true);
        }
        self.unsent.drain(..tls.writer().write(&self.unsent)?);
        // Unlike the `writev` that rustls would use, `send` raises no SIGPIPE.
        if tls.wants_write() {
            unless_blocked(tls.write_tls(&mut Unvectored(&self.socket)))?;
        }
        Ok(false)
    }
}

struct Unvectored<'a>(&'a TcpStream);

impl Write for Unvectored<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
