//! When a plugin is asked again, and the loop that asks it.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvError, after, never, select};

use super::{Cancel, PluginError};

/// No period is shorter, so that a zero does not spin.
const MIN_PERIOD: Duration = Duration::from_millis(1);

/// When to fingerprint a plugin again, after the first time.
#[derive(Clone, Debug)]
pub struct Refresh {
    period: Option<Duration>,
    trigger: Option<Receiver<()>>,
}

impl Default for Refresh {
    fn default() -> Self {
        Self::every(Duration::from_secs(30))
    }
}

impl Refresh {
    /// Each `period`, counted from the end of the last fingerprint.
    pub fn every(period: Duration) -> Self {
        Self { period: Some(period.max(MIN_PERIOD)), trigger: None }
    }

    /// Whenever `trigger` receives a message.
    pub fn on(trigger: Receiver<()>) -> Self {
        Self { period: None, trigger: Some(trigger) }
    }

    /// Also whenever `trigger` receives a message.
    #[must_use]
    pub fn or_on(self, trigger: Receiver<()>) -> Self {
        Self { trigger: Some(trigger), ..self }
    }
}

/// A [`Refresh`] as two channels for a `select!`. It is due at once.
pub(crate) struct Schedule {
    period: Option<Duration>,
    pub(crate) timer: Receiver<Instant>,
    pub(crate) trigger: Receiver<()>,
}

impl Schedule {
    pub(crate) fn new(refresh: Refresh) -> Self {
        let trigger = refresh.trigger.unwrap_or_else(never);
        Self { period: refresh.period, timer: after(Duration::ZERO), trigger }
    }

    /// Handles a message from the trigger, and makes the timer due.
    pub(crate) fn on_trigger(&mut self, received: Result<(), RecvError>) {
        match received {
            // One fingerprint answers all the triggers so far.
            Ok(()) => self.trigger.try_iter().take(self.trigger.len()).for_each(drop),
            Err(RecvError) => return self.trigger = never(),
        }
        self.timer = after(Duration::ZERO);
    }

    /// Starts the next period.
    pub(crate) fn start_next_period(&mut self) {
        self.timer = self.period.map_or_else(never, after);
    }

    /// Runs `turn` whenever it is due, until that fails or either token is cancelled.
    pub(crate) fn run(
        mut self,
        [cancel, other]: [&Cancel; 2],
        mut turn: impl FnMut() -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        loop {
            select! {
                recv(cancel.channel()) -> _ => return Ok(()),
                recv(other.channel()) -> _ => return Ok(()),
                recv(self.trigger) -> received => self.on_trigger(received),
                recv(self.timer) -> _ => {
                    turn()?;
                    self.start_next_period();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_cuts_a_period_short() {
        let (trigger, triggered) = crossbeam_channel::unbounded();
        let refresh = Refresh::every(Duration::from_secs(20)).or_on(triggered);
        let (began, mut turns) = (Instant::now(), 0);
        let ended = Schedule::new(refresh).run([&Cancel::never(); 2], || {
            turns += 1;
            trigger.send(()).unwrap();
            if turns < 2 { Ok(()) } else { Err(PluginError::other("done")) }
        });
        assert!(ended.is_err() && began.elapsed() < Duration::from_secs(20));
    }
}
