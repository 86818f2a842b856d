//! `hostler bench`. No test here asserts how long anything takes.

use serde_json::{Value, json};

use crate::rig::{Rig, Running, with_schema};
use crate::support::process::{self, Signal};
use crate::support::{Fault, Fixture, Spec, Stream};
use crate::terminal::on_a_terminal;

/// A measurement that only the test ends.
fn endless(rig: &Rig, flags: &str) -> Running {
    let running = rig.spawn(&format!("bench plugins/gpu --duration 1h {flags}"));
    running.wait_for_text("note: measuring for 1h", 1);
    running
}

/// The figures of a plugin that has sent this flood after its first report.
fn flooded(spec: Spec, flood: Value) -> Value {
    let (rig, reports) = (Rig::new(), flood["reports"].as_u64().unwrap());
    let gpu = rig.install(spec);
    let running =
        rig.start(&mut on_a_terminal(&rig, "bench plugins/gpu --duration 1h --json >out"));
    running.wait_for_text("measuring for 1h", 1);
    gpu.command(flood);
    running.wait_for_text(&format!("reports: {}", reports + 1), 1);
    process::signal(process::children(running.pid())[0], Signal::INT);
    running.wait().exits(130);
    let figures: Value = serde_json::from_slice(&std::fs::read(rig.path("out")).unwrap()).unwrap();
    assert_eq!(figures["Reports"], reports + 1);
    assert_stopped(&rig, &gpu);
    figures
}

#[track_caller]
fn assert_stopped(rig: &Rig, fixture: &Fixture) {
    assert!(fixture.running().is_empty() && rig.leftovers().is_empty() && !rig.data_dir().exists());
}

#[track_caller]
fn number(figures: &Value, pointer: &str) -> f64 {
    let found = figures.pointer(pointer).and_then(Value::as_f64);
    found.unwrap_or_else(|| panic!("no {pointer} in {figures}"))
}

#[test]
fn counts_a_flood_and_ctrl_c_prints_the_figures_so_far() {
    let figures = flooded(Spec::driver("gpu"), json!({"do": "flood", "reports": 5000}));
    let at = |pointer| number(&figures, pointer);
    assert_eq!([&figures["Name"], &figures["Type"]], ["gpu", "driver"]);
    assert_eq!([at("/Changed"), at("/ChangedShare")], [5000.0, 1.0]);
    // Each has 20 attributes, whose names alone take more than this.
    assert!((300.0..1000.0).contains(&(at("/Bytes") / 5000.0)), "{figures}");
    for (rate, total) in [
        (at("/ReportsPerSecond"), at("/Reports")),
        (at("/BytesPerSecond"), at("/Bytes")),
        (at("/Host/CPUPercent"), 100.0 * at("/Host/CPUSeconds")),
    ] {
        assert!((rate * at("/Seconds") - total).abs() <= total * 1e-6, "{figures}");
    }
    assert!(0.0 < at("/HandshakeSeconds") && at("/HandshakeSeconds") < at("/FirstReportSeconds"));
    assert!([at("/GapSeconds/P50"), at("/GapSeconds/P99"), at("/GapSeconds/Max")].is_sorted());
    for process in ["Plugin", "Host"] {
        let memory = ["RSS", "PeakRSS"].map(|key| number(&figures[process], &format!("/{key}")));
        assert!([1e6, memory[0], memory[1], 1e9].is_sorted(), "{figures}");
    }
}

#[test]
fn a_repeated_report_is_no_change() {
    let flood = json!({"do": "flood", "reports": 100, "repeat": true});
    let figures = flooded(Spec::device("gpu"), flood);
    // The flood's first and last.
    assert_eq!([&figures["Changed"], &figures["ChangedShare"]], [&json!(2), &json!(0.02)]);
}

#[test]
fn a_flood_with_no_end_is_measured_for_the_duration() {
    let rig = Rig::new();
    let gpu = rig.install(Spec::device("gpu").fault(Fault::FingerprintFlood));
    let ran = rig.run("bench plugins/gpu --duration 300ms").exits(0);
    ran.has_row("Plugin gpu (device)").has_row("PROCESS CPU").has_row("plugin").has_row("host");
    assert_stopped(&rig, &gpu);
}

#[test]
fn a_quiet_plugin_has_one_report_and_no_gaps() {
    let rig = Rig::new();
    rig.install(Spec::device("gpu"));
    let figures = rig.run("bench plugins/gpu --duration 10ms --json").exits(0).json();
    assert_eq!([&figures["Reports"], &figures["Changed"]], [1, 0]);
    assert!(figures["ChangedShare"].is_null() && figures["GapSeconds"].is_null(), "{figures}");
    let ran = rig.run("bench plugins/gpu --duration 10ms").exits(0);
    ran.has_row("Reports 1").has_row("Gaps none: it sent only its first report");
}

