//! CSI volumes: those that are registered on this host, the claims on them, and the mounts of these
//! and of a cluster's. An allocation is only an id here.
//!
//! Each step is stored before its call is made, and every call is safe to repeat. The calls for one
//! volume are made one at a time, on the thread that needs them.

mod catalog;
mod claims;
mod dirs;
mod error;
mod manage;
mod mounts;
mod plugins;
mod record;
mod spec;
mod turns;

pub(crate) use catalog::CsiCatalog;
pub(crate) use claims::{ClaimRequest, ClaimedVolume, Claims};
pub(crate) use error::CsiError;
pub(crate) use plugins::{Plugin, Plugins};
pub(crate) use record::{CsiVolume, VolumeName};
pub use spec::{CsiVolumeCapability, CsiVolumeSpec};
