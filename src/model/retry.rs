//! The agent file's blocks for a template's failed queries.

use std::time::Duration;

/// A `consul_retry`, `nomad_retry` or `vault_retry` block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RetrySettings {
    /// How often a failed query is tried again before its task fails. Zero is no limit.
    pub(crate) attempts: u32,
    /// The first pause, which then doubles.
    pub(crate) backoff: Duration,
    pub(crate) max_backoff: Duration,
}

impl Default for RetrySettings {
    fn default() -> Self {
        Self {
            attempts: 0,
            backoff: Duration::from_millis(250),
            max_backoff: Duration::from_secs(15),
        }
    }
}
