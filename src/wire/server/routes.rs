//! Blocking handlers on a gRPC server.
//!
//! grpcio calls a handler on its polling thread, where a wait would stop every other call. So
//! each call gets a thread, and a future on the polling thread sends what that thread gives it.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use futures_sink::Sink;
use grpcio::{
    MethodType, RpcContext, RpcStatus, ServerStreamingSink, Service, ServiceBuilder, WriteFlags,
};
use protobuf::Message;

use super::Served;
use crate::plugin::{Cancel, Canceller, ErrorKind, PluginError, Refresh, Schedule};
use crate::sys::thread::Thread;
use crate::wire::codec::{decode, encode, method};
use crate::wire::status::to_status;

/// The methods of a server, as they are added.
pub(in crate::wire) struct Routes {
    served: Arc<Served>,
    builder: Option<ServiceBuilder>,
}

impl Routes {
    pub(super) fn new(served: Arc<Served>) -> Self {
        Self { served, builder: Some(ServiceBuilder::new()) }
    }

    pub(super) fn build(self) -> Service {
        self.builder.unwrap_or_else(ServiceBuilder::new).build()
    }

    /// Adds a method with one reply.
    pub(in crate::wire) fn unary<Q: Message, A: Message>(
        &mut self,
        path: &'static str,
        handler: impl Fn(&Served, Q, &Cancel) -> Result<A, PluginError> + Send + Sync + 'static,
    ) {
        self.streaming(path, move |served, request, call| {
            call.send(&handler(served, request, &call.cancel)?)
        });
    }

    /// Adds a method with a stream of replies, which ends when `handler` returns.
    pub(in crate::wire) fn streaming<Q: Message>(
        &mut self,
        path: &'static str,
        handler: impl Fn(&Served, Q, &Call) -> Result<(), PluginError> + Send + Sync + 'static,
    ) {
        let served = self.served.clone();
        self.add(
            path,
            Arc::new(move |request, call| {
                served.guard.call(|| handler(&served, decode(request)?, call))
            }),
        );
    }

    fn add(&mut self, path: &'static str, handler: Arc<Handler>) {
        let accept = move |context: RpcContext<'_>, request: Vec<u8>, sink| {
            let (call, pump) = Call::new(sink);
            context.spawn(pump);
            let handler = handler.clone();
            // With no thread to be had, the call is dropped, which cancels it.
            let _ = Thread::spawn(path.rsplit('/').next().unwrap_or(path), move || {
                call.end(handler(&request, &call))
            });
        };
        let method = method(path, MethodType::ServerStreaming);
        self.builder = self
            .builder
            .take()
            .map(|builder| builder.add_server_streaming_handler(&method, accept));
    }
}

type Handler = dyn Fn(&[u8], &Call) -> Result<(), PluginError> + Send + Sync;

enum Outgoing {
    Message(Vec<u8>),
    End(RpcStatus),
}

/// A handler's end of one call.
pub(in crate::wire) struct Call {
    /// Cancelled when the client gives up or goes away.
    pub(in crate::wire) cancel: Cancel,
    outgoing: Sender<Outgoing>,
    waker: Arc<OnceLock<Waker>>,
}

impl Call {
    fn new(sink: ServerStreamingSink<Vec<u8>>) -> (Self, Pump) {
        let (canceller, cancel) = Cancel::new();
        let (sender, outgoing) = bounded(16);
        let waker = Arc::<OnceLock<Waker>>::default();
        let pump =
            Pump { sink, outgoing, waker: waker.clone(), closing: false, _canceller: canceller };
        (Self { cancel, outgoing: sender, waker }, pump)
    }

    /// Sends a reply. It blocks while the client is behind.
    pub(in crate::wire) fn send(&self, reply: &impl Message) -> Result<(), PluginError> {
        self.push(Outgoing::Message(encode(reply)))
    }

    /// Asks at once and then as `refresh` says, and sends each answer that differs from the last.
    pub(in crate::wire) fn send_changes<T: PartialEq, M: Message>(
        &self,
        refresh: Refresh,
        ask: impl Fn() -> Result<T, PluginError>,
        write: impl Fn(&T) -> M,
    ) -> Result<(), PluginError> {
        let mut last = None;
        Schedule::new(refresh).run(&self.cancel, || {
            let answer = ask()?;
            if last.as_ref() != Some(&answer) {
                self.send(&write(last.insert(answer)))?;
            }
            Ok(())
        })
    }

    fn end(&self, outcome: Result<(), PluginError>) {
        let _ =
            self.push(Outgoing::End(outcome.as_ref().map_or_else(to_status, |()| RpcStatus::ok())));
    }

    fn push(&self, outgoing: Outgoing) -> Result<(), PluginError> {
        let sent = self.outgoing.send(outgoing);
        self.waker.get().into_iter().for_each(Waker::wake_by_ref);
        sent.map_err(|_| PluginError::new(ErrorKind::Cancelled, "the host has ended the call"))
    }
}

/// Sends a handler's replies, and ends with the call.
struct Pump {
    sink: ServerStreamingSink<Vec<u8>>,
    outgoing: Receiver<Outgoing>,
    waker: Arc<OnceLock<Waker>>,
    closing: bool,
    _canceller: Canceller,
}

impl Pump {
    fn send_all(&mut self, context: &mut Context<'_>) -> Poll<grpcio::Result<()>> {
        while !self.closing {
            // This also asks to be woken when the client cancels.
            ready!(Pin::new(&mut self.sink).poll_flush(context))?;
            match self.outgoing.try_recv() {
                Ok(Outgoing::Message(bytes)) => {
                    Pin::new(&mut self.sink).start_send((bytes, WriteFlags::default()))?
                }
                Ok(Outgoing::End(status)) => {
                    self.sink.set_status(status);
                    self.closing = true;
                }
                Err(TryRecvError::Empty) => return Poll::Pending,
                Err(TryRecvError::Disconnected) => return Poll::Ready(Ok(())),
            }
        }
        Pin::new(&mut self.sink).poll_close(context)
    }
}

impl Future for Pump {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.waker.get_or_init(|| context.waker().clone());
        self.send_all(context).map(drop)
    }
}
