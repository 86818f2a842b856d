//! Requests about the agent's jobs, allocations and tasks.

mod call;
#[cfg(all(feature = "csi", feature = "jobs"))]
mod csi_volumes;
mod deployments;
mod exec;
mod files;
mod find;
mod jobs;
mod progress;
mod protocol;
mod restart;
mod serve;
mod volumes;
mod watch;

#[cfg(all(feature = "csi", feature = "jobs"))]
pub use csi_volumes::CsiVolumeRequest;
pub use protocol::*;
pub(super) use serve::serve;
pub use watch::Watch;

pub use crate::view::alloc::*;
#[cfg(all(feature = "csi", feature = "jobs"))]
pub use crate::view::csi_volume::*;
pub use crate::view::deployment::*;
pub use crate::view::file::FileView;
pub use crate::view::job::*;
pub use crate::view::node_identity::NodeIdentityView;
pub use crate::view::service::*;
pub use crate::view::task::*;
pub use crate::view::volume::*;
