//! How long to wait before trying again.

use std::time::{Duration, Instant};

use crate::loader::Timing;
use crate::sys::backoff::{doubled, with_jitter};

/// An exponential back-off with a cap and jitter. It resets after a stable run.
pub(super) struct Backoff {
    timing: Timing,
    next: Duration,
    working_since: Option<Instant>,
}

impl Backoff {
    pub(super) fn new(timing: &Timing) -> Self {
        Self { timing: timing.clone(), next: timing.backoff_initial, working_since: None }
    }

    /// Records that the current attempt works.
    pub(super) fn record_success(&mut self) {
        self.working_since.get_or_insert_with(Instant::now);
    }

    /// Returns the delay before the next attempt, after a failure.
    pub(super) fn next_delay(&mut self) -> Duration {
        if self
            .working_since
            .take()
            .is_some_and(|since| since.elapsed() >= self.timing.stable_after)
        {
            self.next = self.timing.backoff_initial;
        }
        let full = self.next;
        self.next = doubled(full, 1, self.timing.backoff_max);
        with_jitter(full, 50)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_to_its_cap_and_resets_only_after_a_stable_run() {
        let seconds = Duration::from_secs;
        let mut backoff = Backoff::new(&Timing {
            backoff_initial: seconds(4),
            backoff_max: seconds(16),
            ..Timing::default()
        });
        for full in [4, 8, 16, 16].map(seconds) {
            backoff.record_success();
            assert!((full / 2..=full).contains(&backoff.next_delay()));
        }
        let waits: std::collections::HashSet<_> = (0..20).map(|_| backoff.next_delay()).collect();
        assert!(waits.len() > 1, "there is no jitter");
        backoff.timing.stable_after = Duration::ZERO;
        backoff.record_success();
        assert!(backoff.next_delay() <= seconds(4));
    }
}
