//! Hosts Nomad's plugins without Nomad.
#![allow(dead_code, unused_imports)]

#[cfg(feature = "host")]
pub mod config;
#[cfg(feature = "tasks")]
#[doc(hidden)]
pub mod keeper;
pub mod model;
pub mod plugin;
pub mod schema;
mod sys;
#[cfg(feature = "tasks")]
pub mod task;
mod wire;
