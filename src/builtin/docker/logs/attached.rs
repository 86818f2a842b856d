//! Copies a container's output from its own streams.
//!
//! The engine's log drops what has been rotated away, and may change bytes that are not UTF-8. An
//! attached stream does neither, and makes the container wait for a slow reader. It has no replay,
//! though, so it is opened before the container starts.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};

use super::super::engine::{Container, Engine, PROBE_TIMEOUT, RETRY_PAUSE, Stream, read_frame};
use super::position::Position;
use crate::sys::thread::Thread;
use crate::sys::untrusted;

/// The most that is held for the FIFOs while the container runs.
const QUEUE_BYTES: usize = 256 << 10;
/// The engine drops what it could not hand over within two seconds of the container's exit. So this
/// much more is taken at an exit, which is more than the engine holds.
const BYTES_AT_EXIT: usize = 4 << 20;
/// An engine that is merely slow looks like an exit. No number of those makes the queue longer.
const MAX_QUEUE_BYTES: usize = 32 << 20;
/// What a frame costs in the queue, beside its bytes.
const FRAME_OVERHEAD: usize = 64;
/// How often an exit is looked for while the queue is full, and how long the engine has to answer.
const EXIT_CHECK_PERIOD: Duration = Duration::from_millis(250);

type Frame = (Stream, Vec<u8>);

/// Calls `may_start` once it is attached or cannot be, and says whether it has copied all output.
/// If it has not, `position` tells where the engine's log takes over.
pub(super) fn copy_until_broken(
    engine: Engine,
    container: String,
    fifos: [&File; 2],
    position: &mut Position,
    position_file: &File,
    may_start: impl FnOnce(),
) -> bool {
    let ((attaching, attached), (ending, ended)) = (bounded(1), bounded(1));
    let on_attach = move || attaching.send(()).map_err(io::Error::other);
    let queue =
        Queue::fill(engine, container, on_attach, move |is_whole| drop(ending.send(is_whole)));
    let is_attached = attached.recv_timeout(PROBE_TIMEOUT).is_ok();
    drop(attached);
    may_start();
    let (Ok(queue), true) = (queue, is_attached) else { return false };
    for (stream, bytes) in &queue.frames {
        if queue.write(&bytes, fifos[stream as usize]).is_err() {
            return false;
        }
        position.count_attached(stream, &bytes);
        // If this write fails, a restarted copier repeats lines.
        let _ = position.write(position_file);
    }
    matches!(ended.recv(), Ok(Ok(true)))
}

/// Calls `attached` once the container may start, and returns when all its output is in the FIFOs.
///
/// It is for a host that follows the output, whose reader may be far behind when the task ends.
/// The first FIFO is locked meanwhile, so that the next run can wait for this one's output.
pub(super) fn copy(
    engine: Engine,
    container: String,
    fifos: [PathBuf; 2],
    position_file: File,
    attached: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let [stdout, stderr] = fifos.map(|path| untrusted::open_task_output(&path));
    let fifos = [stdout?, stderr?];
    fifos[0].try_lock()?;
    let (watched, mut position) = (position_file.try_clone()?, Position::attached());
    position.write(&position_file)?;
    let queue = Queue::fill(engine, container, attached, move |is_whole| match is_whole {
        Ok(true) => {
            position.done = true;
            let _ = position.write(&position_file);
        }
        Ok(false) => {}
        Err(error) => _ = write!(io::stderr(), "{error}"),
    })?;
    loop {
        match queue.frames.recv_timeout(RETRY_PAUSE) {
            Ok((stream, bytes)) => queue.write(&bytes, &fifos[stream as usize])?,
            Err(RecvTimeoutError::Timeout) if watched.metadata()?.nlink() > 0 => {}
            Err(_) => return Ok(()),
        }
    }
}

/// The frames that have been read from the engine, and wait for the FIFOs.
struct Queue {
    frames: Receiver<Frame>,
    written: Sender<usize>,
}

