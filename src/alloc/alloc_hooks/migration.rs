//! Fetches a sticky disk's data from the node on which the earlier allocation ran.
//!
//! The data appears at once and whole, where the task hook `sticky` looks for it. As under Nomad,
//! the tasks start without it if it cannot be had. An event then says why.

use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{AllocHook, Step};
use crate::alloc::data_archive::error_entry;
use crate::alloc::event::EventKind;
use crate::alloc::hook_state::AllocOutput;
use crate::alloc::hooks::sticky::{self, INHERITED};
use crate::alloc::hooks::{check_cancel, dirs, task_dir};
use crate::alloc::record::AllocRecord;
use crate::alloc::shared::Shared;
use crate::model::printable;
use crate::plugin::PluginError;
use crate::sys::beneath::Beneath;
use crate::sys::shortage::{is_disk_full, is_shortage};
use crate::watch::retry_pause;

/// Holds an unfinished transfer. No task can have this name.
const UNFINISHED: &str = ".migrating";
/// How long the other node may be away. It can reboot in that time, and the tasks can still start
/// within the default `healthy_deadline`. An outage of the servers does not count.
const LONGEST_OUTAGE: Duration = Duration::from_mins(4);

pub(super) struct Migration;

impl AllocHook for Migration {
    fn name(&self) -> &'static str {
        "migration"
    }

    fn is_needed(&self, _: &Shared, alloc: &AllocRecord) -> bool {
        // The servers give one if the earlier allocation ran on another node, and its data is to move.
        alloc.spec.cluster.as_ref().is_some_and(|it| it.sealed_migrate_token.is_some())
    }

    fn set_up(&mut self, step: &Step<'_>) -> Result<AllocOutput, PluginError> {
        let record = step.alloc.record();
        let given = record.spec.cluster.as_ref();
        let token = given.and_then(|it| it.migrate_token(&step.shared.host.key));
        let Some((previous, token)) = sticky::source_of(&record).zip(token.as_deref()) else {
            return Ok(AllocOutput::default());
        };
        let root = task_dir::alloc_root(step.shared, &record.dir)?;
        let discard = || Beneath::open(&record.dir)?.remove(UNFINISHED.as_ref());
        discard()?;
        if record.dir.join(INHERITED).try_exists()? {
            return Ok(AllocOutput::default());
        }
        step.add_event(EventKind::TaskSetup, "its data is fetched from another node");
        let (mut failures, mut first_failure) = (0, None);
        let error = loop {
            let fetched = fetch(step, &root, previous, token);
            discard()?;
            let Err(error) = fetched else { return Ok(AllocOutput::default()) };
            check_cancel(step.cancel)?;
            if error.kind() == ErrorKind::NotConnected || is_shortage(&error) {
                return Err(PluginError::from(error).recoverable());
            }
            if !is_retried(&error, first_failure.get_or_insert_with(Instant::now).elapsed()) {
                break error;
            }
            failures += 1;
            if failures == 1 {
                let (minutes, why) = (LONGEST_OUTAGE.as_secs() / 60, error.to_string());
                let text =
                    format!("it waits up to {minutes} minutes for its data: {}", printable(&why));
                step.add_event(EventKind::TaskSetup, &text);
            }
            step.cancel.wait(retry_pause(failures));
        };
        let text = sticky::lacks_data(previous, &printable(&error.to_string()));
        (0..step.alloc.tasks.len()).for_each(|index| step.alloc.add_warning(index, &text));
        dirs::ensure(&root, INHERITED, 0o700, None)?;
        Ok(AllocOutput::default())
    }

    /// The data goes with the allocation's directory.
    fn tear_down(&mut self, _: &Step<'_>) -> Result<(), PluginError> {
        Ok(())
    }
}

/// Whether the cause may pass by itself, and has not yet lasted too long.
fn is_retried(error: &io::Error, outage: Duration) -> bool {
    let is_cut_off = matches!(
        error.kind(),
        ErrorKind::BrokenPipe
            | ErrorKind::ConnectionAborted
            | ErrorKind::ConnectionReset
            | ErrorKind::HostUnreachable
            | ErrorKind::NetworkDown
            | ErrorKind::NetworkUnreachable
            | ErrorKind::TimedOut
            | ErrorKind::UnexpectedEof
    );
    (is_cut_off || is_disk_full(error)) && outage < LONGEST_OUTAGE
}

fn fetch(step: &Step<'_>, root: &OwnedFd, previous: &str, token: &str) -> io::Result<()> {
    let link = step.shared.host.cluster.as_ref();
    let link = link.ok_or_else(|| io::Error::other("the host has left the cluster"))?;
    let record = step.alloc.record();
    let unfinished = dirs::ensure(root, UNFINISHED, 0o700, None)?;
    let unpacked = dirs::ensure(&unfinished, "unpacked", 0o700, None)?;
    let tree = Beneath::open(&record.dir.join(UNFINISHED).join("unpacked"))?;
    let archive = link.earlier_data.open(previous, token, step.cancel)?;
    crate::artifact::unpack_snapshot(archive, &tree, step.cancel)?;
    if let Ok(report) = tree.open_file(Path::new(&error_entry(previous))) {
        let mut text = Vec::new();
        report.take(500).read_to_end(&mut text)?;
        let text = String::from_utf8_lossy(&text);
        return Err(io::Error::other(format!("its node could not send all of it: {text}")));
    }
    let parts = dirs::ensure(&unfinished, INHERITED, 0o700, None)?;
    sticky::take_parts(&record, &unpacked, &parts)?;
    Ok(rustix::fs::renameat(&unfinished, INHERITED, root, INHERITED)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_node_is_waited_for_through_a_reboot_but_not_for_ever() {
        let is_retried =
            |kind: ErrorKind, minutes| is_retried(&kind.into(), Duration::from_mins(minutes));
        assert!(is_retried(ErrorKind::TimedOut, 3));
        assert!(!is_retried(ErrorKind::TimedOut, 4));
        assert!(!is_retried(ErrorKind::InvalidData, 0));
    }
}
