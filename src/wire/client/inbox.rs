//! A stream's messages in one buffer, which the reader swaps for an empty one. So a message in a
//! flood costs no allocation, and wakes no thread.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use grpcio::MessageReader;

use super::Connection;
use super::read_ahead::{self, Control, Destination, Source};
use crate::plugin::PluginError;
use crate::sys::thread::lock;
use crate::wire::codec::append;

/// Reading pauses at this many messages or bytes, until the reader has taken the batch.
const MAX_MESSAGES: usize = 512;
const MAX_BYTES: usize = 64 << 10;
/// Messages over 1 KiB may fill this much, or a batch would hold too few to pay for a wake-up.
const MAX_BYTES_IF_LARGE: usize = 128 << 10;

/// Undecoded messages, end to end.
#[derive(Default)]
pub(super) struct Batch {
    bytes: Vec<u8>,
    /// Each message's length, and when it arrived.
    messages: Vec<(usize, Instant)>,
}

impl Batch {
    pub(super) fn messages(&self) -> Messages<'_> {
        Messages { bytes: &self.bytes, messages: &self.messages }
    }

    /// Makes room for a message. The buffer doubles, but not past the size at which reading pauses.
    #[inline(always)]
    fn reserve(&mut self, length: usize) {
        let used = self.bytes.len();
        if self.bytes.capacity() - used < length {
            self.bytes.reserve_exact(length + used.min(MAX_BYTES_IF_LARGE.saturating_sub(used)));
        }
    }

    /// Whether the batch has reached one of its limits, divided by `divisor`.
    #[inline(always)]
    fn has_reached(&self, divisor: usize) -> bool {
        let (count, bytes) = (self.messages.len(), self.bytes.len());
        let max_bytes = if bytes > 1024 * count { MAX_BYTES_IF_LARGE } else { MAX_BYTES };
        count >= MAX_MESSAGES / divisor || bytes >= max_bytes / divisor
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.has_reached(1)
    }

    #[inline(always)]
    fn is_half_full(&self) -> bool {
        self.has_reached(2)
    }
}

/// Empty batches, which the flooding streams of a host share. A stream needs a second batch only
/// while its thread reads one, and few threads do so at once.
#[derive(Default)]
pub(super) struct SpareBatches(Mutex<Vec<Batch>>);

impl SpareBatches {
    pub(super) fn take(&self) -> Batch {
        lock(&self.0).pop().unwrap_or_default()
    }

    pub(super) fn put(&self, mut batch: Batch) {
        batch.bytes.clear();
        batch.messages.clear();
        lock(&self.0).push(batch);
    }

    pub(super) fn free(&self) {
        lock(&self.0).clear();
    }
}

/// Each message of a batch, with when it arrived. Built for size, `map` costs a call for each.
pub(super) struct Messages<'a> {
    bytes: &'a [u8],
    messages: &'a [(usize, Instant)],
}

impl<'a> Iterator for Messages<'a> {
    type Item = (&'a [u8], Instant);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let [(length, arrival), later @ ..] = self.messages else { return None };
        let (message, rest) = (&self.bytes[..*length], &self.bytes[*length..]);
        *self = Self { bytes: rest, messages: later };
        Some((message, *arrival))
    }
}

/// How a stream has ended.
pub(super) enum End {
    Clean,
    Error(PluginError),
}

#[derive(Default)]
struct State {
    batch: Batch,
    end: Option<End>,
}

struct Shared {
    state: Mutex<State>,
    /// Signals that the batch has become half full, or that the stream has ended.
    filled: Condvar,
    ready: Sender<()>,
}

/// The reading end. Dropping it cancels the call.
pub(super) struct Inbox {
    /// Has a message if there may be something to take.
    pub(super) ready: Receiver<()>,
    shared: Arc<Shared>,
    control: Arc<Control>,
}

impl Inbox {
    pub(super) fn start(connection: &Connection, call: grpcio::Result<impl Source>) -> Self {
        let (sender, ready) = bounded(1);
        let shared =
            Arc::new(Shared { state: Mutex::default(), filled: Condvar::new(), ready: sender });
        let control = Arc::<Control>::default();
        let writer = Writer { shared: shared.clone(), was_full: false };
        read_ahead::start(connection, call, control.clone(), Box::new(writer));
        Self { ready, shared, control }
    }

    /// Waits for at most `limit` until the batch is half full. Meanwhile a message wakes no thread.
    pub(super) fn wait_half_full(&self, limit: Duration) {
        let must_wait = |state: &mut State| !state.batch.is_half_full() && state.end.is_none();
        drop(self.shared.filled.wait_timeout_while(lock(&self.shared.state), limit, must_wait));
    }

    /// Returns the messages that have arrived, and the end if that follows them. The next messages
    /// go to `empty`.
    pub(super) fn take(&self, empty: Batch) -> (Batch, Option<End>) {
        let mut state = lock(&self.shared.state);
        let batch = std::mem::replace(&mut state.batch, empty);
        let end = state.end.take();
        drop(state);
        if batch.is_full() {
            self.control.resume();
        }
        (batch, end)
    }

    /// Puts a message in [`ready`](Self::ready).
    pub(super) fn mark_ready(&self) {
        let _ = self.shared.ready.try_send(());
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.control.cancel();
    }
}

struct Writer {
    shared: Arc<Shared>,
    /// Only a push fills the batch, so while this is false there is no need to lock it.
    was_full: bool,
}

impl Destination for Writer {
    fn is_full(&mut self) -> bool {
        self.was_full = self.was_full && lock(&self.shared.state).batch.is_full();
        self.was_full
    }

    fn push(&mut self, message: MessageReader) -> bool {
        let arrival = Instant::now();
        let mut state = lock(&self.shared.state);
        let batch = &mut state.batch;
        let (was_empty, was_half_full) = (batch.messages.is_empty(), batch.is_half_full());
        let start = batch.bytes.len();
        batch.reserve(message.len());
        append(&mut batch.bytes, message);
        batch.messages.push((batch.bytes.len() - start, arrival));
        let is_half_full = batch.is_half_full();
        self.was_full = batch.is_full();
        drop(state);
        if was_empty {
            let _ = self.shared.ready.try_send(());
        }
        if is_half_full && !was_half_full {
            self.shared.filled.notify_one();
        }
        true
    }

    fn end(&mut self, error: Option<PluginError>) {
        lock(&self.shared.state).end = Some(error.map_or(End::Clean, End::Error));
        let _ = self.shared.ready.try_send(());
        self.shared.filled.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_batch_has_room_for_at_most_one_message_past_the_limit() {
        for length in [1, 200, 1025, 12_000, 100_000, 1 << 20] {
            let (mut batch, mut growths) = (Batch::default(), 0);
            while !batch.is_full() {
                let before = batch.bytes.capacity();
                batch.reserve(length);
                growths += usize::from(batch.bytes.capacity() != before);
                batch.bytes.resize(batch.bytes.len() + length, 0);
                batch.messages.push((length, Instant::now()));
            }
            assert!(batch.bytes.capacity() <= MAX_BYTES_IF_LARGE + length, "{length}");
            assert!(growths <= 10, "{length}");
        }
    }
}
