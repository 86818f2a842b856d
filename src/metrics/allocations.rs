//! The metrics of jobs, allocations and tasks.

use super::page::{Labels, Page};
use super::usage::Sample;
use crate::alloc::{Shared, TaskSnapshot};
use crate::config::Telemetry;
use crate::model::Topology;
use crate::sys::machine;
use crate::task::{AllocInfo, AllocPhase, JobPhase, JobStatus, Phase, TaskInfo};

const MIB: f64 = (1 << 20) as f64;

/// A Nomad server has these, and on one machine the agent does its work.
pub(super) fn add_job_counts(page: &mut Page<'_>, jobs: &[JobStatus], base: &Labels) {
    for phase in [JobPhase::Pending, JobPhase::Running, JobPhase::Dead] {
        let count = jobs.iter().filter(|job| job.phase == phase).count();
        let name = format!("nomad.nomad.job_status.{phase}");
        page.gauge(&name, "The jobs with this status.", base, count as f64);
    }
}

/// How many allocations and tasks are in each state.
pub(super) fn add_counts<'a>(
    page: &mut Page<'_>,
    allocs: impl Iterator<Item = &'a AllocInfo> + Clone,
    node: &Labels,
) {
    let count = |phases: &[_]| allocs.clone().filter(|it| phases.contains(&it.phase)).count();
    for (state, count) in [
        ("pending", count(&[AllocPhase::Pending])),
        ("running", count(&[AllocPhase::Running])),
        ("terminal", count(&[AllocPhase::Complete, AllocPhase::Failed])),
        // An allocation is placed only once the one that it replaces has ended, on this machine.
        ("blocked", 0),
        ("migrating", 0),
    ] {
        let name = format!("nomad.client.allocations.{state}");
        page.gauge(&name, "The allocations in this state.", node, count as f64);
    }
    let tasks = allocs.clone().flat_map(|alloc| &alloc.tasks);
    let count = |phases: &[_]| tasks.clone().filter(|it| phases.contains(&it.phase)).count();
    for (state, count) in [
        ("pending", count(&[Phase::Pending])),
        ("running", count(&[Phase::Running, Phase::Stopping])),
        ("dead", count(&[Phase::Complete, Phase::Failed, Phase::Stopped])),
    ] {
        let name = format!("nomad.client.tasks.{state}");
        page.gauge(&name, "The tasks in this state.", node, count as f64);
    }
}

/// What tasks have asked for, and what that leaves.
pub(super) fn add_capacity(
    page: &mut Page<'_>,
    shared: &Shared,
    tasks: &[TaskSnapshot],
    node: &Labels,
) {
    let (settings, topology) = (&shared.host.client, shared.host.context.topology());
    let sum = |amount: &dyn Fn(&TaskSnapshot) -> f64| {
        tasks.iter().filter(|task| task.holds_resources()).fold(0.0, |sum, it| sum + amount(it))
    };
    let mhz = sum(&|task| task.cpu_mhz(topology) as f64);
    let memory = sum(&|task| task.request().memory_mb.into());
    let most = sum(&|task| task.request().memory_max_mb.unwrap_or(task.request().memory_mb).into());
    let usable_memory = (machine::memory_bytes(settings) >> 20) as f64
        - settings.reserved_memory_mb.unwrap_or(0) as f64;
    let disk = shared.node().attributes().remove("unique.storage.bytestotal");
    let disk = disk.and_then(|bytes| bytes.parse::<u64>().ok()).unwrap_or(0) >> 20;
    let usable_disk = disk.saturating_sub(settings.reserved_disk_mb.unwrap_or(0));
    for (name, help, value) in [
        ("allocated.cpu", "MHz that tasks have asked for.", mhz),
        ("allocated.memory", "MiB of memory that tasks have asked for.", memory),
        ("allocated.max_memory", "MiB of memory that tasks may use at most.", most),
        ("allocated.disk", "MiB of disk set aside for tasks, which hostler never does.", 0.0),
        ("unallocated.cpu", "MHz that are left.", settings.usable_mhz(topology) as f64 - mhz),
        ("unallocated.memory", "MiB of memory that are left.", usable_memory - memory),
        ("unallocated.disk", "MiB of disk that tasks may use.", usable_disk as f64),
    ] {
        page.gauge(&format!("nomad.client.{name}"), help, node, value);
    }
}

