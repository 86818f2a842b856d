//! A task's `restart` block.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::JobKind;

/// When a task that ended is started again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RestartPolicy {
    /// The restarts allowed within one `interval`.
    pub attempts: u32,
    /// The period over which restarts are counted.
    pub interval: Duration,
    /// The wait before each restart.
    pub delay: Duration,
    /// What happens when the attempts are used up.
    pub mode: RestartMode,
    /// Whether the task's templates are all rendered anew at each restart.
    #[serde(default)]
    pub render_templates: bool,
}

impl RestartPolicy {
    /// Nomad's defaults: 3 attempts in 24 hours for a batch job and 2 in 30 minutes for a service,
    /// 15 s apart, and then the task fails.
    pub fn default_for(kind: JobKind) -> Self {
        let (attempts, interval) = match kind {
            JobKind::Batch | JobKind::SysBatch => (3, Duration::from_hours(24)),
            JobKind::Service | JobKind::System => (2, Duration::from_mins(30)),
        };
        Self {
            attempts,
            interval,
            delay: Duration::from_secs(15),
            mode: RestartMode::Fail,
            render_templates: false,
        }
    }

    /// No restarts.
    pub fn never() -> Self {
        Self { attempts: 0, ..Self::default_for(JobKind::Batch) }
    }
}

/// What happens to a task whose restart attempts are used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RestartMode {
    /// It has failed.
    Fail,
    /// It waits for the next interval.
    Delay,
}
