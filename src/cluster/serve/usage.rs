//! What an allocation's tasks and devices are using.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::acl::Caller;
use crate::cluster::member::Member;
use crate::model::{CpuUsage, DeviceGroupStats, MemoryUsage, ResourceUsage};
use crate::rpc::{CallError, GoTime};
use crate::task::Phase;
use crate::view::time::nanoseconds;

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct StatsRequest {
    /// Empty for all.
    task: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct StatsReply {
    stats: AllocUsage,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct AllocUsage {
    resource_usage: Usage,
    tasks: BTreeMap<String, TaskUsage>,
    timestamp: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct TaskUsage {
    resource_usage: Usage,
    pids: BTreeMap<String, Usage>,
    timestamp: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Usage {
    memory_stats: Value,
    cpu_stats: Value,
    device_stats: Vec<GroupStats>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct GroupStats {
    vendor: String,
    r#type: String,
    name: String,
    instance_stats: BTreeMap<String, InstanceStats>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
struct InstanceStats {
    summary: Value,
    stats: Value,
    timestamp: GoTime,
}

/// The latest statistics of the devices that pass `is_wanted`, which is given a group and an id.
pub(super) fn of_devices(
    member: &Member,
    is_wanted: &dyn Fn(&str, &String) -> bool,
) -> Vec<GroupStats> {
    let convert = |group: DeviceGroupStats| {
        let id = group.id();
        let wanted = group.devices.into_iter().filter(|(device, _)| is_wanted(&id, device));
        let instances = wanted.map(|(device, stats)| {
            let (mut json, timestamp) = (json!(stats), stats.time.into());
            let (summary, stats) = (json["Summary"].take(), json["Stats"].take());
            (device, InstanceStats { summary, stats, timestamp })
        });
        let instance_stats = instances.collect();
        GroupStats { vendor: group.vendor, r#type: group.kind, name: group.name, instance_stats }
    };
    let groups = member.shared().host.registry.stats(&[], Duration::ZERO);
    groups.into_iter().map(convert).filter(|group| !group.instance_stats.is_empty()).collect()
}

/// A task that does not run is left out, and so is one whose driver cannot say.
pub(super) fn of_alloc(
    caller: &Caller<'_>,
    request: StatsRequest,
) -> Result<StatsReply, CallError> {
    let alloc = caller.alloc(&["read-job"])?;
    let (mut tasks, mut totals, mut all_devices) = (BTreeMap::new(), Vec::new(), Vec::new());
    for task in alloc.tasks() {
        let info = task.info();
        let is_asked = request.task.is_empty() || request.task == info.name;
        if !is_asked || !matches!(info.phase, Phase::Running | Phase::Stopping) {
            continue;
        }
        let Ok(stats) = task.stats() else { continue };
        let holds =
            |group: &str, id: &String| info.devices.get(group).is_some_and(|ids| ids.contains(id));
        let devices = match info.devices.is_empty() {
            true => Vec::new(),
            false => of_devices(caller.node_of(&alloc), &holds),
        };
        all_devices.extend(devices.iter().cloned());
        totals.push(stats.total);
        let pids = stats.by_pid.into_iter().map(|(pid, it)| (pid, sum(&[it], Vec::new())));
        let (resource_usage, timestamp) = (sum(&[stats.total], devices), nanoseconds(stats.time));
        tasks.insert(info.name, TaskUsage { resource_usage, pids: pids.collect(), timestamp });
    }
    let timestamp = nanoseconds(SystemTime::now());
    let stats = AllocUsage { resource_usage: sum(&totals, all_devices), tasks, timestamp };
    Ok(StatsReply { stats })
}

/// A figure: its field, its name in the list `Measured`, and its place in a sample.
type Figure<Sample, T> = (&'static str, &'static str, fn(&Sample) -> Option<T>);

const MEMORY: [Figure<MemoryUsage, u64>; 7] = [
    ("RSS", "RSS", |it| it.rss),
    ("Cache", "Cache", |it| it.cache),
    ("Swap", "Swap", |it| it.swap),
    ("Usage", "Usage", |it| it.usage),
    ("MaxUsage", "Max Usage", |it| it.max_usage),
    ("KernelUsage", "Kernel Usage", |it| it.kernel_usage),
    ("KernelMaxUsage", "Kernel Max Usage", |it| it.kernel_max_usage),
];
const CPU_RATES: [Figure<CpuUsage, f64>; 4] = [
    ("SystemMode", "System Mode", |it| it.system_mode),
    ("UserMode", "User Mode", |it| it.user_mode),
    ("Percent", "Percent", |it| it.percent),
    // Nomad never lists this one.
    ("TotalTicks", "", |it| it.total_ticks),
];
const CPU_COUNTS: [Figure<CpuUsage, u64>; 2] = [
    ("ThrottledPeriods", "Throttled Periods", |it| it.throttled_periods),
    ("ThrottledTime", "Throttled Time", |it| it.throttled_time),
];

/// Adds up each figure that any of the samples has.
fn sum(samples: &[ResourceUsage], device_stats: Vec<GroupStats>) -> Usage {
    let memory = MEMORY.map(|(field, name, of)| {
        let total = samples.iter().filter_map(|it| of(&it.memory)).reduce(u64::saturating_add);
        (field, name, json!(total))
    });
    let rates = CPU_RATES.map(|(field, name, of)| {
        (field, name, json!(samples.iter().filter_map(|it| of(&it.cpu)).reduce(|a, b| a + b)))
    });
    let counts = CPU_COUNTS.map(|(field, name, of)| {
        let total = samples.iter().filter_map(|it| of(&it.cpu)).reduce(u64::saturating_add);
        (field, name, json!(total))
    });
    let cpu_stats = measured(&[&rates[..], &counts].concat());
    Usage { memory_stats: measured(&memory), cpu_stats, device_stats }
}

fn measured(figures: &[(&str, &str, Value)]) -> Value {
    let known = || figures.iter().filter(|(_, _, value)| !value.is_null());
    let mut fields = Map::from_iter(known().map(|(field, _, it)| (field.to_string(), it.clone())));
    let names = known().map(|(_, name, _)| *name).filter(|name| !name.is_empty());
    fields.insert("Measured".into(), names.collect());
    fields.into()
}
