//! The thread that gets, renews and replaces one task's token and secrets.

use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, at, select};

use super::client::{Caller, Client, Failure};
use super::records::Records;
use super::secrets::{self, Secret};
use super::session::Session;
use super::state::{Entry, State};
use super::term::MAX_TERM;
use super::tokens::{self, Token, TokenRequest};
use crate::model::RetrySettings;
use crate::plugin::Cancel;
use crate::sys::thread::lock;
use crate::template::VaultQuery;

/// The most bytes of all the answers that one task holds.
const MAX_BYTES: usize = 16 << 20;
/// The most replaced tokens that are kept, to be revoked at the task's end.
const MAX_REPLACED_TOKENS: usize = 8;
/// The pause before a write to the store is made again.
const SAVE_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct SessionThread {
    /// The task's id.
    pub(super) key: String,
    pub(super) session: Arc<Session>,
    pub(super) request: TokenRequest,
    pub(super) client: Arc<Client>,
    pub(super) records: Arc<Records>,
    /// For the task's secrets, and not for its token.
    pub(super) retry: RetrySettings,
    pub(super) woken: Receiver<()>,
    pub(super) cancel: Cancel,
}

impl SessionThread {
    pub(super) fn run(self) {
        let namespace = self.session.namespace();
        let vault = self.client.caller(namespace.as_deref(), &self.cancel);
        while !self.cancel.is_cancelled() {
            let (due, query) = self.next();
            if due > Instant::now() {
                let due =
                    if self.save().is_ok() { due } else { due.min(Instant::now() + SAVE_PAUSE) };
                select! {
                    recv(self.woken) -> _ => {}
                    recv(at(due)) -> _ => {}
                    recv(self.cancel.channel()) -> _ => {}
                }
                continue;
            }
            match query {
                None => self.keep_token(vault),
                Some(query) => self.keep_secret(vault, &query),
            }
        }
        if let Err(why) = self.save() {
            log::warn!("the Vault leases of {:?} cannot be stored: {why}", self.key);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.session.state)
    }

    /// When the next attempt is due, and for which query. With none it is for the token, which goes
    /// before all that is overdue.
    fn next(&self) -> (Instant, Option<VaultQuery>) {
        let state = self.state();
        let first = state.entries.iter().min_by_key(|(_, entry)| entry.schedule.due);
        match first.filter(|_| state.token.is_some() && state.schedule.due > Instant::now()) {
            Some((query, entry)) if entry.schedule.due < state.schedule.due => {
                (entry.schedule.due, Some(query.clone()))
            }
            _ => (state.schedule.due, None),
        }
    }

    fn save(&self) -> Result<(), String> {
        let mut state = self.state();
        if !std::mem::take(&mut state.is_dirty) {
            return Ok(());
        }
        let saved = state.saved();
        drop(state);
        self.records.save(&self.key, &saved, false).inspect_err(|_| self.state().is_dirty = true)
    }

    fn keep_token(&self, vault: Caller<'_>) {
        let state = self.state();
        let (token, is_awaited) = (state.token.clone(), state.schedule.is_awaited);
        let is_for_start = is_awaited || state.schedule.failure.is_some();
        drop(state);
        let kept = match token {
            // One that is left to expire is looked at only when the task starts.
            Some(token) if !token.term.is_renewable && !is_for_start => Ok(token),
            Some(token) => tokens::extend(vault, &token).and_then(|term| match term {
                Some(term) => Ok(Token { term, ..token }),
                None => self.replace_token(vault),
            }),
            None => self.replace_token(vault),
        };
        let mut state = self.state();
        // A start that has come meanwhile gets an attempt of its own.
        let is_asked_again = state.schedule.is_awaited && !is_awaited;
        match kept {
            Ok(token) => {
                let term = token.term;
                state.schedule.succeed(if term.is_renewable { term.pause() } else { MAX_TERM });
                state.token = Some(token);
                state.is_dirty = true;
            }
            Err(failure) => state.schedule.retry(Some(failure), &RetrySettings::default()),
        }
        if is_asked_again {
            state.schedule.ask_now();
        }
        drop(state);
        self.session.changes.notify();
    }

