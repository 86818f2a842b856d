//! The socket to a server, with or without TLS. Once connected it never blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::{CertificateError, ClientConnection};

/// The first byte of a connection that goes on with a TLS handshake.
const MODE_TLS: u8 = 4;
/// How long each address of a server has to accept a connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Link {
    pub(super) socket: TcpStream,
    tls: Option<ClientConnection>,
}

impl Link {
    /// The handshake happens in the reads and writes that follow.
    pub(super) fn connect(server: &str, tls: Option<ClientConnection>) -> io::Result<Self> {
        let mut tried = Err(io::Error::other("its name has no address"));
        for address in server.to_socket_addrs()?.take(16) {
            tried = tried.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let mut socket = tried?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        if tls.is_some() {
            socket.write_all(&[MODE_TLS])?;
        }
        Ok(Self { socket, tls })
    }

    /// Returns 0 if nothing has come. The end of the connection is an error.
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.try_read(buffer) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            read => unless_blocked(read),
        }
    }

    fn try_read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return read,
            }
            tls.read_tls(&mut self.socket)?;
            tls.process_new_packets().map_err(tls_error)?;
        }
    }

    /// Sends what it can, and returns how much of `bytes` it has taken.
    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            return if bytes.is_empty() { Ok(0) } else { unless_blocked(self.socket.write(bytes)) };
        };
        // Records go out first, so that a full buffer here always means a full socket.
        while tls.wants_write() && unless_blocked(tls.write_tls(&mut self.socket))? > 0 {}
        tls.writer().write(bytes)
    }

    /// Whether bytes that it has taken still wait for the socket.
    pub(super) fn has_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }
}

fn tls_error(why: rustls::Error) -> io::Error {
    io::Error::other(match why {
        rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext {
            expected,
            ..
        }) => format!(
            "TLS: its certificate is not for {}: check `region`, give the server one from \
             `nomad tls cert create -server`, or set tls.verify_server_hostname = false",
            expected.to_str()
        ),
        _ => format!("TLS: {why}"),
    })
}

fn unless_blocked(done: io::Result<usize>) -> io::Result<usize> {
    match done {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        done => done,
    }
}
