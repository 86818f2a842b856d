//! The machine's own metrics, which `publish_node_metrics` turns on.

use std::collections::BTreeMap;
use std::fs;

use super::page::{Labels, Page};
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

/// Remembers the last sample, since the use of processors is a rate.
#[derive(Default)]
pub(super) struct Meter(BTreeMap<u32, CoreTime>);

impl Meter {
    /// The first sample covers the time since the boot.
    pub(super) fn add(&mut self, page: &mut Page<'_>, topology: &Topology, labels: &Labels) {
        let uptime = rustix::system::sysinfo().uptime as f64;
        page.gauge("nomad.client.uptime", "Seconds since the machine's boot.", labels, uptime);
        add_memory(page, labels);
        add_disks(page, labels);
        for (id, now) in read("/proc/stat").lines().filter_map(core_time) {
            let before = self.0.insert(id, now).unwrap_or_default();
            let percent = |time: fn(&CoreTime) -> f64| {
                100.0 * (time(&now) - time(&before)).max(0.0) / (now.all - before.all).max(1.0)
            };
            let mhz = topology.cores.iter().find(|core| core.id == id).map_or(0, |core| core.mhz);
            let (of, busy) = (labels.and("cpu", &format!("cpu{id}")), percent(|it| it.busy));
            for (name, help, value) in [
                ("total", "Percent of the core in use.", busy),
                ("total_percent", "Percent of the core in use.", busy),
                ("total_ticks", "MHz of the core in use.", busy / 100.0 * mhz as f64),
                ("user", "Percent of the core in user space.", percent(|it| it.user)),
                ("system", "Percent of the core in the kernel.", percent(|it| it.system)),
                ("idle", "Percent of the core that is idle.", percent(|it| it.idle)),
            ] {
                page.gauge(&format!("nomad.client.host.cpu.{name}"), help, &of, value);
            }
            let (help, cycles) = ("Millions of cycles used.", now.busy / 100.0 * mhz as f64);
            page.counter("nomad.client.host.cpu.total_ticks_count", help, &of, cycles);
        }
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

fn add_memory(page: &mut Page<'_>, labels: &Labels) {
    let table = read("/proc/meminfo");
    let bytes = |field: &str| {
        let rest = table.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        let kib = rest.and_then(|rest| rest.split_whitespace().next()?.parse::<f64>().ok());
        kib.unwrap_or(0.0) * 1024.0
    };
    let (total, free) = (bytes("MemTotal"), bytes("MemFree"));
    let caches = bytes("Buffers") + bytes("Cached") + bytes("SReclaimable");
    for (name, help, value) in [
        ("total", "Bytes of memory.", total),
        ("available", "Bytes of memory that programs can have.", bytes("MemAvailable")),
        ("used", "Bytes of memory in use, apart from caches.", total - free - caches),
        ("free", "Bytes of memory that nothing uses.", free),
    ] {
        page.gauge(&format!("nomad.client.host.memory.{name}"), help, labels, value);
    }
}

/// Only file systems on local storage, since asking a network's may hang.
fn add_disks(page: &mut Page<'_>, labels: &Labels) {
    let (types, mut seen) = (read("/proc/filesystems"), std::collections::BTreeSet::new());
    // Those that need no device are marked `nodev` before the tab.
    let is_local =
        |kind: &str| kind == "zfs" || types.lines().any(|it| it.strip_prefix('\t') == Some(kind));
    for mount in crate::sys::files::mounts().unwrap_or_default() {
        let kind = mount.file_system.to_string_lossy();
        if !is_local(&kind) || kind == "fuseblk" || seen.contains(&mount.source) {
            continue;
        }
        let Ok(space) = rustix::fs::statvfs(&mount.point) else { continue };
        let of = labels.and("disk", &mount.source.to_string_lossy());
        seen.insert(mount.source);
        let bytes = |blocks: u64| blocks as f64 * space.f_frsize as f64;
        let (used, available) =
            (bytes(space.f_blocks) - bytes(space.f_bfree), bytes(space.f_bavail));
        let inodes = space.f_files.saturating_sub(space.f_ffree) as f64;
        let percent = |part: f64, whole: f64| 100.0 * part / whole.max(1.0);
        for (name, help, value) in [
            ("size", "Bytes of the file system.", bytes(space.f_blocks)),
            ("used", "Bytes in use.", used),
            ("available", "Bytes that any user can have.", available),
            ("used_percent", "Percent of the space in use.", percent(used, used + available)),
            (
                "inodes_percent",
                "Percent of the inodes in use.",
                percent(inodes, space.f_files as f64),
            ),
        ] {
            page.gauge(&format!("nomad.client.host.disk.{name}"), help, &of, value);
        }
    }
}
