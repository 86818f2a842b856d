//! The node's own thread: the fingerprint, the agent's token, and the revocation of tasks' tokens.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, at, select};
use serde_json::json;

use super::client::{Caller, Client, Failure};
use super::records::{Records, Saved};
use super::term::{MAX_TERM, Term, seconds};
use super::tokens;
use crate::model::shorten;
use crate::plugin::{Cancel, Canceller};
use crate::watch::retry_pause;

const FINGERPRINT_INTERVAL: Duration = Duration::from_mins(1);

pub(super) type OnAttributes = Box<dyn Fn(BTreeMap<String, String>) + Send>;
/// The key of a record, and the tokens in it.
pub(super) type Released = (String, Saved);

/// One of the thread's duties, which backs off while it fails.
struct PeriodicCall {
    /// What its failure means, for the log.
    failing: &'static str,
    due: Instant,
    failures: u32,
}

impl PeriodicCall {
    fn new(failing: &'static str) -> Self {
        Self { failing, due: Instant::now(), failures: 0 }
    }

    /// `attempt` gives the pause before the next. Only the first of a row of failures is logged.
    fn run_if_due(&mut self, cancel: &Cancel, attempt: impl FnOnce() -> Result<Duration, Failure>) {
        if self.due > Instant::now() {
            return;
        }
        let attempted = attempt();
        self.failures = if attempted.is_ok() { 0 } else { self.failures.saturating_add(1) };
        let pause = attempted.unwrap_or_else(|failure| {
            if self.failures == 1 && !cancel.is_cancelled() {
                log::warn!("{}, which is tried again: {failure}", self.failing);
            }
            retry_pause(self.failures)
        });
        self.due = Instant::now() + pause;
    }
}

pub(super) struct NodeThread {
    pub(super) client: Arc<Client>,
    pub(super) records: Arc<Records>,
    /// There is none if the fingerprinter is switched off.
    pub(super) on_attributes: Option<OnAttributes>,
    /// Its end tells the thread to make a last attempt at the revocations, and to return.
    pub(super) released: Receiver<Released>,
    pub(super) cancel: Cancel,
}

impl NodeThread {
    /// `first_attempt` is dropped once Vault has been asked for its fingerprint.
    pub(super) fn run(self, first_attempt: Canceller) {
        let (vault, cancel) = (self.client.caller(None, &self.cancel), &self.cancel);
        let mut fingerprint = PeriodicCall::new("Vault cannot be fingerprinted");
        let mut renewal = PeriodicCall::new("the agent's Vault token cannot be renewed");
        let mut revocation = PeriodicCall::new("a task's Vault token cannot be revoked");
        let mut pending = VecDeque::new();
        fingerprint.run_if_due(cancel, || self.fingerprint(vault));
        drop(first_attempt);
        while !cancel.is_cancelled() {
            fingerprint.run_if_due(cancel, || self.fingerprint(vault));
            renewal.run_if_due(cancel, || renew_own_token(vault));
            revocation.run_if_due(cancel, || self.revoke_first(&mut pending));
            let due = fingerprint.due.min(renewal.due);
            let due = if pending.is_empty() { due } else { due.min(revocation.due) };
            select! {
                recv(self.released) -> message => match message {
                    Ok(released) => pending.push_back(released),
                    Err(_) => break,
                },
                recv(at(due)) -> _ => {}
                recv(cancel.channel()) -> _ => {}
            }
        }
        while !pending.is_empty() && self.revoke_first(&mut pending).is_ok() {}
        if !pending.is_empty() && !self.records.is_durable() {
            log::warn!("the Vault tokens of {} tasks are left to expire", pending.len());
        }
    }

    /// As in Nomad, the attributes stay while Vault is down or sealed.
    fn fingerprint(&self, vault: Caller<'_>) -> Result<Duration, Failure> {
        let Some(on_attributes) = &self.on_attributes else { return Ok(MAX_TERM) };
        let status = vault.get("sys/seal-status")?;
        let attribute = |name: &str| {
            let value = status[name].as_str()?.trim_start_matches("Vault ");
            Some((format!("vault.{name}"), shorten(value, 256).into_owned()))
        };
        let fixed = [("vault.accessible", "true"), ("plugins.secrets.vault.version", "1.0.0")];
        let fixed = fixed.map(|(name, value)| (name.to_owned(), value.to_owned()));
        if status["sealed"] == true {
            return Err(Failure::outage("it is sealed"));
        }
        let found = ["version", "cluster_id", "cluster_name"].into_iter().filter_map(attribute);
        on_attributes(found.chain(fixed).collect());
        Ok(FINGERPRINT_INTERVAL)
    }

    /// One that fails goes to the back, so that it holds up no other.
    fn revoke_first(&self, pending: &mut VecDeque<Released>) -> Result<Duration, Failure> {
        let Some((key, saved)) = pending.pop_front() else { return Ok(Duration::ZERO) };
        let vault = self.client.caller(saved.namespace.as_deref(), &self.cancel);
        let revoked = (saved.token.iter().chain(&saved.earlier))
            .try_for_each(|token| tokens::revoke(vault.with_token(&token.secret)))
            .and_then(|()| self.records.remove(&key).map_err(Failure::outage));
        if revoked.is_err() {
            pending.push_back((key, saved));
        }
        revoked.map(|()| Duration::ZERO)
    }
}

/// The tokens of tasks end with their parent.
fn renew_own_token(vault: Caller<'_>) -> Result<Duration, Failure> {
    let Some(agent) = vault.as_agent() else { return Ok(MAX_TERM) };
    if agent.get("auth/token/lookup-self")?["data"]["renewable"] != true {
        return Ok(MAX_TERM);
    }
    let answer = agent.put("auth/token/renew-self", &json!({}))?;
    Ok(seconds(&answer["auth"]["lease_duration"])
        .map_or(MAX_TERM, |it| Term::new(it, true).pause()))
}
