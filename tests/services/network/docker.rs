//! Networks that Docker's driver makes, in the host's process and in one of its own.

#[allow(dead_code)] // The suite `docker` uses all of it.
#[path = "../../docker/rig/engine.rs"]
mod engine;

use engine::Image;

use super::machine::{Machine, WEB, network, service};
use crate::hosting::assert_contains;
use crate::rig::{HOSTLER, Rig, task};
use crate::support::process::Signal;
use crate::support::wait_until;

fn containers_and_programs_share_a_network(driver: &str) {
    // The image's own command sleeps, so it can hold a network.
    let (image, rig) = (Image::new(), Rig::new());
    let config = format!("config {{\n infra_image = {:?}\n }}", image.name);
    let denied = if driver == "docker" { "" } else { "docker," };
    rig.write(
        "base.hcl",
        format!(
            "client {{\n options = {{\n \"driver.denylist\" = \"{denied}java,qemu,rkt\"\n }}\n }}"
        ),
    );
    if driver == "docker" {
        rig.configure(&format!("plugin \"docker\" {{\n {config}\n }}"));
    } else {
        rig.link("served", HOSTLER);
        rig.configure(&format!(
            "plugin \"served\" {{\n args = [\"serve\", \"docker\"]\n {config}\n }}"
        ));
    }
    let mut machine = Machine::of(rig, "");
    let agent = machine.agent();
    let container = |name, script: &str| {
        let options = format!("config {{\n image = {:?}\n ports = [\"http\"]\n", image.name);
        task(name, driver, script, "kill_timeout = \"0.1s\"").replace("config {\n", &options)
    };
    let ask = "until busybox wget -qO- http://127.0.0.1/; do sleep 0.05; done; exec sleep 600";
    let mixed =
        network("bridge", 8080, "") + &container("web", WEB) + &task("plain", "raw_exec", ask, "");
    machine.submit(&service("mixed", &mixed)).ok();
    let names = "hostname = \"copy-${NOMAD_ALLOC_INDEX}\"\n dns {\n servers = [\"10.7.0.53\"]\n }";
    let script = format!("hostname; cat /etc/hosts /etc/resolv.conf; {WEB}");
    let job = service("named", &(network("bridge", 8081, names) + &container("named", &script)));
    machine.submit(&job.replacen("attempts = 0", "attempts = 1\n delay = \"10ms\"", 1)).ok();

    let (mixed, named) = (machine.page(8080), machine.page(8081));
    machine.logged("plain", &mixed);
    let entry = format!("{} copy-0\n", &named[37..]);
    assert_contains(
        machine.logged("named", "nameserver 10.7.0.53"),
        &["copy-0\n127.0.0.1", &entry],
    );
    machine.stop("mixed");

    let traces = machine.traces().len();
    agent.end(Signal::KILL);
    assert_eq!(machine.page(8081), named);
    // At a boot the engine starts the network's container again, with an empty namespace.
    machine.reboot();
    let holder = format!("hostler-network_{}", named[..36].replace('-', ""));
    let id = engine::inspect(&holder).unwrap()["Id"].clone();
    for container in image.containers().iter().filter(|it| id != **it) {
        engine::docker(["kill", container]);
    }
    engine::docker(["restart", "-t", "0", &holder]);
    let _agent = machine.agent();
    wait_until("the task's restart", || machine.task_in("named", "running")["Restarts"] == 1);
    assert_eq!(machine.page(8081)[..36], named[..36]);
    assert_eq!(machine.traces().len(), traces);

    machine.stop("named");
    machine.assert_no_trace();
    assert_eq!(image.containers(), [""; 0]);
}

#[test]
fn docker_makes_the_network() {
    containers_and_programs_share_a_network("docker");
}

#[test]
fn an_external_driver_makes_the_network() {
    containers_and_programs_share_a_network("hostler-docker");
}
