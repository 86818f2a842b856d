//! What a node does when its servers lag, fall silent or send what it cannot run.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use hostler::Host;
use serde_json::{Value, json};

use super::stand_in::{StandIn, TTL, alloc, id, with_port};
use super::{first_pid, job, note_run, pids_of, runs};
use crate::hosting::assert_contains;
use crate::rig::{Agent, HOSTLER, Ran, Rig};
use crate::support::process::{self, Signal};
use crate::support::{DEADLINE, Namespace, cgroup, wait_for, wait_until};

/// The processes end before their files go.
struct Scene {
    servers: StandIn,
    namespace: Namespace,
    rig: Rig,
    journal: PathBuf,
}

impl Scene {
    fn new(servers: usize, client: &str) -> Self {
        let (namespace, rig) = (Namespace::new(), Rig::new());
        rig.configure(&format!(
            "bind_addr = \"127.0.0.1\"\n client {{\n network_interface = \"lo\"\n {client}\n }}"
        ));
        let (servers, journal) = (StandIn::start(&namespace, servers), rig.path("runs"));
        Self { servers, namespace, rig, journal }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.namespace.command(HOSTLER);
        command.args(self.rig.command(args).get_args());
        command
    }

    fn agent(&self) -> Agent {
        let servers = format!("-servers={}", self.servers.addresses.join(","));
        self.rig.agent_from(&mut self.command(&["agent", "-client", &servers]))
    }

    fn service(&self, number: u32) -> Value {
        alloc(number, "service", &format!("{}; exec sleep 600", note_run(&self.journal)))
    }

    /// Places an allocation, waits until the servers are told that it runs, and gives its pid.
    #[track_caller]
    fn run(&self, alloc: Value) -> u32 {
        let id = alloc["ID"].as_str().unwrap().to_owned();
        self.servers.with(|state| state.put(alloc));
        self.servers.report_of(&id, "running");
        first_pid(&self.journal, &id)
    }

    fn dir_of(&self, number: u32) -> PathBuf {
        self.rig.data_dir().join("alloc").join(id(number))
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.namespace));
        cgroup::remove_left_in(&self.rig.data_dir().join("alloc"));
    }
}

fn events(report: &Value) -> String {
    report["TaskStates"].to_string()
}

#[test]
fn an_older_or_equal_list_stops_nothing_and_a_newer_one_does() {
    let scene = Scene::new(1, "");
    let (_agent, servers) = (scene.agent(), &scene.servers);
    let pid = scene.run(scene.service(101));
    for behind in [1, 0] {
        let asked = servers.with(|state| {
            state.lagging = Some(json!({"Index": state.index() - behind, "Allocs": {}}));
            state.calls("Node.GetClientAllocs").len()
        });
        wait_until("the lagging list to be read", || {
            servers.with(|state| state.calls("Node.GetClientAllocs").len() > asked + 1)
        });
    }
    servers.with(|state| state.lagging = None);
    scene.run(scene.service(102));
    assert!(process::alive(pid) && scene.dir_of(101).exists());
    let report = servers.report_of(&id(101), "running");
    assert!(!events(&report).contains("Killing"), "{report}");

    servers.with(|state| state.remove(&id(101)));
    wait_until("its task and its files to go", || {
        !process::alive(pid) && !scene.dir_of(101).exists()
    });
}

#[test]
fn finished_work_never_runs_again_though_it_is_collected_and_listed_as_new() {
    let scene = Scene::new(1, "gc_disk_usage_threshold = 0.00001\n gc_interval = \"50ms\"");
    let (agent, servers) = (scene.agent(), &scene.servers);
    let batch = alloc(201, "batch", &note_run(&scene.journal));
    servers.with(|state| state.put(batch.clone()));
    servers.report_of(&id(201), "complete");
    wait_until("the full disk to be relieved", || !scene.dir_of(201).exists());

    agent.end(Signal::KILL);
    servers.with(|state| {
        state.put(batch);
        state.requests.clear();
    });
    let _agent = scene.agent();
    scene.run(scene.service(202));
    assert_eq!(pids_of(&scene.journal, &id(201)).len(), 1);
    servers.with(|state| {
        assert_eq!(state.reports(&id(201)), [Value::Null; 0]);
        assert_eq!(state.calls("Node.GetClientAllocs")[0].arguments["AllowStale"], false);
    });
}

