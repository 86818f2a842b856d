//! The parts of the suite. Each but the last takes under a minute when it is run by name.

use crate::flood::{self, Change};
use crate::plugins::Kind;
use crate::table::Row;
use crate::{Suite, allocations, cluster, footprint, growth, latency, size, start, tasks};

pub struct Part {
    pub name: &'static str,
    pub rows: fn(&Suite) -> Vec<Row>,
    /// How many runs it has when it is chosen by name.
    pub quick_runs: usize,
    /// Whether all that it measures is in a build's executables, so that a saved build can take
    /// their place.
    pub is_comparable: bool,
}

const fn part(name: &'static str, rows: fn(&Suite) -> Vec<Row>) -> Part {
    Part { name, rows, quick_runs: 3, is_comparable: true }
}

pub const LONG: &str = "long-flood";

pub const PARTS: [Part; 19] = [
    Part { is_comparable: false, ..part("size", size::rows) },
    part("driver-reports", |suite| flood::changing(suite, Kind::Driver)),
    part("device-reports", |suite| flood::changing(suite, Kind::Devices(8))),
    part("large-reports", |suite| flood::changing(suite, Kind::Devices(1000))),
    part("unchanged-reports", |suite| flood::from_one_plugin(suite, Change::Nothing)),
    part("health-changes", |suite| flood::from_one_plugin(suite, Change::Health)),
    part("latency", latency::rows),
    part("first-start", start::first_starts),
    part("restart", start::restart),
    Part { quick_runs: 2, ..part("idle", footprint::idle) },
    part("threads", footprint::threads),
    part("one-task", |suite| tasks::rows(suite, 1)),
    Part { quick_runs: 1, ..part("many-tasks", |suite| tasks::rows(suite, suite.pick(100, 2))) },
    Part { quick_runs: 2, ..part("cluster-rest", cluster::idle) },
    Part { quick_runs: 1, ..part("cluster-allocations", allocations::beside_nomad) },
    Part { quick_runs: 1, ..part("allocation-growth", allocations::growth) },
    part("start-growth", growth::start),
    Part { is_comparable: false, ..part("update-growth", growth::updates) },
    part(LONG, footprint::long_flood),
];
