//! One task's control group, on cgroup v1 or v2.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::Access;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::{Doing, tree};
use crate::model::{MemoryUsage, Resources};

const ROOT: &str = "/sys/fs/cgroup";
const REMOVAL_TIME: Duration = Duration::from_secs(5);

/// The directories of a task's cgroup. Stored handles hold it as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cgroup {
    V1 {
        memory: PathBuf,
        cpu: PathBuf,
        cpuacct: PathBuf,
        /// The host's, which other tasks may share.
        cpuset: Option<PathBuf>,
    },
    V2 {
        dir: PathBuf,
        /// False where the host made it, and removes it.
        ours: bool,
    },
}

/// Processor time since a cgroup was made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CpuTime {
    pub(crate) user: f64,
    pub(crate) system: f64,
    pub(crate) throttled_periods: Option<u64>,
    pub(crate) throttled_nanos: Option<u64>,
}

impl Cgroup {
    /// Where the cgroup `name` would be, or why this process cannot make one that sets limits.
    /// `given` is the path of one that the host has made, or empty.
    pub(crate) fn plan(name: &str, given: &str) -> io::Result<Self> {
        Self::plan_in(Path::new(ROOT), name, given)
    }

    fn plan_in(root: &Path, name: &str, given: &str) -> io::Result<Self> {
        let given = Some(PathBuf::from(given)).filter(|path| !path.as_os_str().is_empty());
        let writable = |dir: &Path| {
            rustix::fs::access(dir, Access::WRITE_OK).doing(format_args!("make cgroups in {dir:?}"))
        };
        let missing = |controller| {
            io::Error::other(format!(
                "{root:?} has no {controller} controller: enable it, or mount it there"
            ))
        };
        if let Ok(controllers) = fs::read_to_string(root.join("cgroup.controllers")) {
            let lacks = |wanted: &&str| !controllers.split_whitespace().any(|has| has == *wanted);
            if let Some(controller) = ["cpu", "memory"].into_iter().find(lacks) {
                return Err(missing(controller));
            }
            writable(root)?;
            let own = || root.join("hostler.slice").join(format!("{name}.scope"));
            return Ok(Self::V2 { ours: given.is_none(), dir: given.unwrap_or_else(own) });
        }
        let dir = |controller| {
            // `cpu` and `cpuacct` are often links to one hierarchy.
            let top = fs::canonicalize(root.join(controller)).ok();
            let top = top.filter(|top| top.join("cgroup.procs").exists());
            let top = top.ok_or_else(|| missing(controller))?;
            writable(&top).map(|()| top.join("hostler").join(name))
        };
        Ok(Self::V1 {
            memory: dir("memory")?,
            cpu: dir("cpu")?,
            cpuacct: dir("cpuacct")?,
            cpuset: given,
        })
    }

    fn dirs(&self) -> Vec<&Path> {
        match self {
            Self::V1 { memory, cpu, cpuacct, .. } => vec![memory, cpu, cpuacct],
            Self::V2 { dir, .. } => vec![dir],
        }
    }

    pub(crate) fn create(&self) -> io::Result<()> {
        for dir in self.dirs() {
            fs::create_dir_all(dir).doing(format_args!("make the cgroup {dir:?}"))?;
        }
        if let Self::V2 { dir, .. } = self
            && !(dir.join("memory.max").exists() && dir.join("cpu.weight").exists())
        {
            // A controller must be handed down by every level above.
            let is_cgroup = |above: &&Path| above.join("cgroup.subtree_control").exists();
            let above: Vec<_> = dir.ancestors().skip(1).take_while(is_cgroup).collect();
            for level in above.into_iter().rev() {
                write(level, "cgroup.subtree_control", "+cpu +memory")?;
            }
        }
        Ok(())
    }

