//! What services need on any node: their addresses and ids, the local catalog, and their checks.

mod address;
mod catalog;
mod checker;
mod ids;
mod resolve;
mod thresholds;

pub(crate) use address::{Endpoint, Networks};
pub(crate) use catalog::Catalog;
pub(crate) use checker::{Checker, Observation, Probe, Schedule, Scheduled, Target};
pub(crate) use ids::{consul_check_id, nomad_check_id};
pub(crate) use resolve::{Resolved, Workload};
pub(crate) use thresholds::Streak;
