//! Calls under way, as channels for a `select!`. Dropping one cancels it.

use crossbeam_channel::{Receiver, RecvError, select};

use super::Parse;
use super::read_ahead::{Item, Queue};
use crate::model::Tally;
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::wire::tap::{CallTap, Seen};

/// What `select!` gives for a call's channel.
pub(crate) type Received = Result<Item, RecvError>;

/// One turn takes no more of a stream than this, so that a flood cannot hide a stop.
const BURST_MESSAGES: usize = 128;
const BURST_BYTES: usize = 128 << 10;

/// A call with a stream of replies.
pub(crate) struct Stream<T> {
    queue: Queue,
    parse: Parse<T>,
    /// The last message of [`changes`](Self::changes).
    last: Option<Vec<u8>>,
    /// Sees what [`read`](Self::read) is given.
    tap: CallTap,
}

impl<T> Stream<T> {
    pub(super) fn new(queue: Queue, parse: Parse<T>, tap: CallTap) -> Self {
        Self { queue, parse, last: None, tap }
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

    /// Decodes `first` and a bounded burst of what waits behind it, less each message that
    /// repeats the one before. An error, which a clean end is too, comes after the messages.
    pub(crate) fn changes(
        &mut self,
        first: Received,
        tally: &mut Tally,
    ) -> (Vec<T>, Option<PluginError>) {
        let Ok(first) = first else {
            return (Vec::new(), Some(PluginError::other("the plugin ended the stream")));
        };
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for item in std::iter::once(first).chain(self.queue.items.try_iter()).take(BURST_MESSAGES) {
            let mut chunk = match item {
                Ok(chunk) => chunk,
                Err(error) => return (messages, Some(error)),
            };
            bytes += chunk.bytes.len();
            let changed = self.last.as_ref() != Some(&chunk.bytes);
            tally.report(chunk.arrival, chunk.bytes.len(), changed);
            if changed {
                match (self.parse)(&chunk.bytes) {
                    Ok(message) => messages.push(message),
                    Err(error) => return (messages, Some(error)),
                }
                self.last = Some(std::mem::take(&mut chunk.bytes));
            }
            if bytes >= BURST_BYTES {
                break;
            }
        }
        (messages, None)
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