#[test]
fn a_task_that_died_while_the_agent_was_down_waits_for_the_servers() {
    let scene = Scene::new(1, "");
    let (agent, servers) = (scene.agent(), &scene.servers);
    let [lost, wanted, survivor] = [301, 302, 303].map(|it| scene.run(scene.service(it)));
    agent.end(Signal::KILL);
    assert!(process::signal(lost, Signal::KILL) && process::signal(wanted, Signal::KILL));
    servers.with(|state| {
        state.holds_lists = true;
        state.stop(&id(301), "lost");
    });

    // The cluster's tasks would go unreported, and beside their replacements.
    let alone = Ran::of(scene.rig.command(&["agent"]).spawn().unwrap());
    alone.fails(2, &["belongs to a cluster", "-client"]);

    let _agent = scene.agent();
    wait_until("both tasks to wait", || {
        let log = fs::read_to_string(scene.rig.path("agent.log")).unwrap();
        log.matches("it waits for the servers").count() == 2
    });
    assert_eq!(runs(&scene.journal).len(), 3);
    servers.with(|state| state.holds_lists = false);
    servers.report_of(&id(301), "complete");
    wait_until("the wanted task to restart", || pids_of(&scene.journal, &id(302)).len() == 2);
    assert_eq!(pids_of(&scene.journal, &id(301)), [lost]);
    assert!(process::alive(survivor) && pids_of(&scene.journal, &id(303)) == [survivor]);
}

#[test]
fn a_replacement_waits_for_the_port_the_earlier_one_and_the_preempted() {
    let scene = Scene::new(1, "");
    let (_agent, servers, release) = (scene.agent(), &scene.servers, scene.rig.path("release"));
    let slow = format!(
        "trap '' INT TERM; {}; until [ -e {} ]; do sleep 0.05; done",
        note_run(&scene.journal),
        release.display()
    );
    scene.run(with_port(alloc(401, "service", &slow), 8080));
    let (mut later, mut preempting) = (scene.service(403), scene.service(404));
    later["PreviousAllocation"] = id(401).into();
    preempting["PreemptedAllocations"] = json!([id(401)]);
    // All in one list, as a node that has been cut off finds them.
    servers.with(|state| {
        state.stop(&id(401), "lost");
        [with_port(scene.service(402), 8080), later, preempting]
            .into_iter()
            .for_each(|it| state.put(it));
    });
    for (number, text) in [(402, "which has the port 8080"), (403, "to end"), (404, "to end")] {
        let report = servers.report_of(&id(number), "pending");
        assert_contains(events(&report), &["it waits for allocation 00000191", text]);
    }
    assert_eq!(runs(&scene.journal).len(), 1);
    fs::write(release, "").unwrap();
    for number in 402..=404 {
        servers.report_of(&id(number), "running");
    }
    servers.report_of(&id(401), "complete");
}

#[test]
fn heartbeats_leave_a_silent_server_in_time_and_a_node_that_is_cut_off_obeys_disconnect() {
    let scene = Scene::new(2, "");
    let (_agent, servers) = (scene.agent(), &scene.servers);
    let pid = scene.run(scene.service(501));
    let last_beat = || {
        servers.with(|state| state.calls("Node.UpdateStatus").pop().map(|it| (it.server, it.time)))
    };
    let (first, since) = last_beat().unwrap();
    servers.with(|state| state.silent.insert(first));
    let (_, time) = wait_for("the other server", || last_beat().filter(|it| it.0 != first));
    // Nomad's default `heartbeat_grace`.
    assert!(time - since < TTL + Duration::from_secs(10), "{:?}", time - since);

    let mut fragile = scene.service(502);
    fragile["Job"]["TaskGroups"][0]["Disconnect"] = json!({"StopOnClientAfter": 2_000_000_000});
    let fragile = scene.run(fragile);
    servers.with(|state| state.silent.extend([0, 1]));
    wait_until("stop_on_client_after", || !process::alive(fragile));
    assert!(process::alive(pid));
    servers.with(|state| state.silent.clear());
    assert_contains(
        events(&servers.report_of(&id(502), "failed")),
        &["no server has answered for 2s"],
    );
}

