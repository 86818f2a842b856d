//! What a plugin's author gets: `serve`, the examples, and the same plugins under real Nomad.
#![cfg(all(feature = "cli", feature = "tasks"))]

mod cluster;
mod examples;
#[path = "../wire/external.rs"]
mod external;
#[path = "../drivers/lifecycle.rs"]
mod lifecycle;
mod mismatch;
mod process;
mod scripted;
#[path = "../support/mod.rs"]
mod support;
mod tasks;
