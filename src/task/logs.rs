//! Reads a task's rotated output as one stream.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::tail::{self, Tail};
use crate::keeper::{self, Stream};
use crate::sys::untrusted;

/// How many files are opened before their turn. Rotation cannot take away one that is open.
const FILES_AHEAD: usize = 64;

/// One of a task's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "a process has these two")]
pub enum LogStream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// What a task has written, over all its runs, from the oldest file that is kept.
///
/// A read never waits. It gives 0 at the end of what there is so far, and more once the task has
/// written more. All is there when the task has [finished](super::Phase::is_finished).
#[derive(Debug)]
pub struct Logs {
    dir: PathBuf,
    prefix: String,
    current: Option<Position>,
    /// The files after it, with their numbers. The current one is whole only once there is one.
    ahead: VecDeque<(File, u64)>,
    /// The number of the last name that has been looked at.
    last_seen: Option<u64>,
    /// The number and the length of the last file, if reading stops there.
    end: Option<(u64, u64)>,
    missed: Vec<RangeInclusive<u64>>,
}

#[derive(Debug)]
struct Position {
    file: File,
    index: u64,
    offset: u64,
    /// Where the last line that has been read from begins.
    line_start: u64,
}

impl Logs {
    pub(super) fn new(alloc_dir: &Path, task: &str, stream: LogStream) -> Self {
        let stream = if stream == LogStream::Stdout { Stream::Stdout } else { Stream::Stderr };
        Self {
            dir: keeper::log_dir(alloc_dir),
            prefix: stream.file_prefix(task),
            current: None,
            ahead: VecDeque::new(),
            last_seen: None,
            end: None,
            missed: Vec::new(),
        }
    }

