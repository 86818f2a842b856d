//! Reads a stream of fingerprints: at once while it is quiet, and in turns while it floods.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::inbox::{Batch, End, Inbox, SpareBatches};
use crate::model::Tally;
use crate::plugin::PluginError;
use crate::sys::thread::lock;
use crate::wire::fingerprint::{Coalesced, Difference, Report, ReportCoalescer};

/// A stream counts as a flood once it is [`FLOOD_LEAD`] ahead of a rate of one small report in this
/// time.
const FLOOD_GAP: Duration = Duration::from_millis(1);
const FLOOD_LEAD: Duration = Duration::from_millis(16);
/// How long one turn reads a flood. Changes of health wait no longer, and neither does a stop.
const FLOOD_TURN: Duration = Duration::from_millis(20);
/// How often a flood that changes only attributes is forwarded. Building a report and waking three
/// threads cost as much as reading dozens.
const FLOOD_ATTRIBUTE_PERIOD: Duration = Duration::from_millis(250);

/// Takes reports for the node. It may block.
type Forward<'a, R> = &'a mut dyn FnMut(Vec<Coalesced<R>>);

/// Why no more reports will come.
pub(crate) enum Stopped {
    /// The plugin ended the stream cleanly before its first report.
    WithoutReport,
    Error(PluginError),
}

impl From<Stopped> for PluginError {
    fn from(stopped: Stopped) -> Self {
        match stopped {
            Stopped::WithoutReport => ended(),
            Stopped::Error(error) => error,
        }
    }
}

fn ended() -> PluginError {
    PluginError::other("the plugin ended the stream")
}

/// A stream of fingerprints. Dropping it cancels the call.
pub(crate) struct Reports<R: Report> {
    inbox: Inbox,
    spares: Arc<SpareBatches>,
    /// Whether the latest turn read a flood, and so may have left spare batches.
    is_flooding: bool,
    coalescer: ReportCoalescer<R>,
    flood: FloodDetector,
    /// When a flood's attributes are next due.
    attributes_due: Instant,
    /// Whether a pause may yet make them due sooner. It may be the flood's end, but on a busy machine
    /// a flood has many.
    may_forward_early: bool,
}

impl<R: Report> Reports<R> {
    pub(super) fn new(inbox: Inbox, spares: Arc<SpareBatches>) -> Self {
        Self {
            inbox,
            spares,
            is_flooding: false,
            coalescer: ReportCoalescer::default(),
            flood: FloodDetector::default(),
            attributes_due: Instant::now(),
            may_forward_early: true,
        }
    }

    /// Gives a message when a [`turn`](Self::turn) is due.
    pub(crate) fn channel(&self) -> &Receiver<()> {
        &self.inbox.ready
    }

    /// Reads one turn. It counts each report, and forwards those that the node needs, also if an
    /// error follows them.
    pub(crate) fn turn(
        &mut self,
        tally: &Mutex<Tally>,
        forward: Forward<R>,
    ) -> Result<(), Stopped> {
        let start = Instant::now();
        let is_flood = self.flood.is_flood(start);
        let read = if is_flood {
            self.is_flooding = true;
            self.read_until(start + FLOOD_TURN, tally, forward)
        } else {
            // A quiet stream keeps no buffers.
            self.end_flood();
            self.read_batch(Batch::default(), tally, forward).map(drop)
        };
        let has_events = self.coalescer.pending() == Difference::Health;
        if !is_flood || read.is_err() || has_events || self.are_attributes_due() {
            self.coalescer.build_pending();
        }
        let built = self.coalescer.take_built();
        if !built.is_empty() {
            forward(built);
        }
        if is_flood {
            // Turns go on until one finds the stream quiet.
            self.inbox.mark_ready();
        }
        read
    }

    fn end_flood(&mut self) {
        if std::mem::take(&mut self.is_flooding) {
            self.spares.free();
        }
    }

