//! `nomad node status -stats`.

use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::{Value, json};

use super::acl::Caller;
use super::usage::{self, GroupStats};
use crate::rpc::{CallError, Ignored};
use crate::sys::load::{self, CpuMeter, DiskLoad, MemoryLoad};
use crate::view::time::nanoseconds;

/// Nothing is measured until a user asks, so the use of processors is that of this short time.
const SAMPLE_TIME: Duration = Duration::from_millis(250);

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Reply {
    host_stats: HostStats,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct HostStats {
    memory: Value,
    #[serde(rename = "CPU")]
    cpu: Value,
    #[serde(rename = "CPUTicksConsumed")]
    busy_mhz: f64,
    disk_stats: Value,
    alloc_dir_stats: Value,
    device_stats: Vec<GroupStats>,
    uptime: u64,
    timestamp: u64,
}

pub(super) fn of_node(caller: &Caller<'_>, _: Ignored) -> Result<Reply, CallError> {
    let member = caller.node("read")?;
    let host = &member.shared().host;
    let (mut meter, topology) = (CpuMeter::default(), host.context.topology());
    meter.sample(topology);
    caller.cancel.wait(SAMPLE_TIME);
    let cores = meter.sample(topology);
    let cpu = cores.iter().map(|core| {
        json!({
            "CPU": core.name, "User": core.user, "System": core.system, "Idle": core.idle,
            "TotalPercent": core.busy, "TotalTicks": core.busy_mhz,
        })
    });
    let MemoryLoad { total, available, used, free } = load::memory();
    let disks = load::disks().into_iter().map(|(device, at, load)| disk_json(&device, &at, &load));
    // The directory is made for the first allocation.
    let alloc_dir = host.alloc_dir.clone().unwrap_or_else(std::env::temp_dir);
    let of_allocs = alloc_dir.ancestors().find_map(load::disk);
    let host_stats = HostStats {
        memory: json!({ "Total": total, "Available": available, "Used": used, "Free": free }),
        cpu: cpu.collect(),
        busy_mhz: cores.iter().map(|core| core.busy_mhz).sum(),
        disk_stats: disks.collect(),
        alloc_dir_stats: of_allocs.map_or(json!({}), |load| disk_json("", "".as_ref(), &load)),
        device_stats: usage::of_devices(member, &|_, _| true),
        uptime: load::uptime(),
        timestamp: nanoseconds(SystemTime::now()),
    };
    Ok(Reply { host_stats })
}

fn disk_json(device: &str, mount_point: &Path, load: &DiskLoad) -> Value {
    json!({
        "Device": device, "Mountpoint": mount_point.to_string_lossy(),
        "Size": load.size, "Used": load.used, "Available": load.available,
        "UsedPercent": load.used_percent, "InodesUsedPercent": load.inodes_percent,
    })
}
