//! The same plugins and the same config file, under real Nomad and under hostler.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::rig::{EXAMPLE, Rig, with_schema};
use crate::support::report::{self, Driver, Group};
use crate::support::{Nomad, NomadVersion, Podman, Spec, peers};

const DRIVERS: [&str; 4] = ["podman", "box", "sick", "absent"];

#[test]
fn the_unmodified_podman_driver_is_configured_and_fingerprinted() {
    let (rig, podman) = (Rig::new(), Podman::start());
    rig.link("nomad-driver-podman", peers::podman_driver());
    rig.configure(&podman.plugin_block());
    let node = rig.run("fingerprint --json").exits(0).json();
    assert_eq!(node["Drivers"]["podman"]["Healthy"], true, "{node:#}");
    assert_eq!(node["Attributes"]["driver.podman"], "1");
    let version = podman.cli(["version", "--format={{.Client.Version}}"]);
    let mut attributes = node["Attributes"].as_object().unwrap().iter();
    assert!(
        attributes
            .any(|(name, value)| name.starts_with("driver.podman.") && value == version.trim()),
        "{node:#}"
    );
    rig.run("plugins podman").exits(0).has_row("socket_path string").has_row("gc.container bool");

    rig.configure(&podman.plugin_block().replace("socket_path", "soket_path"));
    rig.run("validate").exits(2).says(&["agent.hcl:3:", "did you mean \"socket_path\"?"]);
}

/// The external plugins' share of a node, less times. Nomad keeps devices in the order they came.
fn comparable(node: &Value) -> Value {
    // Go writes an empty map as null.
    let map = |value: &Value| if value.is_null() { json!({}) } else { value.clone() };
    let drivers = DRIVERS.map(|name| {
        let mut driver = map(&node["Drivers"][name]);
        driver["UpdateTime"].take();
        driver["Attributes"] = map(&driver["Attributes"]);
        driver
    });
    let mut attributes = node["Attributes"].as_object().unwrap().clone();
    attributes
        .retain(|key, _| DRIVERS.iter().any(|name| key.starts_with(&format!("driver.{name}"))));
    let mut groups = node["NodeResources"]["Devices"].as_array().cloned().unwrap_or_default();
    groups.sort_by_key(|group| group["Name"].to_string());
    for group in &mut groups {
        group["Attributes"] = map(&group["Attributes"]);
        group["Instances"].as_array_mut().unwrap().sort_by_key(|device| device["ID"].to_string());
    }
    json!({"Drivers": drivers, "Attributes": attributes, "Devices": groups})
}

fn nomad_reports_the_same(version: NomadVersion) {
    let (rig, podman) = (Rig::new(), Podman::start());
    rig.link("nomad-driver-podman", peers::podman_driver());
    rig.link("example-fs-device", EXAMPLE);
    rig.write("files/good", "12345");
    fs::set_permissions(rig.write("files/bad", ""), Permissions::from_mode(0o777)).unwrap();
    let typed = (Group::new("acme/gpu/a1").unhealthy("1", "too hot").on_bus("0", "00:01"))
        .attr_in("memory", 16, "GiB")
        .attr_in("clock", 1.5, "GHz")
        .attr("cores", -3)
        .attr("ecc", false)
        .attr("firmware", "1.0 β");
    let groups = report::devices([typed, Group::new("acme/fpga/z").healthy("x")]);
    let healthy = (Driver::healthy("fine").attr("driver.box", true))
        .attr_in("driver.box.memory", 16, "GiB")
        .attr("driver.box.big", 1_500_000.5)
        .attr("driver.box.small", 0.25)
        .attr("driver.box.fast", true)
        .attr("driver.box.version", "1.2");
    rig.install(with_schema(Spec::device("gpu").stdio(), true).fingerprint(groups));
    let drivers = [
        Spec::driver("box").fingerprint(healthy),
        Spec::driver("sick").fingerprint(Driver::unhealthy("no engine").attr("driver.sick", true)),
        Spec::driver("absent").fingerprint(Driver::undetected("not installed")),
    ];
    let blocks: String = drivers.map(|spec| rig.install(spec).block()).concat();
    let config = rig.configure(&format!(
        "{blocks}{}plugin \"gpu\" {{ config {{ count = 2 }} }}\n\
         plugin \"example-fs-device\" {{ config {{ dir = {:?} }} }}",
        podman.plugin_block(),
        rig.path("files"),
    ));

    let ours = comparable(&rig.run("fingerprint --json").exits(0).json());
    assert_eq!(ours["Devices"].as_array().unwrap().len(), 3);
    assert_eq!(ours["Drivers"][0]["Healthy"], true);
    let nomad = Nomad::dev(version, config);
    let theirs = nomad.wait_for_node("every plugin", |node| {
        let groups = node["NodeResources"]["Devices"].as_array().map_or(0, Vec::len);
        groups == 3 && DRIVERS.iter().all(|name| node["Drivers"][name].is_object())
    });
    assert_eq!(ours, comparable(&theirs));

    let file_stats = |stats: &Value| {
        let group =
            stats["DeviceStats"].as_array()?.iter().find(|group| group["Name"] == "mock")?;
        let device = &group["InstanceStats"]["good"];
        Some([device["Summary"].clone(), device["Stats"]["Attributes"].clone()])
    };
    let theirs = nomad.wait_for("statistics", || file_stats(&nomad.try_get("/v1/client/stats")?));
    assert_eq!(file_stats(&rig.run("stats --json").exits(0).json()), Some(theirs));
}

#[test]
fn old_nomad_reports_the_same_drivers_and_devices() {
    nomad_reports_the_same(NomadVersion::Old);
}

#[test]
fn new_nomad_reports_the_same_drivers_and_devices() {
    nomad_reports_the_same(NomadVersion::New);
}
