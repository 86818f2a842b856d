//! Services, checks, updates, networks, CSI volumes, Consul and Vault. These need root.
#![cfg(all(feature = "cli", feature = "csi", feature = "jobs"))]

mod catalog;
mod consul;
mod csi;
#[path = "../support/hosting.rs"]
mod hosting;
mod network;
#[allow(dead_code)] // The suite `tasks` uses all of it.
#[path = "../tasks/rig.rs"]
mod rig;
mod shop;
#[path = "../support/mod.rs"]
mod support;
#[allow(dead_code)] // The suite `tasks` uses all of it.
#[path = "../tasks/templating.rs"]
mod templating;
mod updates;
mod vault;
