//! Reads a file that a task may add to, cut short or remove meanwhile.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

const CHUNK_BYTES: u64 = 64 << 10;

pub(crate) enum FileUpdate {
    /// At most 64 KiB.
    Data(Vec<u8>),
    /// Reading goes on from its start.
    Truncated,
    /// All that it had at the last look has been read. The next call looks again.
    CaughtUp,
    /// It has been read to its end, and has no name any more.
    Removed,
}

pub(crate) struct GrowingFile {
    file: File,
    /// Of the next byte.
    pub(crate) offset: u64,
    /// Its length at the last look, and whether it had been removed. A reader stops there, so that
    /// one who does not follow comes to an end however fast the task writes.
    seen: Option<(u64, bool)>,
}

impl GrowingFile {
    /// An offset past the end counts as the end.
    pub(crate) fn new(file: File, offset: u64) -> io::Result<Self> {
        Ok(Self { offset: offset.min(file.metadata()?.len()), file, seen: None })
    }

    /// It never waits.
    pub(crate) fn read(&mut self) -> io::Result<FileUpdate> {
        let (length, is_removed) = match self.seen {
            Some(seen) => seen,
            None => self.file.metadata().map(|found| (found.len(), found.nlink() == 0))?,
        };
        self.seen = Some((length, is_removed));
        let Some(left) = length.checked_sub(self.offset) else {
            self.offset = 0;
            return Ok(FileUpdate::Truncated);
        };
        let mut bytes = vec![0; left.min(CHUNK_BYTES) as usize];
        let count = self.file.read_at(&mut bytes, self.offset)?;
        if count == 0 {
            self.seen = None;
            return Ok(if is_removed { FileUpdate::Removed } else { FileUpdate::CaughtUp });
        }
        self.offset += count as u64;
        bytes.truncate(count);
        Ok(FileUpdate::Data(bytes))
    }
}
