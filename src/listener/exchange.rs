//! One HTTP exchange: a request is read, answered, and the connection is closed.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sys::thread::lock;

const LARGEST_REQUEST: usize = 16 << 10;
/// From the connection to the end of the request, with any TLS handshake.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// For a whole answer, or for each piece of one that is streamed. Prometheus gives up after 10 s.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

/// How far a client has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Asking,
    /// It waits for its answer, or has shown a token and receives data.
    Served,
    Reading,
}

pub(super) struct Client {
    pub(super) socket: TcpStream,
    pub(super) stage: Mutex<Stage>,
}

/// A socket whose reads and writes all end at one deadline.
pub(super) struct Timed<'a> {
    socket: &'a TcpStream,
    deadline: &'a Cell<Instant>,
}

impl<'a> Timed<'a> {
    pub(super) fn new(socket: &'a TcpStream, deadline: &'a Cell<Instant>) -> Self {
        deadline.set(Instant::now() + REQUEST_TIMEOUT);
        Self { socket, deadline }
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.get().checked_duration_since(Instant::now());
        Ok(Some(left.ok_or(ErrorKind::TimedOut)?))
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(self.time_left()?)?;
        self.socket.read(buffer)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(self.time_left()?)?;
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

/// A request, and the way to answer it. With no answer, the connection is only closed.
pub(crate) struct Exchange<'a> {
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) query: String,
    /// The header `X-Nomad-Token`.
    pub(crate) token: Vec<u8>,
    /// HTTP/1.0 does not.
    knows_chunks: bool,
    client: &'a Client,
    stream: &'a mut dyn Duplex,
    deadline: &'a Cell<Instant>,
}

impl<'a> Exchange<'a> {
    /// Reads a request, and has `route` answer it. `stream` runs on a [`Timed`] with `deadline`.
    pub(super) fn run(
        client: &'a Client,
        stream: &'a mut dyn Duplex,
        deadline: &'a Cell<Instant>,
        route: &dyn Fn(&mut Exchange<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (method, path, query, token) = Default::default();
        let mut exchange =
            Self { method, path, query, token, knows_chunks: false, client, stream, deadline };
        if !exchange.read_request()? {
            return exchange.respond("400 Bad Request", "send an HTTP/1 request of under 16 KiB\n");
        }
        *lock(&client.stage) = Stage::Served;
        route(&mut exchange)
    }

    /// Returns false if the request is malformed or too large.
    fn read_request(&mut self) -> io::Result<bool> {
        let (mut buffer, mut filled) = (vec![0; LARGEST_REQUEST], 0);
        while filled < buffer.len() {
            match self.stream.read(&mut buffer[filled..])? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
            let mut headers = [httparse::EMPTY_HEADER; 100];
            let mut request = httparse::Request::new(&mut headers);
            match request.parse(&buffer[..filled]) {
                Ok(httparse::Status::Partial) => continue,
                Ok(httparse::Status::Complete(_)) => {}
                Err(_) => break,
            }
            let target = request.path.unwrap_or_default();
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let mut headers = request.headers.iter();
            let token = headers.find(|it| it.name.eq_ignore_ascii_case("X-Nomad-Token"));
            self.method = request.method.unwrap_or_default().into();
            self.path = path.into();
            self.query = query.into();
            self.token = token.map(|header| header.value.to_vec()).unwrap_or_default();
            self.knows_chunks = request.version == Some(1);
            return Ok(true);
        }
        Ok(false)
    }

    /// `status` is a code and its words.
    pub(crate) fn respond(&mut self, status: &str, body: &str) -> io::Result<()> {
        *lock(&self.client.stage) = Stage::Reading;
        self.deadline.set(Instant::now() + RESPONSE_TIMEOUT);
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        );
        self.stream.write_all(head.as_bytes())?;
        self.stream.write_all(if self.method == "HEAD" { &[] } else { body.as_bytes() })?;
        self.stream.flush()
    }

    /// Answers with what `write` writes, in chunks, so that the client can tell if it is cut short.
    #[cfg(feature = "cluster")]
    pub(crate) fn stream(
        &mut self,
        content_type: &str,
        write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let coding = if self.knows_chunks { "Transfer-Encoding: chunked\r\n" } else { "" };
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n{coding}Connection: close\r\n\r\n"
        );
        self.deadline.set(Instant::now() + RESPONSE_TIMEOUT);
        self.stream.write_all(head.as_bytes())?;
        let mut body = io::BufWriter::with_capacity(64 << 10, Chunks(self));
        write(&mut body)?;
        let Chunks(exchange) = body.into_inner().map_err(io::IntoInnerError::into_error)?;
        exchange.stream.write_all(if exchange.knows_chunks { b"0\r\n\r\n" } else { b"" })?;
        exchange.stream.flush()
    }
}

#[cfg(feature = "cluster")]
struct Chunks<'a, 'b>(&'a mut Exchange<'b>);

#[cfg(feature = "cluster")]
impl Write for Chunks<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self(exchange) = self;
        exchange.deadline.set(Instant::now() + RESPONSE_TIMEOUT);
        // An empty chunk would end the body.
        if exchange.knows_chunks && !bytes.is_empty() {
            let length = format!("{:x}\r\n", bytes.len());
            exchange.stream.write_all(&[length.as_bytes(), bytes, b"\r\n"].concat())?;
        } else {
            exchange.stream.write_all(bytes)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.stream.flush()
    }
}
