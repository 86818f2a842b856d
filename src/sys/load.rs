//! What the machine is using: processors, memory and disks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::model::Topology;

/// A core's time since the boot, in the hundredths of a second of `/proc/stat`.
#[derive(Clone, Copy, Default)]
struct CoreTime {
    user: f64,
    system: f64,
    idle: f64,
    busy: f64,
    all: f64,
}

/// The use of one core between two samples, in percent.
pub(crate) struct CoreLoad {
    /// Such as `cpu0`.
    pub(crate) name: String,
    pub(crate) user: f64,
    pub(crate) system: f64,
    pub(crate) idle: f64,
    pub(crate) busy: f64,
    pub(crate) busy_mhz: f64,
    /// Millions of cycles used since the boot.
    pub(crate) cycles: f64,
}

/// Remembers the last sample, since the use of processors is a rate.
#[derive(Default)]
pub(crate) struct CpuMeter(BTreeMap<u32, CoreTime>);

impl CpuMeter {
    /// The first sample covers the time since the boot.
    pub(crate) fn sample(&mut self, topology: &Topology) -> Vec<CoreLoad> {
        let load = |(id, now): (u32, CoreTime)| {
            let before = self.0.insert(id, now).unwrap_or_default();
            let percent = |time: fn(&CoreTime) -> f64| {
                100.0 * (time(&now) - time(&before)).max(0.0) / (now.all - before.all).max(1.0)
            };
            let mhz = topology.cores.iter().find(|core| core.id == id).map_or(0, |core| core.mhz);
            CoreLoad {
                name: format!("cpu{id}"),
                user: percent(|it| it.user),
                system: percent(|it| it.system),
                idle: percent(|it| it.idle),
                busy: percent(|it| it.busy),
                busy_mhz: percent(|it| it.busy) / 100.0 * mhz as f64,
                cycles: now.busy / 100.0 * mhz as f64,
            }
        };
        read("/proc/stat").lines().filter_map(core_time).map(load).collect()
    }
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn core_time(line: &str) -> Option<(u32, CoreTime)> {
    let mut words = line.split_whitespace();
    let id = words.next()?.strip_prefix("cpu")?.parse().ok()?;
    // The two fields after these, the time of guests, are counted in the first two already.
    let times = Vec::from_iter(words.take(8).map_while(|word| word.parse::<f64>().ok()));
    let [user, _nice, system, idle, io_wait, ..] = times[..] else { return None };
    let all = times.iter().sum::<f64>();
    Some((id, CoreTime { user, system, idle, busy: all - idle - io_wait, all }))
}

/// Seconds since the boot.
pub(crate) fn uptime() -> u64 {
    u64::try_from(rustix::system::sysinfo().uptime).unwrap_or(0)
}

/// In bytes.
pub(crate) struct MemoryLoad {
    pub(crate) total: u64,
    pub(crate) available: u64,
    /// Apart from caches.
    pub(crate) used: u64,
    pub(crate) free: u64,
}

pub(crate) fn memory() -> MemoryLoad {
    let table = read("/proc/meminfo");
    let bytes = |field: &str| {
        let rest = table.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        let kib = rest.and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
        kib.unwrap_or(0) * 1024
    };
    let (total, free) = (bytes("MemTotal"), bytes("MemFree"));
    let caches = bytes("Buffers") + bytes("Cached") + bytes("SReclaimable");
    let used = total.saturating_sub(free + caches);
    MemoryLoad { total, available: bytes("MemAvailable"), used, free }
}

/// A file system's space, in bytes.
pub(crate) struct DiskLoad {
    pub(crate) size: u64,
    pub(crate) used: u64,
    /// What any user can have.
    pub(crate) available: u64,
    pub(crate) used_percent: f64,
    pub(crate) inodes_percent: f64,
}

/// The file system that holds `path`.
pub(crate) fn disk(path: &Path) -> Option<DiskLoad> {
    let space = rustix::fs::statvfs(path).ok()?;
    let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
    let used = bytes(space.f_blocks.saturating_sub(space.f_bfree));
    let available = bytes(space.f_bavail);
    let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole.max(1) as f64;
    Some(DiskLoad {
        size: bytes(space.f_blocks),
        used,
        available,
        used_percent: percent(used, used.saturating_add(available)),
        inodes_percent: percent(space.f_files.saturating_sub(space.f_ffree), space.f_files),
    })
}

/// Each file system on local storage, with its device and its first mount point. Asking a
/// network's may hang.
pub(crate) fn disks() -> Vec<(String, PathBuf, DiskLoad)> {
    let (types, mut seen, mut all) = (read("/proc/filesystems"), BTreeSet::new(), Vec::new());
    // Those that need no device are marked `nodev` before the tab.
    let is_local =
        |kind: &str| kind == "zfs" || types.lines().any(|it| it.strip_prefix('\t') == Some(kind));
    for mount in super::mount_points::mounts().unwrap_or_default() {
        let kind = mount.file_system.to_string_lossy();
        if !is_local(&kind) || kind == "fuseblk" || seen.contains(&mount.source) {
            continue;
        }
        if let Some(load) = disk(&mount.point) {
            all.push((mount.source.to_string_lossy().into_owned(), mount.point, load));
            seen.insert(mount.source);
        }
    }
    all
}
