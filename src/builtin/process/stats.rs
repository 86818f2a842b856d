//! Measures a supervised task: by its cgroup if it has one, and else by its processes.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::keeper::RunState;
use crate::model::{CpuUsage, MemoryUsage, ResourceUsage, TaskStats};
use crate::sys::isolation::cgroup::{Cgroup, CpuTime};
use crate::sys::isolation::tree::{self, ProcessUsage};

/// Remembers the last sample, since the use of processors is a rate.
pub(super) struct Meter {
    core_mhz: f64,
    taken: Option<Instant>,
    total: CpuTime,
    by_pid: BTreeMap<u32, CpuTime>,
}

impl Meter {
    pub(super) fn new(core_mhz: f64) -> Self {
        Self { core_mhz, taken: None, total: CpuTime::default(), by_pid: BTreeMap::new() }
    }

    /// The first sample covers the time since the task started.
    pub(super) fn sample(&mut self, run: &RunState, cgroup: Option<&Cgroup>) -> TaskStats {
        let since_start = || run.started_at.elapsed().unwrap_or_default();
        let period =
            self.taken.replace(Instant::now()).map_or_else(since_start, |last| last.elapsed());
        // The kernel counts in hundredths of a second.
        let seconds = period.as_secs_f64().max(0.01);
        let pids = if run.ended.is_none() { tree::descendants(run.keeper.pid) } else { Vec::new() };
        let (mut by_pid, mut times) = (BTreeMap::new(), BTreeMap::new());
        let (mut sum, mut rss) = (CpuTime::default(), 0);
        for (pid, usage) in pids.into_iter().filter_map(|pid| Some((pid, ProcessUsage::of(pid)?))) {
            let now = CpuTime { user: usage.user, system: usage.system, ..CpuTime::default() };
            let cpu = self.rate(self.by_pid.get(&pid).copied().unwrap_or_default(), now, seconds);
            by_pid
                .insert(pid.to_string(), ResourceUsage { cpu, memory: resident(usage.rss_bytes) });
            times.insert(pid, now);
            sum.user += usage.user;
            sum.system += usage.system;
            rss += usage.rss_bytes;
        }
        let (now, memory) = cgroup.map_or((sum, resident(rss)), |it| (it.cpu(), it.memory()));
        let total = ResourceUsage { cpu: self.rate(self.total, now, seconds), memory };
        self.total = now;
        self.by_pid = times;
        TaskStats { by_pid, ..TaskStats::new(total) }
    }

    fn rate(&self, before: CpuTime, now: CpuTime, seconds: f64) -> CpuUsage {
        let percent = |before: f64, now: f64| (now - before).max(0.0) / seconds * 100.0;
        let (user, system) = (percent(before.user, now.user), percent(before.system, now.system));
        CpuUsage {
            percent: Some(user + system),
            system_mode: Some(system),
            user_mode: Some(user),
            total_ticks: Some((user + system) / 100.0 * self.core_mhz),
            throttled_periods: now.throttled_periods,
            throttled_time: now.throttled_nanos,
        }
    }
}

fn resident(bytes: u64) -> MemoryUsage {
    MemoryUsage { rss: Some(bytes), ..MemoryUsage::default() }
}
