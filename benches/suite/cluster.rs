//! hostler as a cluster's node, beside Nomad's own client under the same server.

use std::thread::sleep;
use std::time::Duration;

use crate::servers::{Agent, Cluster, Kind};
use crate::support::{NomadVersion, process};
use crate::table::{NOMAD, Row, Target};
use crate::{Suite, usage};

/// A cluster with ACLs and mutual TLS, and its two nodes: hostler, and then Nomad's client.
pub fn start(suite: &Suite) -> (Cluster, [Agent; 2]) {
    let cluster = Cluster::builder(NomadVersion::New).acl().tls().start();
    let ours = cluster.node(Kind::Hostler, "");
    ours.launch_from(&mut ours.command_of(&suite.build.hostler, &["agent", "-client"]));
    ours.wait_for_node("a ready node", |node| node["Status"] == "ready");
    let theirs = cluster.real_client("");
    (cluster, [ours, theirs])
}

/// Each run has new nodes, which idle side by side.
pub fn idle(suite: &Suite) -> Vec<Row> {
    let run = |_| {
        let (_cluster, nodes) = start(suite);
        // Long enough for a heartbeat, and for Nomad's busy first seconds to pass.
        sleep(Duration::from_secs(suite.pick(15, 0)));
        nodes.each_ref().map(|node| usage::megabytes(process::rss(node.pid()))).into()
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = suite.runs("idle node").map(run).unzip();
    let row = || Row::new("RSS of an idle node, MB", "ACLs and mTLS", ours.clone());
    vec![
        row().target(Target::AtMost(25.0)),
        row()
            .against(NOMAD, theirs)
            .target(Target::AtMost(1.0 / 5.0))
            .headline("idle memory of a cluster node")
            .repeat(),
    ]
}
