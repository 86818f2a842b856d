//! The agent's Prometheus endpoint, judged by `promtool` and compared with real Nomad's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::hosting::assert_contains;
use crate::operator::job_of;
use crate::rig::*;
use crate::support::process::{self, Signal};
use crate::support::report::Driver;
use crate::support::{DEADLINE, Namespace, Nomad, NomadVersion, Spec, peers, wait_for};

const PORT: u16 = 4646;
const METRICS: &str = "/v1/metrics?format=prometheus";
const PUBLISH: &str = "publish_allocation_metrics = true\n publish_node_metrics = true";

fn telemetry(more: &str) -> String {
    format!(
        "telemetry {{\n prometheus_metrics = true\n collection_interval = \"100ms\"\n {more}\n }}\n"
    )
}

/// The agent, in a network of its own.
struct Scraped {
    agent: Agent,
    network: Namespace,
}

impl Scraped {
    fn start(rig: &Rig) -> Self {
        let (network, usual) = (Namespace::new(), rig.command(&["agent"]));
        let agent = rig.agent_from(network.command(HOSTLER).args(usual.get_args()));
        Self { agent, network }
    }

    fn send(&self, request: &[u8]) -> TcpStream {
        let mut socket = self.network.connect(PORT).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.write_all(request).unwrap();
        socket
    }

    fn answer(&self, request: &str) -> String {
        std::io::read_to_string(self.send(request.as_bytes())).unwrap()
    }

    fn page(&self) -> Page {
        let answer = self.answer(&format!("GET {METRICS} HTTP/1.1\r\nHost: x\r\n\r\n"));
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert_contains(head, &["HTTP/1.1 200", &format!("Content-Length: {}\r", body.len())]);
        Page(body.into())
    }

    #[track_caller]
    fn page_where(&self, what: &str, test: impl Fn(&Page) -> bool) -> Page {
        wait_for(what, || Some(self.page()).filter(&test))
    }

    fn listening(&self) -> String {
        process::run(self.network.command(peers::program("ss")).arg("-Hltun"))
    }
}

struct Page(String);

impl Page {
    /// Each series as its name, its labels and its value.
    fn series(&self) -> impl Iterator<Item = (&str, &str, f64)> {
        self.0.lines().filter(|line| !line.starts_with('#')).map(|line| {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            (name, labels, value.parse().unwrap())
        })
    }

    /// The value of the first series of that name whose labels hold `part`.
    fn get(&self, name: &str, part: &str) -> Option<f64> {
        self.series().find(|it| it.0 == name && it.1.contains(part)).map(|it| it.2)
    }

    /// The names of the labels of each metric of the node, its jobs and its tasks.
    fn shapes(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let is_compared = |name: &str| {
            (name.starts_with("nomad_client_") || name.starts_with("nomad_nomad_job_status"))
                && !["_hook_", "_network"].iter().any(|absent| name.contains(absent))
        };
        let series = self.series().filter(|it| is_compared(it.0));
        series
            .map(|(name, labels, _)| {
                (name, labels.split(',').filter_map(|it| Some(it.split_once('=')?.0)).collect())
            })
            .collect()
    }

    #[track_caller]
    fn assert_promtool_passes(&self, rig: &Rig) {
        let page = fs::File::open(rig.write("page.txt", &self.0)).unwrap();
        process::run(
            Command::new(peers::program("promtool")).args(["check", "metrics"]).stdin(page),
        );
    }
}

