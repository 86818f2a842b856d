//! What happens to a group's allocations when their node drains, or loses its cluster.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{HealthCheck, JobKind};

/// A group's `migrate`, merged over its job's. It has no effect outside a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MigrateStrategy {
    /// How many leave a draining node at a time. The default is 1.
    pub max_parallel: u32,
    /// What makes a replacement healthy.
    pub health_check: HealthCheck,
    /// How long it must be healthy to count. The default is 10 s.
    pub min_healthy_time: Duration,
    /// How long it has to become healthy. The default is 5 minutes.
    pub healthy_deadline: Duration,
}

impl Default for MigrateStrategy {
    fn default() -> Self {
        Self {
            max_parallel: 1,
            health_check: HealthCheck::Checks,
            min_healthy_time: Duration::from_secs(10),
            healthy_deadline: Duration::from_mins(5),
        }
    }
}

impl MigrateStrategy {
    /// Refuses a strategy that contradicts itself or the job's type.
    pub(crate) fn check(&self, kind: JobKind) -> Result<(), String> {
        if kind != JobKind::Service {
            return Err("only a service job is moved off a node: remove the block".into());
        }
        if self.health_check == HealthCheck::Manual {
            return Err(
                "health_check cannot be \"manual\": use \"checks\" or \"task_states\"".into()
            );
        }
        if self.min_healthy_time > self.healthy_deadline {
            return Err("min_healthy_time is more than healthy_deadline: lower it".into());
        }
        Ok(())
    }
}

/// A group's `disconnect`, or its older keys. It has no effect outside a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Disconnect {
    /// How long the servers wait for a silent node before its allocations are lost.
    pub lost_after: Option<Duration>,
    /// How long a node that reaches no server keeps the allocations running.
    pub stop_on_client_after: Option<Duration>,
    /// Whether the servers replace an allocation on a silent node. Without it, they do.
    pub replace: Option<bool>,
    /// Which of an allocation and its replacement the servers keep, such as `keep_original`.
    pub reconcile: Option<String>,
}
