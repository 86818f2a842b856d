//! A health check of a service, and the settings that it shares with its service.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::named::named;

/// A service's `check`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServiceCheck {
    /// Its name. In a job file, the default is `service: "NAME" check`.
    pub name: String,
    /// Its `type`.
    pub kind: CheckKind,
    /// The time between two runs.
    pub interval: Duration,
    /// How long one run may take.
    pub timeout: Duration,
    /// A port's label, or a number. Without it, its service's.
    pub port: Option<String>,
    /// Whose address it uses. Without it, its service's `address`, or else the host's.
    pub address_mode: Option<AddressMode>,
    /// The path and query of an HTTP check.
    pub path: String,
    /// Whether an HTTP check has the `protocol` `https`.
    pub https: bool,
    /// The method of an HTTP check. Without it, `GET`.
    pub method: Option<String>,
    /// The headers of an HTTP check.
    pub headers: BTreeMap<String, Vec<String>>,
    /// The body of an HTTP check.
    pub body: String,
    /// The name that the server's certificate must have. Without it, the address.
    pub tls_server_name: Option<String>,
    /// Whether any certificate is taken.
    pub tls_skip_verify: bool,
    /// The service that a gRPC check asks about. If it is empty, the whole server.
    pub grpc_service: String,
    /// Whether a gRPC check uses TLS.
    pub grpc_use_tls: bool,
    /// The program of a script check.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// The task that runs a group's script check, and that `check_restart` restarts. Without it, its
    /// service's.
    pub task: Option<String>,
    /// Its status before its first run. Without it, the provider decides.
    pub initial_status: Option<InitialStatus>,
    /// How many runs in a row must pass before it passes. 0 is the same as 1.
    pub success_before_passing: u32,
    /// How many runs in a row must fail before it is critical. 0 is the same as 1.
    pub failures_before_critical: u32,
    /// How many runs in a row must fail before it warns. 0 means `failures_before_critical`.
    pub failures_before_warning: u32,
    /// What its status means to a deployment. In a job file, the default is its service's.
    pub on_update: OnUpdate,
    /// When its failure restarts the task. A job file's service passes its own block on to it.
    pub check_restart: Option<CheckRestart>,
    /// Text for people, which Consul shows.
    pub notes: String,
}

/// A check's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CheckKind {
    /// A request, by HTTP or HTTPS.
    Http,
    /// A connection.
    Tcp,
    /// A call of gRPC's health service.
    Grpc,
    /// A command in the task.
    Script,
}

/// Whose address and port a service or a check uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AddressMode {
    /// The driver's if it asks for that, and else the host's.
    Auto,
    /// The host's.
    Host,
    /// That of the network which the task's driver reports.
    Driver,
    /// That of the allocation's network namespace.
    Alloc,
    /// The IPv6 address of the allocation's network namespace.
    AllocIpv6,
}

/// What a check's status means to a deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnUpdate {
    /// It must pass.
    RequireHealthy,
    /// It must pass or warn.
    IgnoreWarnings,
    /// Nothing.
    Ignore,
}

/// A check's `initial_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum InitialStatus {
    /// It passes.
    Passing,
    /// It warns.
    Warning,
    /// It fails.
    Critical,
}

/// A `check_restart`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckRestart {
    /// How many failures in a row restart the task. With 0, none do.
    pub limit: u32,
    /// How long after the task's start failures do not count. The default is 1 s.
    pub grace: Duration,
    /// Whether a warning counts as a pass.
    pub ignore_warnings: bool,
}

named!(AddressMode {
    Auto: "auto",
    Host: "host",
    Driver: "driver",
    Alloc: "alloc",
    AllocIpv6: "alloc_ipv6",
});
named!(OnUpdate {
    RequireHealthy: "require_healthy",
    IgnoreWarnings: "ignore_warnings",
    Ignore: "ignore",
});
named!(CheckKind { Http: "http", Tcp: "tcp", Grpc: "grpc", Script: "script" });
named!(InitialStatus { Passing: "passing", Warning: "warning", Critical: "critical" });

impl ServiceCheck {
    /// A check with Nomad's defaults.
    pub fn new(
        name: impl Into<String>,
        kind: CheckKind,
        interval: Duration,
        timeout: Duration,
    ) -> Self {
        Self {
            name: name.into(),
            kind,
            interval,
            timeout,
            port: None,
            address_mode: None,
            path: String::new(),
            https: false,
            method: None,
            headers: BTreeMap::new(),
            body: String::new(),
            tls_server_name: None,
            tls_skip_verify: false,
            grpc_service: String::new(),
            grpc_use_tls: false,
            command: String::new(),
            args: Vec::new(),
            task: None,
            initial_status: None,
            success_before_passing: 0,
            failures_before_critical: 0,
            failures_before_warning: 0,
            on_update: OnUpdate::RequireHealthy,
            check_restart: None,
            notes: String::new(),
        }
    }
}

impl CheckRestart {
    /// A restart after `limit` failures, with Nomad's defaults.
    pub fn new(limit: u32) -> Self {
        Self { limit, grace: Duration::from_secs(1), ignore_warnings: false }
    }
}
