//! A plugin's stdout and stderr: the handshake, and then lines for the log, within limits.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::{Fault, LaunchDir, Limits};
use crate::model::{printable, shorten};
use crate::sys::tail::Tail;
use crate::sys::thread::lock;
use crate::wire::client::Printed;
use crate::wire::hclog::LineParser;

/// How many lines an error quotes, and how much of each.
const RECENT_LINES: usize = 8;
const RECENT_BYTES: usize = 300;
/// A read of this many bytes costs as much as a line, so that one endless line has a rate too.
const BLOCK: usize = 4096;
/// One turn of the shared thread reads no more blocks than this from a file.
const BLOCKS_PER_TURN: usize = 16;
/// Unread output beyond this is dropped at any rate, for a host too busy to keep up.
const MAX_BACKLOG: u64 = 16 << 20;
/// How long a plugin that is over its rate goes unread.
const PAUSE: Duration = Duration::from_millis(100);
const WARNING_PERIOD: Duration = Duration::from_secs(10);

pub(super) type Listener = Box<dyn Fn(&str) + Send>;

/// The output of each of a host's plugin processes.
#[derive(Default)]
pub(crate) struct Outputs(Mutex<Vec<Weak<Mutex<Output>>>>);

impl Outputs {
    pub(super) fn add(&self, output: &Arc<Mutex<Output>>) {
        let mut all = lock(&self.0);
        all.retain(|output| output.strong_count() > 0);
        all.push(Arc::downgrade(output));
    }

    /// The last whole lines of the newest process with this name.
    pub(crate) fn last_lines(&self, name: &str) -> Vec<String> {
        let all: Vec<_> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        let named = all.iter().rfind(|output| lock(output).sink.name == printable(name));
        named.map(|output| lock(output).sink.recent.clone().into()).unwrap_or_default()
    }
}

pub(super) struct Output {
    /// The files of stdout and stderr.
    files: [(Tail, Lines); 2],
    /// The stdout and stderr that arrive over gRPC.
    printed: [Lines; 2],
    sink: Sink,
}

/// Cuts a stream into lines.
#[derive(Default)]
struct Lines {
    parser: LineParser,
    partial: Vec<u8>,
    /// Set while the rest of an overlong line is discarded.
    skipping: bool,
    /// The channel that waits for the handshake line, and the line's maximum length.
    handshake: Option<(Sender<Result<String, Fault>>, usize)>,
}

struct Sink {
    name: String,
    max_line: usize,
    rate: f64,
    /// How many more lines may be logged, as of `refilled`.
    allowance: f64,
    refilled: Instant,
    warned: Option<Instant>,
    recent: VecDeque<String>,
    /// The first line of a panic, kept apart because the stack trace pushes it out of `recent`.
    panic: Option<String>,
    listener: Option<Listener>,
}

impl Output {
    pub(super) fn open(
        dir: &LaunchDir,
        name: &str,
        limits: &Limits,
        handshake: Option<Sender<Result<String, Fault>>>,
    ) -> io::Result<Self> {
        let [stdout, stderr] = dir.output_files();
        let first = Lines {
            handshake: handshake.map(|waiter| (waiter, limits.handshake_line)),
            ..Lines::default()
        };
        let rate = limits.log_rate as f64;
        Ok(Self {
            files: [(Tail::open(&stdout)?, first), (Tail::open(&stderr)?, Lines::default())],
            printed: Default::default(),
            sink: Sink {
                name: printable(name).into_owned(),
                max_line: limits.log_line,
                rate,
                allowance: 10.0 * rate,
                refilled: Instant::now(),
                warned: None,
                recent: VecDeque::new(),
                panic: None,
                listener: None,
            },
        })
    }

    pub(super) fn listen(&mut self, listener: Listener) {
        self.sink.listener = Some(listener);
    }

    pub(super) fn rename(&mut self, name: &str) {
        self.sink.name = printable(name).into_owned();
    }

    /// Logs a bounded amount of new output, and returns the delay until the next call.
    pub(super) fn drain(&mut self) -> Option<Duration> {
        self.sink.refill();
        let (mut buffer, mut more) = ([0; BLOCK], false);
        for (file, lines) in &mut self.files {
            let mut blocks = 0;
            while blocks < BLOCKS_PER_TURN
                && let Some(bytes) = file.read(&mut buffer)
            {
                self.sink.spend(bytes.len() as f64 / BLOCK as f64);
                lines.feed(bytes, &mut self.sink);
                blocks += if self.sink.is_over_rate() { BLOCKS_PER_TURN / 2 } else { 1 };
            }
            // Output over the rate limit is discarded unread, except its last lines, which an error
            // quotes.
            let keep = if self.sink.is_over_rate() { BLOCK as u64 } else { MAX_BACKLOG };
            if blocks > 0 && lines.handshake.is_none() && file.skip_to_last(keep) > 0 {
                lines.partial.clear();
                lines.skipping = true;
                self.sink.warn();
            }
            more |= blocks >= BLOCKS_PER_TURN;
            file.free();
        }
        if self.sink.is_over_rate() { Some(PAUSE) } else { more.then_some(Duration::ZERO) }
    }

