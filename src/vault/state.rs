//! What one task has from Vault, and when each part is next attended to.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::{Duration, Instant};

use super::client::Failure;
use super::records::Saved;
use super::secrets::Secret;
use super::tokens::Token;
use crate::model::RetrySettings;
use crate::template::VaultQuery;

/// When a token or a secret is next attended to, and how the last attempt has ended.
pub(super) struct Schedule {
    pub(super) due: Instant,
    /// Whether its readers wait for the next attempt.
    pub(super) is_awaited: bool,
    pub(super) failure: Option<Failure>,
    pub(super) is_out_of_attempts: bool,
    /// The attempts in a row that have failed, or that have found nothing.
    failures: u32,
}

impl Schedule {
    fn after(pause: Duration) -> Self {
        Self {
            due: Instant::now() + pause,
            is_awaited: false,
            failure: None,
            is_out_of_attempts: false,
            failures: 0,
        }
    }

    fn awaited() -> Self {
        Self { is_awaited: true, ..Self::after(Duration::ZERO) }
    }

    pub(super) fn ask_now(&mut self) {
        self.due = Instant::now();
        self.is_awaited = true;
    }

    pub(super) fn succeed(&mut self, pause: Duration) {
        *self = Self::after(pause);
    }

    /// Backs off. There is no `failure` if Vault has nothing at a secret's path.
    pub(super) fn retry(&mut self, failure: Option<Failure>, retry: &RetrySettings) {
        let is_as_before = failure.is_some() == self.failure.is_some();
        let failures = if is_as_before { self.failures.saturating_add(1) } else { 1 };
        let is_out_of_attempts = failure.is_some() && retry.is_out_of_attempts(failures);
        *self =
            Self { failure, is_out_of_attempts, failures, ..Self::after(retry.pause(failures)) };
    }
}

/// One query of the task's templates or `secret` blocks.
pub(super) struct Entry {
    pub(super) secret: Option<Secret>,
    pub(super) schedule: Schedule,
    /// Those who read it hold this. With none, a lease is renewed, but nothing is fetched again.
    pub(super) readers: Weak<()>,
}

impl Default for Entry {
    fn default() -> Self {
        Self { secret: None, schedule: Schedule::awaited(), readers: Weak::new() }
    }
}

pub(super) struct State {
    pub(super) namespace: Option<String>,
    pub(super) token: Option<Token>,
    pub(super) earlier: Vec<Token>,
    pub(super) is_given: bool,
    pub(super) schedule: Schedule,
    pub(super) entries: BTreeMap<VaultQuery, Entry>,
    /// Whether the store lacks a change.
    pub(super) is_dirty: bool,
}

impl State {
    /// What can be renewed is due at once, since it may have been revoked while no host ran.
    pub(super) fn restore(Saved { namespace, token, earlier, is_given, issued }: Saved) -> Self {
        let entry = |(query, secret): (_, Secret)| {
            let pause = if secret.term.is_renewable { Duration::ZERO } else { secret.term.pause() };
            (
                query,
                Entry {
                    secret: Some(secret),
                    schedule: Schedule::after(pause),
                    ..Entry::default()
                },
            )
        };
        let (schedule, entries) =
            (Schedule::after(Duration::ZERO), issued.into_iter().map(entry).collect());
        Self { namespace, token, earlier, is_given, schedule, entries, is_dirty: false }
    }

    /// What is only read is not stored, since it can be read again.
    pub(super) fn saved(&self) -> Saved {
        let issued = |(query, entry): (&VaultQuery, &Entry)| {
            Some((query.clone(), entry.secret.as_ref().filter(|it| it.is_issued)?.clone()))
        };
        Saved {
            namespace: self.namespace.clone(),
            token: self.token.clone(),
            earlier: self.earlier.clone(),
            is_given: self.is_given,
            issued: self.entries.iter().filter_map(issued).collect(),
        }
    }
}
