//! One job and one agent file, under hostler and under Nomad 1.11.

use std::collections::BTreeSet;

use super::machine::{self, ADDRESS, Machine, PLUGINS, fetch, network};
use crate::rig::task;
use crate::support::{Namespace, Nomad, NomadVersion, Role, process, wait_for};

const CLIENT: &str = "network_interface = \"lan\"\n bridge_network_subnet_ipv6 = \"fd00:7::/64\"
    host_network \"public\" {\n cidr = \"192.0.2.2/32\"\n }
    host_network \"six\" {\n cidr = \"fd00:1::/64\"\n }";
const REPORT: &str = "cd $NOMAD_TASK_DIR; { tr '\\0' '\\n' < /proc/$$/environ | grep -E '^NOMAD_.*(IP|PORT|ADDR|INTERFACE).*_' | sort; \
    ip -br -4 address | sed 's/@[^ ]* */ /'; ip route; } > index.html; exec busybox httpd -f -p 80";

/// The page at each address, or none, and the firewall's rules without ids and lists of ports,
/// whose order differs.
fn observe(namespace: &Namespace) -> (Vec<Option<String>>, BTreeSet<String>) {
    for address in [&format!("{ADDRESS}:8080"), &format!("{ADDRESS}:9080"), "[fd00:1::2]:8082"] {
        wait_for(address, || fetch(namespace, address));
    }
    let addresses = [
        "198.51.100.2:8080",
        "198.51.100.2:9080",
        "192.0.2.2:8080",
        "192.0.2.2:8081",
        "198.51.100.2:8081",
        "[fd00:1::2]:8082",
        "[fd00:1::2]:8080",
    ];
    let list = "{ iptables-save; ip6tables-save; } | grep '^-A' | sed -E 's/[0-9a-f-]{21,}/ID/g; s/--dports [0-9,]+//'";
    let rules = process::run(namespace.command("sh").args(["-c", list]));
    (addresses.map(|it| fetch(namespace, it)).into(), rules.lines().map(String::from).collect())
}

#[test]
fn a_job_has_the_environment_the_ports_and_the_rules_that_nomad_gives_it() {
    let machine = Machine::new(CLIENT);
    machine.add_p2p();
    // Nomad needs the plugins to say their versions.
    for name in PLUGINS.into_iter().chain(["host-local"]) {
        machine.plugin(name, "exec $real");
    }
    let more = "port \"a-b\" {\n host_network = \"public\"\n static = 8081\n to = 80\n }
                port \"six\" {\n host_network = \"six\"\n static = 8082\n to = 80\n }
                port \"same\" {\n static = 8083\n }";
    // By this variable the rig ends Nomad's tasks too.
    let web = task("web", "raw_exec", REPORT, &format!("env {{\n RIG = {:?}\n }}", machine.root()));
    let (bridged, routed) = (network("bridge", 8080, more), network("cni/p2p", 9080, ""));
    let job = format!(
        "job \"site\" {{\n group \"a\" {{\n {bridged} {web} }}\n group \"b\" {{\n {routed} {web} }}\n }}"
    );

    let _agent = machine.agent();
    machine.submit(&job).ok();
    let ours = observe(&machine.namespace);
    machine.stop("site");
    machine.assert_no_trace();
    std::fs::remove_dir_all(machine.path("leases")).unwrap();

    let files = ["base.hcl", "agent.hcl", "client.hcl"].map(|file| machine.path(file));
    let nomad =
        files.iter().fold(Nomad::builder(NomadVersion::New, Role::Dev), |it, file| it.config(file));
    // It has its own machine before it starts in earnest.
    let nomad = nomad.spawn();
    nomad.kill();
    machine::boot(nomad.namespace());
    process::run(nomad.namespace().command("sh").args(["-ec", machine::FORWARD_P2P]));
    nomad.launch();
    nomad.wait_for_node("a ready node", |node| node["Status"] == "ready");
    nomad.cli(["job", "run", "-detach", machine.path("job.hcl").to_str().unwrap()]);
    let theirs = observe(nomad.namespace());
    nomad.cli(["job", "stop", "-detach", "site"]);
    wait_for("Nomad's tasks to end", || {
        let allocs = nomad.get("/v1/job/site/allocations");
        allocs.as_array()?.iter().all(|it| it["ClientStatus"] == "complete").then_some(())
    });

    assert!(ours.0[0].as_ref().unwrap().contains("NOMAD_ALLOC_ADDR_http=172.26.64.2:80\n"));
    for (ours, theirs) in ours.0.iter().zip(&theirs.0) {
        assert_eq!(ours, theirs);
    }
    assert_eq!(Vec::from_iter(ours.1.symmetric_difference(&theirs.1)), [""; 0]);
}
