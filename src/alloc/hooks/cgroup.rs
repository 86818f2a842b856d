//! The cgroup that the host makes for a task, and the cores that tasks run on.
//!
//! A task's `cores` are kept from other tasks for as long as its record has a cgroup.

use std::collections::BTreeSet;
use std::io;

use super::{HookOutput, Start, TaskHook};
use crate::alloc::scope::TaskScope;
use crate::alloc::shared::Shared;
use crate::alloc::snapshot::TaskSnapshot;
use crate::alloc::view::AllocEntry;
use crate::model::{FsIsolation, TaskUpdate};
use crate::plugin::PluginError;
use crate::sys::isolation::cgroup::{self, Cgroup, Tree};
use crate::sys::thread::lock;

/// The longest file name, less `.scope`.
const LONGEST_NAME: usize = 249;

pub(super) struct TaskCgroup;

impl TaskHook for TaskCgroup {
    fn set_up(
        &mut self,
        Start { scope, capabilities, .. }: &Start<'_>,
    ) -> Result<HookOutput, PluginError> {
        let task = scope.snapshot();
        // Each run has a new cgroup, without the counters and the settings of the last.
        task.record.cgroup.as_ref().map_or(Ok(()), Cgroup::remove).map_err(transient)?;
        let placement = scope.shared.host.context.cgroup_placement();
        let planned = Tree::open().and_then(|tree| tree.plan_for_host(&name(&task), placement));
        if let Ok(cgroup) = &planned
            && task.record.cgroup.as_ref() != Some(cgroup)
        {
            scope.save_first(|record| record.cgroup = Some(cgroup.clone()))?;
        }
        match planned.and_then(|cgroup| cgroup.create().map(|()| cgroup)) {
            Ok(cgroup) => {
                // A container's processes are in its engine's cgroup.
                if capabilities.fs_isolation != FsIsolation::Image {
                    cgroup
                        .reserve_memory(&task.resources(scope.shared.topology()))
                        .map_err(transient)?;
                }
                set_cores(scope, &cgroup)?;
            }
            Err(why) if cgroup::is_unavailable(&why) => {
                self.tear_down(scope).map_err(transient)?;
                run_without(scope, &why)?;
            }
            Err(error) => return Err(transient(error)),
        }
        Ok(HookOutput::default())
    }

    /// Kills what is in the cgroup, removes it, and gives its cores back to the other tasks.
    fn tear_down(&mut self, scope: &TaskScope) -> io::Result<()> {
        let task = scope.snapshot();
        let Some(cgroup) = &task.record.cgroup else { return Ok(()) };
        cgroup.remove()?;
        scope.change(|record| record.cgroup = None);
        if !task.assigned().cores.is_empty() {
            share_free_cores(&scope.shared);
        }
        Ok(())
    }
}

fn name(task: &TaskSnapshot) -> String {
    nomad_name(&task.alloc.id, &task.spec().name).unwrap_or_else(|| task.assigned().task_id.clone())
}

/// Nomad's name, which drivers on its executor work out for themselves, if a cgroup can have it.
fn nomad_name(alloc_id: &str, task: &str) -> Option<String> {
    let name = format!("{alloc_id}.{task}");
    (name.len() <= LONGEST_NAME && !name.contains(['\n', '/'])).then_some(name)
}

/// Removes the cgroup of a task whose record is lost, if it has one.
pub(in crate::alloc) fn remove_unrecorded(
    shared: &Shared,
    alloc_id: &str,
    task: &str,
) -> io::Result<()> {
    let Some(name) = nomad_name(alloc_id, task) else { return Ok(()) };
    let placement = shared.host.context.cgroup_placement();
    match Tree::open().and_then(|tree| tree.plan_for_host(&name, placement)) {
        Err(why) if cgroup::is_unavailable(&why) => Ok(()),
        planned => planned?.remove(),
    }
}

fn transient(error: io::Error) -> PluginError {
    PluginError::from(error).recoverable()
}

/// Refuses the task if the agent's config restricts it, and else says what is not enforced.
fn run_without(scope: &TaskScope, why: &io::Error) -> Result<(), PluginError> {
    if scope.shared.host.context.cgroup_parent.is_some() {
        return Err(unenforceable("sets cgroup_parent", why));
    }
    run_without_cpuset(scope, why)?;
    let task = scope.snapshot();
    let is_limited = task.resources(scope.shared.topology()).memory_max_mb >= 0;
    if task.is_first_run() && task.spec().has_builtin_driver("raw_exec") && is_limited {
        scope.add_message(&format!("its memory is not limited: {why}"));
    }
    Ok(())
}

