//! The commands for jobs, allocations and tasks.

mod agent;
pub mod alloc;
mod checks;
#[cfg_attr(not(all(feature = "csi", feature = "jobs")), path = "csi_volume_absent.rs")]
mod csi_volume;
pub mod deployment;
mod exec;
mod flags;
pub mod job;
mod launch;
mod logs;
pub mod node;
pub mod nomad;
mod output;
mod relay;
pub mod run;
#[cfg(feature = "jobs")]
pub mod service;
mod submit;
mod tables;
pub mod task;
pub mod validate;
pub mod volume;

pub use flags::JobFlags;
#[cfg(feature = "jobs")]
pub use {flags::Namespace, output::Stream, tables::fields};