    /// Sets the limits. Swap is off, so that the memory limit is one.
    pub(crate) fn limit(&self, resources: &Resources) -> io::Result<()> {
        let bytes = |mb: i64| Some(mb.saturating_mul(1 << 20)).filter(|&bytes| bytes > 0);
        let hard = bytes(resources.memory_mb.max(resources.memory_max_mb));
        let soft = bytes(resources.memory_mb).filter(|&soft| Some(soft) < hard);
        let shares = if resources.cpu_mhz > 0 { resources.cpu_mhz.clamp(2, 262_144) } else { 1024 };
        let quota = Some(resources.linux.cpu_quota).filter(|&quota| quota > 0);
        let period =
            Some(resources.linux.cpu_period).filter(|&period| period > 0).unwrap_or(100_000);
        match self {
            Self::V1 { memory, cpu, .. } => {
                write(memory, "memory.limit_in_bytes", hard.unwrap_or(-1))?;
                write(memory, "memory.soft_limit_in_bytes", soft.unwrap_or(-1))?;
                write(memory, "memory.swappiness", 0)?;
                write(cpu, "cpu.shares", shares)?;
                if quota.is_some() || cpu.join("cpu.cfs_quota_us").exists() {
                    write(cpu, "cpu.cfs_period_us", period)?;
                    write(cpu, "cpu.cfs_quota_us", quota.unwrap_or(-1))?;
                }
            }
            Self::V2 { dir, .. } => {
                let or_max = |limit: Option<i64>| limit.map_or("max".into(), |it| it.to_string());
                write(dir, "memory.max", or_max(hard))?;
                write(dir, "memory.low", soft.unwrap_or(0))?;
                if dir.join("memory.swap.max").exists() {
                    write(dir, "memory.swap.max", 0)?;
                }
                // Shares of 2 to 262144 become weights of 1 to 10000, as in Nomad.
                write(dir, "cpu.weight", 1 + (shares - 2) * 9999 / 262_142)?;
                if quota.is_some() || dir.join("cpu.max").exists() {
                    write(dir, "cpu.max", format!("{} {period}", or_max(quota)))?;
                }
            }
        }
        Ok(())
    }

    /// Moves this process into it.
    pub(crate) fn join(&self) -> io::Result<()> {
        let Self::V1 { cpuset, .. } = self else { return write(self.dirs()[0], "cgroup.procs", 0) };
        // Moving the one thread through `tasks` spares a lock that takes tens of milliseconds.
        self.dirs().into_iter().chain(cpuset.as_deref()).try_for_each(|dir| write(dir, "tasks", 0))
    }

    /// How many processes the kernel has killed in it for want of memory.
    pub(crate) fn oom_kills(&self) -> u64 {
        let text = match self {
            Self::V1 { memory, .. } => read(memory, "memory.oom_control"),
            Self::V2 { dir, .. } => read(dir, "memory.events"),
        };
        field(&text, "oom_kill").unwrap_or(0)
    }

    pub(crate) fn memory(&self) -> MemoryUsage {
        let dir = self.dirs()[0];
        let stat = read(dir, "memory.stat");
        let number = |file| read(dir, file).trim().parse().ok();
        match self {
            Self::V1 { .. } => MemoryUsage {
                rss: field(&stat, "rss"),
                cache: field(&stat, "cache"),
                swap: field(&stat, "swap"),
                usage: number("memory.usage_in_bytes"),
                max_usage: number("memory.max_usage_in_bytes"),
                kernel_usage: number("memory.kmem.usage_in_bytes"),
                kernel_max_usage: number("memory.kmem.max_usage_in_bytes"),
            },
            Self::V2 { .. } => MemoryUsage {
                rss: field(&stat, "anon"),
                cache: field(&stat, "file"),
                swap: number("memory.swap.current"),
                usage: number("memory.current"),
                max_usage: number("memory.peak"),
                kernel_usage: field(&stat, "kernel"),
                kernel_max_usage: None,
            },
        }
    }

    pub(crate) fn cpu(&self) -> CpuTime {
        match self {
            Self::V1 { cpu, cpuacct, .. } => {
                let (times, stat) = (read(cpuacct, "cpuacct.stat"), read(cpu, "cpu.stat"));
                let seconds = |name| tree::seconds(field(&times, name).unwrap_or(0));
                CpuTime {
                    user: seconds("user"),
                    system: seconds("system"),
                    throttled_periods: field(&stat, "nr_throttled"),
                    throttled_nanos: field(&stat, "throttled_time"),
                }
            }
            Self::V2 { dir, .. } => {
                let stat = read(dir, "cpu.stat");
                let seconds = |name| field(&stat, name).unwrap_or(0) as f64 / 1e6;
                CpuTime {
                    user: seconds("user_usec"),
                    system: seconds("system_usec"),
                    throttled_periods: field(&stat, "nr_throttled"),
                    throttled_nanos: field(&stat, "throttled_usec")
                        .map(|it| it.saturating_mul(1000)),
                }
            }
        }
    }

