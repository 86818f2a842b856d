//! The agent's listening sockets: the loop that accepts clients, and HTTP with or without TLS.
//!
//! It never knows what a metric or an allocation is.

mod accept;
mod address;
mod exchange;
mod pages;
mod server;

pub(crate) use accept::{AtLimit, Service, accept_clients};
#[cfg(feature = "cluster")]
pub(crate) use address::advertised;
pub(crate) use exchange::Exchange;
pub(crate) use pages::{PageRequest, Pages};
pub(crate) use server::{Bound, HttpServer};