impl Queue {
    /// Attaches, and reads on a thread. `on_end` is told whether the stream ended with the container.
    fn fill(
        engine: Engine,
        container: String,
        on_attach: impl FnOnce() -> io::Result<()> + Send + 'static,
        on_end: impl FnOnce(io::Result<bool>) + Send + 'static,
    ) -> io::Result<Self> {
        let ((queue, frames), (written, dequeued)) = (unbounded(), unbounded());
        Thread::spawn("docker-attach", move || {
            let mut reader = Reader { engine, container, dequeued, queued: 0 };
            let read = reader.run(on_attach, |frame| drop(queue.send(frame)));
            on_end(read.map(|()| reader.has_ended()));
        })?;
        Ok(Self { frames, written })
    }

    /// Writes the bytes of a frame that was taken, which makes room for more.
    fn write(&self, bytes: &[u8], mut fifo: &File) -> io::Result<()> {
        fifo.write_all(bytes)?;
        let _ = self.written.send(bytes.len() + FRAME_OVERHEAD);
        Ok(())
    }
}

struct Reader {
    engine: Engine,
    container: String,
    /// The cost of each frame that has left the queue.
    dequeued: Receiver<usize>,
    queued: usize,
}

impl Reader {
    /// Reads until the engine ends the stream.
    fn run(
        &mut self,
        attached: impl FnOnce() -> io::Result<()>,
        enqueue: impl Fn(Frame),
    ) -> io::Result<()> {
        let (engine, id) = (&self.engine, &*self.container);
        let has_terminal = engine.container(id).map_err(io::Error::other)?.config.tty;
        let call = engine.post(&["containers", id, "attach"]).timeout(None).query("stream", "1");
        let reply = call.query("stdout", "1").query("stderr", "1").send();
        let mut reply = BufReader::new(reply.map_err(io::Error::other)?);
        attached()?;
        let (mut limit, mut next_check) = (QUEUE_BYTES, Instant::now());
        while let Some(frame) = read(&mut reply, has_terminal)? {
            self.queued += frame.1.len() + FRAME_OVERHEAD;
            enqueue(frame);
            self.queued -= self.dequeued.try_iter().sum::<usize>();
            while self.queued > limit {
                if Instant::now() < next_check {
                    match self.dequeued.recv_deadline(next_check) {
                        Ok(cost) => self.queued -= cost,
                        Err(RecvTimeoutError::Timeout) => {}
                        // The container must not wait for a writer that has given up.
                        Err(RecvTimeoutError::Disconnected) => {
                            return Err(io::ErrorKind::BrokenPipe.into());
                        }
                    }
                    continue;
                }
                limit = match self.is_running(EXIT_CHECK_PERIOD) {
                    Some(true) => QUEUE_BYTES,
                    // The engine does not answer about a container while it handles its exit.
                    Some(false) | None => MAX_QUEUE_BYTES.min(self.queued + BYTES_AT_EXIT),
                };
                next_check = Instant::now() + EXIT_CHECK_PERIOD;
            }
        }
        Ok(())
    }

    fn is_running(&self, timeout: Duration) -> Option<bool> {
        let call = self.engine.get(&["containers", &self.container, "json"]).timeout(Some(timeout));
        call.parse::<Container>().ok().map(|it| it.state.running)
    }

    /// Whether the stream has ended with the container, and not with the engine.
    fn has_ended(&self) -> bool {
        let call = self.engine.post(&["containers", &self.container, "wait"]);
        call.timeout(Some(PROBE_TIMEOUT)).parse::<serde_json::Value>().is_ok()
            && self.is_running(PROBE_TIMEOUT) != Some(true)
    }
}

/// A terminal's stream has no frames.
fn read(from: &mut impl BufRead, has_terminal: bool) -> io::Result<Option<Frame>> {
    if !has_terminal {
        return read_frame(from);
    }
    let bytes = from.fill_buf()?.to_vec();
    from.consume(bytes.len());
    Ok((!bytes.is_empty()).then_some((Stream::Stdout, bytes)))
}
