//! Tells the user when a keeper could not write a task's output to its log files.

use std::collections::BTreeMap;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::snapshot::TaskSnapshot;
use super::view::AllocEntry;
use crate::keeper::LogErrors;
use crate::sys::thread::{Thread, lock};

/// Each task's allocation, and its place in that, by the task's id.
type Watched = Mutex<BTreeMap<String, (Weak<AllocEntry>, usize)>>;

/// All keepers report on one socket. Its thread starts with the first of them.
#[derive(Default)]
pub(super) struct LogErrorListener {
    watched: Arc<Watched>,
    running: Mutex<Option<Running>>,
}

struct Running {
    keepers_end: Arc<UnixDatagram>,
    our_end: Arc<UnixDatagram>,
    thread: Thread,
}

impl LogErrorListener {
    /// Notes the errors that the task's keeper has counted, and has it report later ones.
    pub(super) fn watch(&self, alloc: &Arc<AllocEntry>, task: &TaskSnapshot) -> io::Result<()> {
        let (task_id, socket) = (task.assigned().task_id.clone(), self.keepers_end()?);
        lock(&self.watched).insert(task_id.clone(), (Arc::downgrade(alloc), task.index));
        let bytes = alloc.tasks[task.index].unlogged_bytes();
        let known = LogErrors { task_id, bytes, cause: String::new() };
        if let Some(errors) = task.keeper().watch_log_errors(known, socket.as_fd())? {
            note(alloc, task.index, &errors);
        }
        Ok(())
    }

    /// Notes the last errors of a task that was watched, and forgets it.
    pub(super) fn unwatch(&self, task: &TaskSnapshot) -> io::Result<()> {
        let watched = lock(&self.watched).remove(&task.assigned().task_id);
        if let Some(alloc) = watched.and_then(|(alloc, _)| alloc.upgrade())
            && let Some(errors) = task.keeper().log_errors()?
        {
            note(&alloc, task.index, &errors);
        }
        Ok(())
    }

    fn keepers_end(&self) -> io::Result<Arc<UnixDatagram>> {
        let mut running = lock(&self.running);
        if let Some(running) = &*running {
            return Ok(running.keepers_end.clone());
        }
        let [our_end, keepers_end] = <[_; 2]>::from(UnixDatagram::pair()?).map(Arc::new);
        let (socket, watched) = (our_end.clone(), self.watched.clone());
        let thread = Thread::spawn("hostler-logs", move || listen(&socket, &watched))?;
        Ok(running.insert(Running { keepers_end, our_end, thread }).keepers_end.clone())
    }

    /// Ends the thread.
    pub(super) fn stop(&self) {
        if let Some(Running { our_end, thread, .. }) = lock(&self.running).take() {
            let _ = our_end.shutdown(Shutdown::Read);
            thread.join(Instant::now() + Duration::from_secs(1));
        }
    }
}

fn listen(socket: &UnixDatagram, watched: &Watched) {
    let mut datagram = vec![0; 1 << 14];
    while let Ok(length @ 1..) =
        rustix::io::retry_on_intr(|| rustix::io::read(socket, &mut datagram[..]))
    {
        let Ok(errors) = serde_json::from_slice::<LogErrors>(&datagram[..length]) else { continue };
        let task = lock(watched).get(&errors.task_id).cloned();
        if let Some((alloc, index)) = task
            && let Some(alloc) = alloc.upgrade()
        {
            note(&alloc, index, &errors);
        }
    }
}

fn note(alloc: &AllocEntry, index: usize, LogErrors { bytes, cause, .. }: &LogErrors) {
    if alloc.tasks[index].raise_unlogged_bytes(*bytes) {
        let text = format!("{bytes} bytes of its output could not be written to its logs {cause}");
        alloc.add_warning(index, &text);
    }
}
