//! A machine moves from Nomad's client to hostler, with the same agent files and data directory.

use std::process::Stdio;

use super::{first_pid, job, note_run};
use crate::rig::Ran;
use crate::servers::{Cluster, Kind};
use crate::support::process::{self, Signal};
use crate::support::{NomadVersion, wait_until};

#[test]
#[ignore = "scripts/release-check runs it"]
fn hostler_takes_over_a_drained_node_and_refuses_one_with_tasks() {
    let cluster = Cluster::builder(NomadVersion::New).acl().tls().start();
    let (mut node, journal) = (cluster.real_client(""), cluster.files().path("runs"));
    let script = format!("{}; exec sleep 600", note_run(&journal));
    cluster.run_job(&job("web", "service", &script, "", ""));
    let (id, old) = (node.node_id(), cluster.allocation_in("web", "running"));
    let pid = first_pid(&journal, &old);

    let refused = |node: &mut crate::servers::Agent, saying| {
        node.kind = Kind::Hostler;
        let mut command = node.command(&["agent", "-client"]);
        node.kind = Kind::RealClient;
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Ran::of(child).fails(2, &[saying, "drain its node"]);
    };
    refused(&mut node, "Nomad's client is using");
    node.kill();
    refused(&mut node, "a task of Nomad's client still runs");
    assert!(process::alive(pid));

    node.launch();
    cluster.cli(["node", "drain", "-enable", "-yes", &id]);
    cluster.allocation_in("web", "complete");
    node.signal(Signal::TERM);
    wait_until("the client's end", || !node.is_running());
    node.kind = Kind::Hostler;
    node.launch();
    node.wait_for_node("hostler", |node| node["Attributes"]["hostler.version"].is_string());
    cluster.cli(["node", "eligibility", "-enable", &id]);
    first_pid(&journal, &cluster.allocation_in("web", "running"));
    assert_eq!((node.node_id(), cluster.get("/v1/nodes").as_array().unwrap().len()), (id, 1));
    assert_eq!(super::runs(&journal).len(), 2);
}