    /// Logs what a Go plugin has printed.
    pub(super) fn print(&mut self, printed: &Printed) {
        self.sink.refill();
        self.sink.spend(printed.bytes.len() as f64 / BLOCK as f64);
        let lines = &mut self.printed[usize::from(printed.to_stderr)];
        if self.sink.is_over_rate() {
            self.sink.warn();
            lines.partial = Vec::new();
            lines.skipping = !printed.bytes.ends_with(b"\n");
        } else {
            lines.feed(&printed.bytes, &mut self.sink);
        }
    }

    /// Logs all remaining output, unfinished lines included, and returns the last lines.
    pub(super) fn flush(&mut self) -> Vec<String> {
        // The rate limit ends this loop even if the plugin keeps writing.
        while self.drain() == Some(Duration::ZERO) {}
        self.drain();
        for lines in self.files.iter_mut().map(|(_, lines)| lines).chain(&mut self.printed) {
            if !lines.partial.is_empty() {
                lines.end_line(&mut self.sink);
            }
        }
        let Sink { recent, panic, .. } = &self.sink;
        panic.iter().filter(|line| !recent.contains(line)).chain(recent).cloned().collect()
    }
}

impl Lines {
    fn feed(&mut self, bytes: &[u8], sink: &mut Sink) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let text = piece.strip_suffix(b"\n").unwrap_or(piece);
            let ended = text.len() < piece.len();
            if !self.skipping {
                let limit = self.handshake.as_ref().map_or(sink.max_line, |(_, limit)| *limit);
                let room = limit - self.partial.len();
                self.partial.extend(&text[..text.len().min(room)]);
                self.skipping = text.len() > room;
                if self.skipping {
                    self.partial.extend("… [cut]".as_bytes());
                }
                if self.skipping || ended {
                    self.end_line(sink);
                }
            }
            self.skipping &= !ended;
        }
    }

    fn end_line(&mut self, sink: &mut Sink) {
        let line = std::mem::take(&mut self.partial);
        match self.handshake.take() {
            Some((waiter, limit)) if self.skipping => {
                drop(waiter.try_send(Err(Fault::HandshakeTooLong(limit))))
            }
            Some((waiter, _)) => {
                drop(waiter.try_send(Ok(String::from_utf8_lossy(&line).into_owned())))
            }
            None => sink.line(self.parser.parse(&line)),
        }
    }
}

impl Sink {
    fn refill(&mut self) {
        let now = Instant::now();
        let earned = (now - std::mem::replace(&mut self.refilled, now)).as_secs_f64() * self.rate;
        self.allowance = (self.allowance + earned).min(10.0 * self.rate);
    }

    fn spend(&mut self, lines: f64) {
        self.allowance = (self.allowance - lines).max(0.0);
    }

    fn is_over_rate(&self) -> bool {
        self.allowance < 1.0
    }

    fn line(&mut self, (level, text): (log::Level, String)) {
        if self.is_over_rate() {
            self.warn();
        } else {
            self.spend(1.0);
            self.listener.iter().for_each(|listener| listener(&text));
            log::log!(target: "hostler::output", level, "{}: {text}", self.name);
        }
        if text.is_empty() {
            return;
        }
        let text = shorten(&text, RECENT_BYTES).into_owned();
        if text.starts_with("panic: ") || text.starts_with("fatal error: ") {
            self.panic = Some(text.clone());
        }
        if self.recent.len() == RECENT_LINES {
            self.recent.pop_front();
        }
        self.recent.push_back(text);
    }

    fn warn(&mut self) {
        if self.warned.is_none_or(|last| self.refilled - last >= WARNING_PERIOD) {
            self.warned = Some(self.refilled);
            log::warn!("plugin \"{}\" {}: some are dropped", self.name, self.exceeded_limit());
        }
    }

    fn exceeded_limit(&self) -> String {
        if self.is_over_rate() {
            format!("logs over {} lines a second", self.rate)
        } else {
            format!("has over {} MiB of unread lines", MAX_BACKLOG >> 20)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_backlog_is_dropped_and_named_while_the_rate_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let dir = LaunchDir::at(dir.path().into());
        let mut output = Output::open(&dir, "p", &Limits::default(), None).unwrap();
        std::fs::write(&dir.output_files()[1], vec![b'x'; 17 << 20]).unwrap();
        output.drain();
        assert!(output.sink.warned.is_some());
        assert_eq!(output.sink.exceeded_limit(), "has over 16 MiB of unread lines");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn lines_are_the_same_however_they_arrive(lines in prop::collection::vec("[a-z]{1,20}", 0..8), size in 1..30usize) {
            let dir = tempfile::tempdir().unwrap();
            let limits = Limits { log_line: 10, ..Limits::default() };
            let mut output = Output::open(&LaunchDir::at(dir.path().into()), "p", &limits, None).unwrap();
            for piece in lines.join("\n").as_bytes().chunks(size) {
                output.print(&Printed { to_stderr: true, bytes: piece.to_vec() });
            }
            let cut = |line: &String| if line.len() > 10 { format!("{}… [cut]", &line[..10]) } else { line.clone() };
            prop_assert_eq!(output.flush(), lines.iter().map(cut).collect::<Vec<_>>());
        }
    }
}
