//! Requests about the agent's jobs, allocations and tasks.

mod call;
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

pub use protocol::*;
pub(super) use serve::serve;
pub use watch::Watch;

pub use crate::view::deployment::*;
pub use crate::view::job::*;
pub use crate::view::service::*;
pub use crate::view::task::*;
pub use crate::view::volume::*;
