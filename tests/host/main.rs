//! The library's host, on plugins built with Go's go-plugin.

#![cfg(feature = "host")]

#[path = "../support/hosting.rs"]
mod hosting;
#[path = "../support/mod.rs"]
mod support;

mod catalog;
mod counters;
#[cfg(feature = "csi")]
mod csi;
mod example;
mod in_process;
mod launch;
mod output;
mod reattach;
mod reload;
mod reports;
mod state;
mod supervision;
