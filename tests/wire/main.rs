//! Drivers in another process: ours through `hostler serve`, and Podman's. These tests need root.
#![cfg(all(feature = "cli", feature = "tasks"))]

mod external;
mod faults;
#[path = "../support/jar.rs"]
mod jar;
#[path = "../drivers/lifecycle.rs"]
mod lifecycle;
mod podman;
mod served;
#[path = "../support/mod.rs"]
mod support;