#[test]
fn the_cost_of_a_plugins_children_is_the_plugins() {
    let rig = Rig::new();
    let gpu = rig.install(Spec::device("real"));
    // The wrapper stays, beside a child that holds 64 MiB and spins until it has had 300 ms.
    let hog = r#"BEGIN { for (s = "x"; length(s) < 2^26; ) s = s s
        do { close("/proc/self/stat"); getline < "/proc/self/stat" } while ($14 + $15 < 30)
        print "spent" >"/dev/stderr"; getline < "never" }"#;
    let script = format!(
        "cd {:?}; mkfifo go never; (read _ <go; exec awk '{hog}') &\n{:?}",
        rig.root(),
        gpu.path()
    );
    rig.script("gpu", &script);
    let running = endless(&rig, "--json --log-level debug");
    rig.write("go", "\n");
    running.wait_for_text("spent", 1);
    let figures = running.end(Signal::TERM).dies_by(Signal::TERM).json();
    assert!(number(&figures, "/Plugin/CPUSeconds") >= 0.25, "{figures}");
    assert!(number(&figures, "/Plugin/RSS") > f64::from(1 << 26), "{figures}");
    assert!(number(&figures, "/Host/PeakRSS") < f64::from(1 << 26), "{figures}");
}

#[test]
fn it_takes_the_plugins_block_and_runs_nothing_else() {
    let rig = Rig::new();
    let gpu = rig.install(with_schema(Spec::driver("gpu"), true));
    let other = rig.install(Spec::device("other"));
    rig.write("deny.hcl", r#"client { options { "driver.allowlist" = "exec" } }"#);
    let block = r#"plugin "gpu" { args = ["-name=from-block"], config { count = 3 } }"#;
    let csi = format!("csi_plugin \"c\" {{ type = \"node\", command = {:?} }}", other.path());
    rig.configure(&format!("{block}\n{}{csi}", other.block()));
    for (args, name) in [("", "from-block"), ("-- -name=from-flag", "from-flag")] {
        let ran = rig.run(&format!("bench plugins/gpu --config deny.hcl --duration 1ms {args}"));
        let ran = ran.exits(0).has_row(&format!("Plugin {name} (driver)"));
        assert_eq!(ran.stderr, "note: measuring for 1ms\n");
    }
    assert_eq!([gpu.journal().launches().len(), other.journal().launches().len()], [2, 0]);
    rig.configure(r#"plugin "gpu" { config { cuont = 3 } }"#);
    rig.run("bench plugins/gpu").exits(2).says(&["agent.hcl:1:", "did you mean \"count\"?"]);
}

#[test]
fn a_plugin_that_gives_no_report_is_named_with_the_cause() {
    for (fault, flags, cause) in [
        (
            Fault::ExitEarly(3, "last words"),
            "",
            "failed: it exited (exit status: 3)\n  | last words",
        ),
        (Fault::Undecodable, "", "failed"),
        (Fault::Disabled, "", "says that it is disabled"),
        (Fault::NoFingerprint, "--timeout 1s", "timed out"),
    ] {
        let rig = Rig::new();
        let gpu = rig.install(Spec::device("gpu").fault(fault));
        let ran = rig.run(&format!("bench plugins/gpu {flags}")).exits(1);
        assert_eq!(ran.says(&[&format!("error: plugin \"gpu\" {cause}")]).stdout, "");
        assert_stopped(&rig, &gpu);
    }
}

#[test]
fn a_plugin_that_fails_meanwhile_has_no_figures() {
    let faults: [(fn(&Fixture), _); 2] = [
        (|gpu| gpu.panic("melted"), "| panic: melted"),
        (|gpu| gpu.end(Stream::Fingerprint, Some("no bus")), "no bus"),
    ];
    for (fault, cause) in faults {
        let rig = Rig::new();
        let gpu = rig.install(Spec::device("gpu"));
        let running = endless(&rig, "");
        fault(&gpu);
        let ran = running.wait().exits(1).says(&["\"gpu\" failed while it was measured", cause]);
        assert_eq!(ran.stdout, "");
        assert_stopped(&rig, &gpu);
    }
}

#[test]
fn what_cannot_be_measured_is_bad_usage() {
    let rig = Rig::new();
    rig.run("bench missing").exits(2).says(&["\"missing\"", "No such file"]);
    rig.run("bench plugins").exits(2).says(&["it is a directory"]);
    rig.run("bench agent.hcl").exits(2).says(&["chmod +x"]);
    rig.run("bench agent.hcl --duration 0").exits(2).says(&["from 1ms"]);
}
