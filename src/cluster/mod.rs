//! Runs a host as a node of a Nomad cluster, whose servers place allocations on it.
//!
//! ```no_run
//! use hostler::Host;
//!
//! hostler::run_keeper_if_asked();
//! let builder = Host::builder().data_dir("/var/lib/my-node");
//! let host = builder.join_cluster(["10.0.0.1", "10.0.0.2"]).start()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The host's own jobs run beside the cluster's, and the servers never hand out what those hold.
//! The cluster's allocations are among [`Jobs::allocations`](crate::task::Jobs::allocations).

mod allocs;
mod backend;
mod credentials;
mod handle;
mod member;
mod meta;
mod node;
mod retry;
mod serve;
mod session;
mod settings;
mod storage;

pub use handle::{ClusterError, ClusterNode};
pub use settings::{Cluster, Drain};

pub use crate::model::TlsConfig;
