//! Facts about this machine, from the kernel.

use std::collections::BTreeMap;
use std::fs;

use crate::model::{Core, Gather, Topology};

/// The speed of a core that does not say, as many Arm boards do not.
const GUESSED_MHZ: u64 = 1000;

/// The online cores and their NUMA nodes. It has at least one of each.
pub(crate) fn topology() -> Topology {
    let mut nodes = id_list("node/online");
    if nodes.is_empty() {
        nodes.push(0);
    }
    let row = |node| read(&format!("node/node{node}/distance"));
    let rows: String = nodes.iter().map(row).collect();
    let mut distances: Vec<u32> =
        rows.split_whitespace().filter_map(|cost| cost.parse().ok()).collect();
    // Too few distances panic a Go plugin.
    if distances.len() != nodes.len().pow(2) {
        let costs = |from| nodes.iter().map(move |to| if from == to { 10 } else { 20 });
        distances = nodes.iter().flat_map(costs).collect();
    }
    let members =
        |&node| id_list(&format!("node/node{node}/cpulist")).into_iter().map(move |id| (id, node));
    let node_of: BTreeMap<u32, u32> = nodes.iter().flat_map(members).gather();
    let mut ids = id_list("cpu/online");
    if ids.is_empty() {
        ids.extend(0..std::thread::available_parallelism().map_or(1, |count| count.get() as u32));
    }
    let listed_mhz = std::cell::LazyCell::new(cpuinfo_mhz);
    let core = |id| {
        let number = |file| read(&format!("cpu/cpu{id}/{file}")).trim().parse::<u32>().ok();
        let khz = number("cpufreq/cpuinfo_max_freq");
        Core {
            id,
            node: node_of.get(&id).copied().unwrap_or(nodes[0]),
            socket: number("topology/physical_package_id").unwrap_or(0),
            mhz: khz.map_or_else(|| *listed_mhz, |khz| u64::from(khz) / 1000),
        }
    };
    let cores = ids.into_iter().map(core).collect();
    Topology { nodes, distances, cores, total_mhz_override: None }
}

/// The machine's own node attributes, under Nomad's names.
pub(crate) fn attributes(topology: &Topology) -> BTreeMap<String, String> {
    let uname = rustix::system::uname();
    let memory = rustix::system::sysinfo();
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    [
        ("cpu.arch", arch.to_owned()),
        ("cpu.numcores", topology.cores.len().to_string()),
        ("cpu.totalcompute", topology.total_mhz().to_string()),
        ("kernel.arch", uname.machine().to_string_lossy().into_owned()),
        ("kernel.name", "linux".to_owned()),
        ("kernel.version", uname.release().to_string_lossy().into_owned()),
        ("memory.totalbytes", (memory.totalram as u128 * u128::from(memory.mem_unit)).to_string()),
        ("unique.hostname", uname.nodename().to_string_lossy().into_owned()),
    ]
    .into_iter()
    .map(|(name, value)| (name.to_owned(), value))
    .gather()
}

fn read(path: &str) -> String {
    fs::read_to_string(format!("/sys/devices/system/{path}")).unwrap_or_default()
}

/// Reads a list such as `0-3,8`.
fn id_list(path: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    read(path).trim().split(',').filter_map(range).flatten().collect()
}

fn cpuinfo_mhz() -> u64 {
    let text = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix("cpu MHz")?.split_once(':'));
    value.and_then(|(_, mhz)| mhz.trim().parse::<f64>().ok()).map_or(GUESSED_MHZ, |mhz| mhz as u64)
}
