//! What other threads read of an allocation's checks.

use std::time::Instant;

use super::register::written;
use crate::alloc::lifecycle::is_poststop;
use crate::alloc::view::AllocEntry;
use crate::job::{CheckKind, OnUpdate, ServiceCheck};
use crate::model::{CheckResult, printable, shorten};
use crate::sys::thread::lock;

fn counts(check: &ServiceCheck) -> bool {
    check.on_update != OnUpdate::Ignore
}

/// What a task has printed or answered may be secret, so it stays out of events and logs.
fn describe(result: &CheckResult, spec: &ServiceCheck) -> String {
    let CheckResult { check, status, output, .. } = result;
    match result.status_code {
        Some(code) => format!("check {check:?} is {status}: the answer has the status {code}"),
        None if spec.kind == CheckKind::Script || result.is_from_consul => {
            format!("check {check:?} is {status}: `alloc checks` has its output")
        }
        None => format!("check {check:?} is {status}: {}", printable(&shorten(output, 200))),
    }
}

impl AllocEntry {
    /// Those of the services that are registered now: the group's, and then each task's.
    pub(crate) fn check_results(&self) -> Vec<CheckResult> {
        let state = lock(&self.services);
        let checks = state.owners.values().flatten().flat_map(|service| &service.checks);
        checks.map(|check| check.result.clone()).collect()
    }

    /// Since when every check has been good enough for a deployment, unless it has no check that
    /// counts. The error names one that is not.
    pub(crate) fn check_health(&self) -> Result<Option<Instant>, String> {
        let (record, state) = (self.record(), lock(&self.services));
        let may_run = |index: &usize| {
            self.tasks[*index].record().outcome().is_none()
                && !is_poststop(&record.spec.group.tasks[*index])
        };
        let mut latest = None;
        for owner in [None].into_iter().chain((0..self.tasks.len()).filter(may_run).map(Some)) {
            let registered = state.owners.get(&owner).map_or(&[][..], Vec::as_slice);
            for service in written(&record, owner).iter().filter(|it| it.checks.iter().any(counts))
            {
                if registered.iter().all(|it| it.resolved.written_name != service.name) {
                    return Err(format!("service {:?} is not registered", service.name));
                }
            }
            for service in registered {
                let checks = service.checks.iter().zip(&service.resolved.spec.checks);
                for (check, spec) in checks.filter(|(_, spec)| counts(spec)) {
                    let why = || describe(&check.result, spec);
                    latest = latest.max(Some(check.acceptable_since.ok_or_else(why)?));
                }
            }
        }
        Ok(latest)
    }
}
