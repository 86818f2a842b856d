//! A served plugin's logs and panics, in the form that hosts read.

use std::io::{self, Write};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::wire::hclog;

struct Logger(String);

/// Sends every level to stderr, for the host to filter. A logger of the author's own is left in place.
pub(super) fn install(plugin: &str) {
    if log::set_boxed_logger(Box::new(Logger(plugin.to_owned()))).is_ok() {
        log::set_max_level(LevelFilter::Trace);
    }
    let logger = Logger(plugin.to_owned());
    std::panic::set_hook(Box::new(move |panic| logger.write(Level::Error, &panic.to_string())));
}

impl Logger {
    fn write(&self, level: Level, message: &str) {
        // Under Nomad stderr is a pipe, which breaks when the agent restarts.
        let _ = io::stderr().write_all(hclog::format(level, &self.0, message).as_bytes());
    }
}

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        self.write(record.level(), &record.args().to_string());
    }

    fn flush(&self) {}
}
