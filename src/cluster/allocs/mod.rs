//! The cluster as a source of allocations.
//!
//! One thread [watches](watch) the servers' list and fetches what has changed. One [follows](follow)
//! that with the allocation manager. One [reports](report) each allocation's status.

mod convert;
mod earlier;
mod fetched;
pub(super) mod follow;
mod pressure;
pub(super) mod report;
mod status;
pub(super) mod watch;
