//! Requests about the agent's tasks.

use serde::{Deserialize, Serialize};

use super::{Connection, ControlError};
use crate::Host;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {}

/// Answers one request, on a thread of its own. An error is sent to the client.
///
/// The agent waits for this before it ends, so it must return soon after
/// [`Connection::is_closed`].
pub(super) fn serve(
    _host: &Host,
    request: Request,
    _connection: &mut Connection,
) -> Result<(), ControlError> {
    match request {}
}
