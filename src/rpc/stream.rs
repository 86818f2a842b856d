//! One stream of a session, as whole msgpack values. One thread may read while another writes.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crossbeam_channel::{Receiver, at, never, select};
use rustix::event::{EventfdFlags, eventfd};

use super::error::RpcError;
use super::msgpack::Message;
use super::yamux::{Ended, Mux, Signals};
use crate::plugin::Cancel;
use crate::sys::thread::lock;

/// The first byte of a stream of calls and replies.
pub(super) const MODE_CALLS: u8 = 1;
/// The first byte of a stream that has one request, and then values in both directions.
pub(super) const MODE_STREAMING: u8 = 5;

/// What a session's thread shares with the users of its streams.
pub(super) struct SharedMux {
    pub(super) mux: Mutex<Mux>,
    /// Wakes the session's thread.
    pub(super) eventfd: OwnedFd,
}

impl SharedMux {
    pub(super) fn new() -> io::Result<Self> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { mux: Mutex::default(), eventfd })
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Mux) -> T) -> T {
        let mut mux = lock(&self.mux);
        let changed = change(&mut mux);
        let concerns_thread = mux.has_unsent() || mux.closed.is_some();
        drop(mux);
        if concerns_thread {
            let _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
        }
        changed
    }

    pub(super) fn lost(&self) -> RpcError {
        let why = lock(&self.mux).closed.clone();
        RpcError::Unreachable(why.unwrap_or_else(|| "the server has closed the stream".into()))
    }
}

/// What ends a wait early.
#[derive(Clone, Copy)]
pub(super) struct Until<'a> {
    pub(super) deadline: Option<Instant>,
    pub(super) cancel: &'a Cancel,
}

impl Until<'_> {
    /// Waits for a message on either channel, or for its disconnection.
    pub(super) fn wait(&self, one: &Receiver<()>, other: &Receiver<()>) -> Result<(), RpcError> {
        select! {
            recv(one) -> _ => Ok(()),
            recv(other) -> _ => Ok(()),
            recv(self.cancel.channel()) -> _ => Err(RpcError::Cancelled),
            recv(self.deadline.map_or_else(never, at)) -> _ => Err(RpcError::TimedOut),
        }
    }
}

/// Dropping it closes the stream.
pub(super) struct Stream {
    shared: Arc<SharedMux>,
    signals: Signals,
    /// Taken from the session, and not yet part of a value. Only the reading thread locks it.
    unread: Mutex<VecDeque<u8>>,
}

impl Stream {
    pub(super) fn new(shared: Arc<SharedMux>, signals: Signals) -> Self {
        Self { shared, signals, unread: Mutex::default() }
    }

    /// Cancelled when the peer has closed the stream, or the connection is lost.
    pub(super) fn ended(&self) -> &Cancel {
        &self.signals.ended
    }

    pub(super) fn send(&self, mut bytes: &[u8], until: Until<'_>) -> Result<(), RpcError> {
        while !bytes.is_empty() {
            match self.shared.change(|mux| mux.write(self.signals.id, bytes)) {
                Ok(0) => until.wait(&self.signals.writable, self.ended().channel())?,
                Ok(count) => bytes = &bytes[count..],
                Err(Ended) => return Err(self.shared.lost()),
            }
        }
        Ok(())
    }

    /// The next value, which may have up to `max_bytes`.
    pub(super) fn receive(&self, max_bytes: usize, until: Until<'_>) -> Result<Message, RpcError> {
        let mut unread = lock(&self.unread);
        Message::read(max_bytes, &mut |bytes, mut count| {
            while count > 0 {
                if unread.is_empty() {
                    *unread = self.next_bytes(until)?;
                }
                let taken = count.min(unread.len());
                bytes.extend(unread.drain(..taken));
                count -= taken;
            }
            Ok(())
        })
    }

    fn next_bytes(&self, until: Until<'_>) -> Result<VecDeque<u8>, RpcError> {
        loop {
            match self.shared.change(|mux| mux.read(self.signals.id)) {
                Ok(bytes) if bytes.is_empty() => {
                    until.wait(&self.signals.readable, self.ended().channel())?;
                }
                read => return read.map_err(|Ended| self.shared.lost()),
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.shared.change(|mux| mux.close_stream(self.signals.id));
    }
}
