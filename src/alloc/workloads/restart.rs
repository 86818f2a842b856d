//! `check_restart`.

use std::time::{Duration, Instant};

use crate::alloc::command::{AllocCommand, RestartRequest};
use crate::alloc::record::Stage;
use crate::alloc::service_state::Check;
use crate::alloc::view::AllocEntry;
use crate::job::ServiceCheck;
use crate::model::CheckStatus;

/// Follows each result of a check of the task at `task`, or with none of the whole group.
pub(super) fn if_unhealthy(
    alloc: &AllocEntry,
    task: Option<usize>,
    spec: &ServiceCheck,
    check: &mut Check,
) {
    let Some(policy) = spec.check_restart.filter(|policy| policy.limit > 0) else { return };
    let is_unhealthy = match check.result.status {
        CheckStatus::Passing => false,
        CheckStatus::Warning => !policy.ignore_warnings,
        CheckStatus::Pending | CheckStatus::Critical => true,
    };
    let is_past_grace =
        |uptime: Duration| uptime.min(check.registered_at.elapsed()) >= policy.grace;
    if !is_unhealthy || !uptime(alloc, task).is_some_and(is_past_grace) {
        check.unhealthy_since = None;
        return;
    }
    let since = *check.unhealthy_since.get_or_insert_with(Instant::now);
    if since.elapsed() < spec.interval.saturating_mul(policy.limit - 1) {
        return;
    }
    check.unhealthy_since = None;
    let reason = format!("healthcheck: check {:?} unhealthy", spec.name);
    match task {
        Some(index) => alloc.tasks[index].inbox.change(|requests| requests.fail_because(reason)),
        None => {
            let request = RestartRequest { failure: Some(reason), ..RestartRequest::default() };
            alloc.send(AllocCommand::Restart(request, crossbeam_channel::bounded(1).0));
        }
    }
}

/// For how long that task has run, or else each main task. A task that is yet to start, or is being
/// ended, cannot answer a check.
fn uptime(alloc: &AllocEntry, task: Option<usize>) -> Option<Duration> {
    let group = &alloc.record().spec.group;
    let is_main = |index: &usize| {
        group.tasks[*index].lifecycle.is_none() && alloc.tasks[*index].record().outcome().is_none()
    };
    let of = |index: usize| {
        let (view, record) = (&alloc.tasks[index], alloc.tasks[index].record());
        let is_running = record.stage == Stage::Running && view.inbox.read(|it| it.halt.is_none());
        // If the clock has been set back, the time since the check's registration decides.
        record.started_at.filter(|_| is_running).map(|time| time.elapsed().unwrap_or(Duration::MAX))
    };
    task.map_or_else(|| (0..alloc.tasks.len()).filter(is_main).map(of).min().flatten(), of)
}
