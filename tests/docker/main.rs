//! The `docker` driver, on the machine's engine. The `docker` command is the witness.
//!
//! Images are made from `busybox`, and pulled only from a registry that the test runs on loopback.
//! A test touches no container or image but its own.
#![cfg(feature = "docker")]

#[cfg(feature = "cli")]
mod commands;
mod containers;
mod cores;
#[cfg(all(feature = "csi", feature = "jobs"))]
mod csi;
#[cfg(all(feature = "cli", feature = "devices"))]
mod devices;
mod engines;
#[cfg(feature = "cli")]
mod foreground;
mod images;
mod keys;
#[path = "../drivers/lifecycle.rs"]
mod lifecycle;
mod logs;
#[cfg(feature = "cli")]
mod nomad;
mod outage;
mod ownership;
#[cfg(feature = "cli")]
mod port_map;
mod recovery;
mod rig;
mod safety;
#[cfg(feature = "jobs")]
mod services;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "jobs")]
mod templates;
#[cfg(feature = "cli")]
mod users;
#[cfg(feature = "cli")]
mod volumes;

use rig::Rig;

lifecycle::suite!(in_process, Rig::new(serde_json::json!({})));
#[cfg(feature = "cli")]
lifecycle::suite!(served, Rig::served());
