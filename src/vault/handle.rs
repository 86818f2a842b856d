//! The way to Vault's threads: it opens a task's session, and releases it.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded, unbounded};

use super::client::Client;
use super::node_thread::{NodeThread, OnAttributes, Released};
use super::records::{Found, Records, Saved};
use super::session::Session;
use super::session_thread::SessionThread;
use super::state::State;
use super::tokens::{self, TokenRequest};
use crate::model::{RetrySettings, VaultSettings};
use crate::plugin::{Cancel, Canceller};
use crate::sys::thread::{Thread, lock};
use crate::watch::Topic;

/// How long a host's start waits for the first fingerprint.
const FIRST_FINGERPRINT_WAIT: Duration = Duration::from_secs(1);
/// How long the end of a host waits for revocations that no other host would make.
const LAST_REVOCATIONS_WAIT: Duration = Duration::from_secs(5);
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Vault {
    client: Arc<Client>,
    records: Arc<Records>,
    retry: RetrySettings,
    /// There is none once the host has ended.
    open: Mutex<Option<Open>>,
}

struct Open {
    /// By the ids of their tasks.
    sessions: BTreeMap<String, Running>,
    /// The stored sessions that have no thread.
    dormant: BTreeMap<String, Saved>,
    released: Sender<Released>,
    canceller: Canceller,
    /// Cancelled when the node's thread has returned.
    has_returned: Cancel,
}

struct Running {
    session: Arc<Session>,
    canceller: Canceller,
    thread: Thread,
}

impl Running {
    fn stop(self) -> Saved {
        drop(self.canceller);
        self.thread.join(Instant::now() + JOIN_TIMEOUT);
        lock(&self.session.state).saved()
    }
}

impl Vault {
    /// A Vault that does not answer is no error. `on_attributes` is given each fingerprint.
    pub(crate) fn start(
        settings: &VaultSettings,
        retry: RetrySettings,
        records: Records,
        on_attributes: Option<OnAttributes>,
    ) -> Result<Self, String> {
        let (client, records) = (Arc::new(Client::new(settings)?), Arc::new(records));
        let ((released, receiver), mut dormant) = (unbounded(), BTreeMap::new());
        for Found { key, is_released, saved } in records.load()? {
            match is_released {
                true => drop(released.send((key, saved))),
                false => drop(dormant.insert(key, saved)),
            }
        }
        let (canceller, cancel) = Cancel::new();
        let node = NodeThread {
            client: client.clone(),
            records: records.clone(),
            on_attributes,
            released: receiver,
            cancel,
        };
        let ((first_attempt, attempted), (alive, has_returned)) = (Cancel::new(), Cancel::new());
        let work = move || {
            node.run(first_attempt);
            drop(alive);
        };
        Thread::spawn("hostler-vault", work).map_err(|error| error.to_string())?;
        attempted.wait(FIRST_FINGERPRINT_WAIT);
        let open = Open { sessions: BTreeMap::new(), dormant, released, canceller, has_returned };
        Ok(Self { client, records, retry, open: Mutex::new(Some(open)) })
    }

    /// Refuses a child of the agent's token that the agent file does not allow.
    pub(crate) fn check_child(
        &self,
        role: Option<&str>,
        policies: &[String],
    ) -> Result<(), String> {
        tokens::check_child(&self.client.settings, role, policies)
    }

    /// The session of the task with that id. Unless it is open, it goes on from what is stored.
    pub(crate) fn open(&self, task_id: &str, request: TokenRequest) -> io::Result<Arc<Session>> {
        let mut open = lock(&self.open);
        let open = open.as_mut().ok_or_else(|| io::Error::other("the host has ended"))?;
        if let Some(running) = open.sessions.get(task_id) {
            return Ok(running.session.clone());
        }
        let saved = open.dormant.remove(task_id).unwrap_or_else(|| {
            let namespace = request.namespace.clone().or(self.client.settings.namespace.clone());
            Saved { namespace, ..Saved::default() }
        });
        let ((wake, woken), (canceller, cancel)) = (bounded(1), Cancel::new());
        let state = Mutex::new(State::restore(saved));
        let session = Arc::new(Session { state, changes: Topic::default(), wake });
        let work = SessionThread {
            key: task_id.into(),
            session: session.clone(),
            request,
            client: self.client.clone(),
            records: self.records.clone(),
            retry: self.retry,
            woken,
            cancel,
        };
        let thread = Thread::spawn("hostler-vault-task", move || work.run()).inspect_err(|_| {
            open.dormant.insert(task_id.into(), lock(&session.state).saved());
        })?;
        open.sessions
            .insert(task_id.into(), Running { session: session.clone(), canceller, thread });
        Ok(session)
    }

    /// The session of the task with that id, if it is open.
    pub(crate) fn session(&self, task_id: &str) -> Option<Arc<Session>> {
        Some(lock(&self.open).as_ref()?.sessions.get(task_id)?.session.clone())
    }

    /// Ends a task's session. Its tokens are revoked as soon as Vault answers, by this host or a later.
    pub(crate) fn release(&self, task_id: &str) -> Result<(), String> {
        let (running, dormant) = match &mut *lock(&self.open) {
            Some(open) => (open.sessions.remove(task_id), open.dormant.remove(task_id)),
            None => return Err("the host has ended".into()),
        };
        let Some(mut saved) = running.map(Running::stop).or(dormant) else { return Ok(()) };
        saved.issued.clear();
        // The task may start again, with a session of its own, before the revocation.
        let (key, has_tokens) =
            (crate::sys::uuid(), saved.token.is_some() || !saved.earlier.is_empty());
        let stored = if has_tokens { self.records.save(&key, &saved, true) } else { Ok(()) };
        if let Err(why) = stored {
            log::warn!("the Vault token of {task_id:?} is revoked only if this host lasts: {why}");
        }
        let removed = self.records.remove(task_id);
        if let Some(open) = &mut *lock(&self.open) {
            if removed.is_err() {
                open.dormant.insert(task_id.into(), Saved::default());
            }
            let _ = open.released.send((key, saved));
        }
        removed
    }

    /// Ends the threads. The tokens of running tasks stay valid, for the next host.
    pub(crate) fn close(&self) {
        let Some(open) = lock(&self.open).take() else { return };
        open.sessions.into_values().for_each(|running| drop(running.stop()));
        drop(open.released);
        if !self.records.is_durable() {
            open.has_returned.wait(LAST_REVOCATIONS_WAIT);
        }
        drop(open.canceller);
        open.has_returned.wait(JOIN_TIMEOUT);
    }
}
