//! hostler beside Nomad and beside a bare gRPC loop. `docs/performance.md` has the method.

#[path = "../reports/mod.rs"]
mod reports;
#[allow(dead_code)] // The suite `cluster` uses the rest.
#[path = "../../tests/cluster/servers.rs"]
mod servers;
#[path = "../../tests/support/mod.rs"]
mod support;

mod allocations;
mod bare;
mod builds;
mod chart;
mod cluster;
mod flood;
mod footprint;
mod growth;
mod hosts;
mod latency;
mod parts;
mod plugins;
mod probe;
mod size;
mod start;
mod table;
mod tasks;
mod usage;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use builds::Build;
use clap::Parser;
use parts::{LONG, PARTS, Part};
use support::{Nomad, NomadVersion, Role};
use table::Row;

/// Measures hostler beside Nomad and beside a bare gRPC loop
#[derive(Parser)]
struct Options {
    /// Run only the parts whose names hold one of these
    parts: Vec<String>,
    /// One small run of everything, which shows only that the suite works
    #[arg(long)]
    tiny: bool,
    /// Add the part `long-flood`, which takes ten minutes
    #[arg(long)]
    long: bool,
    /// The number of runs [default: 5, or as many as fit in a minute for a part that is named]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    runs: Option<u16>,
    /// Copy this build's executables to DIR, for --against, and measure nothing
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Compare this build with the one that was saved in DIR, in alternating runs
    #[arg(long, value_name = "DIR")]
    against: Option<PathBuf>,
    /// Where to write results.json, table.md and chart.svg [default: target/tmp/suite]
    #[arg(long)]
    out: Option<PathBuf>,
    /// cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

/// What the parts share.
pub struct Suite {
    tiny: bool,
    runs: usize,
    /// The build that is being measured.
    build: Build,
    /// Every host runs in its network namespace. It is never measured.
    server: Nomad,
}

impl Suite {
    /// A size or a count: the real one, or that of `--tiny`.
    fn pick<T>(&self, full: T, tiny: T) -> T {
        if self.tiny { tiny } else { full }
    }

    /// The runs of one measure, each announced as it begins.
    fn runs<'a>(&self, what: &'a str) -> impl Iterator<Item = usize> + 'a {
        let runs = self.runs;
        (1..=runs).inspect(move |run| eprintln!("  {what}: run {run} of {runs}"))
    }
}

/// Runs the part once with each build in turn. The first of each pair alternates too.
fn compare(suite: &mut Suite, part: &Part, other: &Path) -> Vec<Row> {
    let mut rows = [Vec::new(), Vec::new()];
    for run in 0..std::mem::replace(&mut suite.runs, 1) {
        for side in [run % 2, 1 - run % 2] {
            suite.build = if side == 0 { Build::this() } else { Build::saved_in(other) };
            rows[side].push((part.rows)(suite));
        }
    }
    table::compared(rows)
}

fn chosen_parts(options: &Options) -> Result<Vec<&'static Part>, String> {
    if let Some(other) = options.against.as_deref().map(Build::saved_in)
        && let Some(file) = other.files().into_iter().find(|file| !file.exists())
    {
        return Err(format!("{file:?} does not exist: make that directory with --save"));
    }
    let can_run = |part: &&Part| {
        (options.long || part.name != LONG) && (options.against.is_none() || part.is_comparable)
    };
    let is_named = |part: &&Part| {
        options.parts.is_empty() || options.parts.iter().any(|name| part.name.contains(name))
    };
    Ok(PARTS.iter().filter(can_run).filter(is_named).collect())
}

fn main() -> ExitCode {
    // The measured hosts are processes of their own, so that their CPU time is theirs alone.
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [role, sandbox] if role == probe::ROLE => probe::main(Path::new(sandbox)),
        [role, sandbox] if role == bare::ROLE => bare::main(Path::new(sandbox)),
        _ => {
            if let Err(why) = run(&Options::parse()) {
                eprintln!("{why}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

fn run(options: &Options) -> Result<(), String> {
    if let Some(dir) = &options.save {
        return Build::this().save(dir).map_err(|why| format!("cannot save to {dir:?}: {why}"));
    }
    let parts = chosen_parts(options)?;
    if parts.is_empty() {
        // This is no error, since `cargo bench -- NAME` may mean one of `benches/parts.rs`.
        eprintln!("no part is chosen: there are {:?}", PARTS.map(|part| part.name));
        return Ok(());
    }

    let started = Instant::now();
    let server = Nomad::builder(NomadVersion::New, Role::Server).start();
    let mut suite = Suite { tiny: options.tiny, runs: 1, build: Build::this(), server };
    let mut rows = Vec::new();
    for (number, part) in (1..).zip(&parts) {
        eprintln!("[{number}/{}] {}, after {:.0?}", parts.len(), part.name, started.elapsed());
        let usual = if options.parts.is_empty() { 5 } else { part.quick_runs };
        suite.runs = options.runs.map_or(suite.pick(usual, 1), usize::from);
        rows.extend(match &options.against {
            Some(other) => compare(&mut suite, part, other),
            None => (part.rows)(&suite),
        });
    }

    let (setting, table) = (table::setting(options.tiny), table::markdown(&rows));
    println!("{setting:#}\n\n{table}");
    let default = || Path::new(env!("CARGO_TARGET_TMPDIR")).join("suite");
    let out = options.out.clone().unwrap_or_else(default);
    std::fs::create_dir_all(&out).unwrap();
    let results = serde_json::json!({"setting": setting, "rows": table::json(&rows)});
    std::fs::write(out.join("results.json"), format!("{results:#}\n")).unwrap();
    std::fs::write(out.join("table.md"), table).unwrap();
    chart::draw(&rows, &out.join("chart.svg")).unwrap();
    eprintln!("done in {:.0?}; the results are in {}", started.elapsed(), out.display());
    Ok(())
}
