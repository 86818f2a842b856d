//! hostler as a cluster's node, beside Nomad's own client under the same server.

use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::servers::{Agent, Cluster, Kind};
use crate::support::{NomadVersion, process, wait_for};
use crate::table::{NOMAD, Row, Target};
use crate::{Suite, usage};

const TASK: &str = "/bin/sleep";

/// A cluster with ACLs and mutual TLS, and its two nodes: hostler, and then Nomad's client.
fn start(suite: &Suite) -> (Cluster, [Agent; 2]) {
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
        row().against(NOMAD, theirs).target(Target::AtMost(1.0 / 5.0)).repeat(),
    ]
}

/// The nodes take turns, so that neither takes CPU time from the other.
pub fn allocations(suite: &Suite) -> Vec<Row> {
    let ((cluster, nodes), count) = (start(suite), suite.pick(100, 2));
    let workload = format!("{count} allocations");
    let run = |run| nodes.each_ref().map(|node| measure(&cluster, node, run, count));
    let runs = Vec::from_iter(suite.runs(&workload).map(run));
    let measures =
        [("placement to running, ms", 5.0), ("a node and its tasks' helpers, PSS, MB", 20.0)];
    let row = |(column, (measure, times)): (usize, (&'static str, f64))| {
        let of = |node: usize| runs.iter().map(move |run| run[node][column]);
        Row::new(measure, &workload, of(0))
            .against(NOMAD, of(1))
            .target(Target::AtMost(1.0 / times))
    };
    measures.into_iter().enumerate().map(row).collect()
}

/// Runs a job on the node, and gives the time that took and the memory that it then has.
///
/// Both ends of the time are the server's: the first placement, and the last report of "running".
fn measure(cluster: &Cluster, node: &Agent, run: usize, count: usize) -> [f64; 2] {
    let before = cluster.namespace().processes();
    let job = cluster.run_job(&job(&node.name, run, count));
    let all = cluster.wait_for("the allocations", || {
        // Each look costs the server CPU time, which the node would miss.
        sleep(Duration::from_millis(250));
        let all = cluster.allocations(&job);
        let is_running = |alloc: &Value| alloc["ClientStatus"] == "running";
        (all.len() == count && all.iter().all(is_running)).then_some(all)
    });
    let times = |field| all.iter().map(move |alloc: &Value| alloc[field].as_u64().unwrap());
    let nanos = times("ModifyTime").max().unwrap() - times("CreateTime").min().unwrap();

    let new = || {
        let mut found = cluster.namespace().processes();
        found.retain(|pid| !before.contains(pid) && process::alive(*pid));
        found
    };
    let is_task = |pid: &u32| {
        let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.starts_with(TASK.as_bytes())
    };
    let helpers = wait_for("the tasks", || {
        let (tasks, helpers): (Vec<_>, Vec<_>) = new().into_iter().partition(is_task);
        (tasks.len() == count).then_some(helpers)
    });
    let memory = helpers.into_iter().chain([node.pid()]).map(usage::proportional_memory).sum();

    cluster.send("DELETE", &format!("/v1/job/{job}"), &Value::Null);
    cluster.wait_for("the tasks and their helpers to end", || new().is_empty().then_some(()));
    [nanos as f64 / 1e6, memory]
}

/// It has no deployment, whose health would change an allocation after it runs.
fn job(node: &str, run: usize, count: usize) -> String {
    format!(
        r#"job "{node}-{run}" {{
          constraint {{
            attribute = "${{node.unique.name}}"
            value     = "{node}"
          }}
          group "g" {{
            count = {count}
            update {{ max_parallel = 0 }}
            ephemeral_disk {{ size = 10 }}
            task "t" {{
              driver = "raw_exec"
              config {{
                command = "{TASK}"
                args    = ["600"]
              }}
              logs {{
                max_files     = 1
                max_file_size = 1
              }}
              resources {{
                cpu    = 20
                memory = 16
              }}
            }}
          }}
        }}"#
    )
}
