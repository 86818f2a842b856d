//! Calls to the servers: one connection at a time, and the next server when that one fails.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io};

use crossbeam_channel::{Receiver, bounded, never};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::dispatch::{Calls, Header};
use super::error::{RpcError, printable_short};
use super::link::Link;
use super::msgpack::Message;
use super::servers::Servers;
use super::session::Session;
use super::stream::{MODE_CALLS, Stream, Until};
use super::tls::Certificates;
use crate::model::TlsConfig;
use crate::plugin::Cancel;
use crate::sys::thread::{Thread, lock};

/// A reply with 64 allocations holds 64 jobs, and Nomad takes a job of about 1 MiB.
const MAX_REPLY: usize = 64 << 20;
const MAX_HEADER: usize = 1 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that a server holds a blocking call, before it adds up to a sixteenth.
const MAX_WAIT: Duration = Duration::from_secs(300);

/// A method, and the options that every request has.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    method: &'a str,
    token: &'a str,
    namespace: Option<&'a str>,
    min_index: u64,
    max_wait: Duration,
    allows_stale: bool,
    timeout: Duration,
}

impl<'a> Call<'a> {
    pub(crate) fn new(method: &'a str, token: &'a str) -> Self {
        Self {
            method,
            token,
            namespace: None,
            min_index: 0,
            max_wait: MAX_WAIT,
            allows_stale: false,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    pub(crate) fn namespace(self, namespace: &'a str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// The server answers once its index is above `min_index`, or the wait is over.
    pub(crate) fn blocking(self, min_index: u64) -> Self {
        Self { min_index, ..self }
    }

    pub(crate) fn max_wait(self, wait: Duration) -> Self {
        Self { max_wait: wait.clamp(Duration::from_millis(1), MAX_WAIT), ..self }
    }

    /// Whether a server that is not the leader may answer.
    pub(crate) fn stale(self, allows_stale: bool) -> Self {
        Self { allows_stale, ..self }
    }

    /// How long one server has to answer, beyond the wait of a blocking call.
    pub(crate) fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    fn encode(&self, region: &str, arguments: &Message) -> Result<Vec<u8>, RpcError> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Options<'a> {
            region: &'a str,
            auth_token: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            namespace: Option<&'a str>,
            min_query_index: u64,
            max_query_time: u64,
            allow_stale: bool,
        }
        let options = Message::encode(&Options {
            region,
            auth_token: self.token,
            namespace: self.namespace,
            min_query_index: self.min_index,
            max_query_time: self.max_wait.as_nanos() as u64,
            allow_stale: self.allows_stale,
        })?;
        let header = Header { service_method: self.method.into(), ..Header::default() };
        let (header, body) = (Message::encode(&header)?, options.merge(arguments)?);
        Ok([&[MODE_CALLS], header.as_bytes(), body.as_bytes()].concat())
    }

    fn deadline(&self) -> Option<Instant> {
        let wait = if self.min_index > 0 { self.max_wait * 17 / 16 } else { Duration::ZERO };
        Instant::now().checked_add(wait.saturating_add(self.timeout))
    }
}

/// The way to a region's servers. Clones share the connection, which the first call makes.
#[derive(Clone)]
pub(crate) struct Client(Arc<Inner>);

struct Inner {
    region: String,
    state: Mutex<State>,
}

struct State {
    servers: Servers,
    /// `None` without TLS.
    certificates: Option<Certificates>,
    session: Option<Arc<Session>>,
    /// The session before that, on which the server may still have streams.
    retired: Option<Arc<Session>>,
    /// Disconnects when the thread that tries the servers ends.
    dialling: Option<Receiver<()>>,
    /// Why that thread last reached none.
    dial_error: String,
    calls: Arc<Calls>,
    is_closed: bool,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("region", &self.0.region).finish_non_exhaustive()
    }
}

