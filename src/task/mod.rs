//! Runs tasks through drivers.

mod job;

pub use job::*;
