//! Job files. `jobs/full.json` is what `nomad job run -output` 1.11.3 prints for `jobs/full.nomad.hcl`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hostler::config::{ConfigError, JobFile, JobVariables};
use hostler::schema::{Config, Spec, Type};
use hostler::task::{JobKind, RestartMode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/config/jobs").join(name)
}

pub fn load_with(text: &str, variables: &JobVariables) -> Result<JobFile, ConfigError> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("note.txt"), "from a file").unwrap();
    fs::write(dir.path().join("job.hcl"), text).unwrap();
    JobFile::load(dir.path().join("job.hcl"), variables)
}

pub fn load(text: &str) -> Result<JobFile, ConfigError> {
    load_with(text, &JobVariables::default())
}

/// `group` is on line 3, and `task` on line 6.
pub fn job(group: &str, task: &str) -> String {
    format!(
        "job \"j\" {{\ngroup \"g\" {{\n{group}\ntask \"t\" {{\ndriver = \"exec\"\n{task}\n}}\n}}\n}}\n"
    )
}

pub fn evaluate(
    top: &str,
    expression: &str,
    variables: &JobVariables,
) -> Result<String, ConfigError> {
    let file = load_with(&(job("", &format!("env {{ X = {expression} }}")) + top), variables)?;
    Ok(file.job.groups[0].tasks[0].env["X"].clone())
}

#[test]
fn hcl_reads_as_nomad_reads_it() {
    let [mut ours, mut nomads] = ["full.nomad.hcl", "full.json"]
        .map(|name| JobFile::load(fixture(name), &JobVariables::default()).unwrap());
    // Nomad wraps a map in a list, and the decoder takes either.
    let [mut config, expected] = [&mut ours, &mut nomads].map(|file| {
        serde_json::to_value(std::mem::take(&mut file.job.groups[1].tasks[0].config)).unwrap()
    });
    config["values"]["labels"] = json!([config["values"]["labels"]]);
    assert_eq!(config, expected);
    assert_eq!(ours.job.groups[1].tasks[0].env, nomads.job.groups[1].tasks[0].env);
    assert_eq!(ours.job, nomads.job);
    assert_eq!(ours.warnings, [""; 0]);
    assert_eq!(ours.warnings, nomads.warnings);

    let group = &ours.job.groups[1];
    let task = &group.tasks[0];
    let restart = ours.job.restart_policy(group, task);
    assert_eq!(
        (ours.job.kind, group.count, task.kill_timeout),
        (JobKind::Batch, 2, Duration::from_secs(20))
    );
    assert_eq!(
        (restart.attempts, restart.interval, restart.mode),
        (5, Duration::from_hours(24), RestartMode::Delay)
    );
    let ports: Vec<_> =
        group.ports.iter().map(|port| (port.label.as_str(), port.fixed, port.to)).collect();
    assert_eq!(
        ports,
        [
            ("admin", Some(9000), Some(9001)),
            ("http", Some(8080), Some(8081)),
            ("metrics", None, None)
        ]
    );
    assert_eq!(
        (task.resources.cpu_mhz, task.resources.memory_mb, task.resources.memory_max_mb),
        (250, 64, Some(128))
    );
    assert_eq!(task.resources.devices[0].constraints[1].operator, "regexp");
    assert_eq!(ours.job.groups[0].tasks[0].csi_plugin.as_ref().unwrap().mount_dir, "/csi");
}

#[test]
fn a_job_survives_being_stored() {
    let job = JobFile::load(fixture("full.nomad.hcl"), &JobVariables::default()).unwrap().job;
    assert_eq!(job, serde_json::from_str(&serde_json::to_string(&job).unwrap()).unwrap());
}

#[test]
fn a_file_from_windows_reads_like_a_clean_one() {
    for name in ["full.nomad.hcl", "full.json", "syntax.nomad.json"] {
        let clean = fs::read_to_string(fixture(name)).unwrap();
        let saved = format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n"));
        assert_eq!(load(&saved).unwrap().job, load(&clean).unwrap().job);
    }
}

