//! hostler beside Nomad and beside a bare gRPC loop. `docs/performance.md` has the method.

#[path = "../reports/mod.rs"]
mod reports;
#[path = "../../tests/support/mod.rs"]
mod support;

mod bare;
mod chart;
mod flood;
mod footprint;
mod growth;
mod hosts;
mod latency;
mod plugins;
mod probe;
mod size;
mod start;
mod table;
mod tasks;
mod usage;

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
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
        let runs = self.pick(5, 1);
        (1..=runs).inspect(move |run| eprintln!("  {what}: run {run} of {runs}"))
    }
}

type Part = (&'static str, fn(&Suite) -> Vec<Row>);

const PARTS: [Part; 9] = [
    ("size", size::rows),
    ("throughput", flood::rows),
    ("latency", latency::rows),
    ("start", start::rows),
    ("idle", footprint::idle),
    ("threads", footprint::threads),
    ("tasks", tasks::rows),
    ("growth", growth::rows),
    ("long-flood", footprint::long_flood),
];

fn main() {
    // The measured hosts are processes of their own, so that their CPU time is theirs alone.
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [role, sandbox] if role == probe::ROLE => return probe::main(Path::new(sandbox)),
        [role, sandbox] if role == bare::ROLE => return bare::main(Path::new(sandbox)),
        _ => {}
    }
    let options = Options::parse();
    let wanted = |(name, _): &&Part| {
        (options.long || *name != "long-flood")
            && (options.parts.is_empty() || options.parts.iter().any(|part| name.contains(part)))
    };
    let parts: Vec<_> = PARTS.iter().filter(wanted).collect();
    if parts.is_empty() {
        return eprintln!("no part is chosen: there are {:?}", PARTS.map(|(name, _)| name));
    }

    let started = Instant::now();
    let server = Nomad::builder(NomadVersion::New, Role::Server).start();
    let suite = Suite { tiny: options.tiny, server };
    let mut rows = Vec::new();
    for (number, (name, part)) in (1..).zip(&parts) {
        eprintln!("[{number}/{}] {name}, after {:.0?}", parts.len(), started.elapsed());
        rows.extend(part(&suite));
    }

    let (setting, table) = (table::setting(options.tiny), table::markdown(&rows));
    println!("{setting:#}\n\n{table}");
    let out = options.out.unwrap_or_else(|| Path::new(env!("CARGO_TARGET_TMPDIR")).join("suite"));
    std::fs::create_dir_all(&out).unwrap();
    let results = serde_json::json!({"setting": setting, "rows": table::json(&rows)});
    std::fs::write(out.join("results.json"), format!("{results:#}\n")).unwrap();
    std::fs::write(out.join("table.md"), table).unwrap();
    chart::draw(&rows, &out.join("chart.svg")).unwrap();
    eprintln!("done in {:.0?}; the results are in {}", started.elapsed(), out.display());
}
