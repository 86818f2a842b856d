//! The pauses between tries of a call to the servers, and what the log says of them.

use std::fmt::Display;
use std::time::Duration;

use crate::sys::backoff::{doubled, with_jitter};

const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// Doubles its pause up to a cap, with jitter, so that the nodes of a cluster do not call in step.
pub(super) struct Retry {
    what: &'static str,
    level: log::Level,
    longest: Duration,
    /// The next pause, and the last error that was logged.
    failing: Option<(Duration, String)>,
}

impl Retry {
    /// `what` completes "cannot ...". An error is logged at `level` unless it repeats the last.
    pub(super) fn new(what: &'static str, level: log::Level, longest: Duration) -> Self {
        Self { what, level, longest, failing: None }
    }

    /// Returns how long to wait.
    pub(super) fn failed(&mut self, error: &dyn Display) -> Duration {
        let (pause, last_logged) = self.failing.take().unwrap_or((FIRST_PAUSE, String::new()));
        let error = error.to_string();
        if error != last_logged {
            log::log!(self.level, "cannot {}, which is tried again: {error}", self.what);
        }
        self.failing = Some((doubled(pause, 1, self.longest), error));
        with_jitter(pause, 50)
    }

    /// Returns whether the try before had failed.
    pub(super) fn succeeded(&mut self) -> bool {
        self.failing.take().is_some()
    }
}
