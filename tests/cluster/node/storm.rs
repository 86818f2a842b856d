//! Three servers, a hostler node and Nomad's own client, through every fault in turn.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use super::{first_pid, job, note_run, pids_of, runs};
use crate::servers::{Agent, Cluster, Kind};
use crate::support::process::{self, Signal};
use crate::support::{NomadVersion, cgroup, peers, soak_rounds};

/// The node runs in this group, by which the namespace's firewall knows its packets.
const GROUP: u32 = 4242;
const SERVERS: &str = "server {\n min_heartbeat_ttl = \"2s\"\n heartbeat_grace = \"15s\"\n }";
const SMALL: &str = "resources {\n cpu = 10\n memory = 32\n }";

struct Storm {
    node: Agent,
    real: Agent,
    cluster: Cluster,
    journal: PathBuf,
    /// The allocations that are to run on the node throughout, with their pids.
    steady: Vec<(String, u32)>,
    /// The dispatched jobs.
    batches: Vec<String>,
}

type Phase = fn(&mut Storm);

#[test]
#[ignore = "scripts/release-check runs it"]
fn nothing_is_lost_doubled_or_leaked() {
    let mut storm = Storm::start();
    let phases: [(&str, Phase); 6] = [
        ("leader kills", Storm::kill_leaders),
        ("a frozen server", Storm::freeze_the_nodes_server),
        ("kills of the node", Storm::kill_the_node),
        ("a partition", Storm::partition),
        ("drains", Storm::drain_each_way),
        ("the end", Storm::stop_everything),
    ];
    for (name, phase) in phases {
        eprintln!("storm: {name}");
        phase(&mut storm);
        storm.check();
    }
}

impl Storm {
    fn start() -> Self {
        let builder = Cluster::builder(NomadVersion::New).servers(3).acl().tls();
        let cluster = builder.server_hcl(SERVERS).start();
        let node = cluster.node(Kind::Hostler, "client {\n node_class = \"hostler\"\n }");
        let (real, journal) = (cluster.real_client(""), cluster.files().path("runs"));
        let mut storm =
            Self { node, real, cluster, journal, steady: Vec::new(), batches: Vec::new() };
        storm.launch();
        storm.node.wait_for_node("a ready node", |node| node["Status"] == "ready");

        let kept = "count = 3\n disconnect {\n lost_after = \"1h\"\n replace = false\n }";
        storm.run_service("steady", &format!("{kept}\n{ON_HOSTLER}"));
        storm.steady = storm.running("steady", 3, &storm.node);
        let script = format!("{}; sleep 0.3", note_run(&storm.journal));
        let once =
            format!("{ON_HOSTLER}\n restart {{ attempts = 0 }}\n reschedule {{ attempts = 0 }}");
        let batch = job("batch", "batch", &script, &once, SMALL);
        storm.cluster.run_job(&batch.replacen("type =", "parameterized {}\n type =", 1));
        storm
    }

    fn launch(&self) {
        self.node.launch_from(self.node.command(&["agent", "-client"]).gid(GROUP));
    }

    fn run_service(&self, name: &str, more: &str) {
        let in_group = format!(
            "{more}\n network {{\n port \"web\" {{}}\n }}\n update {{ min_healthy_time = \"100ms\" }}\n \
             migrate {{ min_healthy_time = \"100ms\" }}\n \
             service {{\n name = {name:?}\n provider = \"nomad\"\n port = \"web\"\n }}"
        );
        let script = format!("{}; exec sleep 3600", note_run(&self.journal));
        self.cluster.run_job(&job(name, "service", &script, &in_group, SMALL));
    }