#[test]
fn new_work_does_not_wait_behind_many_finished_allocations() {
    let scene = Scene::new(1, "");
    scene.servers.with(|state| {
        for number in 1000..3000 {
            state.put(alloc(number, "batch", &note_run(&scene.journal)));
            state.stop(&id(number), "complete");
        }
        state.put(scene.service(601));
        state.gives_only = Some(id(601));
    });
    let _agent = scene.agent();
    scene.servers.report_of(&id(601), "running");
    scene.servers.with(|state| state.gives_only = None);
    scene.run(scene.service(602));
    assert_eq!(runs(&scene.journal).len(), 2);
}

#[test]
fn allocations_that_pass_a_replys_limit_come_in_smaller_batches_or_fail_alone() {
    let scene = Scene::new(1, "");
    let mut deep = scene.service(651);
    deep["Job"]["TaskGroups"][0]["Tasks"][0]["Config"]["deep"] =
        (0..100).fold(json!(1), |inner, _| json!([inner]));
    scene.servers.with(|state| {
        state.put(deep);
        // Each has over half of the values that a reply may hold.
        for number in [652, 653] {
            let mut large = scene.service(number);
            large["Metrics"] = vec![0; 530_000].into();
            state.put(large);
        }
    });
    let _agent = scene.agent();
    for (number, status) in [(651, "failed"), (652, "running"), (653, "running")] {
        scene.servers.report_of(&id(number), status);
    }
    let log = fs::read_to_string(scene.rig.path("agent.log")).unwrap();
    assert_contains(log, &["over the limit of 100 levels"]);
}

#[test]
fn a_list_of_too_many_allocations_is_refused_and_stops_nothing() {
    let scene = Scene::new(1, "");
    let _agent = scene.agent();
    let pid = scene.run(scene.service(661));
    let allocs = Value::from_iter((1000..101_001).map(|number| (id(number), 1)));
    scene.servers.with(|state| state.lagging = Some(json!({"Index": 99, "Allocs": allocs})));
    wait_until("the refusal", || {
        let log = fs::read_to_string(scene.rig.path("agent.log")).unwrap();
        log.contains("over the limit of 100000 allocations")
    });
    assert!(process::alive(pid));
}

