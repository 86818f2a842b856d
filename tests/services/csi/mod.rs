//! CSI volumes, against the Go fixture.

mod claims;
mod commands;
mod faults;
mod limits;
mod recovery;
mod scene;
