//! Answers the calls that a server makes, each on its stream's own thread.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::{RpcError, printable_short};
use super::msgpack::{Bytes, Message};
use super::stream::{MODE_CALLS, MODE_STREAMING, Stream, Until};
use crate::plugin::Cancel;

/// The largest value that a server may send here. An exec's input comes in pieces of a few KiB.
const MAX_REQUEST: usize = 1 << 20;
/// For each value of a request (its mode, header and body), and for the reading of a reply.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);

/// What comes before a request, and before its reply.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Header {
    pub(super) service_method: String,
    pub(super) seq: u64,
    pub(super) error: String,
}

/// Why a streaming call fails. The user gets `code` as an HTTP status.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CallError {
    pub(crate) code: u16,
    pub(crate) message: String,
}

impl CallError {
    pub(crate) fn new(code: u16, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }
}

impl From<RpcError> for CallError {
    fn from(error: RpcError) -> Self {
        Self::new(500, error)
    }
}

/// Other calls have only the text.
impl From<CallError> for String {
    fn from(error: CallError) -> Self {
        error.message
    }
}

/// The stream of a streaming call, after its request. One thread may read while another writes.
pub(crate) struct Channel(Stream);

impl Channel {
    /// Cancelled when the user or the server has gone.
    pub(crate) fn ended(&self) -> &Cancel {
        self.0.ended()
    }

    /// Waits for as long as the user does not read, as a pager may not.
    pub(crate) fn send(&self, payload: Vec<u8>) -> Result<(), RpcError> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Wrapper {
            payload: Bytes,
        }
        let message = Message::encode(&Wrapper { payload: Bytes(payload) })?;
        self.0.send(message.as_bytes(), Until { deadline: None, cancel: &Cancel::never() })
    }

    pub(crate) fn receive(&self, cancel: &Cancel) -> Result<Message, RpcError> {
        self.0.receive(MAX_REQUEST, Until { deadline: None, cancel })
    }
}

type Handler = Box<dyn Fn(&Message, &Cancel) -> Result<Message, String> + Send + Sync>;
type StreamHandler = Box<dyn Fn(&Message, &Channel) -> Result<(), CallError> + Send + Sync>;

/// The methods that a node answers.
#[derive(Default)]
pub(crate) struct Calls {
    handlers: BTreeMap<&'static str, Handler>,
    stream_handlers: BTreeMap<&'static str, StreamHandler>,
}

impl Calls {
    /// `handler`'s token is cancelled when the server stops waiting. Its reply is a struct or a map.
    pub(crate) fn add<Request: DeserializeOwned, Reply: Serialize>(
        &mut self,
        method: &'static str,
        handler: impl Fn(Request, &Cancel) -> Result<Reply, String> + Send + Sync + 'static,
    ) {
        let decoding = move |request: &Message, cancel: &Cancel| {
            let reply = handler(request.decode().map_err(|why| why.to_string())?, cancel)?;
            Message::encode(&reply).map_err(|why| why.to_string())
        };
        self.handlers.insert(method, Box::new(decoding));
    }

    pub(crate) fn add_stream<Request: DeserializeOwned>(
        &mut self,
        method: &'static str,
        handler: impl Fn(Request, &Channel) -> Result<(), CallError> + Send + Sync + 'static,
    ) {
        let decoding = move |request: &Message, channel: &Channel| {
            handler(request.decode().map_err(|why| CallError::new(400, why))?, channel)
        };
        self.stream_handlers.insert(method, Box::new(decoding));
    }

    pub(super) fn serve(&self, stream: Stream) {
        // The first byte is also a msgpack number.
        let served = receive(&stream).and_then(|mode| match *mode.as_bytes() {
            [MODE_CALLS] => self.serve_calls(&stream),
            [MODE_STREAMING] => self.serve_streaming(&Channel(stream)),
            _ => Err(RpcError::Malformed("a stream begins with an unknown mode".into())),
        });
        match served {
            Err(RpcError::TimedOut) => log::debug!(
                "a call from the server is dropped: a transfer has taken over {TRANSFER_TIMEOUT:?}"
            ),
            Err(error @ (RpcError::Malformed(_) | RpcError::OverLimit(_))) => {
                log::debug!("a call from the server is dropped: {error}");
            }
            _ => {}
        }
    }

    fn serve_calls(&self, stream: &Stream) -> Result<(), RpcError> {
        loop {
            let mut header: Header = receive(stream)?.decode()?;
            let request = receive(stream);
            let reply = match (&request, self.handlers.get(header.service_method.as_str())) {
                (Ok(request), Some(handler)) => handler(request, stream.ended()),
                (Ok(_), None) => Err(unknown(&header.service_method)),
                (Err(error @ RpcError::OverLimit(_)), _) => Err(error.to_string()),
                (Err(error), _) => return Err(error.clone()),
            };
            header.error = reply.as_ref().err().cloned().unwrap_or_default();
            // A body follows an error too.
            let body = reply.or_else(|_| Message::encode(&json!({})))?;
            send(stream, &[Message::encode(&header)?.as_bytes(), body.as_bytes()].concat())?;
            // The rest of a request that is over a limit is unread, so no other can follow it.
            request?;
        }
    }

    fn serve_streaming(&self, channel: &Channel) -> Result<(), RpcError> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        struct Opening {
            method: String,
        }
        let Channel(stream) = channel;
        let Opening { method } = receive(stream)?.decode()?;
        let handler = self.stream_handlers.get(method.as_str());
        let error = if handler.is_some() { String::new() } else { unknown(&method) };
        send(stream, Message::encode(&json!({ "Error": error }))?.as_bytes())?;
        let Some(handler) = handler else { return Ok(()) };
        let served = receive(stream).map_err(CallError::from).and_then(|it| handler(&it, channel));
        if let Err(CallError { code, message }) = served {
            let error = json!({ "Error": { "Message": message, "Code": code } });
            send(stream, Message::encode(&error)?.as_bytes())?;
        }
        Ok(())
    }
}

fn unknown(method: &str) -> String {
    format!("this node runs hostler, which does not answer {}", printable_short(method))
}

fn receive(stream: &Stream) -> Result<Message, RpcError> {
    let deadline = Some(Instant::now() + TRANSFER_TIMEOUT);
    stream.receive(MAX_REQUEST, Until { deadline, cancel: &Cancel::never() })
}

fn send(stream: &Stream, bytes: &[u8]) -> Result<(), RpcError> {
    let deadline = Some(Instant::now() + TRANSFER_TIMEOUT);
    stream.send(bytes, Until { deadline, cancel: &Cancel::never() })
}
