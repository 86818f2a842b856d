//! How long a token or a lease lasts, and when it is attended to.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// No term is longer, so that its end can always be computed.
pub(super) const MAX_TERM: Duration = Duration::from_hours(10 * 365 * 24);
/// The least time between two calls for one token or secret.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Term {
    /// What Vault has granted at first. Each renewal asks for as much.
    pub(super) length: Duration,
    ends: SystemTime,
    pub(super) is_renewable: bool,
}

/// A number of seconds that is more than 0.
pub(super) fn seconds(json: &Json) -> Option<Duration> {
    json.as_u64().filter(|count| *count > 0).map(|count| Duration::from_secs(count).min(MAX_TERM))
}

impl Term {
    pub(super) fn new(length: Duration, is_renewable: bool) -> Self {
        Self { length, ends: SystemTime::now() + length, is_renewable }
    }

    /// The term after Vault has said that `left` remains. There is none if that is so little that
    /// Vault's own limit is near, and a replacement is due.
    pub(super) fn extended(self, left: &Json) -> Option<Self> {
        let margin = (self.length / 5).max(Duration::from_secs(1));
        let left = seconds(left).filter(|left| *left > margin)?;
        Some(Self { ends: SystemTime::now() + left, ..self })
    }

    fn left(self) -> Duration {
        self.ends.duration_since(SystemTime::now()).unwrap_or_default().min(self.length)
    }

    pub(super) fn has_ended(self) -> bool {
        self.left().is_zero()
    }

    /// The time until its renewal, at about half of what is left, or else until its replacement,
    /// with a tenth to a fifth of its length left. The spread keeps tasks from acting at once.
    pub(super) fn pause(self) -> Duration {
        let spread = |whole: Duration| whole / 10_000 * (crate::sys::random() % 1000) as u32;
        let pause = match self.is_renewable {
            true => (self.left() / 2).saturating_sub(spread(self.left())),
            false => self.left().saturating_sub(self.length / 10 + spread(self.length)),
        };
        pause.max(SHORTEST_PAUSE)
    }
}
