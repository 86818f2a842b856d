//! Groups that have a namespace, while all goes well.

use super::jar;
use super::machine::{ADDRESS, Machine, WEB, fetch, network, service};
use crate::hosting::assert_contains;
use crate::rig::{Rig, group, task};
use crate::support::process::Signal;
use crate::support::{wait_for, wait_until};

/// Says what the web server on its own loopback answers.
const ASK: &str = "until busybox wget -qO- http://127.0.0.1/; do sleep 0.05; done 2>/dev/null";

#[test]
fn the_tasks_of_a_group_share_a_bridged_network_that_outlives_the_agent() {
    let client = "bridge_network_name = \"br7\"\n bridge_network_subnet = \"10.7.0.0/24\"\n \
                  bridge_network_subnet_ipv6 = \"fd00:7::/64\"";
    let machine = Machine::of(Rig::serving("exec"), client);
    machine.dir("jar/local");
    jar::install(&machine.path("jar"));
    let volume = format!("host_volume \"jar\" {{\n path = {:?}\n }}", machine.path("jar/local"));
    let drivers = "options = {\n \"driver.denylist\" = \"docker,qemu,rkt\"\n }";
    machine.write("base.hcl", format!("client {{\n {drivers}\n {volume}\n }}"));
    let agent = machine.agent();

    let dns = "dns {\n servers = [\"10.7.0.53\"]\n searches = [\"${NOMAD_JOB_NAME}.test\"]\n }";
    let stay = |script: &str| format!("{script}; {ASK}; echo asked; exec sleep 600");
    let java = format!(
        "volume \"jar\" {{\n type = \"host\"\n source = \"jar\"\n }}\n task \"java\" {{\n driver = \"java\"\n \
         volume_mount {{\n volume = \"jar\"\n destination = \"/jar\"\n }}\n \
         config {{\n jar_path = \"/jar/shell.jar\"\n args = [{:?}]\n }}\n }}\n",
        stay("true")
    );
    let body = network("bridge", 8080, dns)
        + &task("web", "exec", WEB, "")
        + &task("plain", "raw_exec", &stay("echo $NOMAD_ALLOC_ADDR_http $NOMAD_ADDR_http"), "")
        + &task("served", "hostler-exec", &stay("cat /etc/resolv.conf"), "")
        + &java;
    machine.submit(&service("site", &body)).ok();

    let page = machine.page(8080);
    let alloc = machine.allocs("site").remove(0);
    assert_eq!(page, format!("{} 10.7.0.2", alloc["ID"].as_str().unwrap()));
    assert_eq!(alloc["NetworkStatus"]["AddressIPv6"], "fd00:7::2");
    assert_contains(machine.logged("plain", "asked"), &[&page, "10.7.0.2:80 198.51.100.2:8080"]);
    assert_contains(
        machine.logged("served", "asked"),
        &[&page, "nameserver 10.7.0.53", "search site.test"],
    );
    let resolver = machine.hostler(&["task", "exec", "plain", "--", "cat", "/etc/resolv.conf"]);
    assert_contains(resolver.ok(), &["nameserver 10.7.0.53", "search site.test"]);
    assert_contains(machine.logged("java", "asked"), &[&page]);
    assert_contains(
        machine.hostler(&["task", "exec", "plain", "--", "ip", "-br", "address"]).ok(),
        &["10.7.0.2/24"],
    );
    assert_eq!(wait_for("IPv6", || fetch(&machine.namespace, "[fd00:1::2]:8080")), page);
    assert_eq!(fetch(&machine.namespace, "192.0.2.2:8080").unwrap(), page);
    assert_eq!(fetch(&machine.namespace, &format!("{ADDRESS}:80")), None);
    assert_contains(machine.sh("ip -br address show br7"), &["10.7.0.1/24"]);

    let traces = machine.traces();
    agent.end(Signal::KILL);
    assert_eq!(machine.page(8080), page);
    let _agent = machine.agent();
    // The task can start again only once the set-up has run again.
    machine.restart("site", "web").ok();
    wait_until("the restart", || machine.task_in("web", "running")["Restarts"] == 1);
    assert_eq!(machine.page(8080), page);
    assert_eq!(machine.traces(), traces);

    machine.stop("site");
    machine.assert_no_trace();
}

#[test]
fn copies_that_start_at_once_make_the_bridge_and_its_chains_once() {
    let machine = Machine::new("");
    let network = "count = 5\n network {\n mode = \"bridge\"\n port \"http\" {}\n }\n";
    let printed = machine
        .run(&group(
            &(network.to_owned() + &task("t", "raw_exec", "echo $NOMAD_ALLOC_IP_http", "")),
        ))
        .ok();
    (2..7).for_each(|last| assert_contains(&printed, &[&format!("172.26.64.{last}\n")]));
    let rules = machine.sh("iptables-save | grep '^-A' | sort");
    assert_eq!(rules, machine.sh("iptables-save | grep '^-A' | sort -u"));
    assert_contains(&rules, &["-A NOMAD-ADMIN -d 172.26.64.0/20 -o nomad -j ACCEPT"]);
    machine.assert_no_trace();
}

#[test]
fn the_mode_none_has_a_loopback_and_needs_no_plugin() {
    let machine = Machine::new("");
    machine.write("client.hcl", "client {\n cni_path = \"/nowhere\"\n }");
    let body = "network {\n mode = \"none\"\n }\n".to_owned()
        + &task("t", "raw_exec", "ip -br -4 address; ip route", "");
    let printed = machine.run(&group(&body)).ok();
    assert_eq!(Vec::from_iter(printed.split_whitespace()), ["lo", "UNKNOWN", "127.0.0.1/8"]);
    machine.assert_no_trace();
}

#[test]
fn a_cni_network_gets_the_jobs_arguments_and_names_the_resolver() {
    let machine = Machine::new("");
    machine.add_p2p();
    machine.plugin("ptp", "echo $CNI_COMMAND $CNI_ARGS >> calls; exec $real");
    let args = "cni {\n args = {\n COPY = \"n${NOMAD_ALLOC_INDEX}\"\n }\n }";
    let constraint = "constraint {\n attribute = \"${attr.plugins.cni.version.ptp}\"\n operator = \"semver\"\n value = \">= 1.3.0\"\n }";
    let script = "grep nameserver /etc/resolv.conf; echo ${NOMAD_ALLOC_ADDR_http}";
    let job = group(&(network("cni/p2p", 8080, args) + &task("t", "exec", script, constraint)));
    assert_eq!(machine.run(&job).ok(), "nameserver 10.9.0.53\n10.9.0.2:80\n");
    let calls = std::fs::read_to_string(machine.path("calls")).unwrap();
    assert_contains(&calls, &["ADD IgnoreUnknown=true;", ";NOMAD_JOB_ID=test;", ";COPY=n0\nDEL "]);
    machine.assert_no_trace();
}
