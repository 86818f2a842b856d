//! Library calls on behalf of a client, and how they fail.

use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, bounded};

use super::protocol::Reply;
use crate::control::connection::{Connection, ControlError};
use crate::sys::thread::Thread;
use crate::task::TaskError;

/// How soon a client that has gone is noticed.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Why a request has no answer.
pub(super) enum RequestError {
    Task(TaskError),
    Control(ControlError),
}

impl RequestError {
    pub(super) fn refused(why: impl Into<String>) -> Self {
        ControlError::Refused(why.into()).into()
    }
}

impl From<TaskError> for RequestError {
    fn from(error: TaskError) -> Self {
        Self::Task(error)
    }
}

impl From<ControlError> for RequestError {
    fn from(error: ControlError) -> Self {
        Self::Control(error)
    }
}

/// Makes a call that may wait on a plugin, and tells the client meanwhile that the agent is alive.
/// If the client or the agent goes, the call ends by itself and its result is dropped.
pub(super) fn call_with_keepalive<T: Send + 'static>(
    connection: &Connection,
    call: impl FnOnce() -> Result<T, TaskError> + Send + 'static,
) -> Result<T, RequestError> {
    let (sender, done) = bounded(1);
    Thread::spawn("control-call", move || drop(sender.send(call()))).map_err(TaskError::Thread)?;
    loop {
        match done.recv_timeout(POLL_INTERVAL) {
            Ok(result) => return Ok(result?),
            Err(RecvTimeoutError::Timeout) => connection.send(&Reply::Waiting)?,
            Err(RecvTimeoutError::Disconnected) => return Err(ControlError::Closed.into()),
        }
    }
}
