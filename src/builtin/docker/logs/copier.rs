//! The process that copies one container's output.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Instant, UNIX_EPOCH};

use crossbeam_channel::{RecvTimeoutError, bounded};

use super::super::engine::{Engine, EngineError, RETRY_PAUSE, Stream, parse_time, read_frame};
use super::attached;
use super::position::{Position, Reading};
use crate::sys::isolation::fork;
use crate::sys::thread::Thread;
use crate::sys::untrusted;

/// The first argument that makes `hostler-keeper` a copier.
pub(super) const FLAG: &str = "--docker-logs";
/// The same, for a container that has yet to start: it reads the log only if it cannot attach.
pub(super) const ATTACH_FIRST_FLAG: &str = "--docker-logs-attach";
pub(super) const ATTACH_FLAG: &str = "--docker-attach";
/// The most that a stamp and the space after it have: `2006-01-02T15:04:05.000000000+07:00 `.
/// Docker's is always in UTC and nanoseconds. Podman's may have whole seconds, and a zone.
const MAX_STAMP_BYTES: usize = 36;
/// The engine cuts a line at 16 KiB.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// All of `hostler-keeper --docker-logs ENDPOINT CONTAINER STDOUT STDERR`, whose standard input is
/// the position's file, and of the other flags with the same arguments. With other arguments it
/// does nothing, and gives `None` for an exit code.
///
/// # Safety
///
/// The process must have only one thread.
pub(crate) unsafe fn copy_docker_logs(arguments: &[OsString]) -> Option<i32> {
    let arguments: [OsString; 5] = arguments.to_vec().try_into().ok()?;
    let [flag, endpoint, container, stdout, stderr] = Some(arguments)
        .filter(|it| [FLAG, ATTACH_FIRST_FLAG, ATTACH_FLAG].iter().any(|flag| it[0] == *flag))?;
    let run = || -> io::Result<()> {
        let engine = Engine::new(endpoint.to_string_lossy().parse().map_err(io::Error::other)?);
        let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (watched, position) = (file.try_clone()?, Position::read(&file));
        // SAFETY: passed on to the caller.
        if unsafe { fork() }?.is_some() {
            return Ok(());
        }
        if flag == ATTACH_FLAG {
            // The driver starts the container when this line has come.
            let attached = || writeln!(io::stderr());
            let (container, fifos) = (container.to_string_lossy().into(), [stdout, stderr]);
            return attached::copy(engine, container, fifos.map(Into::into), file, attached);
        }
        let (copying, ended) = bounded::<()>(0);
        Thread::spawn("docker-logs", move || {
            let _copying = copying;
            let paths = [stdout, stderr].map(PathBuf::from);
            let container = container.to_string_lossy().into();
            let copier = Copier { engine, container, file, position };
            if flag == FLAG { copier.run(paths.map(Sink::open)) } else { copier.attach(paths) }
        })?;
        // That thread may be stuck on a FIFO, so this one decides when the process ends.
        while ended.recv_timeout(RETRY_PAUSE) == Err(RecvTimeoutError::Timeout)
            && watched.metadata()?.nlink() > 0
        {}
        Ok(())
    };
    Some(run().map_or_else(
        |error| {
            let _ = writeln!(io::stderr(), "{error}");
            1
        },
        |()| 0,
    ))
}

/// A FIFO whose reader may come and go.
struct Sink {
    path: PathBuf,
    file: File,
}

impl Sink {
    /// Waits for a reader.
    fn open(path: PathBuf) -> Self {
        loop {
            match untrusted::open_task_output(&path) {
                Ok(file) => return Self { path, file },
                Err(_) => sleep(RETRY_PAUSE),
            }
        }
    }

    fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(_) => {
                    sleep(RETRY_PAUSE);
                    // The old end closes only after the new is open, so the pipe keeps what it has.
                    *self = Self::open(self.path.clone());
                }
            }
        }
    }
}

struct Copier {
    engine: Engine,
    container: String,
    file: File,
    position: Position,
}

impl Copier {
    /// Copies from the container's own streams. If they or the FIFOs break, the log takes over.
    fn attach(mut self, paths: [PathBuf; 2]) {
        // The driver starts the container when this line has come.
        let may_start = || _ = writeln!(io::stderr());
        let opened = paths.each_ref().map(|path| untrusted::open_task_output(path));
        if let [Ok(stdout), Ok(stderr)] = &opened {
            let (engine, id) =
                (Engine::new(self.engine.endpoint().clone()), self.container.clone());
            let (fifos, position) = ([stdout, stderr], &mut self.position);
            if attached::copy_until_broken(engine, id, fifos, position, &self.file, may_start) {
                drop(opened);
                return self.finish();
            }
        } else {
            may_start();
        }
        let sinks = paths.map(Sink::open);
        // Nomad's reader would take a moment with no writer for the end of the output.
        drop(opened);
        while self.may_be_unstarted() {
            sleep(RETRY_PAUSE);
        }
        self.run(sinks);
    }

    fn may_be_unstarted(&self) -> bool {
        let container = self.engine.container(&self.container);
        container.map_or_else(
            |it| !it.is_missing(),
            |it| !it.state.running && it.state.started_at.is_none(),
        )
    }

