//! `nomad alloc logs`.

use std::io::{self, Read};

use crossbeam_channel::{never, select};

use super::acl::Caller;
use super::frames::{Frames, HEARTBEAT_INTERVAL, Start, StreamRequest};
use crate::rpc::{CallError, Channel};
use crate::task::{LogStream, Tail};

const CHUNK_BYTES: usize = 64 << 10;

fn unreadable(cause: io::Error) -> CallError {
    CallError::new(500, format!("the logs cannot be read: {cause}"))
}

/// As under Nomad, logs are followed past the task's end, until its allocation is collected.
pub(super) fn stream(
    caller: &Caller<'_>,
    request: StreamRequest,
    channel: &Channel,
) -> Result<(), CallError> {
    let alloc = caller.alloc(&["read-logs", "read-fs"])?;
    let stream = match &*request.log_type {
        "stdout" => LogStream::Stdout,
        "stderr" => LogStream::Stderr,
        _ => return Err(CallError::new(400, "the type of log is neither stdout nor stderr")),
    };
    let task = alloc.task(Some(&request.task))?;
    if task.info().started_at.is_none() {
        let why = format!("task {:?} has not started yet, so it has no logs", request.task);
        return Err(CallError::new(404, why));
    }
    let (member, record) = (caller.node_of(&alloc), alloc.view().record());
    let (mut logs, dir) = (task.logs(stream), crate::keeper::log_dir(&record.dir));
    // An allocation that is held is not collected.
    drop((task, alloc));

    let mut to_skip = match request.start()? {
        Start::FromStart(offset) => offset,
        Start::BeforeEnd(back) => {
            logs.skip_to(Tail::bytes(back)).map(|()| 0).map_err(unreadable)?
        }
    };
    if !request.follow {
        logs.end_at_present().map_err(unreadable)?;
    }
    let (mut frames, mut buffer) = (Frames::new(channel, &request), vec![0; CHUNK_BYTES]);
    // Set before a read, so that no output falls between that and the wait.
    let mut written = None;
    while !channel.ended().is_cancelled() {
        let count = logs.read(&mut buffer).map_err(unreadable)?;
        let skipped = to_skip.min(count as u64);
        to_skip -= skipped;
        if let Some((name, offset)) = logs.position().filter(|_| count > skipped as usize) {
            frames.data(&format!("alloc/logs/{name}"), offset, &buffer[skipped as usize..count])?;
        }
        if count > 0 {
            continue;
        }
        if !request.follow || member.cluster_alloc(&record.id).is_none() {
            break;
        }
        // An offset past the end counts as the end.
        to_skip = 0;
        if let Some(written) = written.take() {
            select! {
                recv(written) -> _ => {}
                recv(channel.ended().channel()) -> _ => {}
                default(HEARTBEAT_INTERVAL) => {}
            }
            frames.idle()?;
        }
        let next_write = member.shared().host.context.readiness.next_write(&dir);
        written = Some(next_write.unwrap_or_else(|_| never()));
    }
    Ok(())
}