#[test]
fn the_metrics_have_nomads_names_labels_and_units() {
    let rig = Rig::new();
    let settings = format!("{PUBLISH}\n include_alloc_metadata_in_metrics = true");
    rig.configure(&format!("{}client {{\n cpu_total_compute = 4000\n }}", telemetry(&settings)));
    let more = "meta {\n team-name = \"a\"\n }\n resources {\n cpu = 123\n memory = 64\n }";
    let job = rig.write("web.hcl", job_of("web", "service", &task("t", "exec", IDLE, more)));
    // Nomad would copy the machine's programs for an `exec` task.
    let nomads_job = fs::read_to_string(&job).unwrap().replace("\"exec\"", "\"raw_exec\"");
    let nomad = Nomad::dev(NomadVersion::New, rig.path("agent.hcl"));
    nomad.cli(["job", "run", "-detach", rig.write("nomad.hcl", nomads_job).to_str().unwrap()]);
    let ours = Scraped::start(&rig);
    rig.hostler(&["job", "run", "web.hcl"]).ok();

    let is_whole = |page: &Page| {
        page.get("nomad_client_allocs_memory_rss", "").is_some_and(|bytes| bytes > 0.0)
            && page.get("nomad_client_allocations_running", "ready") == Some(1.0)
            && page.get("nomad_nomad_job_status_running", "") == Some(1.0)
    };
    let page = ours.page_where("the task's figures", is_whole);
    let nomads = nomad.wait_for("the task's figures", || {
        Some(Page(nomad.http("GET", METRICS, "").ok()?.1)).filter(is_whole)
    });
    page.assert_promtool_passes(&rig);
    let shapes = page.shapes();
    assert!(nomads.shapes().len() > 45, "{}", nomads.0);
    for (name, labels) in nomads.shapes() {
        // Whether swap is counted depends on the kernel.
        if name != "nomad_client_allocs_memory_swap" {
            assert_eq!(shapes.get(name), Some(&labels), "{name}");
        }
    }
    for (name, part) in [
        ("allocated_cpu", "ready"),
        ("allocated_memory", "ready"),
        ("allocated_max_memory", "ready"),
        ("unallocated_cpu", "ready"),
        ("unallocated_memory", "ready"),
        ("tasks_running", "ready"),
        ("host_memory_total", "ready"),
        ("host_disk_size", "ready"),
        ("allocs_running", r#"job="web",namespace="default",task="t""#),
        ("allocs_cpu_allocated", r#"team_name="a""#),
        ("allocs_memory_allocated", ""),
    ] {
        // Nomad's values have single precision.
        let value =
            |page: &Page| page.get(&format!("nomad_client_{name}"), part).map(|it| it as f32);
        assert_eq!(value(&page), Some(value(&nomads).expect(name)), "{name}");
    }
    rig.hostler(&["job", "stop", "web"]).ok();
    let page = ours.page_where("the stop", |it| it.get("nomad_client_tasks_dead", "") == Some(1.0));
    assert_eq!(page.get("nomad_client_allocs_complete", ""), Some(1.0));
    assert_eq!(page.get("nomad_client_allocs_memory_rss", ""), None);
}

#[test]
fn a_task_that_fails_shows_in_the_counts() {
    let rig = Rig::new();
    rig.configure(&telemetry(""));
    let ours = Scraped::start(&rig);
    let more = "restart {\n attempts = 1\n delay = \"1ms\"\n }\n resources {\n memory = 16\n }";
    rig.write("job.hcl", job("exec", "exec tail /dev/zero", more));
    rig.hostler(&["job", "run", "-detach", "job.hcl"]).ok();
    let page =
        ours.page_where("the failure", |it| it.get("nomad_client_allocs_failed", "") == Some(1.0));
    let count = |name| page.get(&format!("nomad_client_allocs_{name}"), "").unwrap();
    assert_eq!(["running", "restart", "oom_killed", "complete"].map(count), [2.0, 1.0, 2.0, 0.0]);
    assert_eq!(page.get("nomad_client_uptime", ""), None);
}

#[test]
fn devices_and_plugins_have_metrics_whatever_they_are_named() {
    let (rig, awkward) = (Rig::new(), "a\"} 1\n\\b");
    rig.link("example-fs-device", env!("CARGO_BIN_EXE_example-fs-device"));
    rig.write("files/good", "12345");
    rig.write(&format!("files/{awkward}"), "");
    let driver = rig.install(Spec::driver("d"));
    rig.configure(&format!(
        "name = \"box\"\n plugin \"example-fs-device\" {{\n config {{\n dir = {:?}\n }}\n }}\n{}",
        rig.path("files"),
        telemetry(
            r#"use_node_name = true
            filter_default = false
            prefix_filter = ["+hostler", "-hostler.metrics", "+nomad.client.tasks.dead"]"#
        )
    ));
    let ours = Scraped::start(&rig);
    let size = r#"id="good",name="mock",stat="summary",type="file",unit="bytes",vendor="nomad""#;
    let page =
        ours.page_where("the statistics", |it| it.get("hostler_device_stat", size) == Some(5.0));
    page.assert_promtool_passes(&rig);
    assert_eq!(page.get("hostler_device_healthy", r#"host="box",id="good""#), Some(1.0));
    assert_eq!(page.get("hostler_device_healthy", r#"id="a\"} 1\\n\\b""#), Some(1.0));
    let others = page.series().map(|it| it.0).filter(|name| !name.starts_with("hostler_"));
    assert_eq!(Vec::from_iter(others), ["nomad_client_tasks_dead"]);
    assert_eq!(page.get("hostler_metrics_dropped_series", ""), None);

    let of_driver = |page: &Page, name| page.get(name, r#"plugin="d""#);
    ours.page_where("the driver", |it| of_driver(it, "hostler_plugin_up") == Some(1.0));
    process::signal(driver.running()[0], Signal::KILL);
    let before = ours.page_where("its restart", |page| {
        ["hostler_plugin_restarts_total", "hostler_plugin_up"].map(|it| of_driver(page, it))
            == [Some(1.0); 2]
    });
    driver.send(Driver::healthy("again"));
    let reports = |page: &Page| of_driver(page, "hostler_plugin_changed_reports_total").unwrap();
    let page = ours.page_where("its report", |it| reports(it) == reports(&before) + 1.0);
    assert_eq!(page.get("hostler_driver_healthy", r#"driver="d""#), Some(1.0));
}

#[test]
fn slow_and_hostile_clients_hold_up_nothing() {
    let rig = Rig::new();
    rig.configure(&telemetry(PUBLISH));
    let ours = Scraped::start(&rig);
    for (request, status) in [
        ("GET /v1/jobs HTTP/1.1\r\n\r\n", "404"),
        ("GET /v1/metrics HTTP/1.1\r\n\r\n", "415"),
        ("PUT /v1/metrics?format=prometheus HTTP/1.1\r\n\r\n", "405"),
        ("\x16\x03\x01 hello", "400"),
        (&format!("GET /{}", "a".repeat((16 << 10) - 5)), "400"),
    ] {
        assert!(ours.answer(request).starts_with(&format!("HTTP/1.1 {status}")), "{request:.40}");
    }
    assert!(ours.answer(&format!("HEAD {METRICS} HTTP/1.1\r\n\r\n")).ends_with("close\r\n\r\n"));

    let requests = ["", "GET /v1/me", &format!("GET {METRICS} HTTP/1.1\r\n\r\n")];
    let mut idle = Vec::from_iter((0..300).map(|n| ours.send(requests[n % 3].as_bytes())));
    assert!(ours.page().get("nomad_client_uptime", "").is_some());
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0, "the oldest has been hung up on");
    let threads = process::threads(ours.agent.pid());
    assert!(threads.iter().filter(|name| *name == "http-client").count() < 100, "{threads:?}");
    rig.hostler(&["status"]).ok();
    process::signal(ours.agent.pid(), Signal::TERM);
    assert!(ours.agent.wait().success());
}

#[test]
fn a_driver_that_hangs_keeps_only_its_own_tasks_from_the_page() {
    let rig = Rig::serving("raw_exec");
    let served = fs::read_to_string(rig.path("agent.hcl")).unwrap();
    rig.write("agent.hcl", format!("{served}\n{}", telemetry(PUBLISH)));
    let ours = Scraped::start(&rig);
    let tasks = task("stuck", "hostler-raw_exec", IDLE, "") + &task("well", "raw_exec", IDLE, "");
    rig.detach(&group(&tasks));
    let status = rig.hostler(&["status", "--json"]).json();
    let mut plugins = status["Plugins"].as_array().unwrap().iter();
    let pid = plugins.find_map(|plugin| plugin["Pid"].as_u64()).unwrap() as u32;
    process::signal(pid, Signal::STOP);
    let rss = |page: &Page, task| page.get("nomad_client_allocs_memory_rss", task);
    let page = ours.page_where("the other task", |it| rss(it, r#"task="well""#).is_some());
    assert_eq!(rss(&page, r#"task="stuck""#), None);
    process::signal(pid, Signal::CONT);
    ours.page_where("both tasks", |it| rss(it, r#"task="stuck""#).is_some());
}

#[test]
fn the_agent_listens_only_where_its_file_says() {
    let rig = Rig::new();
    let places = "bind_addr = \"0.0.0.0\"\n ports {\n http = 9100\n }\n";
    #[cfg(feature = "jobs")]
    let by_template =
        r#"bind_addr = "{{ GetAllInterfaces | include `type` `IPv4` | attr `address` }}""#;
    for (config, expected) in [
        (format!("{places} telemetry {{\n {PUBLISH}\n }}"), &[][..]),
        (telemetry(""), &["127.0.0.1:4646"]),
        #[cfg(feature = "jobs")]
        (telemetry("") + by_template, &["127.0.0.1:4646"]),
        (telemetry("") + places, &["0.0.0.0:9100"]),
        (
            telemetry("") + places + "addresses {\n http = \"127.0.0.2 127.0.0.3\"\n }",
            &["127.0.0.2:9100", "127.0.0.3:9100"],
        ),
    ] {
        rig.configure(&config);
        let listening = Scraped::start(&rig).listening();
        let found = listening.lines().filter_map(|line| line.split_whitespace().nth(4));
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(found)), expected, "{config}");
    }
}

#[test]
fn what_cannot_be_served_is_refused_by_name() {
    let (rig, network) = (Rig::new(), Namespace::new());
    let agent = |config: String| {
        rig.configure(&config);
        let mut command = network.command(HOSTLER);
        command.args(rig.command(&["agent"]).get_args()).stderr(std::process::Stdio::piped());
        Ran::of(command.spawn().unwrap())
    };
    agent(telemetry("") + "tls {\n http = true\n }").fails(2, &["tls.", "agent.hcl:"]);
    agent(telemetry("") + "bind_addr = \"192.0.2.1\"")
        .fails(2, &["port 4646 of 192.0.2.1", "ports.http"]);
    agent(telemetry("prefix_filter = [\"nomad\"]")).fails(2, &["begin it with + or -"]);
    agent(telemetry("publish_node_metric = true")).fails(2, &["publish_node_metrics"]);
    rig.configure(&telemetry("statsd_address = \"127.0.0.1:8125\""));
    rig.hostler(&["validate"]).fails(0, &["statsd_address: hostler pushes no metrics"]);
}
