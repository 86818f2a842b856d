//! Changing fingerprints per second, from flooding plugin processes to the published node, under
//! hostler and under Nomad. `docs/performance.md` has the method and the figures.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hostler::Host;
use hostler::model::Attribute;
use support::{Fixture, Nomad, NomadVersion, Role, Sandbox, Spec, process};

const RUNS: usize = 5;

struct Workload {
    plugins: usize,
    devices: u32,
    /// From each plugin.
    reports: u64,
}

const WORKLOADS: [Workload; 3] = [
    Workload { plugins: 1, devices: 8, reports: 200_000 },
    Workload { plugins: 16, devices: 8, reports: 12_500 },
    Workload { plugins: 1, devices: 1000, reports: 3000 },
];

/// The time that a host took over one flood.
struct Sample {
    wall: Duration,
    cpu: Duration,
}

fn main() {
    if let [_, flag, dir, last] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--host"
    {
        return be_the_host(dir, last.parse().unwrap());
    }
    let server = Nomad::builder(NomadVersion::New, Role::Server).start();
    println!("Reports taken in: the median of {RUNS} runs (lowest to highest)\n");
    println!(
        "| plugins × devices | per | hostler | Nomad {} | ratio |",
        NomadVersion::New.number()
    );
    println!("|---|---|---|---|---|");
    for workload in &WORKLOADS {
        let run = |number| {
            eprintln!("{} × {}: run {number} of {RUNS}", workload.plugins, workload.devices);
            (under_hostler(workload), under_nomad(workload, &server))
        };
        let (ours, theirs): (Vec<_>, Vec<_>) = (1..=RUNS).map(run).unzip();
        print_row(workload, "CPU second", [&ours, &theirs], |sample| sample.cpu);
        print_row(workload, "second", [&ours, &theirs], |sample| sample.wall);
    }
}

fn print_row(workload: &Workload, per: &str, hosts: [&[Sample]; 2], time: fn(&Sample) -> Duration) {
    let total = workload.reports as f64 * workload.plugins as f64;
    let [ours, theirs] = hosts.map(|samples| {
        let mut rates: Vec<_> =
            samples.iter().map(|sample| total / time(sample).as_secs_f64()).collect();
        rates.sort_by(f64::total_cmp);
        rates
    });
    let show = |rates: &[f64]| {
        format!("{:.0} ({:.0} to {:.0})", rates[RUNS / 2], rates[0], rates[RUNS - 1])
    };
    let ratio = ours[RUNS / 2] / theirs[RUNS / 2];
    println!(
        "| {} × {} | {per} | {} | {} | {ratio:.1}× |",
        workload.plugins,
        workload.devices,
        show(&ours),
        show(&theirs)
    );
}

fn install(workload: &Workload, sandbox: &Sandbox) -> Vec<Fixture> {
    let spec = |number| Spec::device(&format!("flood{number}")).flood_devices(workload.devices);
    (0..workload.plugins).map(|number| sandbox.install(spec(number))).collect()
}

/// Makes every plugin flood at once, and returns when each has sent its last report.
fn flood(workload: &Workload, plugins: &[Fixture]) {
    std::thread::scope(|scope| {
        for plugin in plugins {
            scope.spawn(|| plugin.flood(workload.reports));
        }
    });
}

/// The host is a process of its own, as Nomad is, so that its CPU time is its alone.
fn under_hostler(workload: &Workload) -> Sample {
    let sandbox = Sandbox::new();
    let plugins = install(workload, &sandbox);
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg("--host").arg(sandbox.plugin_dir()).arg(workload.reports.to_string());
    let mut host = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(host.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");

    let (start, cpu) = (Instant::now(), process::cpu_time(host.id()));
    flood(workload, &plugins);
    assert_eq!(lines.next().unwrap(), "the last reports are in the node");
    let sample = Sample { wall: start.elapsed(), cpu: process::cpu_time(host.id()) - cpu };
    assert!(host.wait().unwrap().success());
    sample
}

/// Reads published nodes until each plugin's group has the number `last`. It ends with its stdin.
fn be_the_host(plugin_dir: &str, last: i64) {
    let host = Host::builder().without_builtins().plugin_dir(plugin_dir).start().unwrap();
    let plugins = host.first_batch().node.plugins().len();
    println!("ready");
    let (mut updates, last) = (host.subscribe(), Attribute::from(last));
    loop {
        let node = updates.next_within(support::DEADLINE).expect("the flood's last reports").node;
        if node.devices().iter().filter(|group| group.attributes.get("seq") == Some(&last)).count()
            == plugins
        {
            break;
        }
    }
    println!("the last reports are in the node");
    std::io::read_to_string(std::io::stdin()).unwrap();
}

/// Nomad tells its server of a change seconds later. So its clock stops when the plugins have sent
/// their last report, which is in its favour, and its CPU time when it has gone quiet.
fn under_nomad(workload: &Workload, server: &Nomad) -> Sample {
    let sandbox = Sandbox::new();
    let plugins = install(workload, &sandbox);
    let config = sandbox.config(&plugins.iter().map(Fixture::block).collect::<String>());
    let no_drivers = r#"log_level = "INFO" client { options { "driver.allowlist" = "none" } }"#;
    let nomad = Nomad::builder(NomadVersion::New, Role::Client)
        .config(config)
        .hcl(no_drivers)
        .join(server)
        .start();
    let groups = |node: &serde_json::Value| {
        node["NodeResources"]["Devices"].as_array().cloned().unwrap_or_default()
    };
    nomad.wait_for_node("every plugin's devices", |node| groups(node).len() == workload.plugins);

    let (start, before) = (Instant::now(), process::cpu_time(nomad.pid()));
    flood(workload, &plugins);
    let wall = start.elapsed();
    let mut after = before;
    while std::mem::replace(&mut after, process::cpu_time(nomad.pid())) != after {
        std::thread::sleep(Duration::from_millis(100));
    }
    nomad.wait_for_node("the last reports", |node| {
        groups(node)
            .iter()
            .filter(|group| group["Attributes"]["seq"]["Int"] == workload.reports)
            .count()
            == workload.plugins
    });
    Sample { wall, cpu: after - before }
}