    /// Gives up the session's token, and stores a new one before anyone can see it.
    fn replace_token(&self, vault: Caller<'_>) -> Result<Token, Failure> {
        let mut state = self.state();
        if let Some(old) = state.token.take() {
            // The task may go on using it until it ends.
            state.earlier.retain(|token| !token.term.has_ended());
            state.earlier.insert(0, old);
            state.earlier.truncate(MAX_REPLACED_TOKENS);
            state.entries.retain(|_, entry| entry.secret.iter().all(|it| it.lease().is_none()));
        }
        state.is_given = false;
        let mut saved = state.saved();
        drop(state);
        let token = tokens::obtain(vault, &self.request)?;
        saved.token = Some(token.clone());
        if let Err(why) = self.records.save(&self.key, &saved, false) {
            let _ = tokens::revoke(vault.with_token(&token.secret));
            return Err(Failure::outage(format!("the token cannot be stored: {why}")));
        }
        Ok(token)
    }

    fn keep_secret(&self, vault: Caller<'_>, query: &VaultQuery) {
        let state = self.state();
        let (Some(token), Some(entry)) = (state.token.clone(), state.entries.get(query)) else {
            return;
        };
        let leased = entry.secret.clone().filter(|secret| secret.term.is_renewable);
        drop(state);
        let vault = vault.with_token(&token.secret);
        let renewed = leased.map(|secret| {
            secrets::renew(vault, &secret).map(|term| term.map(|term| Secret { term, ..secret }))
        });
        let result = match renewed {
            Some(kept @ (Ok(Some(_)) | Err(_))) => kept,
            _ if self.remove_if_unread(query) => return,
            _ => secrets::fetch(vault, query),
        };
        self.note(query, result, &token);
    }

    fn remove_if_unread(&self, query: &VaultQuery) -> bool {
        let mut state = self.state();
        let is_unread = state.entries.get(query).is_some_and(|it| it.readers.strong_count() == 0);
        if is_unread {
            state.entries.remove(query);
        }
        is_unread
    }

    fn note(&self, query: &VaultQuery, result: Result<Option<Secret>, Failure>, token: &Token) {
        let mut guard = self.state();
        let state = &mut *guard;
        let others = state.entries.iter().filter(|(other, _)| *other != query);
        let held: usize = others.flat_map(|(_, entry)| &entry.secret).map(|it| it.bytes).sum();
        let Some(entry) = state.entries.get_mut(query) else { return };
        let seen = |entry: &Entry| {
            let answer = entry.secret.as_ref().map(|secret| secret.answer.clone());
            let schedule = &entry.schedule;
            (answer, schedule.failure.clone(), schedule.is_awaited, schedule.is_out_of_attempts)
        };
        let before = seen(entry);
        match result {
            Ok(Some(secret)) if held + secret.bytes > MAX_BYTES => {
                let why = format!("the task's secrets pass the limit of {} MiB", MAX_BYTES >> 20);
                entry.schedule.retry(Some(Failure::refusal(why)), &self.retry);
            }
            Ok(Some(secret)) => {
                entry.schedule.succeed(secret.term.pause());
                state.is_dirty |= secret.is_issued;
                entry.secret = Some(secret);
            }
            Ok(None) => {
                entry.secret = None;
                entry.schedule.retry(None, &self.retry);
            }
            Err(failure) => {
                // That is also what Vault says to a token that has been revoked.
                if failure.status == Some(403) && token.term.is_renewable {
                    state.schedule.due = Instant::now();
                }
                // What Vault now withholds is not given to a later start.
                entry.secret.take_if(|secret| failure.is_refusal() && !secret.is_issued);
                entry.schedule.retry(Some(failure), &self.retry);
            }
        }
        let has_changed = seen(entry) != before;
        drop(guard);
        if has_changed {
            self.session.changes.notify();
        }
    }
}
