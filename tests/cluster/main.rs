//! A node under real Nomad servers. These need root.
#![cfg(all(feature = "cli", feature = "cluster", feature = "csi"))]

mod consul;
#[path = "../support/hosting.rs"]
mod hosting;
mod migration;
mod names;
mod node;
mod operating;
#[allow(dead_code)] // The suite `tasks` uses all of it.
#[path = "../tasks/rig.rs"]
mod rig;
mod rights;
#[allow(dead_code)] // The benchmarks use the rest.
mod servers;
#[path = "../support/mod.rs"]
mod support;
mod templates;
mod tls;
mod vault;
mod volumes;