    /// Makes the reading begin at `tail`. Call it before the first read.
    pub fn skip_to(&mut self, mut tail: Tail) -> io::Result<()> {
        let dir = match untrusted::open_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            other => other?,
        };
        for index in keeper::log_indexes(&dir, &self.prefix)?.into_iter().rev() {
            let file = match self.open(&dir, index) {
                // Rotation has taken it, and the ones before it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => break,
                other => other?,
            };
            if let Some(file) = file
                && let Some(offset) = tail.find_in(&file)?
            {
                let line_start = tail::line_start(&file, offset)?;
                self.current = Some(Position { file, index, offset, line_start });
                self.last_seen = Some(index);
                break;
            }
        }
        Ok(())
    }

    /// Makes the reading end with what the task has written by now.
    pub(crate) fn end_at_present(&mut self) -> io::Result<()> {
        self.open_ahead()?;
        let mut end = (0, 0);
        let current = self.current.as_ref().map(|it| (&it.file, it.index));
        if let Some((file, index)) = self.ahead.back().map(|it| (&it.0, it.1)).or(current) {
            end = (index, file.metadata()?.len());
        }
        if self.ahead.len() == FILES_AHEAD {
            let dir = untrusted::open_dir(&self.dir)?;
            for index in keeper::log_indexes(&dir, &self.prefix)?.into_iter().rev() {
                if let Some(file) = self.open(&dir, index)? {
                    end = (index, file.metadata()?.len());
                    break;
                }
            }
        }
        self.end = Some(end);
        Ok(())
    }

    /// The name of the file that was last read from, and the offset of its next byte.
    #[cfg(feature = "cluster")]
    pub(crate) fn position(&self) -> Option<(String, u64)> {
        self.current.as_ref().map(|it| (format!("{}{}", self.prefix, it.index), it.offset))
    }

    /// The names of the files that were rotated away unread since the last call, if there are any.
    pub(crate) fn take_missed(&mut self) -> Option<String> {
        let name = |numbers: RangeInclusive<u64>| match numbers.into_inner() {
            (first, last) if first == last => format!("{}{first}", self.prefix),
            (first, last) => format!("{0}{first} to {0}{last}", self.prefix),
        };
        let names: Vec<_> = std::mem::take(&mut self.missed).into_iter().map(name).collect();
        Some(names.join(", ")).filter(|names| !names.is_empty())
    }

    fn open_ahead(&mut self) -> io::Result<()> {
        let dir = match untrusted::open_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            other => other?,
        };
        let last_wanted = self.end.map_or(u64::MAX, |(index, _)| index);
        // Names that are not log files. They are not missed, and a log file may yet replace one.
        let mut others = 0;
        for index in keeper::log_indexes(&dir, &self.prefix)? {
            if Some(index) <= self.last_seen {
                continue;
            } else if index > last_wanted || self.ahead.len() == FILES_AHEAD {
                break;
            }
            match self.open(&dir, index) {
                Ok(Some(file)) => self.ahead.push_back((file, index)),
                Ok(None) => {
                    others += 1;
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(error),
            }
            let before = self.last_seen.replace(index);
            if let Some(before) = before.filter(|before| index - before > 1 + others) {
                self.note_missed(before + 1..=index - 1);
            }
            others = 0;
        }
        if let (Some(before), Some((last, _)), true) =
            (self.last_seen, self.end, self.ahead.is_empty())
            && before < last
        {
            self.last_seen = Some(last);
            self.note_missed(before + 1..=last);
        }
        Ok(())
    }

    fn note_missed(&mut self, numbers: RangeInclusive<u64>) {
        log::warn!("part of {:?} was rotated away before it was read", self.prefix);
        if self.missed.len() < FILES_AHEAD {
            self.missed.push(numbers);
        }
    }

    /// Tasks can write to the directory, so a name there may be a link to what they cannot read.
    fn open(&self, dir: &std::os::fd::OwnedFd, index: u64) -> io::Result<Option<File>> {
        let name = format!("{}{index}", self.prefix);
        untrusted::open_if(dir, name, OFlags::RDONLY, untrusted::is_plain_file)
    }

    fn read_current(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(current) = &mut self.current else { return Ok(0) };
        let left = match self.end {
            Some((last, length)) if last == current.index => length.saturating_sub(current.offset),
            _ => u64::MAX,
        };
        let wanted = left.min(buffer.len() as u64) as usize;
        let length = current.file.read_at(&mut buffer[..wanted], current.offset)?;
        if let Some(at) = buffer[..length].iter().rposition(|&byte| byte == b'\n') {
            current.line_start = current.offset + at as u64 + 1;
        }
        current.offset += length as u64;
        Ok(length)
    }

    /// Goes on to the next file, past the start of a line that has been read and then moved there.
    fn advance(&mut self, file: File, index: u64) -> io::Result<()> {
        let mut offset = 0;
        if let Some(old) = &self.current
            && old.index + 1 == index
            && old.file.metadata()?.len() == old.line_start
        {
            offset = old.offset - old.line_start;
        }
        self.current = Some(Position { file, index, offset, line_start: 0 });
        Ok(())
    }
}

