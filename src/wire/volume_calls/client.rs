//! Makes one call, repeats it while that may help, and says how it has failed.

use std::time::Duration;

use protobuf::Message;

use super::data::RemoteVolume;
use crate::model::sort;
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::wire::client::Connection;
use crate::wire::codec::decode;

/// The pauses before a call is made again. Every call is safe to repeat.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];
/// A shorter value would be found in most texts, and is no secret.
const SHORTEST_SECRET: usize = 4;
/// gRPC's codes as Go prints them, from 0. Nomad's servers look for these words.
const CODE_NAMES: &str = "OK Canceled Unknown InvalidArgument DeadlineExceeded NotFound \
    AlreadyExists PermissionDenied ResourceExhausted FailedPrecondition Aborted OutOfRange \
    Unimplemented Internal Unavailable DataLoss Unauthenticated";

/// What the specification has a caller do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    /// The plugin is down, slow, full, or busy with the volume. The call is to be made again.
    Transient,
    /// The volume is in another state, such as attached to another node.
    FailedPrecondition,
    NotFound,
    InvalidArgument,
    Unimplemented,
    /// The secrets are wrong.
    Denied,
    /// The caller has given up.
    Cancelled,
    Other,
}

/// Its message has the call, the code and the plugin's text, and no secret.
#[derive(Debug)]
pub(crate) struct VolumeCallError {
    pub(crate) code: Code,
    pub(crate) message: String,
}

/// Each call blocks, until its last deadline or `cancel`.
pub(crate) struct VolumeClient<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) timeout: Duration,
    pub(crate) cancel: &'a Cancel,
}

impl VolumeClient<'_> {
    pub(super) fn call<Reply: Message>(
        &self,
        path: &'static str,
        request: &impl Message,
        volume: &RemoteVolume,
    ) -> Result<Reply, VolumeCallError> {
        let start =
            || self.connection.call_within(Some(self.timeout), path, request, |it| Ok(it.to_vec()));
        let bytes = self.repeat(&|| start().wait_unless(self.cancel));
        bytes.and_then(|bytes| decode(&bytes)).map_err(|error| {
            let mut explained = explain(path, &error, volume);
            if error.kind() == ErrorKind::TimedOut {
                let (timeout, tries) = (self.timeout, RETRY_PAUSES.len() + 1);
                explained.message += &format!(" (the limit is {tries} tries of {timeout:?})");
            }
            explained
        })
    }

    fn repeat(
        &self,
        call: &dyn Fn() -> Result<Vec<u8>, PluginError>,
    ) -> Result<Vec<u8>, PluginError> {
        for pause in RETRY_PAUSES {
            match call() {
                Err(error) if code_of(&error) == Code::Transient && !self.cancel.wait(pause) => {}
                other => return other,
            }
        }
        call()
    }
}

fn code_of(error: &PluginError) -> Code {
    match error.status() {
        Some(1 | 4 | 8 | 10 | 14) => Code::Transient,
        Some(3) => Code::InvalidArgument,
        Some(5) => Code::NotFound,
        Some(7 | 16) => Code::Denied,
        Some(9) => Code::FailedPrecondition,
        Some(12) => Code::Unimplemented,
        _ => match error.kind() {
            ErrorKind::Cancelled => Code::Cancelled,
            ErrorKind::Unavailable | ErrorKind::TimedOut => Code::Transient,
            _ => Code::Other,
        },
    }
}

pub(super) fn explain(path: &str, error: &PluginError, volume: &RemoteVolume) -> VolumeCallError {
    let mut hidden = volume.hidden();
    hidden.retain(|value| value.len() >= SHORTEST_SECRET);
    // One value may be a part of another.
    sort::by_key(&mut hidden, |value| std::cmp::Reverse(value.len()));
    let text = hidden.iter().fold(error.message().to_owned(), |text, value| {
        text.replace(value, "[redacted]").replace(&value.escape_debug().to_string(), "[redacted]")
    });
    let call = path.rsplit('/').next().unwrap_or(path);
    let name = error.status().and_then(|code| CODE_NAMES.split(' ').nth(code.try_into().ok()?));
    let name = name.map_or(String::new(), |name| format!(" ({name})"));
    VolumeCallError { code: code_of(error), message: format!("{call}{name}: {text}") }
}
