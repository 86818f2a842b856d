//! The public way into a cluster, and to the node that a host then is.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::member::Member;
use super::session::Session;
use super::{Cluster, Drain, node};
use crate::host::{Host, HostBuilder};
use crate::plugin::Cancel;

impl HostBuilder {
    /// Makes the host a node of a Nomad cluster. It takes a list of the servers' addresses, the
    /// [`AgentConfig`](crate::config::AgentConfig) of a client's files by reference, or a [`Cluster`].
    ///
    /// The start does not wait for a server. With a [data directory](Self::data_dir), the node keeps
    /// its id and its tasks from one host to the next. A [reload](Host::reload) takes the TLS files
    /// and settings again.
    pub fn join_cluster(mut self, cluster: impl Into<Cluster>) -> Self {
        self.cluster = Some(Arc::new(cluster.into()));
        self
    }
}

impl Host {
    /// The node that the host is, if it has [joined a cluster](HostBuilder::join_cluster).
    pub fn cluster(&self) -> Option<ClusterNode> {
        let membership: &dyn Any = &**self.membership()?;
        membership.downcast_ref::<Session>()?.member().map(ClusterNode)
    }
}

/// A host's part in its cluster. Clones are the same node.
#[derive(Clone)]
pub struct ClusterNode(Arc<Member>);

/// Why a node could not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    /// The meta has a key that no job could name, is too large, or could not be stored.
    #[error("the node's meta is unchanged: {0}")]
    Meta(String),
    /// The servers could not be asked for the drain, or it has not ended.
    #[error("the node's drain has failed: {0}")]
    Drain(String),
}

impl ClusterNode {
    /// The id by which the servers know it.
    pub fn id(&self) -> &str {
        self.0.node_id()
    }

    /// Waits for at most `timeout` until servers have answered a heartbeat of this host's.
    pub fn wait_until_joined(&self, timeout: Duration) -> bool {
        self.0.first_heartbeat.wait(timeout) && !self.0.ended.is_cancelled()
    }

    /// The address of the server to which it is connected.
    pub fn server(&self) -> Option<String> {
        self.0.client.current_server()
    }

    #[cfg(feature = "cli")]
    pub(crate) fn pages(&self) -> Arc<crate::listener::Pages> {
        self.0.pages.clone()
    }

    /// Its meta: that of its settings, with what has been applied since.
    pub fn meta(&self) -> BTreeMap<String, String> {
        self.0.read_meta().meta
    }

    /// Sets a key of its meta, or with `None` removes it, as `nomad node meta apply` does. The change
    /// is stored, and reaches the servers soon after.
    pub fn set_meta(&self, key: &str, value: Option<&str>) -> Result<(), ClusterError> {
        let change = [(key.to_owned(), value.map(str::to_owned))];
        self.0.apply_meta(change.into()).map(drop).map_err(ClusterError::Meta)
    }

    /// Has the servers move its allocations to other nodes, and waits until all have ended. The node
    /// takes no new ones until `nomad node eligibility -enable`. The host's own jobs run on.
    pub fn drain(&self, drain: Drain, cancel: &Cancel) -> Result<(), ClusterError> {
        node::drain::run(&self.0, drain, cancel).map_err(ClusterError::Drain)
    }
}

impl fmt::Debug for ClusterNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterNode").field("id", &self.id()).finish_non_exhaustive()
    }
}
