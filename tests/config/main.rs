//! Config and job files, through the public API. Those that ask Nomad need root.
#![cfg(feature = "tasks")]

mod allocations;
mod api;
mod api_json;
mod expressions;
#[cfg(feature = "jobs")]
mod functions;
mod hcl_json;
#[cfg(feature = "jobs")]
mod inputs;
mod jobs;
#[cfg(feature = "jobs")]
mod limits;
mod nomad;
mod run_time;
#[cfg(all(feature = "jobs", feature = "csi"))]
mod services;
#[path = "../support/mod.rs"]
mod support;
