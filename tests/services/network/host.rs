//! Ports on the host's own addresses.

use super::machine::{Machine, WEB, fetch, network, service};
use crate::hosting::assert_contains;
use crate::rig::{IDLE, Rig, group, task};
use crate::support::wait_for;

const NETWORKS: &str = "
    meta {\n side = \"public\"\n }
    host_network \"public\" {\n interface = \"wan\"\n reserved_ports = \"22\"\n }
    host_network \"six\" {\n cidr = \"fd00:1::/64\"\n }";

fn port(label: &str, body: &str) -> String {
    format!("port {label:?} {{\n {body}\n }}\n")
}

#[test]
fn a_port_is_on_an_address_of_its_host_network() {
    let machine = Machine::new(NETWORKS);
    let job = |count: u32, ports: &[String]| {
        let script = "echo $NOMAD_ADDR_a $NOMAD_IP_b";
        group(&format!(
            "count = {count}\n network {{\n {} }}\n {}",
            ports.concat(),
            task("t", "raw_exec", script, "")
        ))
    };
    let on = |name: &str, number: u16| {
        port("a", &format!("host_network = {name:?}\n static = {number}"))
    };
    assert_eq!(
        machine.run(&job(1, &[on("six", 22), port("b", "")])).ok(),
        "[fd00:1::2]:22 198.51.100.2\n"
    );
    let twice = machine.run(&job(2, &[on("${meta.side}", 80)])).ok();
    assert_contains(&twice, &["192.0.2.2:80\n", "192.0.2.3:80\n"]);
    for (job, cause) in [
        (job(3, &[on("public", 80)]), "another task"),
        (job(2, &[port("a", "static = 80")]), "another task"),
        (job(1, &[on("public", 22)]), "reserved_ports"),
        (job(1, &[on("secret", 80)]), "no host_network \"secret\""),
    ] {
        assert_contains(&machine.run(&job).stderr, &[cause]);
    }
    let shared = machine.run(&job(3, &[port("a", "static = 80\n ignore_collision = true")])).ok();
    assert_eq!(shared.matches("198.51.100.2:80\n").count(), 3);
}

#[test]
fn an_agent_file_with_a_wrong_bridge_is_refused() {
    let rig = Rig::new();
    for (key, value, cause) in [
        ("bridge_network_subnet", "10.0.0.1/24", "not a subnet"),
        ("bridge_network_subnet", "fd00::/64", "not a subnet"),
        ("bridge_network_subnet", "10.0.0.0/32", "not a subnet"),
        ("bridge_network_subnet_ipv6", "10.0.0.0/8", "not a subnet"),
        ("bridge_network_name", "a-name-that-is-too-long", "not the name of an interface"),
    ] {
        rig.configure(&format!("client {{\n {key} = {value:?}\n }}"));
        rig.hostler(&["validate"]).fails(2, &["agent.hcl", key, cause]);
    }
}

#[test]
fn a_bridged_port_is_mapped_only_on_its_host_network() {
    let machine = Machine::new(NETWORKS);
    let _agent = machine.agent();
    let public = port("open", "host_network = \"public\"\n static = 8081\n to = 80");
    let tasks = task("web", "raw_exec", WEB, "") + &task("idle", "raw_exec", IDLE, "");
    machine.submit(&service("site", &(network("bridge", 8080, &public) + &tasks))).ok();
    let page = machine.page(8080);
    assert_eq!(wait_for("the public port", || fetch(&machine.namespace, "192.0.2.2:8081")), page);
    for address in ["192.0.2.2:8080", "192.0.2.3:8081", "198.51.100.2:8081"] {
        assert_eq!(fetch(&machine.namespace, address), None, "{address}");
    }
    machine.stop("site");
    machine.assert_no_trace();
}
