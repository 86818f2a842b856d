//! The results of checks as text.

use std::time::{Duration, UNIX_EPOCH};

use hostler::control::tasks::CheckJson;
use hostler::model::format_time;

use super::tables;
use crate::show;

/// All that is known of each check.
pub fn details(checks: &[CheckJson]) -> String {
    let fields = |check: &CheckJson| {
        let time =
            UNIX_EPOCH.checked_add(Duration::from_secs(check.timestamp)).unwrap_or(UNIX_EPOCH);
        tables::fields(&[
            ("ID", &check.id),
            ("Name", &check.check),
            ("Group", &check.group),
            ("Task", check.task.as_deref().unwrap_or("(group)")),
            ("Service", &check.service),
            ("Status", &check.status),
            ("StatusCode", &check.status_code.map(|code| code.to_string()).unwrap_or_default()),
            ("Mode", &check.mode),
            ("Timestamp", &show::seconds(&format_time(time))),
            ("Output", check.output.trim()),
        ])
    };
    let count = show::line(format_args!("Status of {} service checks", checks.len()));
    show::sections([count].into_iter().chain(checks.iter().map(fields)))
}
