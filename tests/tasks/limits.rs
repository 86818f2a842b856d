//! The limits of `docs/limits.md` on what one host holds.

use hostler::task::{Dispatch, Shortage, TaskError};
use serde_json::json;

use crate::declared::{Jobs, service};
use crate::hosting::{self, assert_contains, start};
use crate::rig::*;
use crate::support::Spec;

#[test]
fn a_host_has_at_most_10000_variables() {
    let rig = Rig::new();
    let host = start(rig.builder());
    let put = |number: u32| host.variables().put(&format!("v{number}"), [("a", "b")], None);
    for number in 0..10_000 {
        put(number).unwrap();
    }
    assert_contains(put(10_000).unwrap_err(), &["10000 variables"]);
    put(0).unwrap();
    assert!(host.variables().purge("v0", None).unwrap());
    put(10_000).unwrap();
}

#[test]
fn more_than_10000_unfinished_tasks_are_refused_before_any_starts() {
    let rig = Rig::new();
    // If the limit failed, this would refuse the job in other words.
    rig.configure("client {\n node_max_allocs = 1\n }");
    let jobs = Jobs::new(rig);
    let work = |name| task(name, "raw_exec", IDLE, "");
    let load =
        |count: u32, tasks: &str| jobs.rig.load(&group(&format!("count = {count}\n {tasks}")));
    let (one, two) = (work("a"), work("a") + &work("b"));
    let refusal = |job| jobs.host.tasks().run(&job).unwrap_err();
    assert_contains(refusal(load(5001, &two)), &["10002 tasks", "limit is 10000"]);
    assert_contains(refusal(load(10_000, &one)), &["node_max_allocs"]);

    jobs.host.tasks().run(&load(1, &one)).unwrap();
    let declared = jobs.host.jobs().run(&load(10_000, &one)).unwrap_err();
    for error in [refusal(load(10_000, &one)), declared] {
        assert_contains(&error, &["10001 tasks", "limit is 10000"]);
        assert!(matches!(error, TaskError::Unplaced { lacks: Shortage::Room, .. }));
    }
    assert_eq!(jobs.host.tasks().list().len(), 1);
}

#[test]
fn a_dispatchs_token_has_at_most_a_kibibyte() {
    let jobs = Jobs::new(Rig::new());
    jobs.run(&job("raw_exec", "true", "").replacen("group ", "parameterized {}\n group ", 1));
    let dispatch = |bytes: usize| {
        let mut dispatch = Dispatch::default();
        dispatch.idempotency_token = Some("t".repeat(bytes));
        jobs.host.jobs().dispatch("test", &dispatch)
    };
    assert_eq!(dispatch(1024).unwrap().id, dispatch(1024).unwrap().id);
    assert_contains(dispatch(1025).unwrap_err(), &["limit of 1024 bytes"]);
}

#[test]
fn a_job_keeps_its_last_6_versions_and_10_deployments() {
    let jobs = Jobs::new(Rig::new());
    for version in 0..11 {
        jobs.run(&service(&task("work", "raw_exec", IDLE, &format!("env {{ V = {version} }}"))));
    }
    let versions = jobs.host.jobs().history("test").unwrap().into_iter().map(|it| it.version);
    assert_eq!(Vec::from_iter(versions), [10, 9, 8, 7, 6, 5]);
    let deployments = jobs.host.jobs().deployments_of("test").into_iter().map(|it| it.job_version);
    assert_eq!(Vec::from_iter(deployments), [10, 9, 8, 7, 6, 5, 4, 3, 2, 1]);
}

#[test]
fn a_plugins_name_version_and_schema_have_limits() {
    let rig = Rig::new();
    let version = |bytes: usize| format!("v1.0.0-{}", "a".repeat(bytes - 7));
    let field = |bytes: usize| json!({"object": {"f".repeat(bytes): {"attr": {"type": "string"}}}});
    let longest = "n".repeat(128);
    rig.install(
        Spec::device(&longest).file_name("sound").version(&version(128)).schema(field(256)),
    );
    let cases = [
        ("name", Spec::device(&"n".repeat(129)).file_name("name"), "1 to 128"),
        ("version", Spec::device("version").version(&version(129)), "at most 128 bytes"),
        ("field", Spec::device("field").schema(field(257)), "limit of 256 bytes"),
        ("schema", Spec::device("schema").schema(field(1 << 20)), "the limit is 1048576"),
    ];
    let cases = cases.map(|(label, spec, words)| (label, rig.install(spec), words));
    let node = start(hosting::builder(&rig)).first_batch().node;
    assert_eq!(hosting::status(&node, &longest).last_error, None);
    for (label, _, words) in cases {
        assert_contains(hosting::status(&node, label).last_error.unwrap(), &[words]);
    }
}
