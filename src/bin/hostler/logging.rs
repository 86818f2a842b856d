//! The log on stderr, and each plugin's last lines.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::show;

/// The target of plugins' output, whose messages are `NAME: TEXT`.
const OUTPUT: &str = "hostler::output";
const LINES_KEPT: usize = 8;
const BYTES_KEPT: usize = 300;

static LAST_LINES: Mutex<BTreeMap<String, VecDeque<String>>> = Mutex::new(BTreeMap::new());
static KEEPING: AtomicBool = AtomicBool::new(false);

struct Logger(env_logger::Logger);

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.0.enabled(metadata)
    }

    fn log(&self, record: &Record<'_>) {
        if record.target() == OUTPUT
            && KEEPING.load(Ordering::Relaxed)
            && let Some((name, text)) = record.args().to_string().split_once(": ")
        {
            let mut all = LAST_LINES.lock().unwrap_or_else(PoisonError::into_inner);
            let lines = all.entry(name.to_owned()).or_default();
            if lines.len() == LINES_KEPT {
                lines.pop_front();
            }
            lines.push_back(text[..text.floor_char_boundary(BYTES_KEPT)].to_owned());
        }
        self.0.log(record);
    }

    fn flush(&self) {}
}

pub fn install(level: LevelFilter) {
    let journal = stderr_is_the_journal();
    let logger = env_logger::Builder::new()
        .filter_level(level.min(LevelFilter::Warn))
        .filter_module("hostler", level)
        .format(move |out, record| {
            let text = show::printable_lines(&record.args().to_string());
            if !journal {
                return writeln!(
                    out,
                    "{} {:5} {text}",
                    humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH)),
                    record.level()
                );
            }
            let priority = match record.level() {
                Level::Error => 3,
                Level::Warn => 4,
                Level::Info => 6,
                Level::Debug | Level::Trace => 7,
            };
            text.lines().try_for_each(|line| writeln!(out, "<{priority}>{line}"))
        })
        .build();
    if log::set_boxed_logger(Box::new(Logger(logger))).is_ok() {
        log::set_max_level(level);
    }
}

/// The journal adds the time itself, and reads a priority from the start of each line.
fn stderr_is_the_journal() -> bool {
    std::env::var("JOURNAL_STREAM").is_ok_and(|stream| {
        std::fs::metadata("/proc/self/fd/2")
            .is_ok_and(|stderr| stream == format!("{}:{}", stderr.dev(), stderr.ino()))
    })
}

/// Keeps plugins' last lines from now on, at any log level.
pub fn keep_last_lines() {
    KEEPING.store(true, Ordering::Relaxed);
    log::set_max_level(LevelFilter::Trace);
}

/// What a plugin last wrote. The library has these only for a plugin that has failed, and not
/// for one that is merely late.
pub fn last_lines(plugin: &str) -> VecDeque<String> {
    LAST_LINES.lock().unwrap_or_else(PoisonError::into_inner).remove(plugin).unwrap_or_default()
}