#[test]
fn faults_name_the_line_and_the_fix() {
    for (text, line, words) in [
        (job("", "template {}"), 6, "template: it has no text"),
        (job("", "artifact {}"), 6, "\"source\" is missing"),
        (job("", "lifecycle {}"), 6, "\"hook\" is missing"),
        (job("service {\nconnect {}\n}", ""), 4, "Consul Connect"),
        (job("volume \"v\" { type = \"nfs\" }", ""), 3, "expected one of host, csi"),
        (job("network { mode = \"brigde\" }", ""), 3, "did you mean \"bridge\"?"),
        (job("", "kill_timout = \"1s\""), 6, "did you mean \"kill_timeout\"?"),
        (job("", "kill_timeout = 30"), 6, "a duration with a unit"),
        (job("", "resources { memory = \"1G\" }"), 6, "resources.memory: expected a whole number"),
        (job("", "user = var.nobody"), 6, "unknown variable \"var.nobody\""),
        (job("", "user = uper(\"a\")"), 6, "did you mean \"upper\"?"),
        (job("", "user = 1 % 0"), 6, "not a finite number"),
        (job("", "env = { \"A=B\" = 1 }"), 6, "cannot be in an environment"),
        (job("", "logs {}\nlogs {}"), 7, "one `logs` block"),
        (job("task \"t\" { driver = \"exec\" }", ""), 4, "used twice"),
        (job("task \"../x\" { driver = \"exec\" }", ""), 3, "slash"),
        (job("task \"..\" { driver = \"exec\" }", ""), 3, "may not be"),
        (job("task \"alloc\" { driver = \"exec\" }", ""), 3, "shared directory"),
        (job("task \"u\" {}", ""), 3, "\"driver\" is missing"),
        (job("task { driver = \"exec\" }", ""), 3, "needs a label"),
        (job("", "") + "locals {\na = local.b\nb = local.a\n}", 11, "cycle"),
        (job("", "") + "variable \"v\" {}", 10, "has no value"),
        ("job \"j\" {\ntask \"../x\" { driver = \"exec\" }\n}".into(), 2, "slash"),
        (
            "{\"Job\": {\"ID\": \"j\",\n\"Periodic\": {\"Spec\": \"@daily\"}}}".into(),
            2,
            "periodic: a service job",
        ),
        (String::new(), 1, "no job"),
    ] {
        let error = load(&text).unwrap_err();
        assert!(error.to_string().contains(words), "{text}: {error}");
        assert_eq!(error.line(), Some(line), "{error}");
    }
}

#[test]
fn variables_follow_nomads_precedence() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("a.hcl"), "n = 2\nl = [\"f\"]").unwrap();
    fs::write(dir.path().join("b.json"), "{\"n\": 3}").unwrap();
    let top = "variable \"l\" {\ntype = list(string)\ndefault = []\n}\nvariable \"n\" {\ndefault = 1\n\
               validation {\ncondition = var.n < 9\nerror_message = \"Too many.\"\n}\n}";
    let read = |variables: JobVariables| {
        evaluate(top, "jsonencode([var.n, var.l])", &variables).map_err(|error| error.to_string())
    };
    let files =
        JobVariables::default().file(dir.path().join("a.hcl")).file(dir.path().join("b.json"));
    assert_eq!(read(JobVariables::default()).unwrap(), "[1,[]]");
    assert_eq!(read(files.clone()).unwrap(), "[3,[\"f\"]]");
    assert_eq!(read(files.clone().set("n", "4").set("l", "[5]")).unwrap(), "[4,[\"5\"]]");
    assert!(read(files.clone().set("n", "9")).unwrap_err().contains("Too many."));
    assert!(read(files.clone().set("n", "x")).unwrap_err().contains("expected a number"));
    assert!(read(files.set("nn", "1")).unwrap_err().contains("did you mean \"n\"?"));
}

