//! The CPU time and memory of processes, from `/proc`.

use std::fs;
use std::time::Duration;

/// `/proc` counts time in these, whatever the kernel's own tick is.
const TICK: Duration = Duration::from_millis(10);

pub struct Usage {
    /// User and system time, with that of the children that have been waited for.
    pub cpu: Duration,
    /// In bytes.
    pub rss: u64,
    /// In bytes. For several processes, the sum of each one's peak.
    pub peak_rss: u64,
}

impl Usage {
    /// Of this process.
    pub fn own() -> Option<Self> {
        Self::of(std::process::id(), |_| true)
    }

    /// Of a plugin and all that it has started, which is its session. It may be a wrapper script.
    pub fn of_session(leader: u32) -> Option<Self> {
        let names = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.file_name());
        let pids = names.filter_map(|name| name.to_str()?.parse().ok());
        let others = pids.filter(|&pid| pid != leader);
        let others = others.filter_map(|pid| Self::of(pid, |session| session == u64::from(leader)));
        Some(others.fold(Self::of(leader, |_| true)?, |sum, one| Self {
            cpu: sum.cpu + one.cpu,
            rss: sum.rss + one.rss,
            peak_rss: sum.peak_rss + one.peak_rss,
        }))
    }

    /// `None` if the process has exited, or its session is not wanted.
    fn of(pid: u32, wanted: impl Fn(u64) -> bool) -> Option<Self> {
        // A process's name need not be UTF-8, and may hold spaces and brackets.
        let read = |file| {
            let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let stat = read("stat")?;
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        // Numbered as in proc(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        field(6).filter(|&session| wanted(session))?;
        let ticks = (14..=17).map(field).sum::<Option<u64>>()?;
        let status = read("status")?;
        let bytes = |key| {
            let value = status.lines().find_map(|line| line.strip_prefix(key))?;
            Some(value.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
        };
        Some(Self {
            cpu: TICK.mul_f64(ticks as f64),
            rss: bytes("VmRSS:")?,
            peak_rss: bytes("VmHWM:")?,
        })
    }
}
