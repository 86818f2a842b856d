//! The agent's Prometheus endpoint. This is for the `hostler` command, and no part of the library's
//! API.
//!
//! Nothing is measured until a client asks, so an agent that nobody scrapes does no work for it.
#![allow(missing_debug_implementations)]

#[cfg(feature = "tasks")]
mod allocations;
mod collector;
mod endpoint;
mod machine;
mod page;
mod plugins;
#[cfg(feature = "tasks")]
mod usage;

pub use endpoint::Endpoint;
