//! The client of the driver service.

use std::time::Duration;

use crate::model::{DriverFingerprint, DriverHealth, TaskEvent, shorten};
use crate::plugin::{Driver, PluginError};
use crate::wire::client::{Connection, Pending, Stream};
use crate::wire::codec::decode;
use crate::wire::convert::{self, attribute};
use crate::wire::proto::driver::{self as pb, fingerprint_response::HealthState};

/// A driver in another process.
#[derive(Clone)]
pub(crate) struct RemoteDriver {
    connection: Connection,
}

impl RemoteDriver {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection }
    }

    /// Drivers built before this call existed answer "not supported".
    pub(crate) fn begin_init(&self) -> Pending<()> {
        self.connection.call(super::INIT, &pb::InitRequest::new(), |_| Ok(()))
    }

    pub(crate) fn begin_shutdown(&self, timeout: Duration) -> Pending<()> {
        self.connection.call_within(
            Some(timeout),
            super::SHUTDOWN,
            &pb::ShutdownRequest::new(),
            |_| Ok(()),
        )
    }

    pub(crate) fn fingerprints(&self) -> Stream<DriverFingerprint> {
        self.connection.stream(super::FINGERPRINT, &pb::FingerprintRequest::new(), read_fingerprint)
    }

    pub(crate) fn task_events(&self) -> Stream<TaskEvent> {
        self.connection.stream(super::TASK_EVENTS, &pb::TaskEventsRequest::new(), read_task_event)
    }
}

impl Driver for RemoteDriver {
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
        self.connection.first(super::FINGERPRINT, &pb::FingerprintRequest::new(), read_fingerprint)
    }
}

fn read_fingerprint(bytes: &[u8]) -> Result<DriverFingerprint, PluginError> {
    let message: pb::FingerprintResponse = decode(bytes)?;
    if !message.err.is_empty() {
        return Err(PluginError::other(shorten(&message.err, 2000)));
    }
    let health = match message.health.enum_value() {
        Ok(HealthState::HEALTHY) => DriverHealth::Healthy,
        Ok(HealthState::UNDETECTED) => DriverHealth::Undetected,
        Ok(HealthState::UNHEALTHY) | Err(_) => DriverHealth::Unhealthy,
    };
    let attributes =
        message.attributes.into_iter().map(|(name, value)| (name, attribute::read_loosely(value)));
    Ok(DriverFingerprint {
        health,
        description: message.health_description,
        attributes: attributes.collect(),
    })
}

fn read_task_event(bytes: &[u8]) -> Result<TaskEvent, PluginError> {
    let message: pb::DriverTaskEvent = decode(bytes)?;
    Ok(TaskEvent {
        time: convert::read_time(&message.timestamp),
        alloc_id: message.alloc_id,
        task_name: message.task_name,
        task_id: message.task_id,
        message: message.message,
        annotations: message.annotations.into_iter().collect(),
    })
}
