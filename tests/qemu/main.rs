//! The `qemu` driver, on a real QEMU in software emulation.
#![cfg(feature = "qemu")]

mod guest;
mod hosted;
#[path = "../drivers/lifecycle.rs"]
mod lifecycle;
mod machine;
mod shutdown;
#[path = "../support/mod.rs"]
mod support;

lifecycle::suite!(suite, guest::Qemu::new());
