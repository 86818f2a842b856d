//! The processes below one process.

use std::{fs, io};

use crate::model::ProcessId;
use crate::sys::process::{Process, Stat};
use crate::sys::shortage::is_shortage;

/// What `/proc/PID/stat` says that a process uses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ProcessUsage {
    pub(crate) parent: u32,
    /// Seconds outside the kernel, with those of the children that it has reaped.
    pub(crate) user: f64,
    /// Seconds in the kernel, likewise.
    pub(crate) system: f64,
    pub(crate) rss_bytes: u64,
}

impl ProcessUsage {
    pub(crate) fn of(pid: u32) -> Option<Self> {
        let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&text);
        // The command's name stands between the parentheses, and may hold anything.
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let number = |at: usize| fields.get(at)?.parse::<u64>().ok();
        // SAFETY: the call takes no pointer.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.unsigned_abs();
        Some(Self {
            parent: fields.get(1)?.parse().ok()?,
            user: seconds(number(11)? + number(13)?),
            system: seconds(number(12)? + number(14)?),
            rss_bytes: number(21)?.saturating_mul(page as _),
        })
    }
}

/// Converts the clock ticks in which the kernel reports processor time.
pub(crate) fn seconds(ticks: u64) -> f64 {
    // SAFETY: the call takes no pointer.
    ticks as f64 / unsafe { libc::sysconf(libc::_SC_CLK_TCK) }.max(1) as f64
}

/// The children of `pid`, zombies included.
pub(crate) fn children(pid: u32) -> Vec<u32> {
    // Some kernels are built without these files.
    if !fs::exists("/proc/thread-self/children").unwrap_or(false) {
        return children_by_search(pid);
    }
    let list = |thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).ok();
    let lists: String = numbered(&format!("/proc/{pid}/task")).filter_map(list).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

fn children_by_search(pid: u32) -> Vec<u32> {
    numbered("/proc")
        .filter(|&other| ProcessUsage::of(other).is_some_and(|it| it.parent == pid))
        .collect()
}

fn numbered(dir: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The descendants of `pid`, at any depth.
pub(crate) fn descendants(pid: u32) -> Vec<u32> {
    let mut found = std::collections::BTreeSet::new();
    let mut pending = vec![pid];
    while let Some(parent) = pending.pop() {
        pending.extend(children(parent).into_iter().filter(|&child| found.insert(child)));
    }
    found.into_iter().collect()
}

/// The processes in the session that `leader` began, which have `variable` in their environment.
pub(crate) fn session_with(leader: &ProcessId, variable: &str) -> io::Result<Vec<Process>> {
    let mut members = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let Some(pid) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) else {
            continue;
        };
        let Some(stat) = Stat::of(pid)?.filter(|stat| stat.session == leader.pid) else { continue };
        let environment = match fs::read(format!("/proc/{pid}/environ")) {
            Err(error) if is_shortage(&error) => return Err(error),
            // It has ended, or is another user's.
            other => other.unwrap_or_default(),
        };
        if environment.split(|&byte| byte == 0).any(|entry| entry == variable.as_bytes()) {
            let (start_time, boot_id) = (stat.start_time, leader.boot_id.clone());
            members.extend(Process::find(&ProcessId { pid, start_time, boot_id })?);
        }
    }
    Ok(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_is_found_with_and_without_the_kernels_list() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let found = [descendants(std::process::id()), children_by_search(std::process::id())];
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(found.iter().all(|pids| pids.contains(&child.id())), "{found:?}");
    }
}
