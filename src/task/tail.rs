//! Finds where the last lines or bytes of a file begin.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

/// A search for lines goes no further back than this. A task can make a sparse file of any size.
const MAX_SEARCHED: u64 = 256 << 20;
const BLOCK_BYTES: u64 = 1 << 16;

/// How much of the end of a file, or of a task's logs, is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tail {
    lines: Option<u64>,
    bytes: u64,
    /// Whether the search has passed the very last byte, which starts no line even if it ends one.
    past_last_byte: bool,
}

impl Tail {
    /// The last `count` lines, as far as they lie in the last 256 MiB.
    pub fn lines(count: u64) -> Self {
        Self { lines: Some(count), bytes: MAX_SEARCHED, past_last_byte: false }
    }

    /// The last `count` bytes.
    pub fn bytes(count: u64) -> Self {
        Self { lines: None, bytes: count, past_last_byte: false }
    }

    /// The offset at which it begins in `file`. If it begins in an earlier file, this gives `None`
    /// and keeps what is still to be found.
    pub(crate) fn find_in(&mut self, file: &File) -> io::Result<Option<u64>> {
        self.find_before(file, file.metadata()?.len())
    }

    fn find_before(&mut self, file: &File, length: u64) -> io::Result<Option<u64>> {
        let earliest = length.checked_sub(self.bytes);
        self.bytes = self.bytes.saturating_sub(length);
        let Some(lines) = &mut self.lines else { return Ok(earliest) };
        if *lines == 0 {
            return Ok(Some(length));
        }
        let (floor, mut end) = (earliest.unwrap_or(0), length);
        if length > 0 && !std::mem::replace(&mut self.past_last_byte, true) {
            end -= 1;
        }
        let mut buffer = vec![0; BLOCK_BYTES as usize];
        while end > floor {
            let start = end.saturating_sub(BLOCK_BYTES).max(floor);
            let read = file.read_at(&mut buffer[..(end - start) as usize], start)?;
            for at in (0..read).rev().filter(|&at| buffer[at] == b'\n') {
                *lines -= 1;
                if *lines == 0 {
                    return Ok(Some(start + at as u64 + 1));
                }
            }
            end = start;
        }
        Ok(earliest)
    }
}

/// Where the line begins that `offset` is in.
pub(super) fn line_start(file: &File, offset: u64) -> io::Result<u64> {
    let mut search = Tail { past_last_byte: true, ..Tail::lines(1) };
    Ok(search.find_before(file, offset)?.unwrap_or(0))
}
