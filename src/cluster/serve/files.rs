//! `nomad alloc fs`. [`HostedAlloc`] keeps every path within the allocation.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::acl::{Caller, denied};
use super::frames::{Frames, Start, StreamRequest};
use crate::model::shorten;
use crate::rpc::{CallError, Channel, GoTime};
use crate::task::{FileInfo, FileUpdate, GrowingFile, HostedAlloc};
use crate::view::file::FileView;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct PathRequest {
    path: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    name: String,
    is_dir: bool,
    size: u64,
    file_mode: String,
    mod_time: GoTime,
    content_type: &'static str,
}

impl From<FileInfo> for Entry {
    fn from(file: FileInfo) -> Self {
        let mod_time = file.modified.into();
        let FileView { name, is_dir, size, file_mode, .. } = file.into();
        Self { name, is_dir, size, file_mode, mod_time, content_type: "" }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Listing {
    files: Vec<Entry>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct FileReply {
    info: Entry,
}

fn unreadable(path: &str) -> impl Fn(io::Error) -> CallError {
    move |cause| {
        let what = format!("{:?} cannot be read", shorten(path, 1000));
        match cause.kind() {
            // Nomad's HTTP API knows these words.
            ErrorKind::NotFound => {
                CallError::new(404, format!("{what}: no such file or directory"))
            }
            ErrorKind::PermissionDenied => denied(&format!("{what}, since {cause}")),
            _ => CallError::new(400, format!("{what}: {cause}")),
        }
    }
}

pub(super) fn list(caller: &Caller<'_>, request: PathRequest) -> Result<Listing, CallError> {
    let files = caller.alloc(&["read-fs"])?.list_files(&request.path);
    let files = files.map_err(unreadable(&request.path))?;
    Ok(Listing { files: files.into_iter().map(Entry::from).collect() })
}

pub(super) fn stat(caller: &Caller<'_>, request: PathRequest) -> Result<FileReply, CallError> {
    let (alloc, path) = (caller.alloc(&["read-fs"])?, &request.path);
    let file = alloc.stat_file(path).map_err(unreadable(path))?;
    Ok(FileReply { info: Entry { content_type: content_type(&alloc, path), ..file.into() } })
}

/// The web page shows text, JSON and images, and offers anything else for download.
fn content_type(alloc: &HostedAlloc, path: &str) -> &'static str {
    let mut start = Vec::new();
    let is_read = alloc.open_file(path).and_then(|it| it.take(512).read_to_end(&mut start)).is_ok();
    let is_text = |byte: &u8| *byte >= b' ' || b"\t\n\x0c\r\x1b".contains(byte);
    match start[..] {
        _ if is_read && path.ends_with(".json") => "application/json",
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        _ if is_read && start.iter().all(is_text) => "text/plain; charset=utf-8",
        _ => "application/octet-stream",
    }
}

/// A file that is followed ends when it is removed, as it is with its allocation.
pub(super) fn stream(
    caller: &Caller<'_>,
    request: StreamRequest,
    channel: &Channel,
) -> Result<(), CallError> {
    let (path, unreadable) = (&request.path, unreadable(&request.path));
    let file = caller.alloc(&["read-fs"])?.open_file(path).map_err(&unreadable)?;
    let offset = match request.start()? {
        Start::FromStart(offset) => offset,
        Start::BeforeEnd(back) => file.metadata().map_err(&unreadable)?.len().saturating_sub(back),
    };
    let mut file = GrowingFile::new(file, offset).map_err(&unreadable)?;
    let mut left = if request.limit > 0 { request.limit.unsigned_abs() } else { u64::MAX };
    let mut frames = Frames::new(channel, &request);
    while left > 0 {
        let offset = file.offset;
        match file.read().map_err(&unreadable)? {
            FileUpdate::Data(bytes) => {
                let count = left.min(bytes.len() as u64);
                frames.data(path, offset + count, &bytes[..count as usize])?;
                left -= count;
            }
            FileUpdate::Truncated => frames.event(path, 0, "file truncated")?,
            _ if !request.follow => break,
            FileUpdate::Removed => return Ok(frames.event(path, offset, "file deleted")?),
            FileUpdate::CaughtUp if channel.ended().wait(POLL_INTERVAL) => break,
            FileUpdate::CaughtUp => frames.idle()?,
        }
    }
    Ok(())
}
