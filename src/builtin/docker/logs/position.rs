//! How much of a container's log has been copied.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::super::engine::Stream;

/// It is stored in one write of this size, so that it is never half written.
const RECORD_BYTES: usize = 512;
/// The engine may stamp a message this many nanoseconds after an attached copier has written it.
const MAX_STAMP_DELAY: u64 = 500_000_000;

/// The stored form. The engine stamps each stream's messages on its own, so each has a mark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(in super::super) struct Position {
    stdout: Mark,
    stderr: Mark,
    /// The container has ended, and nothing is left to copy.
    pub(super) done: bool,
    /// The copier reads the container's own streams, so the marks say nothing.
    pub(super) attached: bool,
    /// What each stream's log begins with that was copied from the container's own stream.
    ahead: [Ahead; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Ahead {
    lines: u64,
    /// The bytes after the last whole line.
    bytes: usize,
    /// No later stamp is of those lines. This ends the count if the log has lost its beginning.
    until: u64,
}

fn nanos_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
struct Mark {
    /// The last message's stamp, in nanoseconds since 1970.
    stamp: u64,
    /// The messages with that stamp. The parts of a long line share one.
    count: u64,
}

impl Position {
    pub(super) fn attached() -> Self {
        Self { attached: true, ..Self::default() }
    }

    /// The position after all that the engine has logged so far.
    pub(super) fn now() -> Self {
        let mark = Mark { stamp: nanos_now(), count: 0 };
        Self { stdout: mark, stderr: mark, ..Self::default() }
    }

    /// Notes `bytes` that were copied from the container's own stream.
    pub(super) fn count_attached(&mut self, stream: Stream, bytes: &[u8]) {
        let ahead = &mut self.ahead[stream as usize];
        ahead.lines += bytes.iter().filter(|&&byte| byte == b'\n').count() as u64;
        let after_line = bytes.iter().rev().position(|&byte| byte == b'\n');
        ahead.bytes = after_line.unwrap_or(ahead.bytes + bytes.len());
        ahead.until = nanos_now() + MAX_STAMP_DELAY;
    }

    /// The part of the log's next message that was not copied from the container's own stream.
    pub(super) fn skip_attached<'a>(
        &mut self,
        stream: Stream,
        stamp: u64,
        text: &'a [u8],
    ) -> &'a [u8] {
        let ahead = &mut self.ahead[stream as usize];
        if ahead.lines > 0 && stamp <= ahead.until {
            ahead.lines -= u64::from(text.ends_with(b"\n"));
            return &[];
        }
        if ahead.lines > 0 {
            *ahead = Ahead::default();
        }
        let skipped = ahead.bytes.min(text.len());
        ahead.bytes -= skipped;
        &text[skipped..]
    }

    /// An empty file is the beginning.
    pub(super) fn read(file: &File) -> Self {
        let mut record = [0; RECORD_BYTES];
        let length = file.read_at(&mut record, 0).unwrap_or(0);
        serde_json::from_slice(&record[..length]).unwrap_or_default()
    }

    pub(super) fn write(&self, file: &File) -> io::Result<()> {
        let mut record = [b' '; RECORD_BYTES];
        serde_json::to_writer(&mut record[..], self)?;
        file.write_all_at(&record, 0)
    }

    fn mark(&mut self, stream: Stream) -> &mut Mark {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }

    /// The engine's `since` for all that may be left.
    pub(super) fn since(&self) -> String {
        let stamp = self.stdout.stamp.min(self.stderr.stamp);
        format!("{}.{:09}", stamp / 1_000_000_000, stamp % 1_000_000_000)
    }
}

/// One reading of the log, which begins at or before the position.
#[derive(Default)]
pub(super) struct Reading {
    seen: Position,
    /// Once a stream is past its mark all of it is new, even if the clock is set back.
    caught_up: [bool; 2],
}

impl Reading {
    /// Whether the next message is yet to be copied. If so, `position` moves past it.
    pub(super) fn is_new(&mut self, position: &mut Position, stream: Stream, stamp: u64) -> bool {
        let (seen, copied) = (self.seen.mark(stream), position.mark(stream));
        *seen = Mark { stamp, count: if seen.stamp == stamp { seen.count + 1 } else { 1 } };
        let caught_up = &mut self.caught_up[stream as usize];
        let is_new = *caught_up || seen > copied;
        *caught_up |= seen >= copied;
        if is_new {
            *copied = *seen;
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_log_goes_on_where_the_attached_stream_broke() {
        let (early, late) = (nanos_now(), u64::MAX);
        let whole = [(early, "a\n"), (early, "b"), (early, "b\n"), (late, "cd\n"), (late, "e\n")];
        for (log, expected) in [(&whole[..], "d\ne\n"), (&whole[2..], "cd\ne\n")] {
            let mut position = Position::default();
            for bytes in ["a\nb", "b\n", "c"] {
                position.count_attached(Stream::Stdout, bytes.as_bytes());
            }
            let rest = log.iter().flat_map(|(stamp, text)| {
                position.skip_attached(Stream::Stdout, *stamp, text.as_bytes())
            });
            assert_eq!(Vec::from_iter(rest.copied()), expected.as_bytes());
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn readings_that_break_anywhere_copy_each_message_once(
            steps in prop::collection::vec((any::<bool>(), 0..2u64), 0..40),
            breaks in prop::collection::vec(0..40usize, 0..5),
        ) {
            let mut clocks = [u64::MAX - 100, u64::MAX - 95];
            let log: Vec<_> = steps.iter().map(|&(error, step)| {
                clocks[usize::from(error)] += step;
                (if error { Stream::Stderr } else { Stream::Stdout }, clocks[usize::from(error)])
            }).collect();
            let (file, mut copied) = (tempfile::tempfile().unwrap(), Vec::new());
            for length in breaks.into_iter().chain([log.len()]) {
                let (mut position, mut reading) = (Position::read(&file), Reading::default());
                let since: u64 = position.since().replace('.', "").parse().unwrap();
                let sent = log.iter().enumerate().filter(|(_, (_, stamp))| *stamp >= since);
                for (index, &(stream, stamp)) in sent.take(length) {
                    if reading.is_new(&mut position, stream, stamp) {
                        copied.push(index);
                        position.write(&file).unwrap();
                    }
                }
            }
            prop_assert_eq!(copied, Vec::from_iter(0..log.len()));
        }
    }
}
