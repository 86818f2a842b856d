//! The cluster that a host is to join, and how.

use std::fmt;
use std::time::Duration;

use crate::config::cluster::ClusterConfig;
use crate::config::{AgentConfig, ConfigError, Telemetry};
use crate::model::TlsConfig;

const NOMADS_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// Leaves time for the first try.
const MIN_JOIN_TIMEOUT: Duration = Duration::from_secs(5);

/// The servers to join, and what the node needs to be let in: see
/// [`HostBuilder::join_cluster`](crate::HostBuilder::join_cluster).
///
/// It is made from a list of addresses, or from agent files with `Cluster::from(&config)`. The
/// node's name, datacenter, region, pool, class, meta and reserved resources are the host's, which
/// [`HostBuilder::config`](crate::HostBuilder::config) takes from the same files.
#[derive(Clone, Default)]
#[must_use]
pub struct Cluster {
    /// Beside those of `file`.
    servers: Vec<String>,
    pub(super) intro_token: Option<String>,
    pub(super) tls: TlsConfig,
    pub(super) file: ClusterConfig,
    pub(super) telemetry: Telemetry,
}

impl Cluster {
    /// Servers at these addresses, with no TLS and no ACLs. An address is a name or an IP address,
    /// and its port is 4647 unless it has one.
    pub fn new(servers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::default().servers(servers)
    }

    /// Adds servers. One that answers is enough, since it names the others.
    pub fn servers(mut self, servers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.servers.extend(servers.into_iter().map(Into::into));
        self
    }

    /// Sets the token from `nomad node intro create`, for the node's first registration. The
    /// default is the file `client/intro_token.jwt` of the data directory, if that exists.
    pub fn intro_token(mut self, token: impl Into<String>) -> Self {
        self.intro_token = Some(token.into());
        self
    }

    /// Sets what the agent file's `tls` block does.
    pub fn tls(mut self, tls: TlsConfig) -> Self {
        self.tls = tls;
        self
    }

    /// Makes the node insist on each caller's token. Without this, it checks tokens unless the
    /// servers say that they have no ACLs.
    pub fn acl(mut self, is_enabled: bool) -> Self {
        self.file.acl_enabled = is_enabled;
        self
    }

    /// How long after its start an agent gives up, if no server has answered: `retry_max` times
    /// `retry_interval`, and at least 5 seconds. A host itself never gives up.
    pub fn join_timeout(&self) -> Option<Duration> {
        let retries = self.file.retry_max.filter(|&most| most > 0)?;
        let interval = self.file.retry_interval.unwrap_or(NOMADS_RETRY_INTERVAL);
        Some(interval.saturating_mul(retries).max(MIN_JOIN_TIMEOUT))
    }

    /// The drain that `drain_on_shutdown` asks for at SIGINT, if `leave_on_interrupt` is set.
    pub fn drain_on_interrupt(&self) -> Option<Drain> {
        self.drain_on_shutdown().filter(|_| self.file.leave_on_interrupt)
    }

    /// The same at SIGTERM, if `leave_on_terminate` is set.
    pub fn drain_on_terminate(&self) -> Option<Drain> {
        self.drain_on_shutdown().filter(|_| self.file.leave_on_terminate)
    }

    fn drain_on_shutdown(&self) -> Option<Drain> {
        self.file.drain_on_shutdown.map(|block| Drain {
            deadline: block.deadline.unwrap_or(Drain::default().deadline),
            force: block.force,
            ignore_system_jobs: block.ignore_system_jobs,
        })
    }

    /// Every configured address, or what is wrong with the settings.
    pub(super) fn addresses(&self) -> Result<Vec<String>, ConfigError> {
        if let Some(place) = &self.file.is_server {
            let error = place.error("hostler cannot be a server");
            return Err(error.with_help("run `nomad agent` as the server, with a file of its own"));
        }
        let is_discovery = |address: &str| address.contains('=') || address.contains("{{");
        if let Some((_, place)) = self.file.servers.iter().find(|it| is_discovery(&it.0)) {
            // The text is not quoted, since it may hold a cloud's credentials.
            let error = place.error("cloud auto-join and address templates are not supported");
            return Err(error.with_help("name the servers by DNS name or IP address"));
        }
        let from_files = self.file.servers.iter().map(|(address, _)| address);
        let all = self.servers.iter().chain(from_files).map(|address| address.trim().to_owned());
        Ok(all.filter(|address| !address.is_empty()).collect())
    }
}

impl From<&AgentConfig> for Cluster {
    fn from(config: &AgentConfig) -> Self {
        Self {
            tls: config.tls.clone(),
            file: config.cluster.clone(),
            telemetry: config.telemetry.clone(),
            ..Self::default()
        }
    }
}

impl<S: Into<String>, const N: usize> From<[S; N]> for Cluster {
    fn from(servers: [S; N]) -> Self {
        Self::new(servers)
    }
}

/// Without the introduction token.
impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("servers", &self.addresses()).finish_non_exhaustive()
    }
}

/// How a node has its allocations moved away: see [`ClusterNode::drain`](super::ClusterNode::drain).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drain {
    /// When the servers stop what is left, whatever its `migrate` says. The default is an hour, and
    /// zero is no limit.
    pub deadline: Duration,
    /// Whether they stop everything at once.
    pub force: bool,
    /// Whether the allocations of system jobs stay.
    pub ignore_system_jobs: bool,
}

impl Default for Drain {
    fn default() -> Self {
        Self { deadline: Duration::from_hours(1), force: false, ignore_system_jobs: false }
    }
}
