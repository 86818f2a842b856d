//! Errors as gRPC statuses, and back.

use grpcio::{RpcStatus, RpcStatusCode};
use protobuf::well_known_types::any::Any;

use super::codec::encode;
use super::proto::{shared::RecoverableError, status::Status};
use crate::model::shorten;
use crate::plugin::{ErrorKind, PluginError};

/// A status travels in headers, and gRPC refuses over 8 KiB of them. Escaping can triple the
/// message, and the details repeat it.
const MAX_MESSAGE: usize = 1600;
const RECOVERABLE: &str = "hashicorp.nomad.plugins.shared.structs.RecoverableError";
pub(super) const TASK_NOT_FOUND: &str = "task not found for given id";

pub(super) fn to_status(error: &PluginError) -> RpcStatus {
    let code = match error.kind() {
        ErrorKind::InvalidArgument => RpcStatusCode::INVALID_ARGUMENT,
        ErrorKind::NotSupported => RpcStatusCode::UNIMPLEMENTED,
        ErrorKind::Unavailable => RpcStatusCode::UNAVAILABLE,
        ErrorKind::TimedOut => RpcStatusCode::DEADLINE_EXCEEDED,
        ErrorKind::Cancelled => RpcStatusCode::CANCELLED,
        _ if error.is_recoverable() => RpcStatusCode::FAILED_PRECONDITION,
        _ => RpcStatusCode::UNKNOWN,
    };
    // Hosts recognise these two errors only by their text.
    let message = match (error.kind(), shorten(error.message(), MAX_MESSAGE)) {
        (ErrorKind::Disabled, _) => PluginError::disabled().message().to_owned(),
        (ErrorKind::TaskNotFound, text) if !text.contains(TASK_NOT_FOUND) => {
            format!("{TASK_NOT_FOUND}: {text}")
        }
        (_, text) => text.into_owned(),
    };
    if !error.is_recoverable() {
        return RpcStatus::with_message(code, message);
    }
    let detail = Any {
        type_url: format!("type.googleapis.com/{RECOVERABLE}"),
        value: encode(&RecoverableError { recoverable: true, ..Default::default() }),
        ..Default::default()
    };
    // Go reads the code and the message from here, where there are details.
    let whole = Status {
        code: code.into(),
        message: message.clone(),
        details: vec![detail],
        ..Default::default()
    };
    RpcStatus::with_details(code, message, encode(&whole))
}

#[cfg(feature = "host")]
pub(super) fn from_grpc(error: grpcio::Error) -> PluginError {
    let grpcio::Error::RpcFailure(status) = error else {
        return PluginError::new(ErrorKind::Unavailable, error.to_string());
    };
    let code = status.code();
    let text = if status.message().is_empty() { &code.to_string() } else { status.message() };
    let of_kind = |kind| PluginError::new(kind, shorten(text, MAX_MESSAGE));
    let error = match code {
        RpcStatusCode::INVALID_ARGUMENT => of_kind(ErrorKind::InvalidArgument),
        RpcStatusCode::UNIMPLEMENTED => of_kind(ErrorKind::NotSupported),
        // A caller that cancels reads no status, so this is a server that is going down.
        RpcStatusCode::UNAVAILABLE | RpcStatusCode::CANCELLED => of_kind(ErrorKind::Unavailable),
        // The server's timer may fire first, and it then resets the stream.
        RpcStatusCode::DEADLINE_EXCEEDED
            if text.eq_ignore_ascii_case("deadline exceeded") || text.contains("RST_STREAM") =>
        {
            PluginError::new(ErrorKind::TimedOut, "no answer within the deadline")
        }
        RpcStatusCode::DEADLINE_EXCEEDED => of_kind(ErrorKind::TimedOut),
        _ => from_text(text),
    };
    let error = error.with_status(code.into());
    if is_recoverable(status.details()).unwrap_or(false) { error.recoverable() } else { error }
}