fn run_without_cpuset(scope: &TaskScope, why: &io::Error) -> Result<(), PluginError> {
    if scope.shared.host.context.task_cores.is_some() {
        return Err(unenforceable("keeps tasks off some cores", why));
    }
    let task = scope.snapshot();
    if task.is_first_run() && !task.assigned().cores.is_empty() {
        scope.add_message(&format!("other tasks are not kept off its cores: {why}"));
    }
    Ok(())
}

fn unenforceable(restriction: &str, why: &io::Error) -> PluginError {
    PluginError::invalid(format!(
        "the agent's config {restriction}, which needs cgroups: {why}. \
         Run the host as root, or take that out of the config"
    ))
}

fn set_cores(scope: &TaskScope, cgroup: &Cgroup) -> Result<(), PluginError> {
    if !cgroup::has_cpuset(cgroup.path()).map_err(transient)? {
        let why = format!("{:?} has no cpuset controller", cgroup.path());
        return run_without_cpuset(scope, &io::Error::other(why));
    }
    let shared = &scope.shared;
    let own = BTreeSet::from_iter(scope.snapshot().assigned().cores.iter().copied());
    let set = if own.is_empty() {
        let _changing = lock(&shared.changing_cpusets);
        let (allowed, reserved) = (allowed_cores(shared), reserved_cores(shared));
        // With no list of its own, a cgroup of v2 follows changes to its parent's.
        if allowed.is_none() && reserved.is_empty() {
            return Ok(());
        }
        cgroup.share_cores(allowed.as_ref(), &reserved)
    } else {
        cgroup.reserve_cores(&own).inspect(|()| share_free_cores(shared))
    };
    set.map_err(
        |error| if cgroup::is_unavailable(&error) { error.into() } else { transient(error) },
    )
}

fn allowed_cores(shared: &Shared) -> Option<BTreeSet<u32>> {
    shared.host.context.task_cores.as_ref().map(|cores| cores.iter().copied().collect())
}

fn reserved_cores(shared: &Shared) -> BTreeSet<u32> {
    let mut reserved = BTreeSet::new();
    for alloc in shared.allocs() {
        for (task, assigned) in alloc.tasks.iter().zip(&alloc.record().assigned) {
            if !assigned.cores.is_empty() && task.record().cgroup.is_some() {
                reserved.extend(&assigned.cores);
            }
        }
    }
    reserved
}

/// Moves the tasks that have no `cores` to the cores that are not reserved now.
pub(in crate::alloc) fn share_free_cores(shared: &Shared) {
    let changing = lock(&shared.changing_cpusets);
    let (allowed, reserved) = (allowed_cores(shared), reserved_cores(shared));
    let mut moved = Vec::new();
    for alloc in shared.allocs() {
        for task in (0..alloc.tasks.len()).map(|index| alloc.snapshot(index)) {
            let Some(cgroup) =
                task.record.cgroup.as_ref().filter(|_| task.assigned().cores.is_empty())
            else {
                continue;
            };
            match cgroup.share_cores(allowed.as_ref(), &reserved) {
                Ok(()) => moved.push((alloc.clone(), task.index)),
                // It is between two runs, and the next gets its cores when it starts.
                Err(_) if !cgroup::has_cpuset(cgroup.path()).unwrap_or(true) => {}
                Err(error) => alloc
                    .add_warning(task.index, &format!("its cores could not be changed: {error}")),
            }
        }
    }
    drop(changing);
    for (alloc, index) in moved {
        update_container(shared, &alloc, index);
    }
}

/// Cores may have been reserved while a container was being created.
pub(in crate::alloc) fn after_start(scope: &TaskScope) {
    if scope.view().live().is_some_and(|live| live.capabilities.fs_isolation == FsIsolation::Image)
        && scope.snapshot().assigned().cores.is_empty()
        && !reserved_cores(&scope.shared).is_empty()
    {
        update_container(&scope.shared, &scope.alloc, scope.index);
    }
}

/// A container is not in the host's cgroup, so its driver copies the cores from there.
fn update_container(shared: &Shared, alloc: &AllocEntry, index: usize) {
    let task = &alloc.tasks[index];
    let is_container =
        |live: &crate::alloc::LiveRun| live.capabilities.fs_isolation == FsIsolation::Image;
    let Some(live) = task.live().filter(is_container) else { return };
    let resources = alloc.snapshot(index).resources(shared.topology());
    if let Err(error) =
        live.handle.update(&TaskUpdate { kill_timeout: None, resources: Some(resources) })
    {
        log::debug!("the cores of task {:?} were not changed: {error}", task.name);
    }
}