    /// Waits until a job has `count` allocations on `agent`, and no other, with their services.
    #[track_caller]
    fn running(&self, job: &str, count: usize, agent: &Agent) -> Vec<(String, u32)> {
        let ids = self.cluster.wait_for(&format!("{count} of {job} on {:?}", agent.kind), || {
            let mut live = self.cluster.allocations(job);
            live.retain(|it| {
                !["complete", "failed", "lost"].contains(&it["ClientStatus"].as_str().unwrap())
            });
            let is_there =
                |it: &Value| it["ClientStatus"] == "running" && it["NodeName"] == agent.name;
            let services = self.cluster.try_get(&format!("/v1/service/{job}"))?;
            let (ids, registered) =
                (strings(&live, "ID"), strings(services.as_array()?, "AllocID"));
            (live.len() == count && live.iter().all(is_there) && ids == registered).then_some(ids)
        });
        ids.into_iter().map(|id| (id.clone(), first_pid(&self.journal, &id))).collect()
    }

    /// The token makes a repeat harmless, since a server may die before it answers.
    fn dispatch(&mut self) {
        let path = format!("/v1/job/batch/dispatch?idempotency_token={}", self.batches.len());
        let reply = self.cluster.wait_for("a dispatch", || {
            let answer = self.cluster.http("POST", &path, self.cluster.management_token(), "{}");
            answer.ok().filter(|(status, _)| *status == 200)
        });
        let reply: Value = serde_json::from_str(&reply.1).unwrap();
        self.batches.push(reply["DispatchedJobID"].as_str().unwrap().into());
    }

    /// Each batch has run exactly once, and no steady task has been touched.
    fn check(&self) {
        for batch in &self.batches {
            let id = self.cluster.allocation_in(batch, "complete");
            assert_eq!(
                (self.cluster.allocations(batch).len(), pids_of(&self.journal, &id).len()),
                (1, 1)
            );
        }
        if !self.steady.is_empty() {
            assert_eq!(self.running("steady", 3, &self.node), self.steady);
            assert!(self.steady.iter().all(|(_, pid)| process::alive(*pid)));
        }
        let all = runs(&self.journal);
        assert_eq!(all.len(), BTreeSet::from_iter(all.iter().map(|run| &run.0)).len(), "{all:?}");
    }

    fn wait_for_three_servers(&self) {
        self.cluster.wait_for("three healthy servers", || {
            let health = self.cluster.try_get("/v1/operator/autopilot/health")?;
            (health["FailureTolerance"] == 1).then_some(())
        });
    }

    fn kill_leaders(&mut self) {
        for _ in 0..3 {
            self.wait_for_three_servers();
            let leader = self.cluster.leader();
            self.dispatch();
            self.cluster.kill_server(leader);
            self.dispatch();
            self.check();
            self.cluster.start_server(leader);
        }
        self.wait_for_three_servers();
    }

    fn freeze_the_nodes_server(&mut self) {
        let log = self.node.log();
        let address =
            log.rsplit("connected to the server ").next().unwrap().split_whitespace().next();
        let index = self.cluster.servers.iter().position(|it| Some(&*it.rpc_address()) == address);
        self.cluster.servers[index.unwrap()].signal(Signal::STOP);
        self.dispatch();
        self.check();
        self.cluster.servers[index.unwrap()].signal(Signal::CONT);
        self.wait_for_three_servers();
        let events = self.node.try_node().unwrap()["Events"].to_string();
        assert!(!events.contains("heartbeat missed"), "{events}");
    }

    fn kill_the_node(&mut self) {
        for round in 0..soak_rounds(100) {
            self.dispatch();
            // The pause chooses where in its work the agent dies.
            std::thread::sleep(Duration::from_millis(RandomState::new().hash_one(round) % 1200));
            self.launch();
            // On a slow machine, a node that never gets to send a heartbeat would be taken for down.
            if round % 5 == 4 {
                self.cluster.allocation_in(self.batches.last().unwrap(), "complete");
            }
        }
    }

    fn set_firewall(&self, action: &str) {
        let rule = format!("{action} OUTPUT -p tcp -m owner --gid-owner {GROUP} -j DROP");
        process::run(
            self.cluster.namespace().command(peers::program("iptables")).args(rule.split(' ')),
        );
    }