/// An error that Go gives no code. Drivers wrap these texts in their own.
#[cfg(feature = "host")]
pub(super) fn from_text(text: &str) -> PluginError {
    const NOT_SUPPORTED: [&str; 4] = [
        "stats not implemented for driver",
        "is not supported by this driver",
        "RPC not supported by driver",
        "driver does not support exec",
    ];
    /// How Go prints EMFILE and ENFILE, ENOMEM, EAGAIN and ENOBUFS.
    const SHORTAGES: [&str; 4] = [
        "too many open files",
        "cannot allocate memory",
        "resource temporarily unavailable",
        "no buffer space available",
    ];
    let kind = match text {
        _ if text == PluginError::disabled().message() => ErrorKind::Disabled,
        _ if text.contains(TASK_NOT_FOUND) => ErrorKind::TaskNotFound,
        _ if NOT_SUPPORTED.iter().any(|known| text.contains(known)) => ErrorKind::NotSupported,
        // A driver that is shutting down sends these to open waits. Its tasks keep running.
        "channel closed" | "context canceled" => ErrorKind::Unavailable,
        // The plugin has seen the call's deadline pass before we have.
        "context deadline exceeded" => ErrorKind::TimedOut,
        _ if SHORTAGES.iter().any(|known| text.contains(known)) => {
            return PluginError::other(shorten(text, MAX_MESSAGE)).recoverable();
        }
        _ => ErrorKind::Other,
    };
    PluginError::new(kind, shorten(text, MAX_MESSAGE))
}

/// As in Nomad, only the first detail counts.
#[cfg(feature = "host")]
fn is_recoverable(details: &[u8]) -> Option<bool> {
    use super::codec::decode;

    let first = decode::<Status>(details).ok()?.details.into_iter().next()?;
    let flag = decode::<RecoverableError>(&first.value).ok()?;
    Some(first.type_url.ends_with(RECOVERABLE) && flag.recoverable)
}

#[cfg(all(test, feature = "host"))]
mod tests {
    use super::*;

    fn across(error: &PluginError) -> PluginError {
        from_grpc(grpcio::Error::RpcFailure(to_status(error)))
    }

    #[test]
    fn the_kind_and_the_flag_cross_the_wire() {
        use ErrorKind::*;
        for kind in [InvalidArgument, TaskNotFound, NotSupported, Unavailable, TimedOut, Other] {
            let plain = PluginError::new(kind, "why");
            for sent in [plain.clone().recoverable(), plain] {
                let got = across(&sent);
                assert_eq!((got.kind(), got.is_recoverable()), (kind, sent.is_recoverable()));
                assert!(got.message().ends_with("why"), "{got}");
            }
        }
    }

    #[test]
    fn a_go_plugins_lack_of_descriptors_is_recoverable() {
        assert!(from_text("dial unix /run/x.sock: socket: too many open files").is_recoverable());
        assert!(!from_text("dial unix /run/x.sock: no such file or directory").is_recoverable());
    }

    #[test]
    fn a_deadline_reads_the_same_whichever_side_sees_it_first() {
        for text in ["Deadline Exceeded", "Received RST_STREAM with error code 8"] {
            let status = RpcStatus::with_message(RpcStatusCode::DEADLINE_EXCEEDED, text.into());
            let error = from_grpc(grpcio::Error::RpcFailure(status));
            assert_eq!(error.message(), "no answer within the deadline");
        }
    }

    #[test]
    fn a_flag_that_is_false_or_unreadable_is_not_recoverable() {
        let detail = Any { type_url: format!("x/{RECOVERABLE}"), ..Default::default() };
        for details in [encode(&Status { details: vec![detail], ..Default::default() }), vec![255]]
        {
            let status =
                RpcStatus::with_details(RpcStatusCode::FAILED_PRECONDITION, "no".into(), details);
            assert!(!from_grpc(grpcio::Error::RpcFailure(status)).is_recoverable());
        }
    }
}
