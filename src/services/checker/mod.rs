//! Runs all the checks of a host.
//!
//! One thread has the timers and every connection, and never blocks on one, so a server that hangs
//! costs a socket and delays nothing. What must block, a script or the lookup of a name, gets a thread
//! while it lasts, up to a limit. With no checks there is no thread.

mod exchange;
mod grpc;
mod http;
mod probe;
mod thread;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

pub(crate) use probe::{Observation, Probe, Schedule, Target};
use thread::{Command, Mailbox};

use crate::sys::thread::lock;

/// Dropping it ends the thread.
struct Running(Mailbox);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.send(Command::Exit);
    }
}

#[derive(Default)]
pub(crate) struct Checker {
    running: Mutex<Weak<Running>>,
    next_id: AtomicU64,
}

/// A check runs until this is dropped. One more report may be under way then.
pub(crate) struct Scheduled {
    running: Arc<Running>,
    id: u64,
}

impl Drop for Scheduled {
    fn drop(&mut self) {
        self.running.0.send(Command::Remove(self.id));
    }
}

impl Checker {
    /// Its first run begins at once.
    pub(crate) fn add(&self, schedule: Schedule) -> io::Result<Scheduled> {
        let mut known = lock(&self.running);
        let running = match known.upgrade() {
            Some(running) => running,
            None => Arc::new(Running(thread::spawn()?)),
        };
        *known = Arc::downgrade(&running);
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        running.0.send(Command::Add(id, Box::new(schedule)));
        Ok(Scheduled { running, id })
    }
}
