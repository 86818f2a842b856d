//! The log on stderr.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use log::{Level, LevelFilter};

use crate::log_writer::LogWriter;
use crate::show;

pub fn install(level: LevelFilter) {
    install_with(filters(level), level);
}

/// The agent must keep its tasks and its heartbeats going, even if nothing reads its log.
pub fn install_for_agent(level: LevelFilter) {
    let mut filters = filters(level);
    filters.target(env_logger::Target::Pipe(Box::new(LogWriter::new(std::io::stderr()))));
    install_with(filters, level);
}

fn filters(level: LevelFilter) -> env_logger::Builder {
    let mut filters = env_logger::Builder::new();
    filters.filter_level(level.min(LevelFilter::Warn)).filter_module("hostler", level);
    filters
}

/// Logs only the built-in device plugins' warnings. A spec that names no device shows nowhere else.
pub fn install_for_devices() {
    let mut filters = env_logger::Builder::new();
    filters.filter_module("hostler::builtin::devices", LevelFilter::Warn);
    install_with(filters, LevelFilter::Warn);
}

fn install_with(mut filters: env_logger::Builder, level: LevelFilter) {
    let journal = stderr_is_the_journal();
    let logger = filters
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
    if log::set_boxed_logger(Box::new(logger)).is_ok() {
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