#[test]
fn files_are_read_beside_the_job_and_try_waits_for_locals() {
    let none = JobVariables::default();
    assert_eq!(evaluate("", "file(\"note.txt\")", &none).unwrap(), "from a file");
    assert_eq!(evaluate("locals {\na = try(local.b, 0)\nb = 1\n}", "local.a", &none).unwrap(), "1");
}

#[test]
fn expressions_that_explode_are_refused() {
    for bomb in [
        "[for a in range(1000): [for b in range(1000): [for c in range(1000): 1]]]",
        "indent(99999999999, \"a\\nb\")",
        "replace(format(\"%9999s\", 1), \" \", format(\"%9999s\", 1))",
    ] {
        let error = evaluate("", bomb, &JobVariables::default()).unwrap_err();
        assert!(error.message().contains("limit"), "{error}");
    }
    for (open, close) in [
        ("[", "]"),
        ("\"${", "}\""),
        ("f(", ")"),
        ("{a=", "}"),
        ("!", ""),
        ("1+", ""),
        ("true?1:", ""),
    ] {
        let deep = format!("{}1{}", open.repeat(5000), close.repeat(5000));
        assert!(evaluate("", &deep, &JobVariables::default()).is_err(), "{open}");
    }
}

#[test]
fn a_tasks_config_is_validated_before_its_variables_exist() {
    let schema = Spec::object([
        ("command", Spec::attr(Type::String).required()),
        ("port", Spec::attr(Type::Number)),
    ]);
    let config = |body: &str| -> Config {
        load(&job("", &format!("config {{\n{body}\n}}"))).unwrap().job.groups[0].tasks[0]
            .config
            .clone()
    };
    config("command = \"${NOMAD_TASK_DIR}/x\"\nport = NOMAD_PORT_http")
        .validate(Some(&schema))
        .unwrap();
    let error = config("comand = \"x\"").validate(Some(&schema)).unwrap_err();
    assert_eq!((error.line(), error.help()), (Some(7), Some("did you mean \"command\"?")));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_job_loads_or_says_where(name in prop::sample::select(&["full.json", "full.nomad.hcl", "services.nomad.hcl", "syntax.nomad.json"][..]), at in 0.0..1.0, cut in 0..12usize, insert in "[-{}\\[\\]\"$%=,.\n0aé]{0,3}") {
        let mut text = fs::read_to_string(fixture(name)).unwrap();
        let start = (at * text.len() as f64) as usize;
        text.replace_range(start..text.len().min(start + cut), &insert);
        if let Err(error) = load(&text) {
            prop_assert!(error.source_text().unwrap().get(error.span().unwrap()).is_some());
        }
    }
}

#[test]
fn work_that_makes_no_value_is_limited_too() {
    let locals = r#"locals {
        map = {for i in range(100) : format("%0250d", i) => 1}
        wide = join("", [for i in range(300) : format("%9999s", "")])
        pattern = join("", [for i in range(30) : replace(format("%9999s", ""), " ", "%.0[1]s")])
    }"#;
    let tried =
        |what: &str| format!("[for a in range(999) : [for b in range(999) : try({what}, 1)]]");
    let dir = tempfile::tempdir().unwrap();
    for work in [
        tried(&format!("local.map.{}", "z".repeat(250))),
        tried("lenght()"),
        "format(local.pattern, local.wide)".into(),
    ] {
        let (path, (done, ended)) = (dir.path().join("job.hcl"), std::sync::mpsc::channel());
        std::fs::write(&path, format!("{locals}\nwork = {work}\n")).unwrap();
        std::thread::spawn(move || drop(done.send(JobFile::load(path, &JobVariables::default()))));
        let error = ended.recv_timeout(std::time::Duration::from_secs(60)).unwrap().unwrap_err();
        assert!(error.message().contains("limit of 64 MiB"), "{work}: {error}");
    }
}
