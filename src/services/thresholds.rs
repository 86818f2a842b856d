//! Decides a check's status from its runs, as Consul does.

use crate::job::ServiceCheck;
use crate::model::CheckStatus;

/// The runs in a row with the same outcome.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Streak {
    successes: u32,
    failures: u32,
}

/// The first run decides by itself.
impl Default for Streak {
    fn default() -> Self {
        Self { successes: u32::MAX, failures: u32::MAX }
    }
}

impl Streak {
    /// Counts a run, and gives the check's status unless that stays as it is.
    pub(crate) fn count(&mut self, check: &ServiceCheck, run: CheckStatus) -> Option<CheckStatus> {
        if run != CheckStatus::Critical {
            *self = Self { successes: self.successes.saturating_add(1), failures: 0 };
            return (self.successes >= check.success_before_passing).then_some(run);
        }
        *self = Self { successes: 0, failures: self.failures.saturating_add(1) };
        if self.failures >= check.failures_before_critical {
            return Some(CheckStatus::Critical);
        }
        (1..=self.failures).contains(&check.failures_before_warning).then_some(CheckStatus::Warning)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::job::CheckKind;

    #[test]
    fn only_runs_in_a_row_change_the_status() {
        let mut check = ServiceCheck::new("c", CheckKind::Tcp, Duration::ZERO, Duration::ZERO);
        check.success_before_passing = 2;
        check.failures_before_warning = 2;
        check.failures_before_critical = 3;
        let (mut streak, mut status) = (Streak::default(), CheckStatus::Pending);
        let statuses = "+-+---+-++".chars().map(|run| {
            let run = if run == '+' { CheckStatus::Passing } else { CheckStatus::Critical };
            status = streak.count(&check, run).unwrap_or(status);
            status.to_string().remove(0)
        });
        assert_eq!(String::from_iter(statuses), "ppppwccccp");
    }
}
