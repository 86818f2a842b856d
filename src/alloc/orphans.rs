//! Stops the tasks of allocations that the store does not have, as after the loss of its file,
//! and those of a killed host that had no state.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io};

use super::hooks::{cgroup, dirs};
use super::shared::Shared;
use crate::batcher::Subscription;
use crate::keeper::Keeper;
use crate::loader::Standing;
use crate::model::{Node, PluginKind};
use crate::sys::thread::Thread;
use crate::sys::unmount::unmount_all;

/// An allocation's directory is named by its id. The others are for sockets and mounts.
const UUID_LENGTH: usize = 36;
/// The pause before a driver that could not remove an orphan is asked again.
const RETRY_PAUSE: Duration = Duration::from_secs(30);

/// Ends what runs in each allocation directory that is not one of `known`. The files stay.
pub(super) fn stop_all(shared: &Arc<Shared>, known: &BTreeSet<String>) {
    let mut orphans = allocations_in(&shared.root);
    orphans.retain(|id| !known.contains(id));
    for dir in orphans.iter().map(|id| shared.root.join(id)) {
        match Keeper::tasks_in(&dir).and_then(|tasks| stop(shared, &dir, &tasks).map(|()| tasks)) {
            Ok(tasks) if tasks.is_empty() => {}
            Ok(tasks) => log::warn!(
                "the state has no record of the tasks {tasks:?} in {dir:?}, so they were stopped: \
                 run their job again, and remove that directory when its files are not needed"
            ),
            Err(error) => {
                log::error!("the tasks in {dir:?} have no record, and cannot be stopped: {error}");
            }
        }
    }
    if orphans.is_empty() {
        return;
    }
    // A driver may be slow or down, which must not delay the host's start.
    let (weak, nodes) = (Arc::downgrade(shared), shared.host.feed.subscribe());
    if let Err(error) =
        Thread::spawn("hostler-orphans", move || ask_drivers(&weak, nodes, &orphans))
    {
        log::error!("containers that have no record stay until the next start: {error}");
    }
}

/// Ends what runs in `root`, the directory of a killed host's allocations, and removes that.
pub(crate) fn remove_abandoned(
    shared: &Shared,
    node: &Node,
    root: &Path,
) -> Result<(), Box<dyn std::error::Error>> {
    let ids = allocations_in(root);
    for name in in_process_drivers(shared).iter().filter(|name| is_healthy(node, name)) {
        ask_driver(shared, name, root, &ids)?;
    }
    for dir in ids.iter().map(|id| root.join(id)) {
        // The keepers have ended with their host, so only the tasks' directories name them.
        let mut tasks = directories_in(&dir);
        tasks.retain(|name| name != "alloc" && !name.starts_with('.'));
        stop(shared, &dir, &tasks)?;
    }
    Ok(dirs::remove(root)?)
}

fn allocations_in(root: &Path) -> Vec<String> {
    directories_in(root).into_iter().filter(|name| name.len() == UUID_LENGTH).collect()
}

fn directories_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

/// Has each driver in this process destroy what it holds of the `orphans`, once it is healthy.
/// It returns when all have done so, or the host has ended.
fn ask_drivers(shared: &Weak<Shared>, mut nodes: Subscription, orphans: &[String]) {
    let mut done = BTreeSet::new();
    let Some(mut node) = nodes.next().map(|update| update.node) else { return };
    while let Some(shared) = shared.upgrade().filter(|_| !nodes.has_ended()) {
        let mut waiting = in_process_drivers(&shared);
        waiting.retain(|name| !done.contains(name));
        let mut pause = Duration::MAX;
        for name in waiting.iter().filter(|name| is_healthy(&node, name)) {
            match ask_driver(&shared, name, &shared.root, orphans) {
                Ok(()) => drop(done.insert(name.clone())),
                Err(error) => {
                    log::warn!(
                        "driver {name:?} cannot remove the tasks that have no record: {error}"
                    );
                    pause = RETRY_PAUSE;
                }
            }
        }
        if waiting.iter().all(|name| done.contains(name)) {
            return;
        }
        drop(shared);
        if let Some(update) = nodes.next_within(pause) {
            node = update.node;
        }
    }
}

fn in_process_drivers(shared: &Shared) -> Vec<String> {
    let (plugins, _) = shared.host.registry.catalog();
    let drivers = plugins.into_iter().filter(|entry| {
        entry.info.kind == PluginKind::Driver
            && entry.standing == Standing::Chosen
            && entry.path.is_none()
    });
    drivers.map(|entry| entry.info.name).collect()
}

fn is_healthy(node: &Node, driver: &str) -> bool {
    node.driver(driver).is_some_and(|info| info.healthy)
}

/// One allocation that fails does not keep the others from being removed.
fn ask_driver(
    shared: &Shared,
    name: &str,
    root: &Path,
    orphans: &[String],
) -> Result<(), Box<dyn std::error::Error>> {
    let driver = shared.host.registry.driver(name, Duration::ZERO)?;
    let mut result = Ok(());
    for id in orphans.iter().filter(|id| shared.alloc(id).is_none()) {
        result = result.and(driver.destroy_orphans(id, &root.join(id)));
    }
    Ok(result?)
}

fn stop(shared: &Shared, alloc_dir: &Path, tasks: &[String]) -> io::Result<()> {
    let id = alloc_dir.file_name().unwrap_or_default().to_string_lossy();
    for task in tasks {
        Keeper::of(alloc_dir, task).end()?;
        cgroup::remove_unrecorded(shared, &id, task)?;
    }
    #[cfg(feature = "jobs")]
    crate::network::remove_unrecorded(&id, &shared.host.client);
    if tasks.is_empty() { Ok(()) } else { unmount_all(alloc_dir) }
}
