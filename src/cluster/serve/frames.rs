//! The form in which files and logs are streamed to a user.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::json;

use crate::rpc::{CallError, Channel, RpcError};

/// An idle stream sends an empty frame this often, so that proxies keep it open.
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// The request for a file or for a task's logs. Each has only some of the fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct StreamRequest {
    pub(super) path: String,
    pub(super) task: String,
    pub(super) log_type: String,
    offset: i64,
    origin: String,
    /// The most bytes to send, if it is above zero.
    pub(super) limit: i64,
    pub(super) follow: bool,
    plain_text: bool,
}

pub(super) enum Start {
    FromStart(u64),
    BeforeEnd(u64),
}

impl StreamRequest {
    pub(super) fn start(&self) -> Result<Start, CallError> {
        let offset = self.offset.max(0).unsigned_abs();
        match &*self.origin {
            "" | "start" => Ok(Start::FromStart(offset)),
            "end" => Ok(Start::BeforeEnd(offset)),
            _ => Err(CallError::new(400, "the origin is neither start nor end")),
        }
    }
}

pub(super) struct Frames<'a> {
    channel: &'a Channel,
    /// Whether the user gets the bytes alone.
    is_plain: bool,
    last_sent: Instant,
}

impl<'a> Frames<'a> {
    pub(super) fn new(channel: &'a Channel, request: &StreamRequest) -> Self {
        Self { channel, is_plain: request.plain_text, last_sent: Instant::now() }
    }

    /// `offset` is that of the byte after `data`.
    pub(super) fn data(&mut self, file: &str, offset: u64, data: &[u8]) -> Result<(), RpcError> {
        self.send(
            data,
            &|| json!({ "File": file, "Offset": offset, "Data": BASE64_STANDARD.encode(data) }),
        )
    }

    pub(super) fn event(&mut self, file: &str, offset: u64, event: &str) -> Result<(), RpcError> {
        self.send(&[], &|| json!({ "File": file, "Offset": offset, "FileEvent": event }))
    }

    /// Sends a heartbeat if one is due.
    pub(super) fn idle(&mut self) -> Result<(), RpcError> {
        if self.last_sent.elapsed() < HEARTBEAT_INTERVAL {
            return Ok(());
        }
        self.send(&[], &|| json!({}))
    }

    fn send(
        &mut self,
        plain: &[u8],
        frame: &dyn Fn() -> serde_json::Value,
    ) -> Result<(), RpcError> {
        self.last_sent = Instant::now();
        self.channel.send(if self.is_plain { plain.into() } else { frame().to_string().into() })
    }
}
