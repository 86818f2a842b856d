//! The two ends of a notification.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::sys::thread::lock;

/// How long a round waits for first answers, before it says that they are missing.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(1);

/// Something that may change. A notification ends each subscription.
#[derive(Default)]
pub(crate) struct Topic(Mutex<BTreeMap<usize, Weak<Sender<()>>>>);

impl Topic {
    pub(crate) fn notify(&self) {
        let subscribers = std::mem::take(&mut *lock(&self.0));
        for wake in subscribers.values().filter_map(Weak::upgrade) {
            let _ = wake.try_send(());
        }
    }
}

/// What one reader has asked of its sources.
pub(crate) struct Subscriber {
    wake: Arc<Sender<()>>,
    /// Has a message when something that the reader has read may have changed.
    pub(crate) woken: Receiver<()>,
    held: Vec<Arc<dyn Send + Sync>>,
    /// What the round before has held, so that it lasts until this round has asked for it again.
    held_before: Vec<Arc<dyn Send + Sync>>,
    round_began: Instant,
}

impl Default for Subscriber {
    fn default() -> Self {
        let (wake, woken) = bounded(1);
        let (held, held_before) = Default::default();
        Self { wake: Arc::new(wake), woken, held, held_before, round_began: Instant::now() }
    }
}

impl Subscriber {
    pub(crate) fn begin_round(&mut self) {
        let _ = self.woken.try_recv();
        self.held_before = std::mem::take(&mut self.held);
        self.round_began = Instant::now();
    }

    /// Call it before reading what `topic` stands for.
    pub(crate) fn watch(&mut self, topic: &Topic) {
        let mut subscribers = lock(&topic.0);
        if subscribers.len().is_power_of_two() {
            subscribers.retain(|_, wake| wake.strong_count() > 0);
        }
        subscribers.insert(Arc::as_ptr(&self.wake).addr(), Arc::downgrade(&self.wake));
    }

    /// Keeps `resource` until a whole round has passed without it.
    pub(crate) fn hold(&mut self, resource: Arc<dyn Send + Sync>) {
        self.held.push(resource);
    }

    /// Repeats `read` after each notification until it has an answer, early in a round.
    pub(crate) fn read_soon<T, E>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<Option<T>, E>,
    ) -> Result<Option<T>, E> {
        let (mut answer, mut was_woken) = (read(self), false);
        let deadline = self.round_began + FIRST_ANSWER_WAIT;
        while matches!(answer, Ok(None))
            && Instant::now() < deadline
            && self.woken.recv_deadline(deadline).is_ok()
        {
            was_woken = true;
            answer = read(self);
        }
        // The notification may have been for something that the round has read before.
        if was_woken {
            self.wake();
        }
        answer
    }

    pub(crate) fn wake(&self) {
        let _ = self.wake.try_send(());
    }
}
