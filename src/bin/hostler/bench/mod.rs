//! `hostler bench`.

mod figures;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use figures::{Cost, Figures};
use hostler::Host;
use hostler::config::AgentConfig;
use hostler::model::{PluginState, format_duration};
use usage::Usage;

use crate::common::{self, Common};
use crate::failure::{Failure, Outcome};
use crate::session::Session;
use crate::show::{self, Progress};

/// How soon a plugin's death is noticed. Each look counts as the host's CPU.
const TICK: Duration = Duration::from_millis(250);

/// Measure how fast one plugin reports, and what it costs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostler bench ./my-plugin
  hostler bench ./my-plugin --config agent.hcl --duration 1m --json

Its config is that of the `plugin` block with its file name, in the files of --config.
--timeout is for the first report. Ctrl-C prints what has been measured so far.
A plugin that exits, breaks its stream, is disabled or never reports gets no figures, and the
exit code is 1.

The first report's and the handshake's times count from the launch. A changed report is one that
differs from the one before. The median and p99 gaps may be up to 1/16 too low. With only one
report, ChangedShare and GapSeconds are null. CPU is in percent of one core, and comes from /proc
in steps of 10 ms. The plugin's figures include the processes that it has started. Both sides also
make health checks, and a device plugin's statistics are asked for every second.")]
pub struct Args {
    /// The executable of a driver or a device plugin
    plugin: PathBuf,
    /// The executable's arguments [default: those of its block]
    #[arg(last = true, value_name = "ARG")]
    args: Vec<String>,
    /// How long to measure, from the first report
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = common::wait)]
    duration: Duration,
}

pub fn run(Args { plugin, args, duration }: Args, common: &Common) -> Outcome {
    let config = AgentConfig::load(&common.config)?;
    let mut timing = common.timing();
    (timing.handshake, timing.call) = (common.timeout, common.timeout);
    let builder = Host::builder().config(&config).timing(timing).only_executable(plugin, args);
    let session = Session::start_with(builder, common)?;
    if !session.problems().0.is_empty() {
        return session.finish().report(Ok(()));
    }
    let (figures, signal) = measure(&session, duration)?;
    drop(session);
    let printed = if common.json { show::json(&figures) } else { show::text(&figures.tables()) };
    signal.map_or(printed, |signal| Err(Failure::Interrupted(signal))).map(|()| ExitCode::SUCCESS)
}

/// Gives the figures, and the signal that cut the measurement short.
fn measure(session: &Session, duration: Duration) -> Result<(Figures, Option<i32>), Failure> {
    let (host, start) = (&session.host, Instant::now());
    let pid = first_launch(host)?;
    let plugin_before = Usage::of_session(pid);
    let progress = Progress::announced(format!("measuring for {}", format_duration(duration)));
    let host_before = Usage::own();
    let signal = loop {
        let Some(left) = duration.checked_sub(start.elapsed()) else { break None };
        if let Ok(signal) = session.interrupts.0.recv_timeout(left.min(TICK)) {
            break Some(signal);
        }
        first_launch(host)?;
        progress.so_far(|| {
            let reports: u64 = host.counters().plugins.iter().map(|it| it.reports).sum();
            format!("reports: {reports}")
        });
    };
    let (mut counters, time, host_after) = (host.counters(), start.elapsed(), Usage::own());
    let plugin_after = Usage::of_session(pid);
    first_launch(host)?;
    let unreadable = || {
        Failure::failed(format!(
            "process {pid} is not in /proc: see why the plugin has exited with `hostler check`"
        ))
    };
    let cost = |before: Option<Usage>, after: Option<Usage>| {
        before.zip(after).map(|(before, after)| Cost::of(&before, &after, time))
    };
    let figures = Figures::of(
        &counters.plugins.pop().ok_or_else(unreadable)?,
        time,
        cost(plugin_before, plugin_after).ok_or_else(unreadable)?,
        cost(host_before, host_after).ok_or_else(unreadable)?,
    );
    Ok((figures, signal))
}

/// The plugin's pid, unless it has failed or stopped. Figures across a restart would mislead.
fn first_launch(host: &Host) -> Result<u32, Failure> {
    let node = host.node();
    let plugin = node.plugins().pop().ok_or_else(|| Failure::failed("no plugin is running"))?;
    let name = &plugin.name;
    match (plugin.state, plugin.pid, &plugin.last_error) {
        (PluginState::Running, Some(pid), None) => Ok(pid),
        (PluginState::Disabled, ..) => Err(Failure::failed(format!(
            "plugin {name:?} says that it is disabled, or has found no hardware: enable it in its `plugin` block, and give that file as --config"
        ))),
        (state, _, error) => Err(Failure::failed(format!(
            "plugin {name:?} failed while it was measured: {}",
            error.clone().unwrap_or_else(|| format!("it is {state}"))
        ))),
    }
}
