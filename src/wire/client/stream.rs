//! Calls under way, as channels for a `select!`. Dropping one cancels it.

use std::cell::OnceCell;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvError, select};

use super::Parse;
use super::read_ahead::{Chunk, Item, Queue};
use crate::model::Tally;
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::sys::thread::lock;
use crate::wire::fingerprint::{Report, Sieve};
use crate::wire::tap::{CallTap, Seen};

/// What `select!` gives for a call's channel.
pub(crate) type Received = Result<Item, RecvError>;

/// One turn takes no more of a stream than this, so that a flood cannot hide a stop.
const BURST_MESSAGES: usize = 256;
/// Nor does it decode more than this, which bounds what waits for the batcher.
const BURST_BYTES: usize = 128 << 10;

/// Waking three threads for a report costs more than all else that is done with it. So a stream
/// that is `FLOOD_LEAD` ahead of one report each `FLOOD_GAP` is read only when its queue is half
/// full, or after `GATHER`.
const FLOOD_GAP: Duration = Duration::from_millis(1);
const FLOOD_LEAD: Duration = Duration::from_millis(16);
const GATHER: Duration = Duration::from_millis(5);

/// A call with a stream of replies.
pub(crate) struct Stream<T> {
    queue: Queue,
    parse: Parse<T>,
    /// The last message of [`changes`](Self::changes).
    last: Option<Vec<u8>>,
    pace: Pace,
    /// Sees what [`read`](Self::read) is given.
    tap: CallTap,
}

impl<T> Stream<T> {
    pub(super) fn new(queue: Queue, parse: Parse<T>, tap: CallTap) -> Self {
        Self { queue, parse, last: None, pace: Pace::default(), tap }
    }

    pub(crate) fn channel(&self) -> &Receiver<Item> {
        &self.queue.items
    }

    /// Decodes what the channel gave. `None` is the stream's clean end.
    pub(crate) fn read(&self, received: Received) -> Result<Option<T>, PluginError> {
        self.tap.see(match &received {
            Ok(Ok(chunk)) => Seen::Reply(&chunk.bytes),
            Ok(Err(error)) => Seen::Error(error),
            Err(_) => Seen::End,
        });
        received.ok().map(|item| (self.parse)(&item?.bytes)).transpose()
    }

    /// Waits for the next reply. `None` is the stream's clean end.
    pub(crate) fn next(&self, cancel: &Cancel) -> Result<Option<T>, PluginError> {
        select! {
            recv(self.channel()) -> received => self.read(received),
            recv(cancel.channel()) -> _ => Err(cancelled()),
        }
    }
}

impl<T: Report> Stream<T> {
    /// Takes `first` and a bounded burst of what waits behind it, counts them, and decodes those
    /// that the node needs. An error, which a clean end is too, comes after the reports.
    pub(crate) fn changes(
        &mut self,
        first: Received,
        tally: &Mutex<Tally>,
    ) -> (Vec<T>, Option<PluginError>) {
        let Ok(first) = first else {
            return (Vec::new(), Some(PluginError::other("the plugin ended the stream")));
        };
        if self.pace.is_flood(Instant::now()) {
            self.queue.gather(GATHER);
        }
        // The sieve borrows from each message while later ones are added.
        let room = BURST_MESSAGES.min(1 + self.queue.items.len());
        let mut burst: Vec<_> = std::iter::repeat_with(OnceCell::new).take(room).collect();
        let items = std::iter::once(first).chain(self.queue.items.try_iter());
        let mut before = self.last.as_deref();
        let (mut sieve, mut tally, mut error) = (Sieve::after(before), lock(tally), None);
        for (place, item) in burst.iter().zip(items) {
            let taken = item.and_then(|chunk| {
                let Chunk { bytes, arrival, .. } = place.get_or_init(|| chunk);
                let changed = before.replace(bytes) != Some(bytes) && sieve.take(bytes)?;
                tally.report(*arrival, bytes.len(), changed);
                self.pace.count(*arrival);
                Ok(())
            });
            error = taken.err();
            if error.is_some() || sieve.built_bytes() >= BURST_BYTES {
                break;
            }
        }
        let reports = sieve.finish();
        let last = burst.iter_mut().rev().find_map(OnceCell::get_mut);
        self.last = last.map(|chunk| std::mem::take(&mut chunk.bytes));
        (reports, error)
    }
}

/// Tells a flood from a few reports in quick succession.
#[derive(Default)]
struct Pace {
    last: Option<Instant>,
    /// How far the stream is ahead of one message each [`FLOOD_GAP`].
    ahead: Duration,
}

impl Pace {
    fn count(&mut self, arrival: Instant) {
        let gap = self.last.replace(arrival).map_or(Duration::MAX, |last| arrival - last);
        self.ahead = (self.ahead + FLOOD_GAP).saturating_sub(gap).min(2 * FLOOD_LEAD);
    }

    fn is_flood(&self, now: Instant) -> bool {
        self.last.is_some_and(|last| self.ahead.saturating_sub(now - last) > FLOOD_LEAD)
    }
}

/// A call with one reply.
pub(crate) struct Pending<T>(pub(super) Stream<T>);

impl<T> Pending<T> {
    pub(crate) fn channel(&self) -> &Receiver<Item> {
        self.0.channel()
    }

    /// Decodes what the channel gave.
    pub(crate) fn read(&self, received: Received) -> Result<T, PluginError> {
        self.0.read(received)?.ok_or_else(no_reply)
    }

    /// Waits for the reply, or for the call's deadline.
    pub(crate) fn wait(self) -> Result<T, PluginError> {
        self.wait_unless(&Cancel::never())
    }

    /// Waits for the reply, for the call's deadline if it has one, or for `cancel`.
    pub(crate) fn wait_unless(self, cancel: &Cancel) -> Result<T, PluginError> {
        self.0.next(cancel)?.ok_or_else(no_reply)
    }
}

pub(in crate::wire) fn cancelled() -> PluginError {
    PluginError::new(ErrorKind::Cancelled, "the call was cancelled")
}

fn no_reply() -> PluginError {
    PluginError::other("the plugin ended the call with no reply")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sustained_rate_is_a_flood_and_a_pause_ends_it() {
        let (mut pace, mut now) = (Pace::default(), Instant::now());
        let mut floods_after = |reports, gap| {
            for _ in 0..reports {
                now += Duration::from_micros(gap);
                pace.count(now);
            }
            [Duration::ZERO, FLOOD_LEAD].map(|pause| pace.is_flood(now + pause))
        };
        assert_eq!(floods_after(10_000, 1000), [false, false]);
        assert_eq!(floods_after(16, 0), [false, false]);
        assert_eq!(floods_after(10_000, 500), [true, false]);
        assert_eq!(floods_after(1, 20_000), [false, false]);
    }
}
