//! Registered services, and the results of their checks.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

/// One copy of a service, as a catalog holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServiceRegistration {
    /// Nomad's id: `_nomad-task-ALLOCATION-TASK-SERVICE-PORT`.
    pub id: String,
    /// The service's name.
    pub name: String,
    /// Its job's namespace.
    pub namespace: String,
    /// The id of its node.
    pub node_id: String,
    /// The datacenter of its node.
    pub datacenter: String,
    /// The id of its job.
    pub job_id: String,
    /// The id of its allocation.
    pub alloc_id: String,
    /// Its `tags`, or a canary's `canary_tags`.
    pub tags: Vec<String>,
    /// Its `meta`, or a canary's `canary_meta`.
    pub meta: BTreeMap<String, String>,
    /// An IP address or a name. It is empty if the service names no port label.
    pub address: String,
    /// It is 0 if the service has no port.
    pub port: u16,
    /// Its checks, each with the result that last changed its status.
    pub checks: Vec<CheckResult>,
}

impl ServiceRegistration {
    /// The worst status of its checks. With no checks, it passes.
    pub fn status(&self) -> CheckStatus {
        self.checks.iter().map(|check| check.status).max().unwrap_or(CheckStatus::Passing)
    }

    /// Whether all its checks pass.
    pub fn is_healthy(&self) -> bool {
        self.status() == CheckStatus::Passing
    }
}

/// What a check says of its service, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CheckStatus {
    /// It works.
    Passing,
    /// A script has exited with 1, a server has answered 429, or failures have begun to add up.
    Warning,
    /// The check has not run yet.
    Pending,
    /// It has failed.
    Critical,
}

impl CheckStatus {
    /// The word that Nomad has for the status of its own checks, which never warn.
    pub fn nomad_name(self) -> &'static str {
        match self {
            Self::Passing => "success",
            Self::Warning => "warning",
            Self::Pending => "pending",
            Self::Critical => "failure",
        }
    }

    /// Consul's word. There, a check is critical until it has run.
    pub fn consul_name(self) -> &'static str {
        match self {
            Self::Passing => "passing",
            Self::Warning => "warning",
            Self::Pending | Self::Critical => "critical",
        }
    }
}

impl fmt::Display for CheckStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Pending { "pending" } else { self.consul_name() })
    }
}

/// The state of one check.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckResult {
    /// The id that Nomad would give the check.
    pub id: String,
    /// The name of its allocation, such as `web.main[0]`.
    pub group: String,
    /// The task that has its service, unless the group has it.
    pub task: Option<String>,
    /// Its service's name.
    pub service: String,
    /// Its own name.
    pub check: String,
    /// Its status, after its thresholds.
    pub status: CheckStatus,
    /// The status code of the last answer to an HTTP check.
    pub status_code: Option<u16>,
    /// What its last run has printed, or why that failed. It comes from the task.
    pub output: String,
    /// When it last ran, or was registered.
    pub time: SystemTime,
    /// Whether a deployment ignores it: its `on_update` is `ignore`.
    pub is_readiness: bool,
    /// Whether Consul gives the status.
    pub is_from_consul: bool,
    /// Whether an earlier host ran it and this one has not yet, so that its status is unknown.
    pub(crate) is_recovering: bool,
}
