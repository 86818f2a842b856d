//! The result of `hostler bench`, as JSON and as tables.

use std::time::Duration;

use hostler::model::PluginCounters;
use serde::Serialize;

use super::usage::Usage;
use crate::show::{self, Table};

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Figures {
    name: String,
    #[serde(rename = "Type")]
    kind: Option<String>,
    seconds: f64,
    handshake_seconds: Option<f64>,
    first_report_seconds: Option<f64>,
    reports: u64,
    reports_per_second: f64,
    bytes: u64,
    bytes_per_second: f64,
    /// Of the reports after the first, which has none to differ from.
    changed: u64,
    changed_share: Option<f64>,
    gap_seconds: Option<Gaps>,
    plugin: Cost,
    host: Cost,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Gaps {
    p50: f64,
    p99: f64,
    max: f64,
}

#[derive(Serialize)]
pub struct Cost {
    #[serde(rename = "CPUSeconds")]
    cpu_seconds: f64,
    #[serde(rename = "CPUPercent")]
    cpu_percent: f64,
    #[serde(rename = "RSS")]
    rss: u64,
    #[serde(rename = "PeakRSS")]
    peak_rss: u64,
}

impl Cost {
    pub fn of(before: &Usage, after: &Usage, time: Duration) -> Self {
        let cpu = after.cpu.saturating_sub(before.cpu);
        Self {
            cpu_seconds: cpu.as_secs_f64(),
            cpu_percent: 100.0 * cpu.div_duration_f64(time),
            rss: after.rss,
            peak_rss: after.peak_rss,
        }
    }
}

impl Figures {
    pub fn of(counters: &PluginCounters, time: Duration, plugin: Cost, host: Cost) -> Self {
        let seconds = time.as_secs_f64();
        let (later, changed) =
            (counters.reports.saturating_sub(1), counters.changed.saturating_sub(1));
        let gap = |share| Some(counters.gaps.quantile(share)?.as_secs_f64());
        let gaps = || Some(Gaps { p50: gap(0.5)?, p99: gap(0.99)?, max: gap(1.0)? });
        Self {
            name: counters.name.clone(),
            kind: counters.kind.map(|kind| kind.to_string()),
            seconds,
            handshake_seconds: counters.handshake.map(|time| time.as_secs_f64()),
            first_report_seconds: counters.first_report.map(|time| time.as_secs_f64()),
            reports: counters.reports,
            reports_per_second: counters.reports as f64 / seconds,
            bytes: counters.bytes,
            bytes_per_second: counters.bytes as f64 / seconds,
            changed,
            changed_share: (later > 0).then(|| changed as f64 / later as f64),
            gap_seconds: gaps(),
            plugin,
            host,
        }
    }

    pub fn tables(&self) -> String {
        const QUIET: &str = "none: it sent only its first report";
        let mut facts = Table::without_header();
        let mut row = |name, value: String| facts.row([name, &value]);
        row("Plugin", format!("{} ({})", self.name, self.kind.as_deref().unwrap_or_default()));
        row("Handshake after", self.handshake_seconds.map(time).unwrap_or_default());
        row("First report after", self.first_report_seconds.map(time).unwrap_or_default());
        row("Measured for", time(self.seconds));
        row("Reports", format!("{} ({:.1}/s)", self.reports, self.reports_per_second));
        row("Bytes", format!("{} ({}/s)", size(self.bytes as f64), size(self.bytes_per_second)));
        let share = |it| format!("{} ({:.1}% of those after the first)", self.changed, 100.0 * it);
        row("Changed", self.changed_share.map_or(QUIET.into(), share));
        let gaps = |it: &Gaps| {
            format!("median {}, p99 {}, longest {}", time(it.p50), time(it.p99), time(it.max))
        };
        row("Gaps", self.gap_seconds.as_ref().map_or(QUIET.into(), gaps));

        let mut costs = Table::new(["PROCESS", "CPU", "CPU TIME", "RSS", "PEAK RSS"]);
        for (name, it) in [("plugin", &self.plugin), ("host", &self.host)] {
            costs.row([
                name,
                &format!("{:.1}%", it.cpu_percent),
                &format!("{:.2}s", it.cpu_seconds),
                &size(it.rss as f64),
                &size(it.peak_rss as f64),
            ]);
        }
        show::sections([facts.render(), costs.render()])
    }
}

fn time(seconds: f64) -> String {
    format!("{:.1?}", Duration::from_secs_f64(seconds))
}

fn size(bytes: f64) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.map(|(unit, size)| (unit, bytes / f64::from(size))).iter().find(|it| it.1 >= 1.0) {
        Some((unit, count)) => format!("{count:.1}{unit}"),
        None => format!("{bytes:.0}B"),
    }
}
