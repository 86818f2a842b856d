//! Streaming exec, on the caller's thread.

use std::collections::VecDeque;

use crossbeam_channel::{Receiver, never, select};

use crate::model::{ExecInput, ExecOutput, ExitResult};
use crate::plugin::{Cancel, ExecSession, PluginError};
use crate::wire::client::{Connection, cancelled};
use crate::wire::driver_rpc::{EXEC_TASK_STREAMING, channel_waker, messages};
use crate::wire::proto::driver as pb;

/// Input is sent in pieces of this size, far below the 4 MiB that a plugin takes.
const CHUNK_BYTES: usize = 64 << 10;

/// Neither direction waits for the other, and neither holds more than one message.
pub(super) fn run(
    connection: &Connection,
    task_id: String,
    ExecSession { command, tty, mut input, output }: ExecSession,
    cancel: &Cancel,
) -> Result<ExitResult, PluginError> {
    let (mut requests, replies) = connection.duplex(EXEC_TASK_STREAMING, messages::read_output)?;
    let setup =
        pb::exec_task_streaming_request::Setup { task_id, command, tty, ..Default::default() };
    requests
        .push(&pb::ExecTaskStreamingRequest { setup: Some(setup).into(), ..Default::default() });
    let (waker, woken) = channel_waker::new();
    let (mut printed, mut exit) = (VecDeque::<ExecOutput>::new(), None);
    let mut stdin_is_open = true;
    loop {
        let more: Receiver<_> = if requests.flush(&waker) { input.clone() } else { never() };
        let given = if let Some(next) = printed.front() {
            select! {
                send(output, next.clone()) -> sent => {
                    sent.map_err(|_| cancelled())?;
                    printed.pop_front();
                    continue;
                }
                recv(more) -> given => given,
                recv(woken) -> _ => continue,
                recv(cancel.channel()) -> _ => return Err(cancelled()),
            }
        } else if let Some(exit) = exit {
            return Ok(exit);
        } else {
            select! {
                recv(replies.channel()) -> received => {
                    let reply = replies.read(received)?.ok_or_else(messages::no_result)?;
                    printed = reply.0.into();
                    exit = reply.1;
                    continue;
                }
                recv(more) -> given => given,
                recv(woken) -> _ => continue,
                recv(cancel.channel()) -> _ => return Err(cancelled()),
            }
        };
        let mut send = |input| requests.push(&messages::write_input(input));
        match given.inspect_err(|_| input = never()).unwrap_or(ExecInput::CloseStdin) {
            ExecInput::Stdin(bytes) if stdin_is_open => {
                bytes.chunks(CHUNK_BYTES).for_each(|piece| send(ExecInput::Stdin(piece.into())))
            }
            ExecInput::CloseStdin if stdin_is_open => {
                stdin_is_open = false;
                send(ExecInput::CloseStdin);
            }
            size @ ExecInput::Resize { .. } => send(size),
            // To a Go driver, input after the close is an error that ends the command.
            ExecInput::Stdin(_) | ExecInput::CloseStdin => {}
        }
    }
}