    fn set_eligibility(&self, agent: &Agent, flag: &str) {
        self.cluster.cli(["node", "eligibility", flag, &agent.node_id()]);
    }

    fn partition(&mut self) {
        self.set_eligibility(&self.real, "-disable");
        self.run_service("replaced", "");
        self.run_service("fragile", "disconnect { stop_on_client_after = \"5s\" }");
        let [replaced, fragile] =
            ["replaced", "fragile"].map(|it| self.running(it, 1, &self.node)[0].1);
        self.set_eligibility(&self.real, "-enable");

        self.set_firewall("-A");
        self.node.wait_for_node("a disconnected node", |node| node["Status"] == "disconnected");
        self.cluster.allocation_in("steady", "unknown");
        self.running("replaced", 1, &self.real);
        self.running("fragile", 1, &self.real);
        assert!(process::alive(replaced) && !process::alive(fragile));
        // The agent dies in the partition too.
        self.launch();
        self.set_firewall("-D");
        self.node.wait_for_node("a ready node", |node| node["Status"] == "ready");
        self.cluster.wait_for("the lost task's end", || (!process::alive(replaced)).then_some(()));
        self.check();
        let alloc = self.cluster.get(&format!("/v1/allocation/{}", self.steady[0].0));
        assert!(alloc["TaskStates"].to_string().contains("Reconnected"), "{alloc}");
        self.dispatch();
    }

    fn drain_each_way(&mut self) {
        self.cluster.send("DELETE", "/v1/job/steady", &Value::Null);
        self.steady.clear();
        for (from, to) in [(&self.real, &self.node), (&self.node, &self.real)] {
            let before = ["replaced", "fragile"].map(|job| self.running(job, 1, from)[0].1);
            self.cluster.cli(["node", "drain", "-enable", "-yes", &from.node_id()]);
            ["replaced", "fragile"].iter().for_each(|job| drop(self.running(job, 1, to)));
            assert!(!before.into_iter().any(process::alive));
            self.set_eligibility(from, "-enable");
        }
    }

    fn stop_everything(&mut self) {
        let (cluster, all) = (&self.cluster, runs(&self.journal));
        let allocs = cluster.get("/v1/allocations");
        let mut own = allocs.as_array().unwrap().clone();
        own.retain(|alloc| alloc["NodeName"] == self.node.name);
        self.batches.clear();
        for job in ["replaced", "fragile"] {
            cluster.send("DELETE", &format!("/v1/job/{job}"), &Value::Null);
        }
        cluster.wait_for("everything to be collected", || {
            cluster.send("PUT", "/v1/system/gc", &Value::Null);
            let left = fs::read_dir(self.node.data_dir().join("alloc")).unwrap().flatten();
            (left.filter(|entry| entry.file_name().len() == 36).count() == 0).then_some(())
        });
        cluster.wait_for("every task's end", || {
            let inside = cluster.namespace().processes();
            all.iter().all(|(_, pid)| !inside.contains(pid)).then_some(())
        });
        assert_eq!(cluster.get("/v1/services"), json!([]));
        assert!(strings(&own, "ID").iter().all(|id| cgroup::of_allocation(id).is_empty()));
        let data_dir = self.node.data_dir().display().to_string();
        let names_it = |pid: &u32, file| {
            fs::read(format!("/proc/{pid}/{file}"))
                .is_ok_and(|text| String::from_utf8_lossy(&text).contains(&data_dir))
        };
        let mut keepers = cluster.namespace().processes();
        keepers.retain(|pid| names_it(pid, "cmdline"));
        assert_eq!(keepers, [0; 0]);
        assert!(!names_it(&self.node.pid(), "mountinfo"));
        eprintln!("storm: {} runs, {} allocations on the node", all.len(), own.len());
    }
}

const ON_HOSTLER: &str = "constraint {\n attribute = \"${node.class}\"\n value = \"hostler\"\n }";

fn strings(objects: &[Value], field: &str) -> BTreeSet<String> {
    objects.iter().map(|object| object[field].as_str().unwrap().to_owned()).collect()
}
