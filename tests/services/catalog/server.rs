//! A server for checks to ask, by HTTP or HTTPS.
//!
//! `/CODE` answers with that status, `/switch` with the one that the test sets, and `/to/PATH` redirects.
//! `/hang` never answers, `/endless` never ends, and `/junk` is not HTTP.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::rig::Rig;
use crate::support::acceptor::{Acceptor, read_request};
use crate::support::{process, wait_until};

/// Makes `ca.pem`, and `tls.pem` with `tls.key` for 127.0.0.1 and `web.test`.
pub fn certificates(rig: &Rig) -> ServerConfig {
    let script =
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=ca -keyout ca.key -out ca.pem
        $new -subj /CN=web -keyout tls.key -out tls.pem -CA ca.pem -CAkey ca.key \
          -addext basicConstraints=CA:false -addext subjectAltName=IP:127.0.0.1,DNS:web.test";
    process::run(Command::new("sh").args(["-ec", script]).current_dir(rig.root()));
    let chain = vec![CertificateDer::from_pem_file(rig.path("tls.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(rig.path("tls.key")).unwrap();
    #[allow(deprecated, reason = "ring is the only provider in the build")]
    ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap()
}

pub fn loopback() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

struct State {
    switch: AtomicU16,
    requests: Mutex<Vec<String>>,
}

pub struct Server {
    pub port: u16,
    state: Arc<State>,
    _acceptor: Acceptor,
}

impl Server {
    pub fn new() -> Self {
        Self::on(loopback(), None)
    }

    pub fn on(listener: TcpListener, tls: Option<ServerConfig>) -> Self {
        let state = Arc::new(State { switch: 200.into(), requests: Mutex::default() });
        let (own, tls) = (state.clone(), tls.map(Arc::new));
        let acceptor = Acceptor::new(listener, move |mut stream| match &tls {
            Some(tls) => own
                .answer(&mut StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream)),
            None => own.answer(&mut stream),
        });
        Self { port: acceptor.port, state, _acceptor: acceptor }
    }

    pub fn switch(&self, status: u16) {
        self.state.switch.store(status, Ordering::SeqCst);
    }

    pub fn requests(&self, path: &str) -> Vec<String> {
        let all = self.state.requests.lock().unwrap();
        all.iter().filter(|request| request.split(' ').nth(1) == Some(path)).cloned().collect()
    }

    /// Waits for that many more requests for `path`.
    #[track_caller]
    pub fn wait_for_more(&self, path: &str, count: usize) {
        let wanted = self.requests(path).len() + count;
        wait_until("more checks", || self.requests(path).len() >= wanted);
    }
}

impl State {
    fn answer(&self, stream: &mut (impl Read + Write)) -> io::Result<()> {
        let request = read_request(&mut *stream)?;
        let path = request.split(' ').nth(1).unwrap_or_default().to_owned();
        self.requests.lock().unwrap().push(request);
        let (status, location) = match path.split('?').next().unwrap_or_default() {
            "/hang" => return stream.read(&mut [0]).map(drop),
            "/junk" => return stream.write_all(b"+OK ready\r\n"),
            "/endless" => {
                stream.write_all(b"HTTP/1.1 500 No\r\n\r\n")?;
                return io::copy(&mut io::repeat(b'x'), stream).map(drop);
            }
            "/switch" => (self.switch.load(Ordering::SeqCst), ""),
            "/loop" => (302, "/loop"),
            "/away" => (302, "http://127.0.0.2:1/500"),
            other => match other.strip_prefix("/to") {
                Some(location) => (302, location),
                None => (other.trim_start_matches('/').parse().unwrap_or(404), ""),
            },
        };
        let head = format!(
            "HTTP/1.1 {status} X\r\nLocation: {location}\r\nConnection: close\r\nContent-Length: 10"
        );
        stream.write_all(format!("{head}\r\n\r\nstatus {status}").as_bytes())?;
        stream.flush()
    }
}
