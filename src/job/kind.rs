//! The types of jobs.

use serde::{Deserialize, Serialize};

/// A job's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobKind {
    /// A task that exits with 0 is done.
    Batch,
    /// A task that exits is restarted, whatever its code.
    Service,
    /// A service with one copy of each group, which is not rescheduled.
    System,
    /// A batch job that is not rescheduled.
    SysBatch,
}

impl JobKind {
    /// Whether a main task that exits with 0 is done.
    pub fn is_batch(self) -> bool {
        matches!(self, Self::Batch | Self::SysBatch)
    }

    /// Whether a node runs at most one copy of each group.
    pub fn is_system(self) -> bool {
        matches!(self, Self::System | Self::SysBatch)
    }
}

impl std::fmt::Display for JobKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Batch => "batch",
            Self::Service => "service",
            Self::System => "system",
            Self::SysBatch => "sysbatch",
        })
    }
}
