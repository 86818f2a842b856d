//! What the integration tests and benchmarks share: sandboxes, fixtures and real peers.
//!
//! Include it with `#[path = "../support/mod.rs"] mod support;`. It uses none of hostler's API,
//! so a fault in hostler cannot hide itself here.

// Each binary uses only a part.
#![allow(dead_code, unused_imports)]

pub mod acceptor;
mod cap;
pub mod cgroup;
pub mod consul;
mod disks;
mod fixture;
pub mod gpu;
mod journal;
mod msgpack;
mod namespace;
mod nomad;
pub mod peers;
mod podman;
pub mod process;
pub mod report;
mod sandbox;
mod soak;
mod spec;
mod vault;
mod wait;

pub use cap::Cap;
pub use disks::Disks;
pub use fixture::{Fixture, Stream};
pub use journal::{Call, Journal, Launch};
pub use namespace::Namespace;
pub use nomad::{Nomad, NomadBuilder, Role};
pub use peers::NomadVersion;
pub use podman::Podman;
pub use sandbox::Sandbox;
pub use soak::soak_rounds;
pub use spec::{Fault, Spec};
pub use vault::{VAULT_ROOT, Vault};
pub use wait::{DEADLINE, poll, wait_for, wait_until};
