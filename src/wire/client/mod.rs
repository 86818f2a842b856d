//! The host's side: a connection to one plugin.

mod base;
mod device;
mod inbox;
mod queue;
mod read_ahead;
mod reports;
mod requests;
mod stream;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use grpcio::{
    CallOption, ChannelBuilder, Client, ClientSStreamReceiver, EnvBuilder, Environment,
    MessageReader, MethodType, ResourceQuota,
};
use protobuf::Message;

pub(crate) use base::Printed;
pub(crate) use device::RemoteDevice;
use inbox::{Inbox, SpareBatches};
pub(crate) use queue::{Item, Latest};
use queue::{Queue, Replies};
pub(crate) use reports::{Reports, Stopped};
use requests::Requests;
pub(super) use stream::cancelled;
pub(crate) use stream::{Pending, Received, Stream};

use super::codec::{client_method, encode};
use super::fingerprint::Report;
use super::handshake::Address;
use super::status::from_grpc;
use super::tap::{CallEvent, CallTap, Tap};
use crate::plugin::PluginError;

/// A practically infinite timeout that does not overflow any clock that it is added to.
pub(super) const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// A Go plugin's error is a header, and may quote a whole program's output.
const MAX_HEADERS: i32 = 1 << 20;
/// What gRPC may buffer for one connection, beyond four of the largest messages.
const SPARE_BUFFERS: usize = 16 << 20;

/// Opens connections, which share one polling thread. That starts with the first of them.
pub(crate) struct Connector {
    environment: OnceLock<Arc<Environment>>,
    max_message: usize,
    call_timeout: Duration,
    schema_depth: usize,
    spares: Arc<SpareBatches>,
    /// Observes every call on the connections made from now on.
    pub(crate) tap: Option<Tap>,
}

impl Connector {
    pub(crate) fn new(max_message: usize, call_timeout: Duration) -> Self {
        Self {
            environment: OnceLock::new(),
            max_message,
            call_timeout,
            schema_depth: 32,
            spares: Arc::default(),
            tap: None,
        }
    }

    /// Sets how deep a driver's task schema may be.
    pub(crate) fn schema_depth(self, schema_depth: usize) -> Self {
        Self { schema_depth, ..self }
    }

    /// Starts gRPC, unless it runs already. That takes a fifth as long as a plugin takes to start.
    pub(crate) fn start(&self) {
        self.environment();
    }

    fn environment(&self) -> Arc<Environment> {
        let start = || Arc::new(EnvBuilder::new().cq_count(1).name_prefix("hostler-rpc").build());
        self.environment.get_or_init(start).clone()
    }

    /// A connection that shares nothing with an earlier one. It is made by the first call.
    pub(crate) fn connect(&self, address: &Address) -> Connection {
        let buffers = self.max_message.saturating_mul(4).saturating_add(SPARE_BUFFERS);
        let channel = ChannelBuilder::new(self.environment())
            .default_authority("localhost")
            // gRPC's own limit on a message's size applies only once all of it is in memory, and its
            // filter costs each message. So a quota bounds the memory, and the reader the size.
            .set_resource_quota(ResourceQuota::new(None).resize_memory(buffers))
            .raw_cfg_int(c"grpc.minimal_stack".into(), 1)
            // Its counters read a clock for each message, and nothing reads them.
            .raw_cfg_int(c"grpc.enable_channelz".into(), 0)
            .raw_cfg_int(c"grpc.enable_deadline_checking".into(), 1)
            // No plugin compresses, and gRPC would inflate a message without bound.
            .raw_cfg_int(c"grpc.per_message_decompression".into(), 0)
            .raw_cfg_int(c"grpc.max_metadata_size".into(), MAX_HEADERS)
            // The probe widens the window until a stalled reader holds megabytes of stale reports.
            .http2_bdp_probe(false)
            .use_local_subchannel_pool(true)
            .enable_http_proxy(false)
            .enable_retry(false)
            .max_reconnect_backoff(Duration::from_secs(1))
            .connect(&address.target());
        Connection {
            client: Client::new(channel),
            timeout: self.call_timeout,
            max_message: self.max_message,
            schema_depth: self.schema_depth,
            spares: self.spares.clone(),
            tap: self.tap.clone(),
        }
    }
}

