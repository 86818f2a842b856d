//! Many allocations on one node: beside Nomad's client, and at ten times their number.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::servers::{Agent, Cluster, Kind};
use crate::support::{Cap, NomadVersion, process, wait_for};
use crate::table::{NOMAD, Row, Target};
use crate::{Suite, cluster, usage};

const TASK: &str = "/bin/sleep";

/// What it took to start a job's allocations, and to stop them.
struct Cost {
    millis: f64,
    /// The PSS of the node and of the processes beside its tasks.
    megabytes: f64,
    /// Until the tasks and the processes beside them have ended.
    stop_millis: f64,
}

/// Who wants the allocations.
#[derive(Clone, Copy)]
enum Source {
    Local,
    Server,
}

/// The nodes take turns, so that neither takes CPU time from the other.
pub fn beside_nomad(suite: &Suite) -> Vec<Row> {
    let ((cluster, nodes), count) = (cluster::start(suite), suite.pick(100, 2));
    let workload = format!("{count} allocations");
    let measure = |node, run| measure(&cluster, node, &Job::new(node, run, count), Source::Server);
    let run = |run| nodes.each_ref().map(|node| measure(node, run));
    let runs = Vec::from_iter(suite.runs(&workload).map(run));
    let row = |measure, figure: fn(&Cost) -> f64, times: f64| {
        let of = |node: usize| runs.iter().map(move |run| figure(&run[node]));
        let row = Row::new(measure, &workload, of(0)).against(NOMAD, of(1));
        row.target(Target::AtMost(1.0 / times))
    };
    vec![
        row("placement to running, ms", |cost| cost.millis, 5.0)
            .headline("start of 100 allocations in a cluster"),
        row("a node and its tasks' helpers, PSS, MB", |cost| cost.megabytes, 20.0),
    ]
}

/// Each measurement has a new node. Its memory is what the allocations add to the idle node's.
pub fn growth(suite: &Suite) -> Vec<Row> {
    let small = suite.pick(100, 1);
    let sources = [("local", Source::Local), ("a server's", Source::Server)];
    let rows = |(name, source)| {
        let workload = format!("{} allocations, {name}", 10 * small);
        let run = |_| [10 * small, small].map(|count| on_a_capped_node(suite, count, source));
        let runs = Vec::from_iter(suite.runs(&workload).map(run));
        let row = |measure, figure: fn(&Cost) -> f64| {
            let of = |size: usize| runs.iter().map(move |run| figure(&run[size]));
            let row = Row::new(measure, &workload, of(0)).against("a tenth", of(1));
            row.target(Target::AtMost(11.0))
        };
        [
            row("time until all run, ms", |cost| cost.millis),
            row("time until all have ended, ms", |cost| cost.stop_millis),
            row("memory that they add, PSS, MB", |cost| cost.megabytes),
        ]
    };
    sources.into_iter().flat_map(rows).collect()
}

fn on_a_capped_node(suite: &Suite, count: usize, source: Source) -> Cost {
    let cap = Cap::new("allocation-growth", "2G", 10_000);
    let cluster = Cluster::builder(NomadVersion::New).start();
    let room = "client {\n cpu_total_compute = 100000\n memory_total_mb = 100000\n }";
    let node = cluster.node(Kind::Hostler, room);
    node.launch_from(cap.apply(&mut node.command_of(&suite.build.hostler, &["agent", "-client"])));
    node.wait_for_node("a ready node", |node| node["Status"] == "ready");

    let idle = usage::proportional_memory(node.pid());
    let cost = measure(&cluster, &node, &Job::new(&node, 1, count), source);
    Cost { megabytes: cost.megabytes - idle, ..cost }
}

fn measure(cluster: &Cluster, node: &Agent, job: &Job, source: Source) -> Cost {
    let before = cluster.namespace().processes();
    let millis = match source {
        Source::Local => declared_locally(cluster, node, job),
        Source::Server => from_the_server(cluster, job),
    };
    let is_task = |pid: &u32| {
        let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.starts_with(TASK.as_bytes())
    };
    let helpers = wait_for("the tasks", || {
        let (tasks, helpers): (Vec<_>, Vec<_>) =
            started_since(cluster, &before).into_iter().partition(is_task);
        (tasks.len() == job.count).then_some(helpers)
    });
    let megabytes = helpers.into_iter().chain([node.pid()]).map(usage::proportional_memory).sum();

    let mut left = started_since(cluster, &before);
    let stop = Instant::now();
    match source {
        Source::Local => _ = process::run(node.command(&["job", "stop"]).arg(&job.id)),
        Source::Server => _ = cluster.send("DELETE", &format!("/v1/job/{}", job.id), &Value::Null),
    }
    cluster.wait_for("the tasks and their helpers to end", || {
        // To list every process at each look would take a large share of the node's CPU time.
        while left.pop_if(|pid| !process::alive(*pid)).is_some() {}
        (left.is_empty() && started_since(cluster, &before).is_empty()).then_some(())
    });
    Cost { millis, megabytes, stop_millis: usage::millis(stop.elapsed()) }
}

fn started_since(cluster: &Cluster, before: &[u32]) -> Vec<u32> {
    let mut found = cluster.namespace().processes();
    found.retain(|pid| !before.contains(pid) && process::alive(*pid));
    found
}

/// Both ends of the time are the server's: the first placement, and the last report of "running".
fn from_the_server(cluster: &Cluster, job: &Job) -> f64 {
    cluster.run_job(&job.hcl);
    cluster.wait_for("the allocations", || {
        // Each look costs the server CPU time, which the node would miss.
        sleep(Duration::from_millis(250));
        let summary = cluster.get(&format!("/v1/job/{}/summary", job.id));
        (summary["Summary"]["g"]["Running"] == job.count).then_some(())
    });
    let all = cluster.allocations(&job.id);
    let times = |field| all.iter().map(move |alloc: &Value| alloc[field].as_u64().unwrap());
    (times("ModifyTime").max().unwrap() - times("CreateTime").min().unwrap()) as f64 / 1e6
}

/// `hostler job run` returns once each copy has started.
fn declared_locally(cluster: &Cluster, node: &Agent, job: &Job) -> f64 {
    let file = cluster.files().write("job.nomad.hcl", &job.hcl);
    let start = Instant::now();
    process::run(node.command(&["job", "run"]).arg(file));
    usage::millis(start.elapsed())
}

struct Job {
    id: String,
    count: usize,
    hcl: String,
}

impl Job {
    /// It has no deployment, whose health would change an allocation after it runs.
    fn new(node: &Agent, run: usize, count: usize) -> Self {
        let (node, id) = (&node.name, format!("{}-{run}", node.name));
        let hcl = format!(
            r#"job "{id}" {{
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
        );
        Self { id, count, hcl }
    }
}