    fn run(mut self, mut sinks: [Sink; 2]) {
        loop {
            let began = Instant::now();
            match self.read(&mut sinks) {
                Ok(true) => break,
                // The container is gone, or its logging driver cannot be read from.
                Err(EngineError::ErrorStatus { status: 404 | 501, .. }) => break,
                Ok(false) if self.has_ended() => {}
                Ok(false) | Err(_) => sleep(RETRY_PAUSE.saturating_sub(began.elapsed())),
            }
        }
        drop(sinks);
        self.finish();
    }

    fn finish(mut self) {
        self.position.done = true;
        let _ = self.position.write(&self.file);
    }

    fn has_ended(&self) -> bool {
        self.engine.container(&self.container).is_ok_and(|it| !it.state.running)
    }

    /// Copies until the engine ends the stream, and says whether that was all. A stream that
    /// follows a running container can end short of its last lines, so it never is.
    fn read(&mut self, sinks: &mut [Sink; 2]) -> Result<bool, EngineError> {
        let container = self.engine.container(&self.container)?;
        let follow = container.state.running;
        let call = self.engine.get(&["containers", &self.container, "logs"]).timeout(None);
        let call = call.query("stdout", "1").query("stderr", "1").query("timestamps", "1");
        let call = call.query("since", &self.position.since()).query("follow", &follow.to_string());
        let mut reply = BufReader::new(call.send()?);
        let (mut reading, mut next_stamp) = (Reading::default(), Vec::new());
        loop {
            let message = match container.config.tty {
                true => read_unframed(&mut reply, &mut next_stamp),
                false => read_frame(&mut reply),
            };
            let (stream, message) = match message {
                Ok(Some(message)) => message,
                Ok(None) => return Ok(!follow),
                // A log that is damaged will be just as damaged the next time.
                Err(cause) if cause.kind() == io::ErrorKind::InvalidData => return Ok(!follow),
                Err(cause) => return Err(reply.get_ref().classify_io_error(cause)),
            };
            let (stamp, text) = unstamp(&message);
            if reading.is_new(&mut self.position, stream, stamp) {
                sinks[stream as usize].write(self.position.skip_attached(stream, stamp, text));
                // If this write fails, a restarted copier repeats lines.
                let _ = self.position.write(&self.file);
            }
        }
    }
}

/// A message's stamp with its space, and its text.
fn split_stamp(message: &[u8]) -> Option<(&[u8], &[u8])> {
    let space = message.iter().take(MAX_STAMP_BYTES).position(|&byte| byte == b' ')?;
    Some(message.split_at(space + 1))
}

/// A message's time and text. A time that cannot be read is 0: such messages are then told apart
/// by their count alone, and none is dropped.
fn unstamp(message: &[u8]) -> (u64, &[u8]) {
    let (stamp, text) = split_stamp(message).unwrap_or((b"", message));
    let time = str::from_utf8(stamp).ok().and_then(|it| parse_time(it.trim_end()));
    let nanos =
        time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok());
    (nanos.unwrap_or(0), text)
}

/// A terminal's log has no frames. A message ends with its line, or where its stamp comes again
/// for the next part of a long line. That stamp is then left in `next_stamp`.
fn read_unframed(
    from: &mut impl BufRead,
    next_stamp: &mut Vec<u8>,
) -> io::Result<Option<(Stream, Vec<u8>)>> {
    let mut message = std::mem::take(next_stamp);
    for byte in from.bytes() {
        message.push(byte?);
        let (stamp, text) = match split_stamp(&message) {
            Some(split) => split,
            None if message.len() < MAX_STAMP_BYTES => continue,
            None => (&[][..], &message[..]),
        };
        if text.ends_with(b"\n") {
            break;
        }
        if !stamp.is_empty() && text.ends_with(stamp) {
            *next_stamp = message.split_off(message.len() - stamp.len());
            break;
        }
        if text.len() >= MAX_MESSAGE_BYTES {
            *next_stamp = stamp.into();
            break;
        }
    }
    Ok((!message.is_empty()).then_some((Stream::Stdout, message)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_of_stamp_costs_a_message() {
        for (stamp, nanos) in [
            ("1970-01-01T00:00:01.000000002Z", 1_000_000_002),
            ("1970-01-01T00:00:01Z", 1_000_000_000),
            ("1970-01-01T02:00:01+02:00", 1_000_000_000),
            ("yesterday", 0),
        ] {
            let message = format!("{stamp} a b\n");
            assert_eq!(unstamp(message.as_bytes()), (nanos, &b"a b\n"[..]));
            let framed = read_unframed(&mut message.repeat(2).as_bytes(), &mut Vec::new()).unwrap();
            assert_eq!(framed.unwrap().1, message.as_bytes());
        }
    }

    #[test]
    fn an_endless_line_is_cut_with_or_without_a_stamp() {
        for stamp in ["1970-01-01T00:00:01Z ", ""] {
            let mut endless = BufReader::new(stamp.as_bytes().chain(io::repeat(b'x')));
            let (_, message) = read_unframed(&mut endless, &mut Vec::new()).unwrap().unwrap();
            assert_eq!(unstamp(&message).1.len(), MAX_MESSAGE_BYTES);
        }
    }
}
