//! Reads a task's rotated output as one stream.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, OFlags};

use super::dirs;
use crate::sys::files::pinned;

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
    /// The file being read, and its number.
    current: Option<(File, u64)>,
    /// The one after it. It is opened first, since only then is the current one whole.
    next: Option<(File, u64)>,
}

impl Logs {
    pub(super) fn new(alloc_dir: &std::path::Path, task: &str, stream: LogStream) -> Self {
        let stream = if stream == LogStream::Stdout { "stdout" } else { "stderr" };
        let (dir, prefix) = (alloc_dir.join("alloc/logs"), format!("{task}.{stream}."));
        Self { dir, prefix, current: None, next: None }
    }

    fn find_next(&self) -> io::Result<Option<(File, u64)>> {
        let dir = match dirs::open(CWD, &self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let number = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix(&self.prefix)?.parse::<u64>().ok()
        };
        let read = self.current.as_ref().map(|(_, index)| *index);
        let found = fs::read_dir(pinned(&dir))?.flatten().filter_map(number);
        let mut later: Vec<_> = found.filter(|&index| Some(index) > read).collect();
        later.sort_unstable();
        let next = later.into_iter().find_map(|index| Some((self.open(&dir, index)?, index)));
        if let (Some(read), Some((_, index))) = (read, &next)
            && index - read > 1
        {
            log::warn!("part of {:?} was rotated away before it was read", self.prefix);
        }
        Ok(next)
    }

    /// Tasks can write to the directory, so a name there may be a link to what they cannot read.
    fn open(&self, dir: &OwnedFd, index: u64) -> Option<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let name = format!("{}{index}", self.prefix);
        let file = File::from(rustix::fs::openat(dir, name, flags, Mode::empty()).ok()?);
        file.metadata().is_ok_and(|it| it.is_file() && it.nlink() <= 1).then_some(file)
    }
}

impl Read for Logs {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.current.as_mut().map_or(Ok(0), |(file, _)| file.read(buffer))?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            if let Some(next) = self.next.take() {
                self.current = Some(next);
                continue;
            }
            self.next = self.find_next()?;
            if self.next.is_none() {
                return Ok(0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        fs::write(file("web.stdout.12"), "d").unwrap();
        assert_eq!(more(), "cd");
    }
}
