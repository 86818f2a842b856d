//! Calls under way, as channels for a `select!`. Dropping one cancels it.

use crossbeam_channel::{Receiver, RecvError, select};

use super::Parse;
use super::queue::{Item, Queue};
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::wire::tap::{CallEvent, CallTap};

/// What `select!` gives for a call's channel.
pub(crate) type Received = Result<Item, RecvError>;

/// A call with a stream of replies.
pub(crate) struct Stream<T> {
    queue: Queue,
    parse: Parse<T>,
    /// Observes each message that [`read`](Self::read) decodes.
    tap: CallTap,
}

impl<T> Stream<T> {
    pub(super) fn new(queue: Queue, parse: Parse<T>, tap: CallTap) -> Self {
        Self { queue, parse, tap }
    }

    pub(crate) fn channel(&self) -> &Receiver<Item> {
        &self.queue.items
    }

    /// Decodes what the channel gave. `None` is the stream's clean end.
    pub(crate) fn read(&self, received: Received) -> Result<Option<T>, PluginError> {
        self.tap.see(match &received {
            Ok(Ok(chunk)) => CallEvent::Reply(&chunk.bytes),
            Ok(Err(error)) => CallEvent::Error(error),
            Err(_) => CallEvent::End,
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
