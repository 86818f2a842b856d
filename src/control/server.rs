//! The agent's side of the socket: one thread accepts, and each client has one of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{Builder, Scope};
use std::time::Duration;

use super::connection::{MAX_REQUEST, Shared};
use super::{Connection, ControlError, Request, socket, status};
use crate::Host;

/// Clients at one time. One more is told so, and turned away.
const MAX_CLIENTS: usize = 128;
/// From a connection to the end of its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The bound control socket. Dropping it removes the socket's file.
pub struct Server<'host> {
    host: &'host Host,
    listener: UnixListener,
    path: PathBuf,
    ending: AtomicBool,
}

impl<'host> Server<'host> {
    /// Binds the socket of `data_dir`. Since `host` has that directory's lock, a socket that is
    /// there already is a dead agent's.
    pub fn bind(host: &'host Host, data_dir: &Path) -> Result<Self, ControlError> {
        let path = socket::path(data_dir);
        let bound = socket::at(data_dir, |path| {
            let _ = fs::remove_file(path);
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
        });
        match bound {
            Ok(listener) => Ok(Self { host, listener, path, ending: AtomicBool::new(false) }),
            Err(source) => Err(ControlError::Socket { path, source }),
        }
    }

    /// Serves clients while `work` runs, and then hangs up on them.
    pub fn serve_during<T>(self, work: impl FnOnce() -> T) -> Result<T, ControlError> {
        /// Ends the accepting thread, also if `work` panics.
        struct End<'a>(&'a Server<'a>);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                self.0.ending.store(true, Ordering::SeqCst);
                // On Linux this wakes `accept`.
                let _ = rustix::net::shutdown(&self.0.listener, rustix::net::Shutdown::Both);
            }
        }
        std::thread::scope(|scope| {
            let _end = End(&self);
            Builder::new().name("control".into()).spawn_scoped(scope, || self.accept(scope))?;
            Ok(work())
        })
    }

    fn accept<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let mut clients: Vec<Weak<Shared>> = Vec::new();
        while !self.ending.load(Ordering::SeqCst) {
            let Ok((stream, _)) = self.listener.accept() else {
                if !self.ending.load(Ordering::SeqCst) {
                    // Out of descriptors. The client waits in the backlog.
                    std::thread::sleep(Duration::from_millis(100));
                }
                continue;
            };
            let connection = Connection::new(stream, MAX_REQUEST);
            clients.retain(|client| client.strong_count() > 0);
            if clients.len() >= MAX_CLIENTS {
                // A new socket's buffer is empty, so this does not block.
                connection.refuse(&format_args!(
                    "the agent has {MAX_CLIENTS} clients, which is its limit: end one of them"
                ));
                continue;
            }
            clients.push(Arc::downgrade(&connection.shared));
            let thread = Builder::new().name("control-client".into());
            if let Err(error) = thread.spawn_scoped(scope, || self.attend(connection)) {
                log::warn!("a client of the control socket is turned away: {error}");
            }
        }
        clients.iter().filter_map(Weak::upgrade).for_each(|client| client.close());
    }

    fn attend(&self, mut connection: Connection) {
        // A panic would else surface when the agent ends, and turn a detach into a stop.
        match catch_unwind(AssertUnwindSafe(|| self.answer(&mut connection))) {
            Ok(Ok(()) | Err(ControlError::Closed)) => {}
            Ok(Err(error)) => {
                log::debug!("a request on the control socket has failed: {error}");
                connection.send_timeout = Some(Duration::from_secs(1));
                connection.refuse(&error);
            }
            Err(_) => connection.refuse(&"the agent has panicked over this request: see its log"),
        }
        connection.close();
    }

    fn answer(&self, connection: &mut Connection) -> Result<(), ControlError> {
        let usual = connection.receive_timeout.replace(REQUEST_TIMEOUT);
        let request = connection.receive()?;
        connection.receive_timeout = usual;
        match request {
            Request::Status { watch } => status::serve(self.host, watch, connection),
            #[cfg(feature = "tasks")]
            Request::Task(request) => super::tasks::serve(self.host, request, connection),
        }
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