impl Client {
    /// A server is `HOST` or `HOST:PORT`.
    pub(crate) fn new(
        servers: Vec<String>,
        region: &str,
        tls: &TlsConfig,
    ) -> Result<Self, RpcError> {
        let state = State {
            servers: Servers::new(&servers),
            certificates: tls.rpc.then(|| Certificates::load(tls)).transpose()?,
            session: None,
            retired: None,
            dialling: None,
            dial_error: String::new(),
            calls: Arc::default(),
            is_closed: false,
        };
        Ok(Self(Arc::new(Inner { region: region.to_owned(), state: Mutex::new(state) })))
    }

    /// Makes a call whose `arguments` are a struct or a map. If a server is lost, silent or has no
    /// leader, the call is made again on the next, so it must be safe to repeat.
    pub(crate) fn call<R: DeserializeOwned>(
        &self,
        call: Call<'_>,
        arguments: &impl Serialize,
        cancel: &Cancel,
    ) -> Result<R, RpcError> {
        self.call_encoded(call, &Message::encode(arguments)?, cancel)?.decode()
    }

    fn call_encoded(
        &self,
        call: Call<'_>,
        arguments: &Message,
        cancel: &Cancel,
    ) -> Result<Message, RpcError> {
        let request = call.encode(&self.0.region, arguments)?;
        // The first attempt may only find that an old connection has been lost.
        let mut attempts_left = lock(&self.0.state).servers.order().len();
        loop {
            let session = self.session(cancel)?;
            let until = Until { deadline: call.deadline(), cancel };
            let error = match session.open().and_then(|it| exchange(&it, &request, until)) {
                Err(error) if error.is_transient() => error,
                done => return done,
            };
            let why = session.why_closed().unwrap_or_else(|| format!("{}: {error}", call.method));
            lock(&self.0.state).leave(&session, &why);
            if attempts_left == 0 || error == RpcError::TimedOut {
                return Err(error);
            }
            attempts_left -= 1;
        }
    }

    /// The current session, or the one that is made for lack of it.
    fn session(&self, cancel: &Cancel) -> Result<Arc<Session>, RpcError> {
        let mut state = lock(&self.0.state);
        if state.is_closed || cancel.is_cancelled() {
            return Err(RpcError::Cancelled);
        }
        if let Some(session) = &state.session {
            return Ok(session.clone());
        }
        let dialling = match &state.dialling {
            Some(dialling) => dialling.clone(),
            None => {
                let ((working, dialling), inner) = (bounded(0), self.0.clone());
                // Neither a name's resolution nor a connect can be cancelled, so callers only wait.
                let dial = move || {
                    inner.dial();
                    drop(working);
                };
                Thread::spawn("hostler-dial", dial)
                    .map_err(|why| RpcError::Unreachable(format!("no thread starts: {why}")))?;
                state.dialling.insert(dialling).clone()
            }
        };
        drop(state);
        Until { deadline: None, cancel }.wait(&dialling, &never())?;
        let state = lock(&self.0.state);
        // One that another caller has left already fails at once, and the next is tried.
        let made = state.session.as_ref().or(state.retired.as_ref());
        let made = made.filter(|_| state.session.is_some() || state.dial_error.is_empty());
        made.cloned().ok_or_else(|| RpcError::Unreachable(state.dial_error.clone()))
    }

    /// Takes the servers that a heartbeat names. The configured ones stay too.
    pub(crate) fn set_servers(&self, servers: Vec<String>) {
        lock(&self.0.state).servers.replace_discovered(&servers);
    }

    pub(crate) fn servers(&self) -> Vec<String> {
        lock(&self.0.state).servers.order().to_vec()
    }

    /// The server to which there is a connection.
    pub(crate) fn current_server(&self) -> Option<String> {
        let session = lock(&self.0.state).session.clone()?;
        session.why_closed().is_none().then(|| session.server.clone())
    }

