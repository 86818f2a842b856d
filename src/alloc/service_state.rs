//! What an allocation has registered, and how its checks stand. It is in memory only.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::job::OnUpdate;
use crate::model::{CheckResult, CheckStatus};
use crate::services::{Resolved, Scheduled, Streak};

/// A task's place in its group, or `None` for the group itself.
pub(super) type Owner = Option<usize>;

#[derive(Default)]
pub(super) struct ServiceState {
    /// Each owner whose services are registered now.
    pub(super) owners: BTreeMap<Owner, Vec<Service>>,
    /// The names of all that it has ever registered.
    pub(super) names: BTreeSet<String>,
    pub(super) next_serial: u64,
}

pub(super) struct Service {
    pub(super) resolved: Resolved,
    pub(super) is_in_consul: bool,
    /// In the order of `resolved.spec.checks`.
    pub(super) checks: Vec<Check>,
}

pub(super) struct Check {
    /// It tells a report for this check from a late one for a check that it has replaced.
    pub(super) serial: u64,
    pub(super) result: CheckResult,
    pub(super) streak: Streak,
    pub(super) registered_at: Instant,
    /// Since when its status has been good enough for a deployment.
    pub(super) acceptable_since: Option<Instant>,
    /// Since when its status has counted towards a restart.
    pub(super) unhealthy_since: Option<Instant>,
    /// There is none if Consul runs it.
    pub(super) _scheduled: Option<Scheduled>,
}

pub(super) fn is_acceptable(on_update: OnUpdate, status: CheckStatus) -> bool {
    match on_update {
        OnUpdate::RequireHealthy => status == CheckStatus::Passing,
        OnUpdate::IgnoreWarnings => status <= CheckStatus::Warning,
        OnUpdate::Ignore => true,
    }
}
