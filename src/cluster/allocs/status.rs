//! An allocation's status, as the servers take it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Serialize;

use super::fetched::has_ended;
use crate::alloc::{AllocEntry, EventKind, Outcome, Stage, TaskMessage, TaskSnapshot};
use crate::model::{AllocNetwork, printable, shorten};
use crate::rpc::GoTime;

/// Nomad keeps no more of a task's events.
const EVENTS_KEPT: usize = 10;
const LONGEST_TEXT: usize = 2048;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(in crate::cluster) struct Status {
    client_status: &'static str,
    client_description: &'static str,
    task_states: BTreeMap<String, TaskState>,
    deployment_status: Option<Health>,
    network_status: Option<Network>,
}

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct TaskState {
    state: &'static str,
    failed: bool,
    restarts: u32,
    last_restart: GoTime,
    started_at: GoTime,
    finished_at: GoTime,
    events: Vec<Event>,
}

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    #[serde(rename = "Type")]
    kind: String,
    /// In nanoseconds since 1970.
    time: i64,
    display_message: String,
    details: BTreeMap<&'static str, String>,
    fails_task: bool,
    exit_code: i32,
    signal: i32,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Health {
    healthy: bool,
    timestamp: GoTime,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Network {
    interface_name: String,
    address: String,
    #[serde(rename = "AddressIPv6")]
    address_ipv6: String,
    #[serde(rename = "DNS")]
    dns: Option<Dns>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Dns {
    servers: Vec<String>,
    searches: Vec<String>,
    options: Vec<String>,
}

impl Status {
    /// `is_wanted` says whether the servers still want it to run.
    pub(super) fn of(alloc: &AllocEntry, is_wanted: bool) -> Self {
        let record = alloc.record();
        let task = |index| {
            let (task, events) = alloc.snapshot_with_events(index);
            // The servers replace only what has failed, and take a complete batch for done.
            let is_stopped_here = is_wanted
                && task.record.outcome() == Some(Outcome::Stopped)
                && (record.stop.is_some() || record.stopped_tasks.contains(&index));
            (task.spec().name.clone(), TaskState::new(&task, &events, is_stopped_here))
        };
        let tasks: BTreeMap<_, _> = (0..alloc.tasks.len()).map(task).collect();
        let has = |state| tasks.values().any(|task| task.state == state);
        // It has ended only when its network and its volumes have been given back.
        let (client_status, client_description) = match record.is_finished() {
            true if tasks.values().any(|task| task.failed) => ("failed", "Failed tasks"),
            true => ("complete", "All tasks have completed"),
            false if has("running") || !has("pending") => ("running", "Tasks are running"),
            false => ("pending", "No tasks have started"),
        };
        let health = record.health.as_ref();
        Self {
            client_status,
            client_description,
            task_states: tasks,
            deployment_status: health
                .map(|it| Health { healthy: it.is_healthy, timestamp: it.time.into() }),
            network_status: alloc.network().as_deref().map(Network::new),
        }
    }

    pub(super) fn waiting(tasks: Vec<String>, why: &str) -> Self {
        let state = TaskState { state: "pending", ..TaskState::with(EventKind::Message, why) };
        Self::unplaced("pending", "No tasks have started", tasks, &state)
    }

    pub(super) fn never_started(tasks: Vec<String>) -> Self {
        let state = TaskState::with(EventKind::Killed, "it was told to stop before it started");
        Self::unplaced("complete", "All tasks have completed", tasks, &state.dead(false))
    }

    pub(super) fn refused(tasks: Vec<String>, why: &str) -> Self {
        let state = TaskState::with(EventKind::SetupFailure, why).dead(true);
        Self {
            deployment_status: Some(Health { healthy: false, timestamp: SystemTime::now().into() }),
            ..Self::unplaced("failed", "Failed tasks", tasks, &state)
        }
    }

    fn unplaced(
        client_status: &'static str,
        client_description: &'static str,
        tasks: Vec<String>,
        state: &TaskState,
    ) -> Self {
        Self {
            client_status,
            client_description,
            task_states: tasks.into_iter().map(|name| (name, state.clone())).collect(),
            deployment_status: None,
            network_status: None,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        has_ended(self.client_status)
    }
}

impl TaskState {
    fn new(task: &TaskSnapshot, events: &[TaskMessage], is_stopped_here: bool) -> Self {
        let record = &task.record;
        let state = match record.stage {
            Stage::Finished(_) => "dead",
            Stage::Running | Stage::Exited => "running",
            Stage::Ending(_) if record.started_at.is_some() => "running",
            Stage::Waiting | Stage::Due(_) | Stage::Starting | Stage::Ending(_) => "pending",
        };
        let failed = record.outcome() == Some(Outcome::Failed) || is_stopped_here;
        let last = |kind| events.iter().rposition(|event| event.kind == kind);
        let mut sent =
            Vec::from_iter(events.iter().map(|it| Event::new(it.kind, it.time, &it.text)));
        if let Some((index, exit)) = last(EventKind::Terminated).zip(record.exit.as_ref()) {
            sent[index].exit_code = exit.exit_code;
            sent[index].signal = exit.signal;
            sent[index].details = BTreeMap::from([
                ("exit_code", exit.exit_code.to_string()),
                ("signal", exit.signal.to_string()),
                ("oom_killed", exit.oom_killed.to_string()),
            ]);
        }
        if let Some(last) = sent.last_mut() {
            last.fails_task = failed;
        }
        let restarted = last(EventKind::Restarting).filter(|_| record.restarts > 0);
        Self {
            state,
            failed,
            restarts: record.restarts,
            last_restart: GoTime(restarted.map(|index| events[index].time)),
            started_at: GoTime(record.started_at),
            finished_at: GoTime(record.finished_at),
            events: sent.split_off(sent.len().saturating_sub(EVENTS_KEPT)),
        }
    }

    fn with(kind: EventKind, text: &str) -> Self {
        let event = Event::new(kind, SystemTime::now(), &printable(&shorten(text, LONGEST_TEXT)));
        Self { events: vec![event], ..Self::default() }
    }

    fn dead(mut self, failed: bool) -> Self {
        self.events.iter_mut().for_each(|event| event.fails_task = failed);
        Self { state: "dead", failed, finished_at: SystemTime::now().into(), ..self }
    }
}

impl Event {
    fn new(kind: EventKind, time: SystemTime, text: &str) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self {
            kind: kind.to_string(),
            time: since.as_nanos().try_into().unwrap_or(i64::MAX),
            display_message: text.to_owned(),
            ..Self::default()
        }
    }
}

impl Network {
    fn new(network: &AllocNetwork) -> Self {
        Self {
            interface_name: network.interface.clone(),
            address: network.address.clone(),
            address_ipv6: network.address_ipv6.clone(),
            dns: network.dns.clone().map(|dns| Dns {
                servers: dns.servers,
                searches: dns.searches,
                options: dns.options,
            }),
        }
    }
}
