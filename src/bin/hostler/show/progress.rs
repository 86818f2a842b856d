//! A line on a terminal that says what a command waits for.

use std::time::Duration;

use hostler::model::printable;
use indicatif::{ProgressBar, ProgressStyle};

/// The line is cleared when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// Shows nothing unless stderr is a terminal, or while a log would write over it.
    pub fn new(message: &'static str) -> Self {
        if log::log_enabled!(log::Level::Error) {
            return Self(ProgressBar::hidden());
        }
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let bar = ProgressBar::new_spinner()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
            .with_message(message);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar)
    }

    pub fn waiting_for(&self, plugins: &[String]) {
        if !plugins.is_empty() {
            self.0.set_message(format!("still waiting for {}", printable(&plugins.join(", "))));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
