//! From the start of a host's process to its first node with every plugin in it.

use std::time::SystemTime;

use crate::Suite;
use crate::hosts::{self, Agent};
use crate::plugins::{Kind, Plugins, Workload};
use crate::support::Nomad;
use crate::table::{NOMAD, Row, Target};
use crate::usage::millis;

pub fn rows(suite: &Suite) -> Vec<Row> {
    let sooner = |times: f64| Some(Target::AtMost(1.0 / times));
    vec![
        first_start(suite, 1).target(sooner(10.0)).headline("start to first node: 1 plugin"),
        first_start(suite, suite.pick(16, 2))
            .target(sooner(7.0))
            .headline("start to first node: 16 plugins"),
        first_start(suite, suite.pick(100, 3)),
        restart(suite, suite.pick(16, 2)).target(sooner(10.0)).headline("restart: 16 drivers"),
    ]
}

fn check(nomad: &Nomad, plugins: &Plugins) {
    assert!(plugins.are_in(&nomad.node(), 0), "Nomad's first node lacks a plugin");
}

/// With an empty data directory.
fn first_start(suite: &Suite, plugins: usize) -> Row {
    let workload = Workload(plugins, Kind::Devices(8));
    let run = |_| {
        let ours = Agent::start(suite, &Plugins::install(workload)).ready_after;
        let plugins = Plugins::install(workload);
        let (nomad, theirs) = hosts::nomad(suite, &plugins);
        check(&nomad, &plugins);
        (millis(ours), millis(theirs))
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = suite.runs(&workload.to_string()).map(run).unzip();
    Row::new("start to first full node, ms", workload, ours).against(NOMAD, theirs)
}

/// After SIGKILL. A run counts only if every driver goes on in the same process.
fn restart(suite: &Suite, drivers: usize) -> Row {
    let workload = Workload(drivers, Kind::Driver);
    let plugins = [(); 2].map(|()| Plugins::install(workload));
    drop(Agent::start(suite, &plugins[0]));
    let nomad = hosts::nomad(suite, &plugins[1]).0;
    check(&nomad, &plugins[1]);
    let pids = plugins.each_ref().map(Plugins::pids);
    let run = |number| {
        let ours = Agent::start(suite, &plugins[0]).ready_after;
        nomad.kill();
        let start = SystemTime::now();
        nomad.launch();
        let theirs = hosts::client_started(&nomad, 1 + number).duration_since(start).unwrap();
        check(&nomad, &plugins[1]);
        assert_eq!(plugins.each_ref().map(Plugins::pids), pids);
        (millis(ours), millis(theirs))
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = suite.runs("restart").map(run).unzip();
    Row::new("restart to reattached node, ms", workload, ours).against(NOMAD, theirs)
}
