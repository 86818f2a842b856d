//! Hosts Nomad's plugins without Nomad: task drivers, devices and CSI. Threads, no async.
//!
//! - To **host** plugins, build a `Host` (feature `host`). It launches them, keeps them alive
//!   across its own restarts, and merges what they report into one node. To run tasks too (feature
//!   `tasks`), begin `main` with `run_keeper_if_asked`.
//! - To **write** one, implement a trait of [`plugin`] and pass it to [`serve`]. That needs no
//!   feature, and the result loads in hostler and in Nomad.
//!
//! The library is a guest. It logs through [`log`], with plugins' output under the target
//! `hostler::output`. It installs no logger and no signal handler, and never exits the process.
//! Only [`serve`] takes the process over, and `run_keeper_if_asked` in one that a host has started.
//!
//! # Features
//!
//! All are on by default.
//!
//! | feature | adds |
//! |---|---|
//! | none | [`serve`], [`plugin`], [`schema`] and [`model`]: all that a plugin needs |
//! | `host` | `Host`, `store`, `config` and `check` |
//! | `csi` | storage plugins in the node |
//! | `tasks` | `task`, job files, and the drivers `raw_exec`, `exec` and `java` |
//! | `jobs` | templates, variables, artifacts and periodic jobs |
//! | `devices` | the device plugins `generic-device` and `cdi` |
//! | `docker`, `qemu`, `rkt` | the driver of that name |
//! | `cluster` | running as a node of a Nomad cluster |
//! | `cli` | the `hostler` command, and nothing in the library |
//!
//! # What stays stable
//!
//! Semantic versioning covers all that these pages show. It does not cover the wording of messages,
//! nor the items hidden from these pages, which are there for the crate's own executables.
//!
//! - A `#[non_exhaustive]` type may gain fields or variants. Make one with its constructor or its
//!   `Default`, and then set its fields.
//! - A trait may gain methods, each with a default.
//! - The only other crates in the API are `serde` and [`crossbeam_channel`].
//! - An error's message includes its cause, so it can be printed alone. `source()` gives the cause
//!   as a value.

// The lower modules hold helpers that only some features call. The full build has no dead code.
#![cfg_attr(
    not(all(
        feature = "cli",
        feature = "cluster",
        feature = "csi",
        feature = "devices",
        feature = "docker",
        feature = "jobs",
        feature = "qemu",
        feature = "rkt"
    )),
    allow(dead_code, unused_imports)
)]
#![warn(missing_debug_implementations, clippy::exhaustive_enums, clippy::exhaustive_structs)]
// Nothing that a plugin, a file or a client sends may cause a panic.
#![cfg_attr(
    not(test),
    warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable)
)]

#[cfg(feature = "tasks")]
mod alloc;
#[cfg(feature = "jobs")]
mod artifact;
#[cfg(feature = "host")]
mod batcher;
pub mod builtin;
#[cfg(feature = "host")]
pub mod check;
#[cfg(feature = "cluster")]
pub mod cluster;
#[cfg(feature = "host")]
pub mod config;
#[cfg(feature = "jobs")]
mod consul;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod control;
#[cfg(all(feature = "csi", feature = "jobs"))]
mod csi_volumes;
#[cfg(feature = "host")]
mod host;
#[cfg(any(feature = "docker", feature = "jobs"))]
mod http;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod internals;
#[cfg(feature = "tasks")]
mod job;
#[cfg(feature = "tasks")]
mod keeper;
#[cfg(any(feature = "cli", feature = "cluster"))]
mod listener;
#[cfg(feature = "host")]
mod loader;
#[cfg(feature = "tasks")]
mod local;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod metrics;
pub mod model;
#[cfg(feature = "jobs")]
mod network;
pub mod plugin;
#[cfg(feature = "host")]
mod plugin_manager;
#[cfg(feature = "cluster")]
mod rpc;
pub mod schema;
#[cfg(feature = "jobs")]
mod services;
#[cfg(feature = "host")]
pub mod store;
mod sys;
#[cfg(feature = "tasks")]
pub mod task;
#[cfg(feature = "jobs")]
mod template;
#[cfg(test)]
mod testing;
#[cfg(feature = "tasks")]
mod tool;
#[cfg(feature = "jobs")]
pub mod variables;
#[cfg(feature = "jobs")]
mod vault;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod view;
#[cfg(feature = "tasks")]
mod volumes;
#[cfg(feature = "jobs")]
mod watch;
mod wire;

/// The channels in this API, at the version that it uses.
pub use crossbeam_channel;
#[cfg(feature = "tasks")]
#[doc(hidden)]
pub use host::keeper_main;
#[cfg(feature = "tasks")]
pub use host::run_keeper_if_asked;
pub use wire::server::serve;
#[cfg(feature = "host")]
pub use {
    batcher::{FirstBatch, Subscription, Update},
    host::{Devices, Drivers, Host, HostBuilder, HostError},
    loader::{Catalog, CatalogEntry, Limits, Standing, Timing},
    plugin_manager::{DispenseError, TaskEventHandler},
    sys::descriptors::raise_descriptor_limit,
};
#[cfg(feature = "csi")]
pub use {host::Csi, loader::CsiPlugin};

/// Compiles the README's Rust.
#[cfg(all(doctest, feature = "host"))]
#[doc = include_str!("../README.md")]
struct Readme;
