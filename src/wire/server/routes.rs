//! Blocking handlers on a gRPC server.
//!
//! grpcio calls a handler on its polling thread, where a wait would stop every other call. So
//! each call gets a thread, and a future on the polling thread sends what that thread gives it.

use std::sync::Arc;

use grpcio::{MethodType, RpcContext, Service, ServiceBuilder};
use protobuf::Message;

use super::call::Replies;
use super::{Call, Incoming, Served};
use crate::plugin::{Cancel, PluginError};
use crate::sys::thread::Thread;
use crate::wire::codec::{decode, method};

/// The most calls under way at once, and so the most threads. A host keeps two open for a task.
const MAX_CALLS: usize = 10_000;

/// The methods of a server, as they are added.
pub(in crate::wire) struct Routes {
    workers: Workers,
    builder: Option<ServiceBuilder>,
}

impl Routes {
    pub(super) fn new(served: Arc<Served>) -> Self {
        let workers = Workers { served, busy: Arc::default() };
        Self { workers, builder: Some(ServiceBuilder::new()) }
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
        self.add(path, Arc::new(move |served, bytes, call| handler(served, decode(bytes)?, call)));
    }

    fn add(&mut self, path: &'static str, handler: Arc<Handler>) {
        let workers = self.workers.clone();
        let accept = move |context: RpcContext<'_>, request: Vec<u8>, sink| {
            let handler = handler.clone();
            let work =
                Box::new(move |served: &Served, call: &Call| handler(served, &request, call));
            workers.begin(path, &context, sink, None, work);
        };
        let method = method(path, MethodType::ServerStreaming);
        self.builder =
            self.builder.take().map(|it| it.add_server_streaming_handler(&method, accept));
    }

    /// Adds a method with a stream each way.
    pub(in crate::wire) fn duplex(
        &mut self,
        path: &'static str,
        handler: impl Fn(&Incoming, &Call) -> Result<(), PluginError> + Clone + Send + 'static,
    ) {
        let workers = self.workers.clone();
        let accept = move |context: RpcContext<'_>, requests, sink| {
            let (handler, requests) = (handler.clone(), Incoming::new(requests));
            let held = Some(requests.clone());
            workers.begin(
                path,
                &context,
                sink,
                held,
                Box::new(move |_, call| handler(&requests, call)),
            );
        };
        let method = method(path, MethodType::Duplex);
        self.builder =
            self.builder.take().map(|it| it.add_duplex_streaming_handler(&method, accept));
    }
}

type Handler = dyn Fn(&Served, &[u8], &Call) -> Result<(), PluginError> + Send + Sync;
type Work = dyn FnOnce(&Served, &Call) -> Result<(), PluginError> + Send;

/// Gives each call its thread.
#[derive(Clone)]
struct Workers {
    served: Arc<Served>,
    /// Each thread holds a `Weak` of this, so their count is the number of calls under way.
    busy: Arc<()>,
}

impl Workers {
    fn begin(
        &self,
        path: &str,
        context: &RpcContext<'_>,
        sink: impl Replies,
        requests: Option<Incoming>,
        work: Box<Work>,
    ) {
        let (call, pump) = Call::new(sink, requests);
        context.spawn(pump);
        let refuse = |call: &Call, why| call.end(Err(PluginError::other(why).recoverable()));
        if Arc::weak_count(&self.busy) >= MAX_CALLS {
            return refuse(&call, format!("the plugin has {MAX_CALLS} calls under way, its limit"));
        }
        let call = Arc::new(call);
        let (theirs, served, busy) =
            (call.clone(), self.served.clone(), Arc::downgrade(&self.busy));
        let spawned = Thread::spawn(path.rsplit('/').next().unwrap_or(path), move || {
            theirs.end(served.guard.call(|| work(&served, &theirs)));
            drop(busy);
        });
        if let Err(cause) = spawned {
            refuse(&call, format!("the plugin cannot start a thread for the call: {cause}"));
        }
    }
}
