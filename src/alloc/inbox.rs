//! What a task's runner has been asked to do.
//!
//! The runner spends its time inside driver calls, which cannot select on a channel. So each call
//! gets a token that is cancelled by the requests that should interrupt it.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::command::{Reply, TaskChange};
use super::record::Halt;
use crate::plugin::{Cancel, Canceller};
use crate::sys::thread::lock;

#[derive(Default)]
pub(super) struct Requests {
    pub(super) halt: Option<Halt>,
    /// Why a hook has asked for that halt. A stop that a hook asks for is the task's failure.
    pub(super) reason: Option<(Halt, String)>,
    /// Whether that reason makes a restart count as a failure, so that the restart policy applies.
    pub(super) is_failure: bool,
    pub(super) skip_delay: bool,
    /// Whether a start or a graceful stop is not to be waited for.
    pub(super) force: bool,
    /// Whether the thread is to end and leave the task as it is.
    pub(super) detach: bool,
    /// Whether it has had its time to do so.
    pub(super) abort: bool,
    /// Whether its driver has been replaced, so that the run must be opened again.
    pub(super) reopen: bool,
    pub(super) changes: VecDeque<(TaskChange, Reply)>,
}

impl Requests {
    /// Asks for a halt on a hook's behalf, unless the run is being ended already.
    pub(super) fn halt_because(&mut self, halt: Halt, reason: String) {
        if self.halt.is_none() {
            self.halt = Some(halt);
            self.reason = Some((halt, reason));
        }
    }

    /// Ends the run as a failure, unless it is being ended already.
    pub(super) fn fail_because(&mut self, reason: String) {
        self.is_failure |= self.halt.is_none();
        self.halt_because(Halt::Restart, reason);
    }

    /// Whether the task is not to be started now.
    pub(super) fn prevent_a_start(&self) -> bool {
        self.halt > Some(Halt::Restart) || self.detach
    }

    pub(super) fn any(&self) -> bool {
        self.halt.is_some() || self.detach || self.reopen || !self.changes.is_empty()
    }
}

type Interrupts = fn(&Requests) -> bool;

#[derive(Default)]
pub(super) struct Inbox(Mutex<(Requests, Option<(Interrupts, Canceller)>)>);

impl Inbox {
    pub(super) fn read<T>(&self, look: impl FnOnce(&Requests) -> T) -> T {
        look(&lock(&self.0).0)
    }

    /// Adds or takes requests, and cancels the runner's current token if they interrupt it.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Requests) -> T) -> T {
        let (requests, token) = &mut *lock(&self.0);
        let result = change(requests);
        token.take_if(|(interrupts, _)| interrupts(requests));
        result
    }

    /// A token that is cancelled as soon as `interrupts` holds. It cancels the one before it.
    pub(super) fn token(&self, interrupts: Interrupts) -> Cancel {
        let (canceller, cancel) = Cancel::new();
        let (requests, token) = &mut *lock(&self.0);
        *token = (!interrupts(requests)).then_some((interrupts, canceller));
        cancel
    }
}
