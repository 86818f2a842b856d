//! Spaces out the passes of a loop that reads a whole job after each change to a part of it.
//!
//! With a pass for each change, starting or stopping a job would cost the square of its size. With a
//! pause after each, changes gather, and the passes take a fixed share of the time.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A pause is this many times the CPU time of the pass before it.
const PAUSE_FACTOR: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// A pass over a job of a usual size is quicker than this, and has no pause.
const FREE_TIME: Duration = Duration::from_micros(100);

/// Times one pass, on one thread. Time that the thread spends waiting does not count.
pub(crate) struct Throttle(Duration);

impl Throttle {
    pub(crate) fn start() -> Self {
        Self(cpu_time())
    }

    /// How long to wait before the next pass.
    pub(crate) fn pause(self) -> Duration {
        (cpu_time().saturating_sub(self.0 + FREE_TIME) * PAUSE_FACTOR).min(MAX_PAUSE)
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_with_the_cpu_time_of_the_pass_up_to_a_limit() {
        let after = |work: Duration| Throttle(cpu_time() - work).pause();
        while cpu_time() < MAX_PAUSE / 10 {}
        assert!(after(Duration::from_millis(2)) >= Duration::from_millis(38));
        assert_eq!(after(MAX_PAUSE / 10), MAX_PAUSE);
    }
}
