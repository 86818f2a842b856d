//! A task's way to its token and its secrets. Nothing here calls Vault, or waits for it.

use std::sync::{Arc, Mutex};

use crossbeam_channel::Sender;
use serde_json::Value as Json;

use super::client::Failure;
use super::state::State;
use crate::sys::thread::lock;
use crate::template::VaultQuery;
use crate::watch::{QueryError, Subscriber, Topic};

/// The most queries of one task.
const MAX_QUERIES: usize = 1000;

pub(crate) struct Session {
    pub(super) state: Mutex<State>,
    /// Notified when the token or a secret has changed, or the cause for which it is missing.
    pub(super) changes: Topic,
    pub(super) wake: Sender<()>,
}

impl Session {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        let _ = self.wake.try_send(());
    }

    /// Has the token checked, and what has no lease read again, for a start of the task.
    pub(crate) fn refresh(&self) {
        self.change(|state| {
            state.schedule.ask_now();
            for entry in state.entries.values_mut() {
                if entry.secret.as_ref().is_none_or(|secret| !secret.is_issued) {
                    entry.schedule.ask_now();
                }
            }
        });
    }

    /// The token, or none while Vault is being asked. In an outage it is the last, until that ends.
    pub(crate) fn token(&self, subscriber: &mut Subscriber) -> Result<Option<String>, Failure> {
        subscriber.watch(&self.changes);
        let state = lock(&self.state);
        let token = state.token.as_ref().filter(|token| !token.term.has_ended());
        match (token, &state.schedule.failure) {
            _ if state.schedule.is_awaited => Ok(None),
            (None, Some(failure)) => Err(failure.clone()),
            (token, _) => Ok(token.map(|token| token.secret.clone())),
        }
    }

    /// The token that the task was last given, if it still is the session's.
    pub(crate) fn given(&self) -> Option<String> {
        let state = lock(&self.state);
        state.token.as_ref().filter(|_| state.is_given).map(|token| token.secret.clone())
    }

    pub(crate) fn note_given(&self, token: &str) {
        self.change(|state| {
            if !state.is_given && state.token.as_ref().is_some_and(|it| it.secret == token) {
                state.is_given = true;
                state.is_dirty = true;
            }
        });
    }

    /// The Vault namespace of its calls.
    pub(crate) fn namespace(&self) -> Option<String> {
        lock(&self.state).namespace.clone()
    }

    /// Vault's latest answer, or none while it is being asked or has nothing at that path. In an
    /// outage it is the last answer, unless its lease has ended. An error names the query only by
    /// `label`, and with none it quotes nothing of it.
    pub(crate) fn read(
        &self,
        query: &VaultQuery,
        label: Option<&str>,
        subscriber: &mut Subscriber,
    ) -> Result<Option<Arc<Json>>, QueryError> {
        subscriber.watch(&self.changes);
        let state = &mut *lock(&self.state);
        if state.entries.len() >= MAX_QUERIES && !state.entries.contains_key(query) {
            let why = format!("the task passes the limit of {MAX_QUERIES} queries to Vault");
            return Err(QueryError::Failed(why));
        }
        let entry = state.entries.entry(query.clone()).or_default();
        let readers = entry.readers.upgrade().unwrap_or_default();
        entry.readers = Arc::downgrade(&readers);
        subscriber.hold(readers);
        let secret = entry.secret.as_ref().filter(|it| !it.is_issued || !it.term.has_ended());
        // With no token, no attempt is made for it.
        let of_token = state.schedule.failure.as_ref().filter(|_| state.token.is_none());
        if entry.schedule.is_awaited && of_token.is_none() {
            let _ = self.wake.try_send(());
            return Ok(None);
        }
        let describe = |failure: &Failure| match label {
            Some(label) => format!("{label} has failed: {failure}"),
            None => failure.summary().into(),
        };
        match (secret, of_token.or(entry.schedule.failure.as_ref())) {
            (_, Some(failure)) if entry.schedule.is_out_of_attempts => {
                Err(QueryError::OutOfAttempts(describe(failure)))
            }
            (Some(secret), _) => Ok(Some(secret.answer.clone())),
            (None, None) => Ok(None),
            (None, Some(failure)) => Err(QueryError::Failed(describe(failure))),
        }
    }
}
