//! The arithmetic of exponential back-off. Each caller has its own bounds.

use std::time::Duration;

/// `base`, doubled that many times, and at most `max`.
pub(crate) fn doubled(base: Duration, times: u32, max: Duration) -> Duration {
    base.saturating_mul(2_u32.saturating_pow(times)).min(max)
}

/// `delay`, less a random part of up to `percent`, so that callers do not retry in step.
pub(crate) fn with_jitter(delay: Duration, percent: u32) -> Duration {
    delay - delay / 1000 * (super::random() as u32 % (10 * percent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_doubles_up_to_its_maximum() {
        let delay = |times| doubled(Duration::from_secs(3), times, Duration::from_secs(20));
        assert_eq!([0, 1, 2, 3, u32::MAX].map(|times| delay(times).as_secs()), [3, 6, 12, 20, 20]);
    }

    #[test]
    fn jitter_takes_off_up_to_its_part() {
        let delays = [(); 200].map(|()| with_jitter(Duration::from_secs(1), 25).as_millis());
        assert!(delays.iter().all(|delay| (751..=1000).contains(delay)), "{delays:?}");
        assert!(delays.iter().any(|&delay| delay < 875), "{delays:?}");
    }
}
