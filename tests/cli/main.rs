//! The `hostler` command, run as a user runs it. Some of these tests need root.
#![cfg(feature = "cli")]

mod agent;
mod bad_input;
mod bench;
mod catalog;
mod control;
#[cfg(feature = "csi")]
mod csi;
mod devices;
mod fingerprint;
mod interrupts;
mod kills;
mod manual;
mod package;
mod peers;
pub(crate) mod rig;
mod state;
pub(crate) mod terminal;