    /// Kills what is in it, and removes it, unless it is the host's. One that is gone is no error.
    pub(crate) fn remove(&self) -> io::Result<()> {
        if matches!(self, Self::V2 { ours: false, .. }) {
            return Ok(());
        }
        let deadline = Instant::now() + REMOVAL_TIME;
        for dir in self.dirs() {
            while let Err(error) = fs::remove_dir(dir) {
                match error.kind() {
                    io::ErrorKind::NotFound => break,
                    io::ErrorKind::ResourceBusy if Instant::now() < deadline => kill_members(dir),
                    _ => return Err(error).doing(format_args!("remove the cgroup {dir:?}")),
                }
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        Ok(())
    }
}

fn kill_members(dir: &Path) {
    if write(dir, "cgroup.kill", 1).is_err() {
        for pid in
            read(dir, "cgroup.procs").lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?))
        {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

fn write(dir: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let (path, value) = (dir.join(file), value.to_string());
    let opened = OpenOptions::new().write(true).truncate(true).open(&path);
    opened
        .and_then(|mut file| file.write_all(value.as_bytes()))
        .doing(format_args!("write {value:?} to {path:?}"))
}

fn read(dir: &Path, file: &str) -> String {
    fs::read_to_string(dir.join(file)).unwrap_or_default()
}

/// The number on the line `NAME NUMBER`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(dir: &Path, files: &[(&str, &str)]) {
        fs::create_dir_all(dir).unwrap();
        files.iter().for_each(|(name, text)| fs::write(dir.join(name), text).unwrap());
    }

    #[test]
    fn a_missing_controller_is_named() {
        let root = tempfile::tempdir().unwrap();
        let why = || Cgroup::plan_in(root.path(), "t", "").unwrap_err().to_string();
        assert!(why().contains("no memory controller"), "{}", why());
        files(root.path(), &[("cgroup.controllers", "cpuset memory")]);
        assert!(why().contains("no cpu controller"), "{}", why());
    }

    #[test]
    fn speaks_v2() {
        let root = tempfile::tempdir().unwrap();
        let slice = root.path().join("hostler.slice");
        files(root.path(), &[("cgroup.controllers", "cpu memory"), ("cgroup.subtree_control", "")]);
        files(&slice, &[("cgroup.subtree_control", "")]);
        let cgroup = Cgroup::plan_in(root.path(), "t", "").unwrap();
        cgroup.create().unwrap();
        for level in [root.path(), &slice] {
            assert_eq!(read(level, "cgroup.subtree_control"), "+cpu +memory");
        }
        let dir = slice.join("t.scope");
        let limits = [
            ("memory.max", "134217728"),
            ("memory.low", "67108864"),
            ("memory.swap.max", "0"),
            ("cpu.weight", "39"),
            ("cpu.max", "max 100000"),
        ];
        files(&dir, &limits.map(|(name, _)| (name, "")));
        cgroup.limit(&Resources::new(1024, 64, 128, 4000)).unwrap();
        limits.iter().for_each(|(name, value)| assert_eq!(read(&dir, name), *value, "{name}"));
        files(
            &dir,
            &[
                ("memory.events", "oom 3\noom_kill 2\n"),
                ("memory.stat", "anon_thp 9\nanon 5\n"),
                ("cpu.stat", "user_usec 1500000\n"),
            ],
        );
        assert_eq!((cgroup.oom_kills(), cgroup.memory().rss, cgroup.cpu().user), (2, Some(5), 1.5));

        Cgroup::plan_in(root.path(), "t", dir.to_str().unwrap()).unwrap().remove().unwrap();
        assert!(dir.exists(), "the host's cgroup is the host's to remove");
    }
}
