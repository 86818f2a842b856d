//! Reads a task's FIFO into numbered files of bounded size.
//!
//! Tasks can write to the log directory, so no name in it is trusted: nothing here follows a link.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, mknodat, openat, statat, unlinkat};
use serde::{Deserialize, Serialize};

use crate::sys::files::pinned;
use crate::sys::task::Doing;

const STREAMS: [&str; 2] = ["stdout", "stderr"];
const CAREFUL: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// How much of each of a task's two streams is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogLimits {
    pub(crate) max_files: u32,
    pub(crate) max_file_bytes: u64,
}

/// The FIFOs for a task's standard output and error, where Nomad has them.
pub(crate) fn fifo_paths(alloc_dir: &Path, task: &str) -> [PathBuf; 2] {
    STREAMS.map(|stream| alloc_dir.join(format!("alloc/logs/.{task}.{stream}.fifo")))
}

/// One FIFO, and the files that it is read into.
pub(super) struct Log {
    fifo: File,
    /// A writer of our own, without which the FIFO would seem to end between the task's runs.
    held: Option<File>,
    files: Files,
}

/// What one read of a FIFO found.
#[derive(PartialEq)]
pub(super) enum Flow {
    Data,
    Empty,
    NoWriter,
}

impl Log {
    /// Opens both of a task's logs. A FIFO that is there is kept, with what it holds.
    pub(super) fn open_both(
        alloc_dir: &Path,
        task: &str,
        limits: LogLimits,
    ) -> io::Result<Vec<Self>> {
        let path = alloc_dir.join("alloc/logs");
        let open = |stream: &str| {
            let dir = rustix::fs::open(&path, OFlags::DIRECTORY | CAREFUL, Mode::empty())?;
            let fifo = open_fifo(&dir, &format!(".{task}.{stream}.fifo"))?;
            let files = Files::resume(dir, format!("{task}.{stream}."), limits)?;
            let mut log = Self { fifo, held: None, files };
            log.hold().map(|()| log)
        };
        STREAMS
            .into_iter()
            .map(open)
            .collect::<io::Result<_>>()
            .doing(format_args!("keep logs in {path:?}"))
    }

    pub(super) fn hold(&mut self) -> io::Result<()> {
        self.held = Some(File::options().write(true).open(pinned(&self.fifo))?);
        Ok(())
    }

    /// Lets [`copy`](Self::copy) tell when the last writer has gone.
    pub(super) fn release(&mut self) {
        self.held = None;
    }

    pub(super) fn fifo(&self) -> BorrowedFd<'_> {
        self.fifo.as_fd()
    }

    /// Moves one buffer's worth.
    pub(super) fn copy(&mut self) -> Flow {
        let mut buffer = [0; 1 << 16];
        match self.fifo.read(&mut buffer) {
            Ok(0) => Flow::NoWriter,
            Ok(length) => {
                // On a full disk the output is lost, and the task is not held up.
                let _ = self.files.write(&buffer[..length]);
                Flow::Data
            }
            Err(_) => Flow::Empty,
        }
    }
}

fn open_fifo(dir: &OwnedFd, name: &str) -> io::Result<File> {
    let found = statat(dir, name, AtFlags::SYMLINK_NOFOLLOW);
    if !found.is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo()) {
        let _ = unlinkat(dir, name, AtFlags::empty());
        mknodat(dir, name, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    }
    let fifo = File::from(openat(dir, name, CAREFUL, Mode::empty())?);
    if !fifo.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other(format!("{name:?} is not a FIFO")));
    }
    Ok(fifo)
}

/// `PREFIX0`, `PREFIX1` and so on, of which the last few are kept.
struct Files {
    dir: OwnedFd,
    prefix: String,
    limits: LogLimits,
    index: u64,
    file: File,
    size: u64,
    within_line: bool,
}

