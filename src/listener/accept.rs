//! Accepts a socket's clients, up to a limit, and gives each a thread.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::thread::Builder;
use std::time::Duration;

use rustix::net::{SocketFlags, accept_with};

use crate::plugin::Cancel;

/// The pause while there is no descriptor or place for a client, who waits in the backlog.
const PAUSE: Duration = Duration::from_millis(20);

/// What happens to a client for whom there is no place.
pub(crate) enum AtLimit {
    /// It has been told so, and is dropped.
    Refused,
    Waits,
    /// It takes the place of the client with this index.
    Displaces(usize),
}

pub(crate) trait Service: Sync {
    type Client: Send + Sync;

    const THREAD_NAME: &'static str;
    /// At one time, on one socket.
    const MAX_CLIENTS: usize;

    fn client(socket: OwnedFd) -> Self::Client;

    /// It must not block. `others` are in the order of their arrival.
    fn at_limit(new: &Arc<Self::Client>, others: &[Arc<Self::Client>]) -> AtLimit;

    fn serve(&self, client: Arc<Self::Client>, ending: &Cancel);

    /// Makes `serve` return soon.
    fn hang_up(client: &Self::Client);
}

/// Returns once `ending` is cancelled, the socket has been shut down after that, and every client's
/// thread has ended.
pub(crate) fn accept_clients<S: Service>(service: &S, socket: BorrowedFd<'_>, ending: &Cancel) {
    std::thread::scope(|scope| {
        let mut clients = Vec::new();
        while !ending.is_cancelled() {
            let Ok(accepted) = accept_with(socket, SocketFlags::CLOEXEC) else {
                ending.wait(PAUSE);
                continue;
            };
            let client = Arc::new(S::client(accepted));
            if !make_room::<S>(&mut clients, &client, ending) {
                continue;
            }
            clients.push(Arc::downgrade(&client));
            let thread = Builder::new().name(S::THREAD_NAME.into());
            if let Err(error) = thread.spawn_scoped(scope, || service.serve(client, ending)) {
                log::warn!("a client is turned away, since no thread starts: {error}");
            }
        }
        for client in clients.iter().filter_map(Weak::upgrade) {
            S::hang_up(&client);
        }
    });
}

/// Returns whether `new` is to be served.
fn make_room<S: Service>(
    clients: &mut Vec<Weak<S::Client>>,
    new: &Arc<S::Client>,
    ending: &Cancel,
) -> bool {
    loop {
        let live = Vec::from_iter(clients.iter().filter_map(Weak::upgrade));
        *clients = live.iter().map(Arc::downgrade).collect();
        if live.len() < S::MAX_CLIENTS {
            return true;
        }
        match S::at_limit(new, &live) {
            AtLimit::Refused => return false,
            AtLimit::Waits => drop(live),
            AtLimit::Displaces(index) => {
                S::hang_up(&live[index]);
                clients.remove(index);
                return true;
            }
        }
        if ending.wait(PAUSE) {
            return false;
        }
    }
}
