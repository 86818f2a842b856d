//! The local Consul agent: its fingerprint, the services registered with it, tokens and queries.
//!
//! One thread keeps the agent's registrations as they are wanted, and reads back the results of their
//! checks. It never knows what an allocation is.

mod client;
#[cfg(feature = "cluster")]
mod cluster;
mod fingerprint;
mod handle;
mod queries;
mod registrar;
mod registration;
mod tokens;

pub(crate) use handle::Consul;
pub(crate) use registration::{Notice, Registration};
pub(crate) use tokens::Login;
