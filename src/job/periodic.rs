//! A job that is launched on a schedule.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{JobKind, feature};

/// The most expressions of one job.
const MAX_CRONS: usize = 100;

/// A job's `periodic`. The job itself does not run: each launch is a job of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Periodic {
    /// Cron expressions. The job is launched whenever one matches.
    pub crons: Vec<String>,
    /// The zone of those times, by its IANA name. The default is `UTC`.
    pub time_zone: String,
    /// Whether a launch is left out while an earlier one still runs.
    pub prohibit_overlap: bool,
    /// Whether it is launched at all. The default is `true`.
    pub enabled: bool,
}

impl Periodic {
    /// A launch whenever one of `crons` matches, in UTC.
    pub fn new(crons: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            crons: crons.into_iter().map(Into::into).collect(),
            time_zone: "UTC".into(),
            prohibit_overlap: false,
            enabled: true,
        }
    }

    /// Refuses what is wrong with it on any node. As in Nomad, a disabled one is not looked at.
    pub(crate) fn check(&self, kind: JobKind) -> Result<(), String> {
        feature::require_jobs()?;
        if !self.enabled {
            return Ok(());
        }
        if !kind.is_batch() {
            return Err(format!("a {kind} job cannot have it: use type \"batch\" or \"sysbatch\""));
        }
        if self.crons.is_empty() {
            return Err("it has no times: set crons, such as [\"0 3 * * *\"]".into());
        }
        if self.crons.len() > MAX_CRONS {
            return Err(format!("it can have {MAX_CRONS} crons: list several values in each"));
        }
        self.crons.iter().try_for_each(|cron| check_cron(cron))?;
        check_time_zone(&self.time_zone)
    }
}

pub(crate) use times::{check_cron, check_time_zone};

#[cfg(feature = "jobs")]
mod times {
    use jiff::Timestamp;
    use jiff::tz::TimeZone;

    use super::{Periodic, SystemTime};
    use crate::job::cron::Cron;
    use crate::model::shorten;

    impl Periodic {
        /// The first of its times after `time`, if it is enabled and has one.
        pub fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
            let zone = find_zone(&self.time_zone).inspect_err(|why| log::warn!("{why}")).ok()?;
            let after = Timestamp::try_from(time).ok().filter(|_| self.enabled)?;
            let each = self.crons.iter().filter_map(|it| Cron::parse(it).ok()?.next(after, &zone));
            each.min()?.try_into().ok()
        }
    }

    pub(crate) fn check_cron(text: &str) -> Result<(), String> {
        Cron::parse(text).map(drop).map_err(|why| format!("in {:?}, {why}", shorten(text, 100)))
    }

    pub(crate) fn check_time_zone(name: &str) -> Result<(), String> {
        find_zone(name).map(drop)
    }

    /// Takes the names that Go does.
    fn find_zone(name: &str) -> Result<TimeZone, String> {
        match name {
            "" | "UTC" => Ok(TimeZone::UTC),
            "Local" => Ok(TimeZone::system()),
            _ => TimeZone::get(name).map_err(|_| {
                format!(
                    "this machine has no time zone {:?}: use a name such as \"Europe/Berlin\", and install tzdata",
                    shorten(name, 100)
                )
            }),
        }
    }
}

/// Such a build refuses an enabled `periodic` by name.
#[cfg(not(feature = "jobs"))]
mod times {
    use super::{Periodic, SystemTime};

    impl Periodic {
        pub(crate) fn next_after(&self, _: SystemTime) -> Option<SystemTime> {
            None
        }
    }

    pub(crate) fn check_cron(_: &str) -> Result<(), String> {
        Ok(())
    }

    pub(crate) fn check_time_zone(_: &str) -> Result<(), String> {
        Ok(())
    }
}
