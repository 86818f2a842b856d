//! The agent's side of the socket: one thread accepts, and each client has one of its own.

use std::fs::{self, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::Builder;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, select, unbounded};
use serde::{Deserialize, Serialize};

use super::connection::{Connection, ControlError, MAX_REQUEST, Shared};
use super::status::{self, JobFileErrors};
use super::{Request, socket};
use crate::Host;
use crate::listener::{AtLimit, Service, accept_clients};
use crate::plugin::Cancel;
use crate::sys::socket::ShutDownOnDrop;

/// From a connection to the end of its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The answer to [`Request::Reload`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Reloaded {
    /// What was not applied, and why.
    pub errors: Vec<String>,
}

/// The bound control socket. Dropping it removes the socket's file.
pub struct Server<'host> {
    host: &'host Host,
    listener: UnixListener,
    path: PathBuf,
    /// What `hostler status` is told about the job directory.
    pub job_file_errors: JobFileErrors,
    /// Each client's request for a reload, as the way to answer it.
    pub reloads: Receiver<Sender<Reloaded>>,
    request_reload: Sender<Sender<Reloaded>>,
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
        let ((request_reload, reloads), job_file_errors) = (unbounded(), JobFileErrors::default());
        match bound {
            Ok(listener) => {
                Ok(Self { host, listener, path, job_file_errors, reloads, request_reload })
            }
            Err(source) => Err(ControlError::Socket { path, source }),
        }
    }

    /// Serves clients while `work` runs, and then hangs up on them.
    pub fn serve_during<T>(self, work: impl FnOnce() -> T) -> Result<T, ControlError> {
        let (canceller, ending) = Cancel::new();
        std::thread::scope(|scope| {
            let _wake = ShutDownOnDrop(&self.listener);
            // Declared second so that it is dropped first: the thread that wakes must see the end.
            let _canceller = canceller;
            let accept = || accept_clients(&self, self.listener.as_fd(), &ending);
            Builder::new().name("control".into()).spawn_scoped(scope, accept)?;
            Ok(work())
        })
    }

    fn serve_client(&self, mut connection: Connection, ending: &Cancel) {
        match self.answer(&mut connection, ending) {
            Ok(()) | Err(ControlError::Closed) => {}
            Err(error) => {
                log::debug!("a request on the control socket has failed: {error}");
                connection.send_timeout = Some(Duration::from_secs(1));
                connection.refuse(&error);
            }
        }
        connection.close();
    }

    fn answer(&self, connection: &mut Connection, ending: &Cancel) -> Result<(), ControlError> {
        let usual = connection.receive_timeout.replace(REQUEST_TIMEOUT);
        let request = connection.receive()?;
        connection.receive_timeout = usual;
        match request {
            Request::Status { watch } => {
                status::serve(self.host, &self.job_file_errors, watch, connection)
            }
            Request::Reload => {
                let (sender, reloaded) = bounded(1);
                let _ = self.request_reload.send(sender);
                select! {
                    recv(reloaded) -> answer => connection.send(&answer.map_err(|_| ControlError::Closed)?),
                    recv(ending.channel()) -> _ => Err(ControlError::Closed),
                }
            }
            #[cfg(feature = "tasks")]
            Request::Task(request) => super::tasks::serve(self.host, request, connection, ending),
            #[cfg(feature = "jobs")]
            Request::Variable(request) => match request.answer(&self.host.variables()) {
                Ok(reply) => connection.send(&reply),
                Err(error) => Err(ControlError::Refused(error.to_string())),
            },
        }
    }
}

impl Service for Server<'_> {
    type Client = Shared;

    const THREAD_NAME: &'static str = "control-client";
    const MAX_CLIENTS: usize = 128;

    fn client(socket: OwnedFd) -> Shared {
        Shared::new(socket.into())
    }

    /// Every client is the owner's, and may stay for long, so none gives way.
    fn at_limit(new: &Arc<Shared>, _: &[Arc<Shared>]) -> AtLimit {
        // A new socket's buffer is empty, so this does not block.
        Connection::on(new.clone(), MAX_REQUEST).refuse(&format_args!(
            "the agent has {} clients, which is its limit: end one of them",
            Self::MAX_CLIENTS
        ));
        AtLimit::Refused
    }

    fn serve(&self, client: Arc<Shared>, ending: &Cancel) {
        self.serve_client(Connection::on(client, MAX_REQUEST), ending);
    }

    fn hang_up(client: &Shared) {
        client.close();
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
