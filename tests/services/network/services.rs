//! The services of a group that has a network of its own.

use serde_json::json;

use super::machine::{ADDRESS, Machine, WEB, network, service};
use crate::catalog::{cli, http_check};
use crate::rig::task;
use crate::support::process::Signal;
use crate::support::wait_for;

#[test]
fn each_address_mode_is_registered_and_checked_through_a_kill_and_a_reboot() {
    let mut machine = Machine::new("bridge_network_subnet_ipv6 = \"fd00:7::/64\"");
    let mut agent = machine.agent();
    let block = |mode: &str| {
        let (name, mode) = (mode.replace('_', "-"), format!("address_mode = {mode:?}"));
        format!(
            "service {{\n name = {name:?}\n port = \"http\"\n {mode}\n {} }}\n",
            http_check("page", "/", &mode)
        )
    };
    let services = ["host", "alloc", "alloc_ipv6"].map(block).concat();
    let body = network("bridge", 8080, "") + &services + &task("web", "raw_exec", WEB, "");
    machine.submit(&service("site", &body)).ok();
    for round in 0..3 {
        let healthy = |name: &str| {
            wait_for(&format!("one healthy {name}"), || {
                let all = cli(&machine, &format!("service info -json {name}")).json();
                let is_ready = all[0]["Status"] == "passing" && all[1].is_null();
                is_ready.then(|| json!([all[0]["Address"], all[0]["Port"]]))
            })
        };
        let found = ["host", "alloc", "alloc-ipv6"].map(healthy);
        let own = &machine.allocs("site")[0]["NetworkStatus"];
        assert_eq!(
            found,
            [json!([ADDRESS, 8080]), json!([own["Address"], 80]), json!([own["AddressIPv6"], 80])]
        );
        agent.end(Signal::KILL);
        if round == 1 {
            machine.reboot();
        }
        agent = machine.agent();
    }
    machine.stop("site");
    assert_eq!(cli(&machine, "service list -json").json(), json!([]));
}
