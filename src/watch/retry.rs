//! What follows a query that has failed.

use std::time::Duration;

use crate::model::RetrySettings;
use crate::sys::backoff::{doubled, with_jitter};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum QueryError {
    /// It is tried again.
    Failed(String),
    /// It has failed more often than the agent file allows.
    OutOfAttempts(String),
}

impl RetrySettings {
    /// The pause after that many failures in a row.
    pub(crate) fn pause(&self, failures: u32) -> Duration {
        with_jitter(doubled(self.backoff, failures.saturating_sub(1), self.max_backoff), 25)
    }

    pub(crate) fn is_out_of_attempts(&self, failures: u32) -> bool {
        self.attempts > 0 && failures > self.attempts
    }
}

/// The pause after that many failures in a row. It doubles from about a quarter of a second.
pub(crate) fn retry_pause(failures: u32) -> Duration {
    RetrySettings::default().pause(failures)
}
