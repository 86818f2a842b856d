//! The JSON forms that `--json` prints, and that the library's types serialise as. The structs are
//! for the `hostler` command, and no part of the library's API.
// The types here are their own JSON.
#![allow(missing_docs, missing_debug_implementations)]
#![allow(clippy::exhaustive_enums, clippy::exhaustive_structs)]

#[cfg(feature = "tasks")]
pub mod alloc;
mod csi;
#[cfg(all(feature = "csi", feature = "jobs"))]
pub mod csi_volume;
#[cfg(feature = "tasks")]
pub mod deployment;
mod device;
#[cfg(feature = "tasks")]
pub mod file;
#[cfg(feature = "tasks")]
pub mod job;
mod node;
#[cfg(all(feature = "cli", feature = "tasks"))]
pub mod node_identity;
mod serialize;
#[cfg(feature = "tasks")]
pub mod service;
#[cfg(feature = "tasks")]
pub mod task;
#[cfg(feature = "tasks")]
pub(crate) mod time;
#[cfg(feature = "tasks")]
pub mod volume;

pub(crate) use csi::records as csi_records;
pub use csi::{CsiNodeView, CsiView, TopologyView};
pub use node::*;
#[cfg(feature = "tasks")]
pub use service::CheckJson;
