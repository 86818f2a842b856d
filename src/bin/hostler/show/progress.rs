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
        let style = ProgressStyle::with_template("{spinner} {elapsed} {prefix}{wide_msg}");
        let bar = ProgressBar::new_spinner()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
            .with_message(message);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar)
    }

    /// For a long wait: where there is no line, a note says `message` once.
    pub fn announced(message: String) -> Self {
        let progress = Self::new("");
        if progress.0.is_hidden() {
            super::note(&message);
        }
        progress.0.set_prefix(message + "; ");
        progress
    }

    /// `text` is made only if it is shown.
    pub fn so_far(&self, text: impl FnOnce() -> String) {
        if !self.0.is_hidden() {
            self.0.set_message(text());
        }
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
