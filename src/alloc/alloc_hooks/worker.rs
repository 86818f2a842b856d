//! Gives an allocation's hooks a thread for each step, so that its runner never waits for one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError, bounded};

use super::chain::{Action, Chain};
use crate::alloc::TaskError;
use crate::alloc::command::AllocCommand;
use crate::alloc::shared::Shared;
use crate::alloc::view::AllocEntry;
use crate::plugin::{Cancel, Canceller};
use crate::sys::thread::Thread;

/// The wait before a step whose thread could not start, or has panicked, gets another.
const RESPAWN_DELAY: Duration = Duration::from_secs(1);

/// The state that the runner wants the hooks in.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::alloc) enum Goal {
    SetUp,
    /// Set up, and past `before_stop`.
    Withdrawn,
    /// The tasks are ending at once, so no step is worth taking.
    Idle,
    TornDown,
}

struct Running {
    action: Action,
    /// Whether it is a set-up for the poststop tasks, after `before_stop`.
    is_for_poststop: bool,
    canceller: Option<Canceller>,
    thread: Thread,
    /// The chain comes back here. After a panic it disconnects.
    ended: Receiver<Chain>,
}

pub(in crate::alloc) struct HookWorker {
    shared: Arc<Shared>,
    alloc: Arc<AllocEntry>,
    /// A running step has it.
    chain: Option<Chain>,
    running: Option<Running>,
    no_spawn_until: Option<Instant>,
    goal: Goal,
}

/// Wakes the runner when a step ends, by a panic too.
struct Wake(Arc<AllocEntry>);

impl Drop for Wake {
    fn drop(&mut self) {
        self.0.send(AllocCommand::TaskChanged);
    }
}

impl HookWorker {
    /// If the allocation needs a hook, its tasks wait with their starts from now on.
    pub(in crate::alloc) fn new(shared: Arc<Shared>, alloc: Arc<AllocEntry>) -> Self {
        let chain = Chain::new(shared.clone(), alloc.clone());
        if chain.needs_set_up() {
            alloc.hooks.begin_set_up();
        }
        let chain = Some(chain);
        Self { shared, alloc, chain, running: None, no_spawn_until: None, goal: Goal::SetUp }
    }

    /// Tries the tear-down once, on this thread, for an allocation that has lost its runner.
    pub(in crate::alloc) fn tear_down_now(shared: &Arc<Shared>, alloc: &Arc<AllocEntry>) {
        if alloc.hooks.record().is_some()
            && let Err(error) =
                Chain::new(shared.clone(), alloc.clone()).tear_down_once(&Cancel::never())
        {
            log::warn!("allocation {} could not be cleaned up: {error}", alloc.id);
        }
    }

    /// Takes the next step towards `goal`. Returns when to call again without a command.
    pub(in crate::alloc) fn advance(&mut self, goal: Goal) -> Option<Duration> {
        self.goal = goal;
        self.collect();
        if let Some(running) = &mut self.running {
            let is_wanted = match (running.action, goal) {
                (Action::TearDown, _) | (_, Goal::SetUp) => true,
                (Action::SetUp, Goal::Withdrawn) => running.is_for_poststop,
                (_, Goal::Withdrawn) => true,
                (_, Goal::Idle | Goal::TornDown) => false,
            };
            running.canceller.take_if(|_| !is_wanted);
            return None;
        }
        let (shared, alloc) = (&self.shared, &self.alloc);
        let chain = self.chain.get_or_insert_with(|| Chain::new(shared.clone(), alloc.clone()));
        let action = match goal {
            Goal::SetUp if chain.is_withdrawn => Action::AfterRestart,
            Goal::SetUp if chain.needs_set_up() => Action::SetUp,
            Goal::Withdrawn if chain.needs_withdrawal() => Action::BeforeStop,
            Goal::Withdrawn if alloc.hooks.is_pending() => Action::SetUp,
            Goal::TornDown if alloc.hooks.record().is_some() => Action::TearDown,
            _ => return None,
        };
        let now = Instant::now();
        if let Some(left) = self.no_spawn_until.and_then(|it| it.checked_duration_since(now)) {
            return Some(left);
        }
        self.spawn(action, action == Action::SetUp && goal == Goal::Withdrawn)
    }

    fn spawn(&mut self, action: Action, is_for_poststop: bool) -> Option<Duration> {
        let ((canceller, cancel), alloc) = (Cancel::new(), self.alloc.clone());
        // The chain is sent afterwards, so that a thread that cannot start does not take it along.
        let ((hand_over, handed), (hand_back, ended)) = (bounded::<Chain>(1), bounded(1));
        let work = move || {
            let _wake = Wake(alloc);
            let hand_back = hand_back;
            if let Ok(mut chain) = handed.recv() {
                chain.take(action, &cancel);
                let _ = hand_back.send(chain);
            }
        };
        match Thread::spawn(&format!("hooks-{:.8}", self.alloc.id), work) {
            Ok(thread) => {
                let _ = hand_over.send(self.chain.take()?);
                let canceller = Some(canceller);
                self.running = Some(Running { action, is_for_poststop, canceller, thread, ended });
                None
            }
            Err(cause) => {
                if self.no_spawn_until.replace(Instant::now() + RESPAWN_DELAY).is_none() {
                    self.alloc.add_warning(0, &TaskError::Thread(cause).to_string());
                }
                Some(RESPAWN_DELAY)
            }
        }
    }

    /// Takes the chain back from a step that has ended.
    fn collect(&mut self) {
        match self.running.as_ref().map(|running| running.ended.try_recv()) {
            None | Some(Err(TryRecvError::Empty)) => return,
            Some(Ok(chain)) => self.chain = Some(chain),
            Some(Err(_)) => self.no_spawn_until = Some(Instant::now() + RESPAWN_DELAY),
        }
        self.running.take().map(|running| running.thread.join(Instant::now() + RESPAWN_DELAY));
    }

    /// Whether the tasks are to wait with their stop. A set-up that is in the way is cancelled.
    pub(in crate::alloc) fn holds_the_stop(&self) -> bool {
        self.goal == Goal::Withdrawn && self.running.as_ref().is_some_and(|it| !it.is_for_poststop)
    }

    pub(in crate::alloc) fn is_tearing_down(&self) -> bool {
        self.goal == Goal::TornDown
    }

    pub(in crate::alloc) fn is_torn_down(&self) -> bool {
        self.running.is_none() && self.alloc.hooks.record().is_none()
    }
}

/// Cancels the step that is under way. The next host takes it again.
impl Drop for HookWorker {
    fn drop(&mut self) {
        if let Some(Running { canceller, thread, .. }) = self.running.take() {
            drop(canceller);
            thread.join(Instant::now() + self.shared.host.timing.stop_grace);
        }
    }
}
