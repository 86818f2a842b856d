//! The one thread that owns the node: it merges reports, and publishes snapshots.

mod callbacks;
#[cfg(test)]
mod coalescing_tests;
mod feed;
mod merge;
mod subscription;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Instant;

#[cfg(feature = "tasks")]
pub(crate) use callbacks::{Callbacks, DeviceReport, OnDeviceReport, Registration};
use crossbeam_channel::{Receiver, Sender, at, bounded, never, select};
pub(crate) use feed::Feed;
pub use feed::FirstBatch;
use merge::Merger;
#[cfg(feature = "tasks")]
pub(crate) use subscription::{BACKLOG, Publisher, append_events};
pub use subscription::{Subscription, Update};

use crate::model::{DeviceHealthChange, Node, PluginState, PluginStatus, Reported, printable};
use crate::plugin::{Cancel, Canceller};
use crate::sys::thread::Thread;

/// A message holds a burst of reports, so the channel can be short. That bounds its memory.
const CAPACITY: usize = 16;

/// Identifies one plugin's entry in the node. It stays the same across restarts and reloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EntryId(pub(crate) u64);

impl EntryId {
    /// For a change that belongs to no plugin.
    #[cfg(feature = "jobs")]
    pub(crate) const NONE: Self = Self(u64::MAX);
}

/// Changes to one entry, which are published together.
pub(crate) type Message = (EntryId, Vec<Change>);

#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// The plugin's status. This also creates the entry.
    Status(PluginStatus),
    /// A report, in place of the last.
    Report(Reported),
    /// A report that stands for several, all with the devices of the last, and the events in them.
    ReportAfter(Vec<DeviceHealthChange>, Reported),
    /// The plugin has failed, for this reason: all that it reported is unhealthy.
    Fault(String),
    /// The plugin leaves the node.
    Remove,
    /// The attributes of a server that the node uses, such as Consul, in place of that source's last.
    /// They belong to no entry.
    #[cfg(feature = "jobs")]
    Attributes(&'static str, BTreeMap<String, String>),
}

impl Change {
    /// A report, with the events that lead to it if comparing it with the last does not give them.
    pub(crate) fn of_report(report: Reported, changes: Option<Vec<DeviceHealthChange>>) -> Self {
        match changes {
            Some(changes) => Self::ReportAfter(changes, report),
            None => Self::Report(report),
        }
    }
}

/// The handle of the batcher thread. Dropping it ends the thread.
pub(crate) struct Batcher {
    pub(crate) inbox: Sender<Message>,
    pub(crate) feed: Arc<Feed>,
    running: Option<(Canceller, Thread)>,
}

impl Batcher {
    /// Starts the thread. The first batch waits for the `expected` plugins, until `deadline`.
    pub(crate) fn start(
        machine: BTreeMap<String, String>,
        events_kept: usize,
        expected: Vec<(EntryId, PluginStatus)>,
        deadline: Option<Instant>,
    ) -> io::Result<Self> {
        let mut run = BatcherState::new(machine, events_kept, expected);
        let feed = run.feed.clone();
        let (inbox, messages) = bounded(CAPACITY);
        let (canceller, stop) = Cancel::new();
        let thread = Thread::spawn("hostler-batch", move || run.run(&messages, &stop, deadline))?;
        Ok(Self { inbox, feed, running: Some((canceller, thread)) })
    }
}

impl Drop for Batcher {
    fn drop(&mut self) {
        if let Some((canceller, thread)) = self.running.take() {
            drop(canceller);
            thread.join(Instant::now() + std::time::Duration::from_secs(5));
        }
    }
}

/// The state of the batcher thread.
pub(crate) struct BatcherState {
    merger: Merger,
    feed: Arc<Feed>,
    /// The plugins that the first batch still waits for. `None` once it is published.
    waiting: Option<BTreeSet<EntryId>>,
}

impl BatcherState {
    pub(crate) fn new(
        machine: BTreeMap<String, String>,
        events_kept: usize,
        expected: Vec<(EntryId, PluginStatus)>,
    ) -> Self {
        let mut merger = Merger::new(machine, events_kept);
        let waiting = Some(expected.iter().map(|(entry_id, _)| *entry_id).collect());
        for (entry_id, status) in expected {
            merger.apply(entry_id, Change::Status(status));
        }
        let feed = Arc::new(Feed::new(merger.snapshot()));
        feed.hold(merger.snapshot());
        Self { merger, feed, waiting }
    }

    fn run(&mut self, messages: &Receiver<Message>, stop: &Cancel, deadline: Option<Instant>) {
        let timeout = deadline.map_or_else(never, at);
        loop {
            if self.waiting.as_ref().is_some_and(BTreeSet::is_empty) {
                self.release();
            }
            select! {
                recv(stop.channel()) -> _ => break,
                recv(timeout) -> _ => self.release(),
                recv(messages) -> first => {
                    let Ok(first) = first else { break };
                    self.take(std::iter::once(first).chain(messages.try_iter()).take(CAPACITY));
                }
            }
        }
        self.feed.close();
    }

    /// Merges a burst, and publishes once if it changed anything. It leaves the rest of a burst that
    /// makes thousands of events.
    pub(crate) fn take(&mut self, burst: impl Iterator<Item = Message>) {
        let mut changed = false;
        // Held until the burst is published.
        let mut callbacks = self.feed.device_reports.lock();
        for (entry_id, changes) in burst {
            for change in changes {
                let starting = matches!(&change, Change::Status(status) if status.state == PluginState::Starting);
                if let Some(waiting) = self.waiting.as_mut().filter(|_| !starting) {
                    waiting.remove(&entry_id);
                }
                if !callbacks.is_empty()
                    && let Some(report) = self.merger.device_report(entry_id, &change)
                {
                    callbacks.values_mut().for_each(|callback| callback(&report));
                }
                changed |= self.merger.apply(entry_id, change);
            }
            if self.merger.has_many_events() {
                break;
            }
        }
        if !changed {
            return;
        }
        let node = self.merger.snapshot();
        match self.waiting {
            Some(_) => self.feed.hold(node),
            None => self.feed.publish(node, self.merger.take_events(), None),
        }
    }

    /// Publishes the first batch, unless that has been done.
    pub(crate) fn release(&mut self) {
        let Some(waiting) = self.waiting.take() else { return };
        self.merger.end_start_up();
        let node = self.merger.snapshot();
        log_drivers(&node);
        let mut timed_out: Vec<_> =
            waiting.into_iter().filter_map(|entry_id| self.merger.name(entry_id)).collect();
        timed_out.sort();
        if !timed_out.is_empty() {
            log::warn!(
                "the first batch goes out without {timed_out:?}, which have not reported in time"
            );
        }
        let failed = node
            .plugins()
            .into_iter()
            .filter(|status| status.last_error.is_some())
            .cloned()
            .collect();
        let first = FirstBatch { node: node.clone(), failed, timed_out };
        self.feed.publish(node, self.merger.take_events(), Some(first));
    }
}

fn log_drivers(node: &Node) {
    let names = |detected, healthy| {
        let drivers = node.drivers().into_iter();
        let matching =
            drivers.filter(|(_, info)| (info.detected, info.healthy) == (detected, healthy));
        matching.map(|(name, _)| printable(name)).collect::<Vec<_>>().join(", ")
    };
    log::info!(
        "drivers: healthy [{}], unhealthy [{}], undetected [{}]",
        names(true, true),
        names(true, false),
        names(false, false),
    );
}
