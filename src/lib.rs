//! Hosts Nomad's plugins without Nomad: task drivers, devices and CSI. Threads, no async.
//!
//! - To **host** plugins, build a `Host` (feature `host`). It launches them, keeps them alive
//!   across its own restarts, and merges what they report into one node.
//! - To **write** one, implement a trait of [`plugin`] and pass it to [`serve`]. That needs no
//!   feature, and the result loads in hostler and in Nomad.
//!
//! The library is a guest. It logs through [`log`], with plugins' output under the target
//! `hostler::output`. It installs no logger and no signal handler, never exits the process, and
//! has no globals. Only [`serve`] takes the process over.

// The lower modules hold helpers that only some features call. The full build has no dead code.
#![cfg_attr(not(all(feature = "tasks", feature = "csi")), allow(dead_code, unused_imports))]

#[cfg(feature = "host")]
mod batcher;
pub mod builtin;
#[cfg(feature = "host")]
pub mod check;
#[cfg(feature = "host")]
pub mod config;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod control;
#[cfg(feature = "host")]
mod host;
#[cfg(feature = "tasks")]
#[doc(hidden)]
pub mod keeper;
#[cfg(feature = "host")]
mod loader;
#[cfg(feature = "host")]
mod manager;
pub mod model;
pub mod plugin;
pub mod schema;
#[cfg(feature = "host")]
pub mod store;
mod sys;
#[cfg(feature = "tasks")]
pub mod task;
#[cfg(test)]
mod testing;
mod wire;

pub use wire::server::serve;
#[cfg(feature = "host")]
pub use {
    batcher::{FirstBatch, Subscription, Update},
    host::{Devices, Drivers, Host, HostBuilder, HostError},
    loader::{Catalog, CatalogEntry, Limits, Standing, Timing},
    manager::{DispenseError, TaskEventHandler},
};
#[cfg(feature = "csi")]
pub use {host::Csi, loader::CsiPlugin};

/// Compiles the README's Rust.
#[cfg(all(doctest, feature = "host"))]
#[doc = include_str!("../README.md")]
struct Readme;
