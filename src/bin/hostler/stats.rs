//! `hostler stats`.

use std::collections::BTreeSet;
use std::time::Duration;

use hostler::model::{DeviceGroupStats, Stat, StatObject, format_duration};
use serde_json::json;

use crate::common::Common;
use crate::failure::Outcome;
use crate::session::{HOW_TO_ADD_A_PLUGIN, Session};
use crate::show::{self, Progress, Table};

/// Plugins are asked for statistics every second, so one that is silent for this long has none.
const STATS_TIMEOUT: Duration = Duration::from_secs(10);

/// Print the devices' statistics
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  hostler stats --plugin-dir ./plugins --config agent.hcl")]
pub struct Args {}

pub fn run(Args {}: Args, common: &Common) -> Outcome {
    let session = Session::start(common)?;
    let (devices, limit) = (session.host.devices(), STATS_TIMEOUT.min(common.timeout));
    let progress = Progress::new("waiting for statistics");
    let stats = session.interrupts.during(move || devices.stats_within(limit))?;
    drop(progress);
    let node = session.first.node.clone();
    let problems = session.finish();
    let groups: Vec<_> = node.devices().into_iter().filter(|it| !it.devices.is_empty()).collect();
    if groups.is_empty() && !node.plugins().is_empty() {
        show::note(format_args!("no plugin reports a device: {HOW_TO_ADD_A_PLUGIN}"));
    }
    let measured: BTreeSet<_> = stats.iter().map(DeviceGroupStats::id).collect();
    for id in groups.iter().map(|group| group.id()) {
        if !measured.contains(&id) {
            let waited = format_duration(limit);
            show::warning(format_args!("no statistics of the group {id:?} came within {waited}"));
        }
    }
    problems.report(if common.json {
        show::json(&json!({ "DeviceStats": stats }))
    } else {
        show::text(&table(&stats))
    })
}

fn table(stats: &[DeviceGroupStats]) -> String {
    let mut table = Table::new(["GROUP", "DEVICE", "STATISTIC", "VALUE", "DESCRIPTION"]);
    for group in stats {
        for (id, device) in &group.devices {
            let mut figures: Vec<_> =
                device.summary.iter().map(|it| ("summary".into(), it)).collect();
            flatten(&device.stats, "", &mut figures);
            for (name, stat) in figures {
                table.row([&group.id(), id, &name, &stat.to_string(), &stat.description]);
            }
        }
    }
    table.render()
}

fn flatten<'a>(object: &'a StatObject, path: &str, figures: &mut Vec<(String, &'a Stat)>) {
    figures.extend(object.attributes.iter().map(|(name, stat)| (format!("{path}{name}"), stat)));
    for (name, nested) in &object.nested {
        flatten(nested, &format!("{path}{name}."), figures);
    }
}
