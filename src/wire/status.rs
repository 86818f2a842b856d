//! Errors as gRPC statuses, and back.

use grpcio::{RpcStatus, RpcStatusCode};

use crate::model::shorten;
use crate::plugin::{ErrorKind, PluginError};

/// A status travels in a header, and gRPC refuses headers over 8 KiB. Escaping can triple it.
const MAX_MESSAGE: usize = 2000;

pub(super) fn to_status(error: &PluginError) -> RpcStatus {
    let code = match error.kind() {
        ErrorKind::InvalidArgument => RpcStatusCode::INVALID_ARGUMENT,
        ErrorKind::NotSupported => RpcStatusCode::UNIMPLEMENTED,
        ErrorKind::TimedOut => RpcStatusCode::DEADLINE_EXCEEDED,
        ErrorKind::Cancelled => RpcStatusCode::CANCELLED,
        _ => RpcStatusCode::UNKNOWN,
    };
    let disabled = PluginError::disabled();
    let message = if error.kind() == ErrorKind::Disabled { &disabled } else { error }.message();
    RpcStatus::with_message(code, shorten(message, MAX_MESSAGE).into_owned())
}

#[cfg(feature = "host")]
pub(super) fn from_grpc(error: grpcio::Error) -> PluginError {
    let grpcio::Error::RpcFailure(status) = error else {
        return PluginError::new(ErrorKind::Unavailable, error.to_string());
    };
    let message = shorten(status.message(), MAX_MESSAGE);
    let kind = match status.code() {
        RpcStatusCode::INVALID_ARGUMENT => ErrorKind::InvalidArgument,
        RpcStatusCode::UNIMPLEMENTED => ErrorKind::NotSupported,
        RpcStatusCode::UNAVAILABLE => ErrorKind::Unavailable,
        RpcStatusCode::CANCELLED => ErrorKind::Cancelled,
        RpcStatusCode::DEADLINE_EXCEEDED => {
            return PluginError::new(ErrorKind::TimedOut, "no answer within the deadline");
        }
        _ if message == PluginError::disabled().message() => ErrorKind::Disabled,
        _ => ErrorKind::Other,
    };
    PluginError::new(
        kind,
        if message.is_empty() { status.code().to_string().into() } else { message },
    )
}
