//! The thread that registers the node, sends its record again when that changes, and sends its events.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crossbeam_channel::{at, never, select};
use serde::Serialize;

use super::heartbeat::NodeReply;
use super::record::{Listener, NodeRecord};
use crate::alloc::{Held, Interest};
use crate::cluster::member::Member;
use crate::cluster::retry::Retry;
use crate::model::{Node, NodeEvent};
use crate::rpc::{Call, GoTime, Ignored, RpcError};

/// Changes are gathered for this long, and sent as one.
const BATCH: Duration = Duration::from_millis(50);
/// The least time between two updates. Each is a write of the whole cluster's.
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);
/// How often the record is made again for what nothing announces: addresses, CNI files, leases.
const REFRESH_INTERVAL: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The servers keep no more of a node's events.
const EVENTS_KEPT: usize = 10;

struct Registrar<'a> {
    member: &'a Member,
    listener: Listener,
    node: Node,
    /// What the servers have.
    sent: Option<NodeRecord>,
    events: VecDeque<NodeEvent>,
}

pub(in crate::cluster) fn run(member: &Member, listener: Listener) {
    let shared = member.shared();
    let (nodes, allocs) = (shared.host.feed.subscribe(), shared.changes.listen(Interest::All));
    let node = select! {
        recv(nodes) -> first => match first { Ok(first) => first.node, Err(_) => return },
        recv(member.ended.channel()) -> _ => return,
    };
    let mut registrar = Registrar { member, listener, node, sent: None, events: VecDeque::new() };
    let longest = member.settings.file.retry_interval.unwrap_or(LONGEST_PAUSE).max(BATCH);
    let mut retry = Retry::new("register the node", log::Level::Warn, longest);
    let (mut due, mut not_before) = (Instant::now(), Instant::now());
    let mut held = Held::locally(shared);
    // The allocations change in bursts, so their changes are left unread until this time.
    let mut unread_until = None;
    loop {
        let woken = if unread_until.is_some() { never() } else { allocs.woken.clone() };
        let has_changed = select! {
            recv(member.ended.channel()) -> _ => return,
            recv(member.record_changed.woken) -> _ => true,
            recv(member.must_register.woken) -> _ => {
                registrar.sent = None;
                true
            }
            recv(nodes) -> update => {
                let Ok(update) = update else { return };
                registrar.node = update.node;
                registrar.events.extend(update.events);
                registrar.events.drain(..registrar.events.len().saturating_sub(EVENTS_KEPT));
                true
            }
            recv(woken) -> _ => {
                unread_until = Some(Instant::now() + BATCH);
                false
            }
            recv(unread_until.map_or_else(never, at)) -> _ => {
                unread_until = None;
                drop(allocs.take());
                std::mem::replace(&mut held, Held::locally(shared)) != held
            }
            recv(at(due)) -> _ => {
                let (pause, next) = match registrar.send() {
                    Ok(has_sent) => {
                        retry.succeeded();
                        (UPDATE_INTERVAL * u32::from(has_sent), REFRESH_INTERVAL)
                    }
                    Err(RpcError::Cancelled) => return,
                    Err(error) => {
                        member.look_for_servers(&error);
                        let pause = retry.failed(&explain(&error));
                        (pause, pause)
                    }
                };
                (not_before, due) = (Instant::now() + pause, Instant::now() + next);
                false
            }
        };
        if has_changed {
            due = due.min(not_before.max(Instant::now() + BATCH));
        }
    }
}

fn explain(error: &RpcError) -> String {
    if error.is_permission_denied() {
        format!(
            "{error}: give it a token from `nomad node intro create` in NOMAD_CLIENT_INTRO_TOKEN, and check its name, pool and certificate"
        )
    } else if error.mentions("secret ID does not match") {
        format!("{error}: another node has its id, so purge that one, or unset no_host_uuid")
    } else {
        error.to_string()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Registration<'a> {
    node: &'a NodeRecord,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Events<'a> {
    node_events: BTreeMap<&'a str, Vec<Event<'a>>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Event<'a> {
    message: &'a str,
    subsystem: &'a str,
    details: &'a BTreeMap<&'static str, String>,
    timestamp: GoTime,
}

impl Registrar<'_> {
    /// Returns whether there was anything to send.
    fn send(&mut self) -> Result<bool, RpcError> {
        let record = NodeRecord::new(self.member, &self.node, &self.listener);
        let (is_new, has_events) = (self.sent.as_ref() != Some(&record), !self.events.is_empty());
        if is_new {
            self.register(&record)?.apply(self.member);
            if self.sent.replace(record).is_none() {
                self.member.must_beat.notify();
            }
        }
        if has_events {
            let events = self.events.iter().map(|event| Event {
                message: &event.message,
                subsystem: event.subsystem,
                details: &event.details,
                timestamp: event.time.into(),
            });
            let node_events = [(self.member.node_id(), events.collect())].into();
            self.member.call::<Ignored>("Node.EmitEvents", &Events { node_events })?;
            self.events.clear();
        }
        Ok(is_new || has_events)
    }

    fn register(&self, node: &NodeRecord) -> Result<NodeReply, RpcError> {
        let Member { client, credentials, ended, .. } = self.member;
        let mut answer = Err(RpcError::Cancelled);
        for token in credentials.registration_tokens() {
            answer = client.call(Call::new("Node.Register", &token), &Registration { node }, ended);
            if !answer.as_ref().is_err_and(RpcError::is_permission_denied) {
                break;
            }
        }
        answer
    }
}
