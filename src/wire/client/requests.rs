//! The sending half of a call with a stream of requests.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures_sink::Sink;
use grpcio::{ClientDuplexSender, WriteFlags};
use protobuf::Message;

use crate::wire::codec::encode;
use crate::wire::tap::{CallEvent, CallTap};

/// The sender of a call's requests. Dropping it cancels the whole call.
pub(in crate::wire) struct Requests {
    sink: ClientDuplexSender<Vec<u8>>,
    unsent: VecDeque<Vec<u8>>,
    broken: bool,
    tap: CallTap,
}

impl Requests {
    pub(super) fn new(sink: ClientDuplexSender<Vec<u8>>, tap: CallTap) -> Self {
        Self { sink, unsent: VecDeque::new(), broken: false, tap }
    }

    pub(in crate::wire) fn push(&mut self, request: &impl Message) {
        let bytes = encode(request);
        self.tap.see(CallEvent::Request(&bytes));
        self.unsent.push_back(bytes);
    }

    /// Sends as much as possible without blocking, and returns whether all is sent. If not, `waker`
    /// is woken when more can be sent. A failure is not reported here: the reply stream ends with
    /// its cause.
    pub(in crate::wire) fn flush(&mut self, waker: &Waker) -> bool {
        while !self.broken {
            let mut sink = Pin::new(&mut self.sink);
            let Poll::Ready(flushed) = sink.as_mut().poll_flush(&mut Context::from_waker(waker))
            else {
                return false;
            };
            let sent = match (flushed, self.unsent.pop_front()) {
                (Ok(()), None) => return true,
                (Ok(()), Some(bytes)) => sink.start_send((bytes, WriteFlags::default())),
                (failed, _) => failed,
            };
            self.broken = sent.is_err();
        }
        false
    }
}
