//! Moves a sticky disk's data from the allocation that this one replaces.
//!
//! The first task to start moves all of it into a directory of the host's in the new allocation.
//! Each task then takes its own part from there. What a task that never starts leaves there goes on
//! to the next replacement.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::CWD;

use super::{HookOutput, Start, TaskHook, dirs};
use crate::alloc::record::AllocRecord;
use crate::plugin::PluginError;
use crate::sys::isolation::Doing;
use crate::sys::thread::lock;

/// No task can have this name.
pub(in crate::alloc) const INHERITED: &str = ".inherited";
/// The name of `alloc/data` in there. No task can have it either.
const SHARED_DATA: &str = "alloc";

pub(super) struct StickyDisk;

/// The allocation whose data `record` is to get.
pub(in crate::alloc) fn source_of(record: &AllocRecord) -> Option<&String> {
    let disk = record.spec.group.ephemeral_disk;
    record.spec.previous.as_ref().filter(|_| disk.sticky || disk.migrate)
}

/// The directories that hold the data, each as its parent's name and its own.
pub(in crate::alloc) fn parts(record: &AllocRecord) -> impl Iterator<Item = (&str, &str)> {
    let tasks = record.spec.group.tasks.iter().map(|task| (&*task.name, "local"));
    tasks.chain([(SHARED_DATA, "data")])
}

pub(in crate::alloc) fn lacks_data(previous: &str, why: &dyn std::fmt::Display) -> String {
    format!("it lacks the data of allocation {previous}: {why}")
}

impl TaskHook for StickyDisk {
    fn set_up(&mut self, Start { scope, .. }: &Start<'_>) -> Result<HookOutput, PluginError> {
        let task = scope.snapshot();
        let Some(previous) = source_of(&task.alloc).filter(|_| task.record.started_at.is_none())
        else {
            return Ok(HookOutput::default());
        };
        let _changing = lock(&scope.alloc.changing_dirs);
        let root = dirs::open(CWD, &task.alloc.dir)?;
        let has_inherited = open_if_there(&root, INHERITED)?.is_some();
        let inherited = dirs::ensure(&root, INHERITED, 0o700, None)?;
        // One that was stopped before any of its tasks started has not taken its own source's data.
        let sources = std::iter::successors(scope.shared.alloc(previous), |alloc| {
            let is_untouched = !alloc.record().dir.join(INHERITED).exists();
            scope.shared.alloc(source_of(&alloc.record()).filter(|_| is_untouched)?)
        });
        let moved = match sources.last() {
            Some(source) => collect(&source.record(), &inherited),
            None if task.alloc.spec.cluster.is_none() => {
                Err(io::Error::other("that allocation has been collected"))
            }
            // The hook `migration` has fetched the data, or an event has said why there is none.
            None if has_inherited => Ok(()),
            None => Err(io::Error::other(
                "that allocation has been collected, or ran on another node and `migrate` is off",
            )),
        };
        let moved = moved.and_then(|()| {
            move_dir(&inherited, SHARED_DATA, &dirs::open(&root, "alloc")?, "data")?;
            move_dir(&inherited, &task.spec().name, &dirs::open(&root, &task.spec().name)?, "local")
        });
        if let Err(error) = moved {
            if crate::sys::shortage::is_disk_full(&error)
                || crate::sys::shortage::is_shortage(&error)
            {
                return Err(error.into());
            }
            scope.alloc.add_warning(scope.index, &lacks_data(previous, &error));
        }
        Ok(HookOutput::default())
    }
}

/// Moves `alloc/data` and each task's `local` from `source` into `inherited`.
fn collect(source: &AllocRecord, inherited: &OwnedFd) -> io::Result<()> {
    open_if_there(CWD, &source.dir)?.map_or(Ok(()), |root| take_parts(source, &root, inherited))
}

/// The same, from a directory that is laid out as that of `record`.
pub(in crate::alloc) fn take_parts(
    record: &AllocRecord,
    root: &OwnedFd,
    inherited: &OwnedFd,
) -> io::Result<()> {
    let unclaimed = open_if_there(root, INHERITED)?;
    for (owner, name) in parts(record) {
        let was_unclaimed = match &unclaimed {
            Some(unclaimed) => move_dir(unclaimed, owner, inherited, owner)?,
            None => false,
        };
        if !was_unclaimed && let Some(parent) = open_if_there(root, owner)? {
            move_dir(&parent, name, inherited, owner)?;
        }
    }
    Ok(())
}

fn open_if_there(
    parent: impl std::os::fd::AsFd,
    name: impl AsRef<std::path::Path>,
) -> io::Result<Option<OwnedFd>> {
    match dirs::open(parent, &name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).doing(format_args!("use {:?} as a directory", name.as_ref())),
    }
}

/// Moves a directory over an empty one or none, and says whether there was one to move.
fn move_dir(from: &OwnedFd, name: &str, to: &OwnedFd, new_name: &str) -> io::Result<bool> {
    if open_if_there(from, name)?.is_none() {
        return Ok(false);
    }
    rustix::fs::renameat(from, name, to, new_name).doing(format_args!("move {name:?}"))?;
    Ok(true)
}
