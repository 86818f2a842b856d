//! Nomad's RPC, as a node speaks it: msgpack calls on yamux streams, over TCP or mutual TLS.
//!
//! Both sides open streams on the node's one connection. A server is an untrusted peer, so every
//! frame, value and stream has a limit. This module never knows what a call means.

mod client;
mod dispatch;
mod error;
mod link;
mod msgpack;
mod servers;
mod session;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod yamux;

pub(crate) use client::{Call, Client};
pub(crate) use dispatch::{CallError, Calls, Channel};
pub(crate) use error::RpcError;
pub(crate) use msgpack::{Bytes, GoTime, Ignored, Message};
pub(crate) use tls::Certificates;
