//! The node's host volumes: those of the agent file, and those that were created. It never knows
//! allocations.

mod catalog;
mod created;
mod spec;

pub(crate) use catalog::{VolumeCatalog, source_name};
pub(crate) use created::{CreatedVolume, Owner};
pub use spec::VolumeSpec;
