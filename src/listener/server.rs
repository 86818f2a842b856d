//! The HTTP listener: a thread for each address, and one for each client.

use std::cell::Cell;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::accept::{AtLimit, Service, accept_clients};
use super::address;
use super::exchange::{Client, Exchange, Stage, Timed};
use crate::config::{ConfigError, Telemetry};
use crate::model::TlsConfig;
use crate::plugin::{Cancel, Canceller};
#[cfg(feature = "cluster")]
use crate::rpc::Certificates;
use crate::sys::socket::ShutDownOnDrop;
use crate::sys::thread::{Thread, lock};

const JOIN_TIMEOUT: Duration = Duration::from_secs(3);

type Route = Box<dyn Fn(&mut Exchange<'_>) -> io::Result<()> + Send + Sync>;

/// A build without `cluster` has no TLS for listeners.
#[cfg(not(feature = "cluster"))]
#[derive(Clone)]
enum Certificates {}

/// Sockets on which nobody accepts yet.
pub(crate) struct Bound {
    sockets: Vec<TcpListener>,
    certificates: Option<Certificates>,
}

impl Bound {
    /// `default` is the address to use if the files name none.
    pub(crate) fn new(
        settings: &Telemetry,
        tls: &TlsConfig,
        default: &str,
    ) -> Result<Self, ConfigError> {
        let certificates = load(settings, tls)?;
        Ok(Self { sockets: address::bind(settings, default)?, certificates })
    }

    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.sockets.iter().flat_map(TcpListener::local_addr).collect()
    }

    pub(crate) fn serve(self, route: Route) -> io::Result<HttpServer> {
        let http = Arc::new(Http { route, certificates: Mutex::new(self.certificates) });
        let (end, ending) = Cancel::new();
        let mut server =
            HttpServer { http, end: Some(end), sockets: Vec::new(), threads: Vec::new() };
        for socket in self.sockets.into_iter().map(Arc::new) {
            server.sockets.push(ShutDownOnDrop(socket.clone()));
            let (http, ending) = (server.http.clone(), ending.clone());
            let accept = move || accept_clients(&*http, socket.as_fd(), &ending);
            server.threads.push(Thread::spawn("http-accept", accept)?);
        }
        Ok(server)
    }
}

fn load(settings: &Telemetry, tls: &TlsConfig) -> Result<Option<Certificates>, ConfigError> {
    if !tls.http {
        return Ok(None);
    }
    let place = settings.http_tls.clone().unwrap_or_default();
    #[cfg(feature = "cluster")]
    return Certificates::load(tls).map(Some).map_err(|why| place.error(why.to_string()));
    #[cfg(not(feature = "cluster"))]
    Err(place
        .error("tls.http: this build of hostler cannot serve the metrics over TLS")
        .with_help("use a build with the feature `cluster`"))
}

/// Dropping it hangs up on its clients.
pub(crate) struct HttpServer {
    http: Arc<Http>,
    end: Option<Canceller>,
    sockets: Vec<ShutDownOnDrop<Arc<TcpListener>>>,
    threads: Vec<Thread>,
}

impl HttpServer {
    /// Reads the files again, for the clients that come from now on. An error changes nothing.
    pub(crate) fn reload(&self, settings: &Telemetry, tls: &TlsConfig) -> Result<(), ConfigError> {
        let certificates = load(settings, tls)?;
        *lock(&self.http.certificates) = certificates;
        Ok(())
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        // In this order, since a thread that wakes must see the end.
        self.end = None;
        self.sockets.clear();
        let deadline = Instant::now() + JOIN_TIMEOUT;
        for thread in self.threads.drain(..) {
            thread.join(deadline);
        }
    }
}

struct Http {
    route: Route,
    certificates: Mutex<Option<Certificates>>,
}

impl Http {
    fn exchange(&self, client: &Client) -> io::Result<()> {
        let deadline = Cell::new(Instant::now());
        let mut socket = Timed::new(&client.socket, &deadline);
        let certificates = lock(&self.certificates).clone();
        match certificates {
            None => Exchange::run(client, &mut socket, &deadline, &*self.route),
            #[cfg(feature = "cluster")]
            Some(certificates) => {
                let mut tls = certificates.accept().map_err(io::Error::other)?;
                let mut stream = rustls::Stream::new(&mut tls, &mut socket);
                Exchange::run(client, &mut stream, &deadline, &*self.route)?;
                stream.conn.send_close_notify();
                io::Write::flush(&mut stream)
            }
        }
    }
}

impl Service for Http {
    type Client = Client;

    const THREAD_NAME: &'static str = "http-client";
    const MAX_CLIENTS: usize = 64;

    fn client(socket: OwnedFd) -> Client {
        Client { socket: socket.into(), stage: Mutex::new(Stage::Asking) }
    }

    /// The oldest client that has not finished its request gives way, or else the oldest that has
    /// not read its answer. One that is being served is not at fault.
    fn at_limit(_: &Arc<Client>, others: &[Arc<Client>]) -> AtLimit {
        let oldest = |stage| others.iter().position(|client| *lock(&client.stage) == stage);
        let slowest = oldest(Stage::Asking).or_else(|| oldest(Stage::Reading));
        slowest.map_or(AtLimit::Waits, AtLimit::Displaces)
    }

    fn serve(&self, client: Arc<Client>, _: &Cancel) {
        if let Err(error) = self.exchange(&client) {
            log::debug!("an HTTP request has failed: {error}");
        }
    }

    fn hang_up(client: &Client) {
        let _ = client.socket.shutdown(Shutdown::Both);
    }
}