    /// Whether a flood that has changed only attributes is to be forwarded now.
    fn are_attributes_due(&mut self) -> bool {
        let now = Instant::now();
        if now >= self.attributes_due {
            self.attributes_due = now + FLOOD_ATTRIBUTE_PERIOD;
            self.may_forward_early = true;
            return true;
        }
        let has_paused = self.flood.last.is_some_and(|last| now >= last + FLOOD_TURN / 2);
        has_paused && std::mem::take(&mut self.may_forward_early)
    }

    fn read_until(
        &mut self,
        end: Instant,
        tally: &Mutex<Tally>,
        forward: Forward<R>,
    ) -> Result<(), Stopped> {
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.inbox.wait_half_full(left);
            let used = self.read_batch(self.spares.take(), tally, forward)?;
            self.spares.put(used);
        }
        Ok(())
    }

    /// Swaps the inbox's batch for `empty`, and returns it when it has been read.
    fn read_batch(
        &mut self,
        empty: Batch,
        tally: &Mutex<Tally>,
        forward: Forward<R>,
    ) -> Result<Batch, Stopped> {
        let (batch, end) = self.inbox.take(empty);
        self.flood.count(batch.messages());
        let mut counting = lock(tally);
        for (bytes, arrival) in batch.messages() {
            let changed = self.coalescer.take(bytes).map_err(Stopped::Error)?;
            counting.report(arrival, bytes.len(), changed);
            if self.coalescer.is_full() {
                drop(counting);
                forward(self.coalescer.take_built());
                counting = lock(tally);
            }
        }
        drop(counting);
        match end {
            None => Ok(batch),
            Some(End::Clean) if self.flood.last.is_none() => Err(Stopped::WithoutReport),
            Some(End::Clean) => Err(Stopped::Error(ended())),
            Some(End::Error(error)) => Err(Stopped::Error(error)),
        }
    }
}

impl<R: Report> Drop for Reports<R> {
    fn drop(&mut self) {
        self.end_flood();
    }
}

/// Distinguishes a flood from a few reports in quick succession.
#[derive(Default)]
struct FloodDetector {
    /// When the latest report arrived.
    last: Option<Instant>,
    /// How far the stream is ahead of one small report each [`FLOOD_GAP`].
    ahead: Duration,
}

impl FloodDetector {
    /// Counts reports that were read together, each once for each KiB. A single report is never a
    /// flood, however large it is, so none counts more than eight times.
    fn count<'a>(&mut self, reports: impl Iterator<Item = (&'a [u8], Instant)>) {
        let (mut weight, mut latest) = (0, None);
        for (bytes, arrival) in reports {
            weight += (1 + bytes.len() / 1024).min(8) as u32;
            latest = Some(arrival);
        }
        let Some(arrival) = latest else { return };
        let gap = self.last.replace(arrival).map_or(Duration::MAX, |last| arrival - last);
        let ahead = (self.ahead + FLOOD_GAP * weight).saturating_sub(gap);
        self.ahead = ahead.min(FLOOD_LEAD + 2 * FLOOD_TURN);
    }

    fn is_flood(&self, now: Instant) -> bool {
        self.last.is_some_and(|last| self.ahead.saturating_sub(now - last) > FLOOD_LEAD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sustained_rate_is_a_flood_and_a_pause_ends_it() {
        let (mut flood, mut now) = (FloodDetector::default(), Instant::now());
        let mut floods_after = |reports, gap, size| {
            let bytes = vec![0; size];
            for _ in 0..reports {
                now += Duration::from_micros(gap);
                flood.count([(bytes.as_slice(), now)].into_iter());
            }
            [Duration::ZERO, 2 * FLOOD_TURN].map(|pause| flood.is_flood(now + pause))
        };
        assert_eq!(floods_after(10_000, 1000, 100), [false, false]);
        assert_eq!(floods_after(16, 0, 100), [false, false]);
        assert_eq!(floods_after(10_000, 500, 100), [true, false]);
        assert_eq!(floods_after(1, 60_000, 100), [false, false]);
        assert_eq!(floods_after(2, 0, 8 << 20), [false, false]);
        assert_eq!(floods_after(100, 4000, 12 << 10), [true, false]);
    }
}