impl Files {
    fn resume(dir: OwnedFd, prefix: String, limits: LogLimits) -> io::Result<Self> {
        let limits = LogLimits {
            max_files: limits.max_files.max(1),
            max_file_bytes: limits.max_file_bytes.max(1),
        };
        let entries = fs::read_dir(pinned(&dir))?.flatten();
        let number = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix(&prefix)?.parse::<i64>().ok()
        };
        let found: Vec<u64> =
            entries.filter_map(number).filter_map(|index| index.try_into().ok()).collect();
        let index = found.iter().copied().max().unwrap_or(0);
        for old in found.into_iter().filter(|old| index - old >= limits.max_files.into()) {
            let _ = unlinkat(&dir, format!("{prefix}{old}"), AtFlags::empty());
        }
        let name = format!("{prefix}{index}");
        let last = openat(&dir, &name, OFlags::WRONLY | OFlags::APPEND | CAREFUL, Mode::empty());
        let is_plain =
            |file: &File| file.metadata().is_ok_and(|it| it.is_file() && it.nlink() == 1);
        let file =
            last.ok().map(File::from).filter(is_plain).map_or_else(|| create(&dir, &name), Ok)?;
        Ok(Self {
            size: file.metadata()?.len(),
            dir,
            prefix,
            limits,
            index,
            file,
            within_line: false,
        })
    }

    /// Fills each file as far as it can with whole lines.
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            let room = self.limits.max_file_bytes.saturating_sub(self.size);
            let room = usize::try_from(room).unwrap_or(usize::MAX);
            if bytes.len() <= room {
                return self.append(bytes);
            }
            let cut = match bytes[..room].iter().rposition(|&byte| byte == b'\n') {
                Some(end) => end + 1,
                None if self.size == 0 || self.within_line => room,
                None => 0,
            };
            self.append(&bytes[..cut])?;
            bytes = &bytes[cut..];
            self.rotate()?;
        }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some(&last) = bytes.last() {
            // Counted even if it fails, so that rotation comes and frees some of a full disk.
            self.size += bytes.len() as u64;
            self.within_line = last != b'\n';
        }
        self.file.write_all(bytes)
    }

    fn rotate(&mut self) -> io::Result<()> {
        self.index += 1;
        if let Some(old) = self.index.checked_sub(self.limits.max_files.into()) {
            let _ = unlinkat(&self.dir, format!("{}{old}", self.prefix), AtFlags::empty());
        }
        self.file = create(&self.dir, &format!("{}{}", self.prefix, self.index))?;
        self.size = 0;
        Ok(())
    }
}

fn create(dir: &OwnedFd, name: &str) -> io::Result<File> {
    let _ = unlinkat(dir, name, AtFlags::empty());
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL | CAREFUL;
    Ok(openat(dir, name, flags, Mode::from_raw_mode(0o644))?.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn resume(dir: &Path, max_files: u32, max_file_bytes: u64) -> Files {
        let limits = LogLimits { max_files, max_file_bytes };
        Files::resume(File::open(dir).unwrap().into(), "t.".into(), limits).unwrap()
    }

    fn contents(dir: &Path) -> Vec<String> {
        (0..2000)
            .filter_map(|index| fs::read_to_string(dir.join(format!("t.{index}"))).ok())
            .collect()
    }

    #[test]
    fn keeps_the_last_files_and_whole_lines_across_a_restart() {
        let dir = tempfile::tempdir().unwrap();
        resume(dir.path(), 3, 10).write(b"one\ntwo\nthree\nfour\n").unwrap();
        assert_eq!(contents(dir.path()), ["one\ntwo\n", "three\n", "four\n"]);
        resume(dir.path(), 2, 10).write(b"five\nsix\n").unwrap();
        assert_eq!(contents(dir.path()), ["four\nfive\n", "six\n"]);
    }

    #[test]
    fn writes_through_no_link() {
        let dir = tempfile::tempdir().unwrap();
        let other = dir.path().join("other");
        fs::write(&other, "kept").unwrap();
        fs::hard_link(&other, dir.path().join("t.0")).unwrap();
        let mut files = resume(dir.path(), 3, 4);
        std::os::unix::fs::symlink(&other, dir.path().join("t.1")).unwrap();
        files.write(b"one\ntwo\n").unwrap();
        assert_eq!(contents(dir.path()), ["one\n", "two\n"]);
        assert_eq!(fs::read_to_string(other).unwrap(), "kept");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn loses_nothing_and_exceeds_no_limit(
            chunks in prop::collection::vec("[ab\n]{0,40}", 0..10),
            limit in 1..30u64,
        ) {
            let dir = tempfile::tempdir().unwrap();
            let mut files = resume(dir.path(), 2000, limit);
            chunks.iter().for_each(|chunk| files.write(chunk.as_bytes()).unwrap());
            let written = contents(dir.path());
            prop_assert!(written.iter().all(|file| file.len() as u64 <= limit));
            prop_assert_eq!(written.concat(), chunks.concat());
        }
    }
}
