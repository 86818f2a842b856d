//! Joins a client to a command in a task.

use super::call::{POLL_INTERVAL, RequestError};
use super::protocol::{Chunk, Input, Reply};
use crate::control::connection::{Connection, ControlError};
use crate::model::{ExecInput, ExecOutput};
use crate::plugin::Cancel;
use crate::task::HostedTask;

/// Runs the command until it ends. If the client goes first, the command is killed.
pub(super) fn serve(
    task: HostedTask,
    command: Vec<String>,
    tty: bool,
    connection: &mut Connection,
) -> Result<(), RequestError> {
    let client = connection.sender();
    let mut deliver = |output| -> Result<(), RequestError> {
        let reply = match output {
            Some(ExecOutput::Stdout(bytes)) => Reply::Stdout(0, Chunk(bytes)),
            Some(ExecOutput::Stderr(bytes)) => Reply::Stderr(0, Chunk(bytes)),
            Some(_) => return Ok(()),
            None => Reply::Waiting,
        };
        Ok(client.send(&reply)?)
    };
    connection.receive_timeout = Some(POLL_INTERVAL / 8);
    let exit =
        task.attach(command, tty, &mut |cancel| receive(connection, cancel), &mut deliver)?;
    Ok(client.send(&Reply::Exit(exit.into()))?)
}

fn receive(client: &mut Connection, cancel: &Cancel) -> Option<ExecInput> {
    while !cancel.is_cancelled() {
        return match client.receive() {
            Ok(Input::Stdin(chunk)) => Some(ExecInput::Stdin(chunk.0)),
            Ok(Input::CloseStdin) => Some(ExecInput::CloseStdin),
            Ok(Input::Resize { rows, columns }) => Some(ExecInput::Resize { rows, columns }),
            Err(ControlError::TimedOut) => continue,
            Err(_) => None,
        };
    }
    None
}
