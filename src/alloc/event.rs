//! What has happened to a task.

use std::collections::VecDeque;
use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::model::{printable, shorten};

const EVENTS_KEPT: usize = 32;
const LONGEST_TEXT: usize = 2048;

/// The kind of a task's event. It is displayed as Nomad spells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// Its allocation was placed.
    Received,
    /// Its directories are being made.
    TaskSetup,
    /// The host could not prepare a run.
    SetupFailure,
    /// Its artifacts are being fetched.
    DownloadingArtifacts,
    /// One of its artifacts could not be fetched.
    ArtifactDownloadFailed,
    /// One of its templates waits for a value.
    Template,
    /// A template's `change_script` has run.
    HookMessage,
    /// A template's `change_script` has failed.
    HookFailed,
    /// Its driver has something to say, such as progress in a pull.
    Driver,
    /// Its driver could not start a run, or has lost one.
    DriverFailure,
    /// A run has started.
    Started,
    /// A run has ended.
    Terminated,
    /// Another run will follow.
    Restarting,
    /// It has failed, and its restart policy allows no other run.
    NotRestarting,
    /// An operator has asked for a restart.
    RestartSignaled,
    /// An operator has sent it a signal.
    Signaling,
    /// It is being stopped because another task of its group has failed.
    SiblingFailed,
    /// It is being stopped because its group's leader has ended.
    LeaderDead,
    /// It is a sidecar, and is being stopped because the main tasks have ended.
    MainDead,
    /// It has been told to stop.
    Killing,
    /// It waits out its `shutdown_delay`.
    WaitingForShutdownDelay,
    /// Its `shutdown_delay` is skipped.
    SkippingShutdownDelay,
    /// It has stopped as it was told to.
    Killed,
    /// Its allocation has not become healthy for a deployment.
    AllocUnhealthy,
    /// Its node has reached its cluster's servers again, which had lost track of it.
    Reconnected,
    /// The host has something else to say.
    #[default]
    Message,
}

impl EventKind {
    /// Whether it says nothing that a task's phase and exit result do not.
    pub(crate) fn is_routine(self) -> bool {
        use EventKind::*;
        matches!(
            self,
            Received
                | TaskSetup
                | DownloadingArtifacts
                | Started
                | Terminated
                | Signaling
                | MainDead
                | Killing
                | Killed
        )
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Received => "Received",
            Self::TaskSetup => "Task Setup",
            Self::SetupFailure => "Setup Failure",
            Self::DownloadingArtifacts => "Downloading Artifacts",
            Self::ArtifactDownloadFailed => "Failed Artifact Download",
            Self::Template => "Template",
            Self::HookMessage => "Task hook message",
            Self::HookFailed => "Task hook failed",
            Self::Driver => "Driver",
            Self::DriverFailure => "Driver Failure",
            Self::Started => "Started",
            Self::Terminated => "Terminated",
            Self::Restarting => "Restarting",
            Self::NotRestarting => "Not Restarting",
            Self::RestartSignaled => "Restart Signaled",
            Self::Signaling => "Signaling",
            Self::SiblingFailed => "Sibling Task Failed",
            Self::LeaderDead => "Leader Task Dead",
            Self::MainDead => "Main Tasks Dead",
            Self::Killing => "Killing",
            Self::WaitingForShutdownDelay => "Waiting for shutdown delay",
            Self::SkippingShutdownDelay => "Skipping shutdown delay",
            Self::Killed => "Killed",
            Self::AllocUnhealthy => "Alloc Unhealthy",
            Self::Reconnected => "Reconnected",
            Self::Message => "Task Message",
        })
    }
}

/// Something that happened to a task, such as progress in a pull, or a restart.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskMessage {
    /// It rises with each of the task's events, from 1.
    pub serial: u64,
    /// When it happened.
    pub time: SystemTime,
    /// What kind of thing happened.
    pub kind: EventKind,
    /// What happened, with no control characters.
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct StoredEvent {
    serial: u64,
    time: SystemTime,
    /// Events of state format 1 have none.
    #[serde(default)]
    kind: EventKind,
    text: String,
}

/// An event that is yet to be added to a task.
pub(super) struct NewEvent {
    pub(super) time: SystemTime,
    pub(super) kind: EventKind,
    pub(super) text: String,
}

impl NewEvent {
    pub(super) fn now(kind: EventKind, text: &str) -> Self {
        let text = printable(&shorten(text, LONGEST_TEXT)).into_owned();
        Self { time: SystemTime::now(), kind, text }
    }
}

/// A task's latest events, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct EventLog(VecDeque<StoredEvent>);

impl EventLog {
    pub(super) fn add(&mut self, &NewEvent { time, kind, ref text }: &NewEvent) {
        let serial = self.0.back().map_or(1, |last| last.serial + 1);
        // Each class has its own limit, so that routine events push out no message.
        let is_alike = |event: &StoredEvent| event.kind.is_routine() == kind.is_routine();
        if self.0.iter().filter(|event| is_alike(event)).count() >= EVENTS_KEPT
            && let Some(oldest) = self.0.iter().position(is_alike)
        {
            self.0.remove(oldest);
        }
        self.0.push_back(StoredEvent { serial, time, kind, text: text.clone() });
    }

    pub(super) fn all(&self) -> Vec<TaskMessage> {
        let public = |StoredEvent { serial, time, kind, text }: StoredEvent| TaskMessage {
            serial,
            time,
            kind,
            text,
        };
        self.0.iter().cloned().map(public).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_at_most_32_events_of_a_class() {
        let mut log = EventLog::default();
        for kind in [EventKind::Message].into_iter().chain([EventKind::Started; 33]) {
            log.add(&NewEvent { time: SystemTime::now(), kind, text: Default::default() });
        }
        assert!(log.0.iter().map(|event| event.serial).eq([1].into_iter().chain(3..=34)));
    }
}
