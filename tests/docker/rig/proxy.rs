//! A socket in front of the engine, which a test can watch, hold up and take away.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};

use super::engine::socket;
use crate::support::Sandbox;

#[derive(Default)]
struct State {
    /// The first line of each connection.
    requests: Vec<String>,
    connections: Vec<UnixStream>,
    /// A request that has this in its first line waits.
    held: Option<&'static str>,
    down: bool,
}

pub struct Proxy {
    state: Arc<(Mutex<State>, Condvar)>,
    acceptor: Option<JoinHandle<()>>,
    sandbox: Sandbox,
}

impl Proxy {
    /// One whose socket does not exist yet.
    pub fn absent() -> Self {
        Self { state: Arc::default(), acceptor: None, sandbox: Sandbox::new() }
    }

    pub fn new() -> Self {
        let mut proxy = Self::absent();
        proxy.come_back();
        proxy
    }

    fn path(&self) -> PathBuf {
        self.sandbox.path("engine.sock")
    }

    pub fn endpoint(&self) -> String {
        format!("unix://{}", self.path().display())
    }

    /// The first lines of the requests so far that have `part` in them.
    pub fn requests(&self, part: &str) -> Vec<String> {
        let state = self.state.0.lock().unwrap();
        state.requests.iter().filter(|line| line.contains(part)).cloned().collect()
    }

    pub fn hold(&self, part: Option<&'static str>) {
        self.state.0.lock().unwrap().held = part;
        self.state.1.notify_all();
    }

    pub fn come_back(&mut self) {
        let (listener, state) = (UnixListener::bind(self.path()).unwrap(), self.state.clone());
        state.0.lock().unwrap().down = false;
        self.acceptor = Some(thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut locked = state.0.lock().unwrap();
                if locked.down {
                    return;
                }
                locked.connections.push(client.try_clone().unwrap());
                let state = state.clone();
                thread::spawn(move || relay(&client, &state));
            }
        }));
    }

    /// Removes the socket and breaks every connection.
    pub fn go_away(&mut self) {
        let Some(acceptor) = self.acceptor.take() else { return };
        self.state.0.lock().unwrap().down = true;
        let _ = UnixStream::connect(self.path());
        acceptor.join().unwrap();
        std::fs::remove_file(self.path()).unwrap();
        for connection in self.state.0.lock().unwrap().connections.drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
        self.hold(None);
    }
}

fn relay(client: &UnixStream, (state, released): &(Mutex<State>, Condvar)) -> io::Result<()> {
    let (mut from_client, mut line) = (BufReader::new(client), String::new());
    from_client.read_line(&mut line)?;
    let mut state = state.lock().unwrap();
    state.requests.push(line.clone());
    if released
        .wait_while(state, |it| it.held.is_some_and(|part| line.contains(part)))
        .unwrap()
        .down
    {
        return Ok(());
    }
    let engine = &UnixStream::connect(socket())?;
    (&*engine).write_all(line.as_bytes())?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut &*engine, &mut &*client);
            let _ = client.shutdown(Shutdown::Both);
        });
        let _ = io::copy(&mut from_client, &mut &*engine);
        engine.shutdown(Shutdown::Write)
    })
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.go_away();
    }
}
