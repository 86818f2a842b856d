//! The plugins of a workload, their config, and what a node must say of them.

use std::fmt;

use serde_json::{Value, json};

use crate::support::{Fault, Fixture, Sandbox, Spec};

/// What each plugin is.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Its floods have 20 attributes.
    Driver,
    /// One group with this many devices, and no stats.
    Devices(u32),
    /// Eight devices, with stats every second.
    WithStats,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Workload(pub usize, pub Kind);

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            Kind::Driver => write!(f, "{} × driver", self.0),
            Kind::Devices(devices) => write!(f, "{} × {devices} devices", self.0),
            Kind::WithStats => write!(f, "{} × 8 devices, with stats", self.0),
        }
    }
}

/// One host's copy of a workload. Its `agent.hcl` is for hostler and Nomad alike.
pub struct Plugins {
    pub workload: Workload,
    pub fixtures: Vec<Fixture>,
    pub sandbox: Sandbox,
}

impl Plugins {
    pub fn install(workload: Workload) -> Self {
        let sandbox = Sandbox::new();
        let names: Vec<_> = (0..workload.0).map(|number| format!("p{number}")).collect();
        let spec = |name: &str| match workload.1 {
            Kind::Driver => Spec::driver(name),
            Kind::Devices(n) => Spec::device(name).flood_devices(n).fault(Fault::Hang("Stats")),
            Kind::WithStats => Spec::device(name).flood_devices(8),
        };
        let fixtures: Vec<_> = names.iter().map(|name| sandbox.install(spec(name))).collect();
        // No driver but these runs. With no plugins, it is `raw_exec`.
        let allowed = if names.is_empty() { "raw_exec".to_owned() } else { names.join(",") };
        let blocks: String = fixtures.iter().map(Fixture::block).collect();
        sandbox.config(&format!(
            "{blocks}plugin \"raw_exec\" {{ config {{ enabled = true }} }}\n\
             client {{ options {{ \"driver.allowlist\" = {allowed:?} }} }}"
        ));
        Self { workload, fixtures, sandbox }
    }

    /// The processes that the host is reading.
    pub fn pids(&self) -> Vec<u32> {
        self.fixtures.iter().map(Fixture::serving_pid).collect()
    }

    /// Whether `node`, in the JSON of Nomad's API, equals each plugin's report number `seq`.
    /// Number 0 is the one that a plugin starts with.
    pub fn are_in(&self, node: &Value, seq: u64) -> bool {
        let is_in = |name: &str| match self.workload.1 {
            Kind::Driver => has_driver(node, name, seq),
            Kind::Devices(devices) => has_group(node, name, devices, seq),
            Kind::WithStats => has_group(node, name, 8, seq),
        };
        self.fixtures.iter().map(Fixture::file_name).all(is_in)
    }
}

fn has_driver(node: &Value, name: &str, seq: u64) -> bool {
    let mut attributes = json!({format!("driver.{name}"): "true"});
    if seq > 0 {
        attributes[format!("driver.{name}.seq")] = json!(seq.to_string());
        (0..18).for_each(|n| attributes[format!("driver.{name}.attr{n}")] = json!(n.to_string()));
    }
    let driver = &node["Drivers"][name];
    driver["Healthy"] == true && driver["Attributes"] == attributes
}

fn has_group(node: &Value, name: &str, devices: u32, seq: u64) -> bool {
    let mut groups = node["NodeResources"]["Devices"].as_array().into_iter().flatten();
    let Some(group) = groups.find(|group| group["Name"] == name) else { return false };
    let instances = group["Instances"].as_array().into_iter().flatten();
    let mut found: Vec<_> = instances.map(|it| (it["ID"].to_string(), &it["Healthy"])).collect();
    let healthy = json!(true);
    let mut sent: Vec<_> = (0..devices).map(|n| (format!("\"dev{n}\""), &healthy)).collect();
    for list in [&mut found, &mut sent] {
        list.sort_by(|a, b| a.0.cmp(&b.0));
    }
    found == sent && group["Attributes"]["seq"]["Int"].as_u64().unwrap_or(0) == seq
}
