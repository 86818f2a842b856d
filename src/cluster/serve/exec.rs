//! `nomad alloc exec` and `nomad action`.

use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::acl::{Caller, denied};
use super::frames::HEARTBEAT_INTERVAL;
use crate::model::{ExecInput, ExecOutput, FsIsolation, shorten};
use crate::plugin::Cancel;
use crate::rpc::{Bytes, CallError, Channel, RpcError};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Exec {
    task: String,
    tty: bool,
    cmd: Vec<String>,
    /// The name of an `action` block, whose command then counts.
    action: String,
    #[serde(rename = "JobID")]
    job_id: String,
}

/// One with nothing set only keeps the connection alive.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Input {
    stdin: Stdin,
    tty_size: Option<TtySize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Stdin {
    data: Bytes,
    close: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TtySize {
    height: i64,
    width: i64,
}

pub(super) fn run(caller: &Caller<'_>, request: Exec, channel: &Channel) -> Result<(), CallError> {
    let alloc = caller.alloc(&["alloc-exec"])?;
    if caller.node_of(&alloc).shared().host.client.disable_remote_exec == Some(true) {
        return Err(denied("the node's agent file sets disable_remote_exec"));
    }
    let job = alloc.view().record().spec.job.id.id.clone();
    if !request.job_id.is_empty() && request.job_id != job {
        return Err(CallError::new(
            400,
            format!("the allocation is not of job {:?}", request.job_id),
        ));
    }
    let task = alloc.task(Some(&request.task))?;
    // The servers cannot check this, since only the driver knows.
    if task.fs_isolation()? == FsIsolation::None {
        caller.alloc(&["alloc-node-exec"])?;
    }
    let command =
        if request.action.is_empty() { request.cmd } else { task.action(&request.action)? };
    log::info!(
        "{} runs {} in task {:?} of allocation {}",
        caller.name,
        shorten(&format!("{command:?}"), 1000),
        request.task,
        alloc.view().id
    );
    let mut inputs = Vec::new().into_iter();
    let mut receive = |cancel: &Cancel| {
        while inputs.len() == 0 {
            inputs = read_input(channel, cancel).ok()?.into_iter();
        }
        inputs.next()
    };
    let mut last_sent = Instant::now();
    let mut deliver = |output| match output {
        None if channel.ended().is_cancelled() => Err(RpcError::Cancelled.into()),
        None if last_sent.elapsed() < HEARTBEAT_INTERVAL => Ok(()),
        output => {
            last_sent = Instant::now();
            send(channel, frame(output))
        }
    };
    let exit = task.attach(command, request.tty, &mut receive, &mut deliver)?;
    send(channel, json!({ "exited": true, "result": { "exit_code": exit.exit_code } }))
}

fn read_input(channel: &Channel, cancel: &Cancel) -> Result<Vec<ExecInput>, RpcError> {
    let Input { stdin: Stdin { data: Bytes(data), close }, tty_size } =
        channel.receive(cancel)?.decode()?;
    let length = |cells: i64| cells.clamp(0, u16::MAX.into()) as u16;
    let resize =
        tty_size.map(|it| ExecInput::Resize { rows: length(it.height), columns: length(it.width) });
    let data = (!data.is_empty()).then_some(ExecInput::Stdin(data));
    Ok([resize, data, close.then_some(ExecInput::CloseStdin)].into_iter().flatten().collect())
}

fn frame(output: Option<ExecOutput>) -> Value {
    let data = |bytes: Vec<u8>| json!({ "data": BASE64_STANDARD.encode(bytes) });
    match output {
        Some(ExecOutput::Stdout(bytes)) => json!({ "stdout": data(bytes) }),
        Some(ExecOutput::Stderr(bytes)) => json!({ "stderr": data(bytes) }),
        Some(ExecOutput::CloseStdout) => json!({ "stdout": { "close": true } }),
        Some(ExecOutput::CloseStderr) => json!({ "stderr": { "close": true } }),
        // A server notices that its user has gone only when it has a frame to pass on.
        None => json!({}),
    }
}

/// The input is msgpack, but the server hands the output to the user as it is.
fn send(channel: &Channel, frame: Value) -> Result<(), CallError> {
    Ok(channel.send(frame.to_string().into_bytes())?)
}
