//! The machine's own metrics, which `publish_node_metrics` turns on.

use super::page::{Labels, Page};
use crate::model::Topology;
use crate::sys::load::{self, CpuMeter};

pub(super) fn add(page: &mut Page<'_>, meter: &mut CpuMeter, topology: &Topology, labels: &Labels) {
    let uptime = load::uptime() as f64;
    page.gauge("nomad.client.uptime", "Seconds since the machine's boot.", labels, uptime);
    add_memory(page, labels);
    add_disks(page, labels);
    for core in meter.sample(topology) {
        let of = labels.and("cpu", &core.name);
        for (name, help, value) in [
            ("total", "Percent of the core in use.", core.busy),
            ("total_percent", "Percent of the core in use.", core.busy),
            ("total_ticks", "MHz of the core in use.", core.busy_mhz),
            ("user", "Percent of the core in user space.", core.user),
            ("system", "Percent of the core in the kernel.", core.system),
            ("idle", "Percent of the core that is idle.", core.idle),
        ] {
            page.gauge(&format!("nomad.client.host.cpu.{name}"), help, &of, value);
        }
        let help = "Millions of cycles used.";
        page.counter("nomad.client.host.cpu.total_ticks_count", help, &of, core.cycles);
    }
}

fn add_memory(page: &mut Page<'_>, labels: &Labels) {
    let memory = load::memory();
    for (name, help, bytes) in [
        ("total", "Bytes of memory.", memory.total),
        ("available", "Bytes of memory that programs can have.", memory.available),
        ("used", "Bytes of memory in use, apart from caches.", memory.used),
        ("free", "Bytes of memory that nothing uses.", memory.free),
    ] {
        page.gauge(&format!("nomad.client.host.memory.{name}"), help, labels, bytes as f64);
    }
}

fn add_disks(page: &mut Page<'_>, labels: &Labels) {
    for (device, _, disk) in load::disks() {
        let of = labels.and("disk", &device);
        for (name, help, value) in [
            ("size", "Bytes of the file system.", disk.size as f64),
            ("used", "Bytes in use.", disk.used as f64),
            ("available", "Bytes that any user can have.", disk.available as f64),
            ("used_percent", "Percent of the space in use.", disk.used_percent),
            ("inodes_percent", "Percent of the inodes in use.", disk.inodes_percent),
        ] {
            page.gauge(&format!("nomad.client.host.disk.{name}"), help, &of, value);
        }
    }
}
