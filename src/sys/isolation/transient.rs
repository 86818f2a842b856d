//! Keeps the OS code of a full disk or a shortage, where an error crosses to another process.
//!
//! The host retries a start that failed with one of these, at no cost to the task's restart
//! attempts. It finds the code among the error's causes.

use std::error::Error;
use std::io;

use crate::sys::shortage::{is_disk_full, is_shortage};

/// An error's text, with the OS error that caused it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct RelayedError {
    message: String,
    source: io::Error,
}

/// The OS code among the causes of `error`, if it means a full disk or a shortage.
pub(crate) fn code_of(error: &(dyn Error + 'static)) -> Option<i32> {
    std::iter::successors(Some(error), |&error| error.source())
        .filter_map(|error| error.downcast_ref::<io::Error>())
        .filter(|error| is_shortage(*error) || is_disk_full(*error))
        .find_map(io::Error::raw_os_error)
}

/// An error that reads as `message`, and has the OS error `code` as its cause.
pub(crate) fn with_code(message: String, code: Option<i32>) -> io::Error {
    match code.map(io::Error::from_raw_os_error) {
        Some(source) => io::Error::new(source.kind(), RelayedError { message, source }),
        None => io::Error::other(message),
    }
}

/// The full disk that a Go program reports in `text`. Docker and rkt give no code for it.
pub(crate) fn full_disk_in(text: &str) -> Option<io::Error> {
    [(": no space left on device", libc::ENOSPC), (": disk quota exceeded", libc::EDQUOT)]
        .into_iter()
        .find(|(words, _)| text.contains(words))
        .map(|(_, code)| io::Error::from_raw_os_error(code))
}
