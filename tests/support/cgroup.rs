//! What the kernel says of a process's cgroups, on v1 and on v2.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::wait::poll;

const ROOT: &str = "/sys/fs/cgroup";

/// Whether the machine has only cgroup v2.
pub fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// The top of the hierarchy that has `controller`.
pub fn top(controller: &str) -> PathBuf {
    if is_v2() { ROOT.into() } else { Path::new(ROOT).join(controller) }
}

/// The cgroup that `pid` is in, for one controller.
pub fn of(pid: u32, controller: &str) -> PathBuf {
    let text = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let wanted = if is_v2() { "" } else { controller };
    let mut entries = text.lines().map(|line| line.splitn(3, ':').collect::<Vec<_>>());
    let entry = entries.find(|entry| entry[1].split(',').any(|name| name == wanted)).unwrap();
    top(controller).join(&entry[2][1..])
}

/// The cores that `pid` may run on, as the kernel lists them.
pub fn cores(pid: u32) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().into()
}

/// The cgroups that a host of this process's has made for the allocation.
pub fn of_allocation(id: &str) -> Vec<PathBuf> {
    let own = ["cpuset", "memory", "cpu", "cpuacct"].map(|name| of(std::process::id(), name));
    let bases = own.into_iter().chain(["", "systemd", "unified"].map(top));
    let entries = bases.flat_map(|base| fs::read_dir(base.join("hostler"))).flatten().flatten();
    let is_its = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(id);
    entries.filter(is_its).map(|entry| entry.path()).collect()
}

/// Removes the empty cgroups of the allocations in `alloc_root`, which a killed host leaves.
pub fn remove_left_in(alloc_root: &Path) {
    for alloc in fs::read_dir(alloc_root).into_iter().flatten().flatten() {
        for dir in of_allocation(&alloc.file_name().to_string_lossy()) {
            // A killed task's last child may take a moment to end.
            poll(Duration::from_secs(2), || {
                (fs::remove_dir(&dir).is_ok() || !dir.exists()).then_some(())
            });
            let _ = fs::remove_dir(dir.parent().unwrap());
        }
    }
}
