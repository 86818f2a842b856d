//! Sends a client the files of an allocation.

use std::io;

use super::call::{POLL_INTERVAL, RequestError};
use super::protocol::{Chunk, Reply};
use crate::control::connection::Connection;
use crate::task::{FileUpdate, GrowingFile, HostedAlloc, Tail};

fn unreadable(path: &str) -> impl Fn(io::Error) -> RequestError {
    move |cause| RequestError::refused(format!("{path:?} cannot be read: {cause}"))
}

pub(super) fn stat(alloc: &HostedAlloc, path: &str) -> Result<Reply, RequestError> {
    Ok(Reply::Files(vec![alloc.stat_file(path).map_err(unreadable(path))?.into()]))
}

/// Lists a directory, or sends a file. One that is followed ends when it is removed, or when its
/// allocation has finished.
pub(super) fn read(
    alloc: &HostedAlloc,
    path: &str,
    follow: bool,
    tail: Option<Tail>,
    connection: &Connection,
) -> Result<Reply, RequestError> {
    let unreadable = unreadable(path);
    if alloc.stat_file(path).map_err(&unreadable)?.is_dir {
        let files = alloc.list_files(path).map_err(&unreadable)?;
        return Ok(Reply::Files(files.into_iter().map(Into::into).collect()));
    }
    let file = alloc.open_file(path).map_err(&unreadable)?;
    let offset = match tail {
        Some(mut tail) => tail.find_in(&file).map_err(&unreadable)?.unwrap_or(0),
        None => 0,
    };
    let (mut file, mut is_last_pass) =
        (GrowingFile::new(file, offset).map_err(&unreadable)?, !follow);
    loop {
        match file.read().map_err(&unreadable)? {
            FileUpdate::Data(bytes) => connection.send(&Reply::Stdout(0, Chunk(bytes)))?,
            FileUpdate::Truncated => {}
            FileUpdate::CaughtUp if !is_last_pass => {
                connection.send(&Reply::Waiting)?;
                is_last_pass = alloc.wait_within(POLL_INTERVAL).is_some();
            }
            FileUpdate::CaughtUp | FileUpdate::Removed => return Ok(Reply::Done),
        }
    }
}
