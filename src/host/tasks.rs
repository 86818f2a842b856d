//! Runs tasks on a host.
