//! Hosts Nomad's plugins without Nomad.

#[cfg(feature = "host")]
pub mod config;
pub mod schema;
mod wire;
