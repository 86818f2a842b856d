//! The node's Vault: its fingerprint, and each task's token and secrets.
//!
//! A task has a [`Session`], whose thread gets and renews all that it has from Vault. The node's
//! thread renews the agent's own token, and revokes those of tasks that have ended. Neither knows
//! what an allocation is.

mod client;
mod handle;
mod node_thread;
mod records;
mod secrets;
mod session;
mod session_thread;
mod state;
mod term;
mod tokens;

pub(crate) use client::Failure;
pub(crate) use handle::Vault;
pub(crate) use records::Records;
pub(crate) use session::Session;
pub(crate) use tokens::{Grant, TokenRequest};
