//! The bounds that a host puts on its plugins.

use std::ops::RangeInclusive;
use std::time::Duration;

/// What a deadline or a period may be. The upper end keeps an instant plus a few of these in range.
pub(super) const DURATIONS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_hours(8760);

/// Bounds on sizes and rates. Start from `Limits::default()` and change fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes in a handshake line. A longer one fails the launch. Default: 4 KiB.
    pub handshake_line: usize,
    /// Bytes in a line of a plugin's output. A longer one is cut. Default: 64 KiB.
    pub log_line: usize,
    /// Lines a second that one plugin may log, with bursts of ten seconds' worth. The rest is
    /// dropped, with a warning. Default: 1,000.
    pub log_rate: usize,
    /// Bytes in one message from a plugin. A larger one fails its call. Default: 8 MiB.
    pub message: usize,
    /// Levels in a plugin's schema, at most 48. Default: 32.
    pub schema_depth: usize,
    /// Events that a node keeps. Default: 100.
    pub events_kept: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            handshake_line: 4 << 10,
            log_line: 64 << 10,
            log_rate: 1000,
            message: 8 << 20,
            schema_depth: 32,
            events_kept: 100,
        }
    }
}

impl Limits {
    pub(crate) fn validate(&self) -> Result<(), String> {
        let most = i32::MAX as usize;
        let fields = [
            ("handshake_line", self.handshake_line, most),
            ("log_line", self.log_line, most),
            ("log_rate", self.log_rate, most),
            ("message", self.message, most),
            ("schema_depth", self.schema_depth, 48),
            ("events_kept", self.events_kept, most),
        ];
        match fields.into_iter().find(|(_, value, most)| !(1..=*most).contains(value)) {
            Some((name, value, most)) => {
                Err(format!("the limit {name} is {value}: set it from 1 to {most}"))
            }
            None => Ok(()),
        }
    }
}

/// Deadlines and periods. Start from `Timing::default()` and change fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// How long the first batch waits for plugins. Default: 50 s.
    pub first_batch: Duration,
    /// From a launch to its handshake. Default: 20 s.
    pub handshake: Duration,
    /// For any call that does not wait by design, and for `dispense` to wait out a restart.
    /// Default: 30 s.
    pub call: Duration,
    /// From the request to shut down to SIGKILL. Default: 2 s.
    pub stop_grace: Duration,
    /// Between health checks. Default: 15 s.
    pub health_interval: Duration,
    /// For the answer to a health check, or to a host that reattaches. Default: 5 s.
    pub health_timeout: Duration,
    /// Between a device plugin's statistics. Default: 1 s.
    pub stats_interval: Duration,
    /// Between probes of a CSI plugin. Default: 5 s.
    pub csi_probe_interval: Duration,
    /// Before the first relaunch. It doubles with each fault, and jitter takes off up to half.
    /// Default: 250 ms.
    pub backoff_initial: Duration,
    /// The most that the back-off grows to. Default: 30 s.
    pub backoff_max: Duration,
    /// A run this long resets the back-off. Default: 60 s.
    pub stable_after: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            first_batch: seconds(50),
            handshake: seconds(20),
            call: seconds(30),
            stop_grace: seconds(2),
            health_interval: seconds(15),
            health_timeout: seconds(5),
            stats_interval: seconds(1),
            csi_probe_interval: seconds(5),
            backoff_initial: Duration::from_millis(250),
            backoff_max: seconds(30),
            stable_after: seconds(60),
        }
    }
}

impl Timing {
    pub(crate) fn validate(&self) -> Result<(), String> {
        let fields = [
            ("first_batch", self.first_batch),
            ("handshake", self.handshake),
            ("call", self.call),
            ("stop_grace", self.stop_grace),
            ("health_interval", self.health_interval),
            ("health_timeout", self.health_timeout),
            ("stats_interval", self.stats_interval),
            ("csi_probe_interval", self.csi_probe_interval),
            ("backoff_initial", self.backoff_initial),
            ("backoff_max", self.backoff_max),
            ("stable_after", self.stable_after),
        ];
        match fields.into_iter().find(|(_, value)| !DURATIONS.contains(value)) {
            Some((name, value)) => {
                Err(format!("the timing {name} is {value:?}: set it from 1ms to 8760h"))
            }
            None if self.backoff_initial > self.backoff_max => {
                Err("backoff_initial is above backoff_max: lower it".into())
            }
            None => Ok(()),
        }
    }
}
