//! Prints a node, and then what changes in it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use hostler::control::view::{NodeView, UpdateView};
use hostler::model::{format_time, printable};

use super::node::{csi_records, driver_health, health, seconds, subject};
use crate::failure::Failure;

/// How each thing in a node is, by its subject.
type StatesBySubject = BTreeMap<String, String>;

pub struct Watch {
    json: bool,
    history: bool,
    shown: Option<StatesBySubject>,
}

impl Watch {
    /// See [`node`](super::node()) for `history`.
    pub fn new(json: bool, history: bool) -> Self {
        Self { json, history, shown: None }
    }

    /// Prints a line of JSON; or the tables at first, and after that a line for each change.
    pub fn print(&mut self, update: &UpdateView) -> Result<(), Failure> {
        if self.json {
            return super::json_line(&update.node);
        }
        let now = facts(&update.node);
        let text = match &self.shown {
            Some(before) => changes(before, &now, update),
            None => super::node(&update.node, self.history) + "\n",
        };
        self.shown = Some(now);
        super::text(&text)
    }
}

fn facts(node: &NodeView) -> StatesBySubject {
    let described = |state: &str, why: &str| match why {
        _ if why.is_empty() || why.eq_ignore_ascii_case(state) => state.to_owned(),
        _ => format!("{state} ({why})"),
    };
    let mut facts = StatesBySubject::new();
    for (name, value) in &node.attributes {
        facts.insert(format!("attribute {name}"), value.clone());
    }
    for (name, it) in &node.drivers {
        facts
            .insert(format!("driver {name}"), described(driver_health(it), &it.health_description));
    }
    for group in &node.node_resources.devices {
        let id = group.id();
        for it in &group.instances {
            facts.insert(
                format!("device {id} {}", it.id),
                described(health(it.healthy), &it.health_description),
            );
        }
        for (name, value) in &group.attributes {
            facts.insert(format!("group {id} {name}"), value.to_string());
        }
    }
    for (service, it) in csi_records(node) {
        facts.insert(
            format!("csi {service} {}", it.plugin_id),
            described(health(it.healthy), &it.health_description),
        );
    }
    for it in &node.plugins {
        let mut detail = it.pid.map(|pid| format!("pid {pid}")).unwrap_or_default();
        if let (None, Some(error)) =
            (it.pid, it.last_error.as_ref().filter(|_| it.state != "running"))
        {
            detail = error.lines().next().unwrap_or_default().to_owned();
        }
        let subject = format!("plugin {} ({})", it.name, it.kind.as_deref().unwrap_or("unknown"));
        facts.insert(subject, described(&it.state, &detail));
    }
    for it in node.failing_jobs.iter().flatten() {
        facts.insert(format!("failure of job {} ({})", it.id, it.namespace), it.failure.clone());
    }
    for it in node.job_file_errors.iter().flatten() {
        facts.insert(format!("error in job file {}", it.place()), it.message.clone());
    }
    facts
}

fn changes(before: &StatesBySubject, now: &StatesBySubject, update: &UpdateView) -> String {
    let time = format_time(SystemTime::now());
    let mut text = String::new();
    let mut line = |time: &str, subject: &str, what: &str| {
        text += &format!("{}  {}\n", seconds(time), printable(&format!("{subject}: {what}")));
    };
    if update.missed > 0 {
        line(&time, "events", &format!("{} were missed, since they came too fast", update.missed));
    }
    let changed =
        |subject: &String| now.get(subject).filter(|&fact| before.get(subject) != Some(fact));
    // A change's own line stands for the last event about it. Earlier ones would else be lost.
    let mut seen = BTreeSet::new();
    let mut events: Vec<_> = update.events.iter().rev().map(|it| (subject(it), it)).collect();
    events.retain(|(it, _)| before.get(it) == now.get(it) || !seen.insert(it.clone()));
    events.iter().rev().for_each(|(subject, it)| line(&it.timestamp, subject, &it.message));
    for subject in now.keys() {
        changed(subject).into_iter().for_each(|fact| line(&time, subject, fact));
    }
    before
        .keys()
        .filter(|&it| !now.contains_key(it))
        .for_each(|subject| line(&time, subject, "gone"));
    text
}
