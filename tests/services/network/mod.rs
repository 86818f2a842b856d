//! Groups' networks, on the real CNI plugins. Each test has a machine of its own: a network
//! namespace, with its own `/run` and `/var/lib`.

mod bridge;
#[cfg(feature = "docker")]
mod docker;
mod faults;
mod host;
#[path = "../../support/jar.rs"]
mod jar;
mod machine;
mod parity;
mod services;
