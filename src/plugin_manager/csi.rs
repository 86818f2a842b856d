//! The loop of an instance whose plugin speaks CSI.

use std::convert::Infallible;
use std::time::Instant;

use crossbeam_channel::{after, never, select};

use super::registry::{Calls, Member, Service};
use super::reporter::Reporter;
use crate::loader::{Child, CsiLink, Fault, Timing};
use crate::model::Reported;

/// Runs until the plugin fails, or the instance is interrupted.
pub(super) fn run(
    link: &mut CsiLink,
    timing: &Timing,
    reporter: &mut Reporter,
) -> Result<Infallible, Fault> {
    let exited = link.child.as_ref().map_or_else(never, Child::exited);
    reporter.status.pid = link.child.as_ref().map(|child| child.process.id().pid);
    let (limit, mut unhealthy_since) = (link.plugin.health_timeout, None);
    let mut served = None;
    loop {
        let records = link.fingerprint(&reporter.stop)?;
        let unhealthy_reason = records
            .iter()
            .find(|record| !record.healthy)
            .map(|record| record.health_description.clone());
        let service = link.service();
        if !served.as_ref().is_some_and(|it| service.is_same(it)) {
            let calls = Calls::Csi(service.clone());
            let publish = |it: &mut Member| it.service = Some(Service { calls, process: None });
            reporter.registry.update(reporter.serial, publish);
            served = Some(service);
        }
        reporter.polled(Reported::Csi(records));
        let mut pause = timing.csi_probe_interval;
        match unhealthy_reason.filter(|_| link.child.is_some()) {
            None => unhealthy_since = None,
            Some(last) => {
                let left =
                    limit.checked_sub(unhealthy_since.get_or_insert_with(Instant::now).elapsed());
                pause = pause.min(left.ok_or(Fault::Unhealthy { limit, last })?);
            }
        }
        select! {
            recv(reporter.stop.channel()) -> _ => return Err(Fault::Interrupted),
            recv(exited) -> _ => return Err(Fault::Exited(None)),
            recv(after(pause)) -> _ => {}
        }
    }
}
