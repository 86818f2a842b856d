//! Reserved memory on v2. The kernel caps a cgroup's `memory.low` by that of each one above it.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Command;

use super::{files, tree};
use crate::sys::isolation::Doing;
use crate::sys::spawn;

/// Protects `bytes` of the memory of the cgroup `dir` under memory pressure.
pub(super) fn set(dir: &Path, bytes: u64) -> io::Result<()> {
    if memory_low(dir)? == bytes {
        return Ok(());
    }
    files::write(dir, "memory.low", bytes)?;
    // The levels above may be closed to a host that is not root. The task runs all the same.
    if let Some(tasks) = dir.parent().filter(|parent| parent.ends_with(tree::TASKS))
        && let Err(error) = update_ancestors(tasks)
    {
        log::debug!("the memory that is reserved for tasks is not protected: {error}");
    }
    Ok(())
}

/// Gives `tasks` the sum of the tasks' reservations, and changes each level above it by as much.
fn update_ancestors(tasks: &Path) -> io::Result<()> {
    // Other hosts and keepers may share the directory.
    let lock = File::open(tasks).doing(format_args!("open {tasks:?}"))?;
    lock.lock().doing(format_args!("lock {tasks:?}"))?;
    let mut sum = 0u64;
    for task in files::children(tasks)? {
        sum = sum.saturating_add(memory_low(&task)?);
    }
    let old_sum = memory_low(tasks)?;
    files::write(tasks, "memory.low", sum)?;
    let has_systemd = Path::new("/run/systemd/system").exists();
    let mut levels = match has_systemd {
        true => tasks.ancestors().skip(1).collect(),
        // In a container, what is above the delegated cgroup is the machine's.
        false => tree::levels_above(tasks)?.into_iter().rev().collect::<Vec<_>>(),
    };
    // The root needs no protection, and that of a container is its engine's.
    levels.retain(|level| level.parent().is_some_and(|above| above.starts_with(tree::ROOT)));
    // The system's manager owns the slices at the top, and the first unit below them.
    let mut is_in_slice = has_systemd;
    for level in levels.into_iter().rev() {
        let old = memory_low(level)?;
        // The level may protect others' memory too.
        let new = old.saturating_sub(old_sum).saturating_add(sum);
        if new != old && old != u64::MAX {
            files::write(level, "memory.low", new)?;
            if is_in_slice && tree::is_unit(level) {
                tell_systemd(level, new)?;
            }
        }
        is_in_slice &= tree::has_suffix(level, "slice");
    }
    Ok(())
}

/// systemd writes its own value to a unit's cgroup again at each `daemon-reload`.
fn tell_systemd(unit: &Path, bytes: u64) -> io::Result<()> {
    let mut command = Command::new("/bin/systemctl");
    command.args(["--no-ask-password", "--runtime", "set-property", "--"]);
    command.args(unit.file_name()).arg(format!("MemoryLow={bytes}"));
    let output = spawn::output(command, []).doing("run systemctl")?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("systemctl set-property has failed: {:?}", said.trim())))
}

/// A cgroup that is gone, or has no memory controller, reserves nothing.
fn memory_low(dir: &Path) -> io::Result<u64> {
    match files::read(dir, "memory.low") {
        Err(error) if files::is_gone(&error) => Ok(0),
        // The only value that is not a number is "max".
        text => Ok(text?.parse().unwrap_or(u64::MAX)),
    }
}
