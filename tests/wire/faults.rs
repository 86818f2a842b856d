//! A driver written in Go that answers badly, or not at all.

use std::sync::Arc;
use std::time::Duration;

use hostler::Timing;
use hostler::model::StoredHandle;
use hostler::plugin::{Cancel, ErrorKind, ExecSession, PluginError, TaskContext, TaskHandle};
use serde_json::{Value, json};

use crate::external::External;
use crate::lifecycle::{DEADLINE, strings};
use crate::support::{Fixture, Sandbox, Spec};

struct Faulty(External, Fixture);

impl Faulty {
    fn new(spec: Spec, call_timeout: Duration) -> Self {
        let sandbox = Sandbox::new();
        let fixture = sandbox.install(spec);
        let mut timing = Timing::default();
        timing.call = call_timeout;
        Self(External::start("d", sandbox, |builder| builder.timing(timing)), fixture)
    }

    /// With a task, and each of `calls` answered as `behaviour` says.
    fn with_task(
        calls: &str,
        behaviour: Value,
        call_timeout: Duration,
    ) -> (Self, Arc<dyn TaskHandle>) {
        let spec = Spec::driver("d").call("RecoverTask", json!({"ignore": true}));
        let spec = calls.split(' ').fold(spec, |spec, call| spec.call(call, behaviour.clone()));
        let faulty = Self::new(spec, call_timeout);
        let handle = faulty.0.driver().open(&StoredHandle::default()).unwrap();
        (faulty, handle)
    }
}

fn kind<T>(outcome: Result<T, PluginError>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}

#[test]
fn errors_are_known_by_their_text() {
    for (error, expected) in [
        ("failed: task not found for given id".to_owned(), ErrorKind::TaskNotFound),
        ("stats not implemented for driver".into(), ErrorKind::NotSupported),
        // More than gRPC takes in headers by default.
        ("x".repeat(100_000), ErrorKind::Other),
    ] {
        let (_faulty, handle) = Faulty::with_task("TaskStats", json!({"error": error}), DEADLINE);
        let got = handle.stats().unwrap_err();
        assert_eq!(got.kind(), expected, "{got}");
        assert!(got.message().len() < 2000 && got.message().starts_with(&error[..20]));
    }
}

#[test]
fn an_empty_answer_is_no_result() {
    let calls = "StartTask WaitTask InspectTask ExecTask CreateNetwork";
    let (faulty, handle) = Faulty::with_task(calls, json!({"ignore": true}), DEADLINE);
    let (driver, never) = (faulty.0.driver(), Cancel::never());
    let outcomes = [
        kind(driver.start(&TaskContext::new(Default::default()), &never)),
        kind(handle.wait(&never)),
        kind(handle.inspect()),
        kind(handle.exec(&strings(["true"]), DEADLINE, &never)),
        kind(driver.create_network("alloc", "")),
    ];
    assert_eq!(outcomes, [Some(ErrorKind::Other); 5]);
}

#[test]
fn a_call_that_hangs_meets_its_deadline_but_a_wait_has_none() {
    let calls = "WaitTask InspectTask DestroyTask SignalTask TaskStats StopTask ExecTask";
    let (_faulty, handle) = Faulty::with_task(calls, json!({"hang": true}), Duration::from_secs(5));
    let (never, short) = (Cancel::never(), Duration::from_millis(1));
    let waiting = handle.clone().wait_channel(&never);
    std::thread::scope(|scope| {
        for call in [
            scope.spawn(|| kind(handle.inspect())),
            scope.spawn(|| kind(handle.destroy(false))),
            scope.spawn(|| kind(handle.signal("SIGHUP"))),
            scope.spawn(|| kind(handle.stats())),
            scope.spawn(|| kind(handle.kill(None, Duration::from_secs(1), &never))),
            scope.spawn(|| kind(handle.exec(&strings(["true"]), short, &never))),
        ] {
            assert_eq!(call.join().unwrap(), Some(ErrorKind::TimedOut));
        }
    });
    assert!(waiting.is_empty());
}

#[test]
fn a_call_that_waits_by_design_can_be_cancelled() {
    let calls = "StartTask WaitTask StopTask ExecTask";
    let (faulty, handle) = Faulty::with_task(calls, json!({"hang": true}), DEADLINE);
    let ((canceller, cancel), driver) = (Cancel::new(), faulty.0.driver());
    std::thread::scope(|scope| {
        let under_way = [
            scope.spawn(|| kind(driver.start(&TaskContext::new(Default::default()), &cancel))),
            scope.spawn(|| kind(handle.wait(&cancel))),
            scope.spawn(|| kind(handle.kill(None, Duration::MAX, &cancel))),
            scope.spawn(|| kind(handle.exec(&strings(["true"]), Duration::ZERO, &cancel))),
        ];
        calls.split(' ').for_each(|call| drop(faulty.1.wait_for_call(call, 1)));
        drop(canceller);
        assert_eq!(under_way.map(|call| call.join().unwrap()), [Some(ErrorKind::Cancelled); 4]);
    });
    faulty.1.wait_for_call("DestroyTask", 1);
}

#[test]
fn a_driver_without_streaming_exec_says_so() {
    let (_faulty, handle) = Faulty::with_task("WaitTask", json!({}), DEADLINE);
    let (session, _input, _output) = ExecSession::new(strings(["true"]), false);
    assert_eq!(
        kind(handle.exec_streaming(session, &Cancel::never())),
        Some(ErrorKind::NotSupported)
    );
}

#[test]
fn a_task_schema_is_checked_before_it_is_used() {
    let bad_type = json!({"object": {"size": {"attr": {"type": "lisst(number)"}}}});
    let deep = (0..20).fold(
        json!({"object": {}}),
        |inner, _| json!({"object": {"a": {"block": {"nested": inner}}}}),
    );
    for (schema, problem) in [(bad_type, "lisst(number)"), (deep, "nested deeper")] {
        let faulty = Faulty::new(Spec::driver("d").set("task_schema", schema), DEADLINE);
        let error = faulty.0.driver().task_schema().unwrap_err();
        assert!(error.message().contains(problem), "{error}");
    }
}
