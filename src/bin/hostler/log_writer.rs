//! Writes the agent's log, and does not let a reader that has stalled stop the agent.

use std::io::{self, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

/// How long the reader may take nothing before messages are dropped.
const STALL_TIMEOUT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// Each write is one message.
pub struct LogWriter<T> {
    output: T,
    /// The messages that were dropped since the last that was written.
    dropped: u64,
}

impl<T: AsFd> LogWriter<T> {
    pub fn new(output: T) -> Self {
        Self { output, dropped: 0 }
    }

    fn send(&self, mut bytes: &[u8], timeout: Timespec) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut polled = [PollFd::new(&self.output, PollFlags::OUT)];
            if retry_on_intr(|| poll(&mut polled, Some(&timeout)))? == 0 {
                return Err(io::ErrorKind::TimedOut.into());
            }
            // A pipe that is ready takes this much without blocking.
            let part = &bytes[..bytes.len().min(rustix::pipe::PIPE_BUF)];
            bytes = &bytes[retry_on_intr(|| rustix::io::write(&self.output, part))?..];
        }
        Ok(())
    }

    fn send_message(&mut self, message: &[u8]) -> io::Result<()> {
        if self.dropped > 0 {
            // The first of them may have been cut in a line.
            let notice =
                format!("\nlog messages dropped while nothing read them: {}\n", self.dropped);
            self.send(notice.as_bytes(), Timespec::default())?;
            self.dropped = 0;
        }
        self.send(message, STALL_TIMEOUT)
    }
}

impl<T: AsFd> Write for LogWriter<T> {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        if self.send_message(message).is_err() {
            self.dropped += 1;
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_stalled_reader_costs_messages_and_is_told_how_many() {
        let (mut reader, writer) = io::pipe().unwrap();
        let size = rustix::pipe::fcntl_getpipe_size(&writer).unwrap();
        let mut log = LogWriter::new(writer);
        log.write_all(&vec![b'x'; size + 1]).unwrap();
        (0..1000).for_each(|_| log.write_all(b"lost\n").unwrap());
        reader.read_exact(&mut vec![0; size]).unwrap();
        ["a\n", "b\n"].iter().for_each(|line| log.write_all(line.as_bytes()).unwrap());
        drop(log);
        let rest = io::read_to_string(reader).unwrap();
        assert_eq!(rest, "\nlog messages dropped while nothing read them: 1001\na\nb\n");
    }
}
