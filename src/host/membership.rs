//! How a host starts and ends its part in a cluster, of which it knows nothing else.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use super::HostError;
use crate::alloc::ClusterLink;
use crate::model::ClientSettings;
use crate::store::StateStore;
use crate::task::Jobs;
use crate::variables::Variables;

/// The cluster that a builder is to join.
pub(crate) trait Join: Any + Send + Sync {
    /// Checks the settings and reads the node's state. No allocation has been touched yet.
    fn prepare(&self, place: &HostIdentity<'_>) -> Result<Arc<dyn Membership>, HostError>;
}

/// What a host knows of itself before it takes up its allocations.
pub(crate) struct HostIdentity<'a> {
    pub(crate) settings: &'a ClientSettings,
    pub(crate) store: Arc<dyn StateStore>,
    pub(crate) variables: &'a Variables,
    pub(crate) host_id: &'a str,
    pub(crate) data_dir: Option<&'a Path>,
    pub(crate) alloc_dir: Option<&'a Path>,
}

pub(crate) trait Membership: Any + Send + Sync {
    fn link(&self) -> Arc<ClusterLink>;

    /// Starts its threads. The host's allocations are loaded, and their runners are yet to start.
    fn start(&self, jobs: Jobs) -> Result<(), HostError>;

    fn reload(&self, settings: &dyn Join) -> Result<(), HostError>;

    /// Ends its threads, after the allocations' runners have ended.
    fn end(&self);
}