/// A connection to one plugin. Clones share it.
#[derive(Clone)]
pub(crate) struct Connection {
    client: Client,
    timeout: Duration,
    max_message: usize,
    pub(super) schema_depth: usize,
    spares: Arc<SpareBatches>,
    tap: Option<Tap>,
}

/// Reads a reply's bytes.
pub(super) type Parse<T> = fn(&[u8]) -> Result<T, PluginError>;

impl Connection {
    /// The same connection, with another usual deadline.
    pub(crate) fn within(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Starts a call that has one reply, with the usual deadline.
    pub(super) fn call<T>(
        &self,
        path: &'static str,
        request: &impl Message,
        parse: Parse<T>,
    ) -> Pending<T> {
        self.call_within(Some(self.timeout), path, request, parse)
    }

    /// Starts a call that has one reply. Only one that waits by design has no deadline.
    pub(super) fn call_within<T>(
        &self,
        timeout: Option<Duration>,
        path: &'static str,
        request: &impl Message,
        parse: Parse<T>,
    ) -> Pending<T> {
        let option = timeout.into_iter().fold(CallOption::default(), CallOption::timeout);
        Pending(self.start(path, request, option, Replies::One, parse))
    }

    /// The deadline of a call that is meant to take `time`: that time plus the usual deadline.
    pub(super) fn deadline_after(&self, time: Duration) -> Option<Duration> {
        Some(time.saturating_add(self.timeout)).filter(|&deadline| deadline < FOR_EVER)
    }

    /// Starts a call that has a stream each way.
    pub(super) fn duplex<T>(
        &self,
        path: &'static str,
        parse: Parse<T>,
    ) -> Result<(Requests, Stream<T>), PluginError> {
        let call = self
            .client
            .duplex_streaming(&client_method(path, MethodType::Duplex), CallOption::default());
        let (sink, source) = call.map_err(from_grpc)?;
        let replies = Queue::start(self, Ok(source), Replies::Many);
        let tap = CallTap(self.tap.clone(), path);
        Ok((Requests::new(sink, tap.clone()), Stream::new(replies, parse, tap)))
    }

    /// Starts a call that has a stream of replies.
    pub(super) fn stream<T>(
        &self,
        path: &'static str,
        request: &impl Message,
        parse: Parse<T>,
    ) -> Stream<T> {
        self.start(path, request, CallOption::default(), Replies::Many, parse)
    }

    /// Starts a stream of fingerprints.
    pub(super) fn reports<R: Report>(
        &self,
        path: &'static str,
        request: &impl Message,
    ) -> Reports<R> {
        let call = self.send(path, &encode(request), CallOption::default());
        Reports::new(Inbox::start(self, call), self.spares.clone())
    }

    /// The first reply of a stream, within the usual deadline.
    pub(super) fn first<T>(
        &self,
        path: &'static str,
        request: &impl Message,
        parse: Parse<T>,
    ) -> Result<T, PluginError> {
        let option = CallOption::default().timeout(self.timeout);
        Pending(self.start(path, request, option, Replies::Many, parse)).wait()
    }

    fn start<T>(
        &self,
        path: &'static str,
        request: &impl Message,
        option: CallOption,
        replies: Replies,
        parse: Parse<T>,
    ) -> Stream<T> {
        let (request, tap) = (encode(request), CallTap(self.tap.clone(), path));
        tap.see(CallEvent::Request(&request));
        Stream::new(Queue::start(self, self.send(path, &request, option), replies), parse, tap)
    }

    #[allow(clippy::ptr_arg)] // grpcio fixes the type.
    fn send(
        &self,
        path: &'static str,
        request: &Vec<u8>,
        option: CallOption,
    ) -> grpcio::Result<ClientSStreamReceiver<MessageReader>> {
        let method = client_method(path, MethodType::ServerStreaming);
        self.client.server_streaming(&method, request, option)
    }
}