#[test]
fn an_allocation_that_cannot_run_fails_with_the_cause_and_harms_no_other() {
    let scene = Scene::new(1, "");
    let (_agent, servers) = (scene.agent(), &scene.servers);
    let port = "network {\n port \"web\" { static = 8080 }\n }\n update { max_parallel = 0 }";
    // It has the name of the cluster's job below.
    scene.rig.detach(&job("job-704", "service", "exec sleep 600", port, ""));
    let local = scene.rig.task_in("work", "running");

    let (mut connect, mut escaping) = (scene.service(701), scene.service(702));
    let service = json!({"Name": "web", "Provider": "consul", "Connect": {"Native": true}});
    connect["Job"]["TaskGroups"][0]["Services"] = json!([service]);
    escaping["Job"]["TaskGroups"][0]["Tasks"][0]["Name"] = "../../out".into();
    let clashing = with_port(scene.service(703), 8080);
    for (alloc, cause) in [(connect, "connect"), (escaping, "../../out"), (clashing, "port 8080")] {
        servers.with(|state| state.put(alloc.clone()));
        let report = servers.report_of(alloc["ID"].as_str().unwrap(), "failed");
        assert_contains(events(&report), &["Setup Failure", cause]);
        assert_eq!(report["DeploymentStatus"]["Healthy"], false);
    }

    let pid = scene.run(scene.service(704));
    assert_eq!(runs(&scene.journal).len(), 1);
    let listed = scene.rig.hostler(&["job", "status", "--json", "job-704"]).ok();
    assert!(listed.contains(local["AllocID"].as_str().unwrap()) && !listed.contains(&id(704)));
    scene.rig.hostler(&["job", "stop", "-purge", "job-704"]).ok();
    assert!(process::alive(pid));

    scene.rig.hostler(&["alloc", "restart", &id(704)]).ok();
    servers.report_where(&id(704), "the restart", |it| it["TaskStates"]["work"]["Restarts"] == 1);

    // The servers replace only what has failed.
    scene.rig.hostler(&["alloc", "stop", &id(704)]).ok();
    servers.report_of(&id(704), "failed");

    let mut misnamed = scene.service(705);
    misnamed["ID"] = "../outside".into();
    servers.with(|state| state.put(misnamed));
    wait_until("the list to be refused", || {
        fs::read_to_string(scene.rig.path("agent.log")).unwrap().contains("an id that is no UUID")
    });
    assert!(!scene.rig.data_dir().join("outside").exists());
}

#[test]
fn a_library_joins_with_one_call() {
    let scene = Scene::new(1, "");
    let builder = || Host::builder().keeper(env!("CARGO_BIN_EXE_hostler-keeper"));
    let start = || {
        let builder = builder().allow_drivers(["raw_exec"]).data_dir(scene.rig.data_dir());
        let builder = builder.plugin_config("raw_exec", json!({"enabled": true}));
        // The host's threads stay in the namespace of the thread that starts them.
        let join = || Ok(builder.join_cluster([&scene.servers.addresses[0]]).start().unwrap());
        scene.namespace.inside(join).unwrap()
    };
    let host = start();
    let node = host.cluster().unwrap();
    assert!(node.wait_until_joined(DEADLINE));
    let pid = scene.run(scene.service(801));
    assert_eq!(host.jobs().allocation(&id(801)).unwrap().info().id, id(801));
    node.set_meta("rack", Some("r7")).unwrap();
    assert_contains(node.set_meta("no key", None).unwrap_err(), &["no identifier"]);
    host.detach();

    scene.servers.with(|state| state.requests.clear());
    let _host = start();
    let record = wait_for("the registration", || {
        scene
            .servers
            .with(|state| Some(state.calls("Node.Register").pop()?.arguments["Node"].clone()))
    });
    assert_eq!((&record["ID"], &record["Meta"]), (&json!(node.id()), &json!({"rack": "r7"})));
    scene.servers.report_of(&id(801), "running");
    assert_eq!(pids_of(&scene.journal, &id(801)), [pid]);
}

#[test]
fn retry_max_ends_an_agent_only_if_no_server_has_answered() {
    let join = "server_join {\n retry_max = 2\n retry_interval = \"100ms\"\n }";
    let (answered, alone) = (Scene::new(1, join), Scene::new(0, join));
    let _agent = answered.agent();
    answered.run(answered.service(801));
    let mut agent = alone.command(&["agent", "-client", "-servers=127.0.0.1:1"]);
    let agent = agent.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    Ran::of(agent).fails(1, &["no server has answered", "retry_max"]);
    // The first agent's time was up before that one's.
    answered.run(answered.service(802));
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    let rig = Rig::new();
    for (file, saying) in [
        ("", "no server is named"),
        ("client {\n server_join {\n retry_join = [\"provider=aws\"]\n }\n }", "cloud auto-join"),
        ("server {\n enabled = true\n }", "cannot be a server"),
        ("client {\n gc_disk_usage_threshold = \"full\"\n }", "a percentage"),
    ] {
        rig.configure(file);
        rig.hostler(&["agent", "-client"]).fails(2, &[saying]);
    }
}