pub(super) fn task_labels(base: &Labels, task: &TaskSnapshot, settings: &Telemetry) -> Labels {
    let spec = &task.alloc.spec;
    let mut labels = (base.and("job", &spec.job.name))
        .with("namespace", &spec.job.id.namespace)
        .with("task_group", &spec.group.name)
        .with("alloc_id", &task.alloc.id)
        .with("task", &task.spec().name);
    // The id of a dispatched or periodic job begins with its parent's.
    for (mark, label) in [("/dispatch-", "dispatch_id"), ("/periodic-", "periodic_id")] {
        if let Some(parent) = spec.parent_job_id()
            && let Some(rest) =
                spec.job.id.id.strip_prefix(parent).and_then(|it| it.strip_prefix(mark))
        {
            labels = labels.with("parent_id", parent).with(label, rest);
        }
    }
    let is_label = |key: &String| {
        settings.meta_as_labels
            && (settings.allowed_meta.is_empty() || settings.allowed_meta.contains(key))
    };
    let meta = task.meta().into_iter().filter(|(key, _)| is_label(key));
    meta.fold(labels, |labels, (key, value)| labels.with(key, value))
}

/// What has happened to a task.
pub(super) fn add_history(page: &mut Page<'_>, task: &TaskSnapshot, info: &TaskInfo, of: &Labels) {
    let starts = u32::from(info.started_at.is_some()) * (info.restarts + 1);
    let is_complete = matches!(info.phase, Phase::Complete | Phase::Stopped);
    for (name, help, count) in [
        ("running", "How often the task has started.", starts),
        ("restart", "How often the task was restarted.", info.restarts),
        ("oom_killed", "How often the task was killed at its memory limit.", task.record.oom_kills),
        ("complete", "Whether the task has ended well, or was stopped.", is_complete.into()),
        ("failed", "Whether the task has failed for good.", (info.phase == Phase::Failed).into()),
    ] {
        page.counter(&format!("nomad.client.allocs.{name}"), help, of, count.into());
    }
}

/// What a running task uses, and may use. A figure that its driver does not measure is left out.
pub(super) fn add_usage(
    page: &mut Page<'_>,
    task: &TaskSnapshot,
    sample: &Sample,
    topology: &Topology,
    of: &Labels,
) {
    let (cpu, memory, request) = (sample.usage.cpu, sample.usage.memory, task.request());
    let whole = |count: Option<u64>| count.map(|count| count as f64);
    let bytes = |mib: u32| f64::from(mib) * MIB;
    for (name, help, value) in [
        ("cpu.allocated", "MHz that the task has asked for.", Some(task.cpu_mhz(topology) as f64)),
        ("cpu.total_percent", "Percent of one core in use.", cpu.percent),
        ("cpu.system", "Percent of one core in the kernel.", cpu.system_mode),
        ("cpu.user", "Percent of one core in user space.", cpu.user_mode),
        ("cpu.total_ticks", "MHz in use.", cpu.total_ticks),
        // Nomad has these two for every task.
        (
            "cpu.throttled_periods",
            "Periods at its quota.",
            whole(cpu.throttled_periods.or(Some(0))),
        ),
        ("cpu.throttled_time", "Nanoseconds held back.", whole(cpu.throttled_time.or(Some(0)))),
        ("memory.allocated", "Bytes that the task has asked for.", Some(bytes(request.memory_mb))),
        (
            "memory.max_allocated",
            "Bytes that it may use at most.",
            request.memory_max_mb.map(bytes),
        ),
        ("memory.rss", "Resident bytes.", whole(memory.rss)),
        ("memory.cache", "Bytes of page cache.", whole(memory.cache)),
        ("memory.swap", "Bytes that are swapped out.", whole(memory.swap)),
        ("memory.usage", "Bytes that count towards its limit.", whole(memory.usage)),
        ("memory.max_usage", "The most that its usage has been.", whole(memory.max_usage)),
        ("memory.kernel_usage", "Bytes that the kernel uses for it.", whole(memory.kernel_usage)),
        (
            "memory.kernel_max_usage",
            "The most that those have been.",
            whole(memory.kernel_max_usage),
        ),
    ] {
        if let Some(value) = value {
            page.gauge(&format!("nomad.client.allocs.{name}"), help, of, value);
        }
    }
    let help = "Millions of cycles used.";
    page.counter("nomad.client.allocs.cpu.total_ticks_count", help, of, sample.cycles);
}
