//! Serves a driver.

use crossbeam_channel::select;

use crate::model::{DriverFingerprint, DriverHealth, TaskEvent};
use crate::wire::convert::{self, attribute};
use crate::wire::proto::driver::{self as pb, fingerprint_response::HealthState};
use crate::wire::server::Routes;

pub(in crate::wire) fn register(routes: &mut Routes) {
    routes.unary(super::INIT, |served, _: pb::InitRequest, _| {
        served.driver().map(|_| pb::InitResponse::new())
    });
    routes.unary(super::SHUTDOWN, |served, _: pb::ShutdownRequest, _| {
        served.retire().map(|()| pb::ShutdownResponse::new())
    });
    routes.streaming(super::FINGERPRINT, |served, _: pb::FingerprintRequest, call| {
        let driver = served.driver()?;
        call.send_changes(driver.refresh(), || driver.fingerprint(), write_fingerprint)
    });
    routes.streaming(super::TASK_EVENTS, |served, _: pb::TaskEventsRequest, call| {
        loop {
            select! {
                recv(call.cancel.channel()) -> _ => return Ok(()),
                recv(served.task_events) -> event => match event {
                    Ok(event) => call.send(&write_task_event(event))?,
                    Err(_) => return Ok(()),
                },
            }
        }
    });
}

fn write_fingerprint(report: &DriverFingerprint) -> pb::FingerprintResponse {
    let health = match report.health {
        DriverHealth::Undetected => HealthState::UNDETECTED,
        DriverHealth::Unhealthy => HealthState::UNHEALTHY,
        DriverHealth::Healthy => HealthState::HEALTHY,
    };
    pb::FingerprintResponse {
        attributes: attribute::write_all(&report.attributes),
        health: health.into(),
        health_description: report.description.clone(),
        ..Default::default()
    }
}

fn write_task_event(event: TaskEvent) -> pb::DriverTaskEvent {
    pb::DriverTaskEvent {
        task_id: event.task_id,
        alloc_id: event.alloc_id,
        task_name: event.task_name,
        timestamp: convert::write_time(event.time),
        message: event.message,
        annotations: event.annotations.into_iter().collect(),
        ..Default::default()
    }
}