    /// Reads the files again, and connects anew if anything has changed. An error changes nothing.
    pub(crate) fn reload_tls(&self, tls: &TlsConfig) -> Result<(), RpcError> {
        let certificates = tls.rpc.then(|| Certificates::load(tls)).transpose()?;
        let mut state = lock(&self.0.state);
        if state.certificates != certificates {
            state.certificates = certificates;
            state.close_sessions("the TLS settings have changed");
        }
        Ok(())
    }

    /// Sets what answers the calls that servers make.
    pub(crate) fn serve(&self, calls: Calls) {
        lock(&self.0.state).calls = Arc::new(calls);
    }

    /// Ends all calls in both directions, and refuses later ones.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.0.state);
        state.is_closed = true;
        state.close_sessions("the node has left");
        // Handlers hold clients, whose drop must not find the lock taken.
        let calls = std::mem::take(&mut state.calls);
        drop(state);
        drop(calls);
    }
}

impl State {
    /// Gives up a session, unless another caller has done so, and puts its server last.
    fn leave(&mut self, session: &Arc<Session>, why: &str) {
        if self.session.take_if(|current| Arc::ptr_eq(current, session)).is_none() {
            return;
        }
        log::warn!("leaving the server {}: {why}", session.server);
        self.servers.move_to_end(&session.server);
        session.fail_calls(why);
        if let Some(older) = self.retired.replace(session.clone()) {
            older.close(why);
        }
    }

    fn close_sessions(&mut self, why: &str) {
        for session in [self.session.take(), self.retired.take()].into_iter().flatten() {
            session.close(why);
        }
    }
}

impl Inner {
    /// Tries each server once.
    fn dial(self: &Arc<Self>) {
        let (servers, mut errors) = (lock(&self.state).servers.order().to_vec(), Vec::new());
        for server in servers {
            let certificates = lock(&self.state).certificates.clone();
            let connected = self.connect(&server, certificates.as_ref());
            let mut state = lock(&self.state);
            match connected {
                _ if state.is_closed => break,
                Ok(_) if state.certificates != certificates => {
                    errors.push(format!("{server}: the TLS settings have changed"));
                }
                Ok(session) => {
                    log::info!("connected to the server {server}");
                    state.session = Some(Arc::new(session));
                    state.dial_error.clear();
                    state.dialling = None;
                    return;
                }
                Err(why) => {
                    state.servers.move_to_end(&server);
                    errors.push(format!("{server}: {}", printable_short(&why.to_string())));
                }
            }
        }
        let mut state = lock(&self.state);
        state.dial_error =
            if errors.is_empty() { "none is known".into() } else { errors.join("; ") };
        state.dialling = None;
    }

    fn connect(self: &Arc<Self>, server: &str, tls: Option<&Certificates>) -> io::Result<Session> {
        let tls = tls.map(|it| it.connect_to_server(&self.region)).transpose();
        let link = Link::connect(server, tls.map_err(io::Error::other)?)?;
        let inner = Arc::downgrade(self);
        Session::start(server, link, Box::new(move |stream| accept(&inner, stream))).map_err(
            |why| io::Error::other(format!("{why} (is it an RPC port, with the same `tls`?)")),
        )
    }
}

fn accept(inner: &Weak<Inner>, stream: Stream) {
    let Some(inner) = inner.upgrade() else { return };
    let calls = lock(&inner.state).calls.clone();
    if let Err(why) = Thread::spawn("hostler-answer", move || calls.serve(stream)) {
        log::warn!("a call from the server is dropped, since no thread starts: {why}");
    }
}

fn exchange(stream: &Stream, request: &[u8], until: Until<'_>) -> Result<Message, RpcError> {
    stream.send(request, until)?;
    let header: Header = stream.receive(MAX_HEADER, until)?.decode()?;
    if header.error.is_empty() {
        return stream.receive(MAX_REPLY, until);
    }
    Err(RpcError::Refused(printable_short(header.error.trim_start_matches("rpc error: "))))
}
