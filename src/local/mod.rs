//! The jobs that are declared on this machine: their versions, and the allocations that they need.
//!
//! One thread owns them. It compares each job with its allocations whenever either has changed, and
//! has the allocation manager make up the difference.

#[cfg(feature = "jobs")]
mod backend;
mod command;
mod deployment;
mod handle;
mod observed;
mod reconcile;
mod record;
mod reschedule;
mod rollout;
#[cfg(test)]
mod simulation;
mod thread;
mod view;

#[cfg(feature = "jobs")]
pub(crate) use backend::LocalBackend;
pub(crate) use command::{Child, Submission};
pub use deployment::DeploymentPhase;
pub(crate) use deployment::{DeploymentRecord, GroupRollout};
pub(crate) use handle::LocalJobs;
pub(crate) use reconcile::{Counts, Difference, reconcile};
pub(crate) use record::{JobRecord, StoredVersion};
pub(crate) use rollout::Action;
pub(crate) use thread::{dry_run, next_record};
pub(crate) use view::{Blocked, JobProgress, JobSnapshot};
