//! The thread that removes unused images and dangling containers.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use crossbeam_channel::{after, never, select};

use super::Shared;
use super::container::{OWNER_LABEL, TASK_PREFIX};
use super::engine::EngineError;
use crate::model::printable;
use crate::plugin::{Cancel, Canceller};
use crate::sys::thread::Thread;

/// How long a shutdown waits for the removal of images whose delay is over.
const STOP_TIME: Duration = Duration::from_secs(10);

/// Dropping it ends the thread.
pub(super) struct Janitor {
    stop: Canceller,
    abort: Canceller,
    thread: Thread,
}

impl Janitor {
    pub(super) fn start(shared: Arc<Shared>) -> io::Result<Self> {
        let ((stop, stopped), (abort, aborted)) = (Cancel::new(), Cancel::new());
        let thread = Thread::spawn("docker-gc", move || {
            run(&shared, &stopped, &aborted);
            // A host with no data directory gets no other chance.
            while shared.images.collect(&aborted) == Some(Duration::ZERO) {}
        })?;
        Ok(Self { stop, abort, thread })
    }

    pub(super) fn stop(self) {
        drop(self.stop);
        self.thread.join(Instant::now() + STOP_TIME);
        drop(self.abort);
    }
}

/// A removal that has begun goes on after `cancel`, until `aborted`.
fn run(shared: &Shared, cancel: &Cancel, aborted: &Cancel) {
    let dangling = &shared.settings.gc.dangling_containers;
    let (period, grace) = (dangling.period.get(), dangling.creation_grace.get());
    // However short the period, a restarted host gets the time to open its tasks again.
    let mut sweep_due = if dangling.enabled { after(period.max(grace)) } else { never() };
    while !cancel.is_cancelled() {
        let removal_due = shared.images.collect(aborted).map_or_else(never, after);
        select! {
            recv(cancel.channel()) -> _ => {}
            recv(shared.images.bell()) -> _ => {}
            recv(removal_due) -> _ => {}
            recv(sweep_due) -> _ => {
                for owner in shared.owners() {
                    if let Err(error) = sweep(shared, &owner, cancel) {
                        log::debug!("{}", error.doing("remove dangling containers"));
                    }
                }
                sweep_due = after(period);
            }
        }
    }
}

/// Removes the containers that were made for `owner` and belong to no task.
fn sweep(shared: &Shared, owner: &str, cancel: &Cancel) -> Result<(), EngineError> {
    let gc = &shared.settings.gc;
    let (label, prefix) = (format!("{OWNER_LABEL}={owner}"), format!("/{TASK_PREFIX}"));
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    // With `gc.container` off, stopped containers are kept on purpose.
    for listed in shared.engine.containers(&label, gc.container, cancel)? {
        // The label is not enough: a container inherits it from an image committed from ours.
        let ours = listed.labels.get(OWNER_LABEL).is_some_and(|it| it == owner)
            && listed.names.iter().any(|name| name.starts_with(&prefix));
        let age = now.saturating_sub(Duration::from_secs(listed.created));
        if !ours || age < gc.dangling_containers.creation_grace.get() || shared.is_known(&listed.id)
        {
            continue;
        }
        let id = printable(&listed.id);
        if gc.dangling_containers.dry_run {
            log::info!("container {id:.12} belongs to no task, and stays because of dry_run");
        } else if let Err(error) = shared.engine.remove(&listed.id) {
            log::warn!("{}", error.doing(format_args!("remove the dangling container {id:.12}")));
        } else {
            log::info!("removed container {id:.12}, which belonged to no task");
        }
    }
    Ok(())
}