impl Read for Logs {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.read_current(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            if let Some((file, index)) = self.ahead.pop_front() {
                self.advance(file, index)?;
                continue;
            }
            self.open_ahead()?;
            if self.ahead.is_empty() {
                return Ok(0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;
    use crate::keeper::TestWriter;

    fn start(alloc: &Path, max_files: u32, max_file_bytes: u64) -> (TestWriter, Logs) {
        let dir = keeper::log_dir(alloc);
        fs::create_dir_all(&dir).unwrap();
        let writer = TestWriter::new(&dir, "web.stdout.", max_files, max_file_bytes);
        (writer, Logs::new(alloc, "web", LogStream::Stdout))
    }

    #[test]
    fn follows_rotation_and_no_link() {
        let alloc = tempfile::tempdir().unwrap();
        let mut logs = Logs::new(alloc.path(), "web", LogStream::Stdout);
        let mut more = || io::read_to_string(&mut logs).unwrap();
        assert_eq!(more(), "");
        let file = |name| alloc.path().join("alloc/logs").join(name);
        fs::create_dir_all(file("")).unwrap();
        fs::write(file("web.stdout.9"), "a").unwrap();
        fs::write(file("web.stdout.10"), "b").unwrap();
        fs::write(file("web.stderr.11"), "other").unwrap();
        assert_eq!(more(), "ab");
        fs::write(file("web.stdout.10"), "bc").unwrap();
        std::os::unix::fs::symlink(file("web.stderr.11"), file("web.stdout.11")).unwrap();
        fs::hard_link(file("web.stderr.11"), file("web.stdout.12")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, file("web.stdout.13"), 0o600.into()).unwrap();
        fs::create_dir(file("web.stdout.14")).unwrap();
        fs::write(file("web.stdout.15"), "d").unwrap();
        assert_eq!(more(), "cd");
        assert_eq!(logs.take_missed(), None);
    }

    #[test]
    fn what_there_was_is_read_whole_and_nothing_after_it() {
        let alloc = tempfile::tempdir().unwrap();
        let (mut writer, mut logs) = start(alloc.path(), 3, 4);
        writer.write("one\ntwo\nt");
        logs.end_at_present().unwrap();
        writer.write(&"en\n".repeat(9));
        assert_eq!(io::read_to_string(&mut logs).unwrap(), "one\ntwo\nt");
        assert_eq!(logs.take_missed(), None);
    }

    #[test]
    fn files_that_were_rotated_away_are_named() {
        let alloc = tempfile::tempdir().unwrap();
        let (mut writer, mut follower) = start(alloc.path(), 100, 2);
        writer.write("a\n");
        assert_eq!(io::read_to_string(&mut follower).unwrap(), "a\n");
        writer.write(&"b\n".repeat(99));
        let mut snapshot = Logs::new(alloc.path(), "web", LogStream::Stdout);
        snapshot.end_at_present().unwrap();
        writer.write(&"c\n".repeat(100));
        assert_eq!(io::read_to_string(&mut follower).unwrap(), "c\n".repeat(100));
        assert_eq!(follower.take_missed().unwrap(), "web.stdout.1 to web.stdout.99");
        assert_eq!(io::read_to_string(&mut snapshot).unwrap().len(), 2 * FILES_AHEAD);
        assert_eq!(snapshot.take_missed().unwrap(), "web.stdout.64 to web.stdout.99");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_tail_is_the_end_of_what_was_written_and_all_that_follows(
            before in "[ab\n]{0,60}",
            after in "[ab\n]{0,20}",
            limit in 1..30u64,
            count in 0..20usize,
            in_lines: bool,
        ) {
            let alloc = tempfile::tempdir().unwrap();
            let (mut writer, mut logs) = start(alloc.path(), 2000, limit);
            writer.write(&before);
            let (tail, length) = match in_lines {
                true => {
                    let lines = before.split_inclusive('\n').rev().take(count);
                    (Tail::lines(count as u64), lines.map(str::len).sum())
                }
                false => (Tail::bytes(count as u64), count.min(before.len())),
            };
            logs.skip_to(tail).unwrap();
            writer.write(&after);
            let expected = format!("{}{after}", &before[before.len() - length..]);
            prop_assert_eq!(io::read_to_string(&mut logs).unwrap(), expected);
        }

        #[test]
        fn a_reader_gets_each_byte_at_once_and_only_once(
            steps in prop::collection::vec(("[abcdefg\n]{0,20}", 0..40u64), 0..20),
            limit in 1..30u64,
        ) {
            let alloc = tempfile::tempdir().unwrap();
            let (mut writer, mut logs) = start(alloc.path(), 2000, limit);
            let (mut written, mut read) = (String::new(), String::new());
            for (text, wanted) in steps {
                writer.write(&text);
                written += &text;
                let expected = written.len().min(read.len() + wanted as usize);
                logs.by_ref().take(wanted).read_to_string(&mut read).unwrap();
                prop_assert_eq!(&read, &written[..expected]);
            }
        }
    }
}
