//! An engine that is not there, goes away, comes back, or is none.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use hostler::model::DriverHealth;
use hostler::plugin::{Cancel, ErrorKind};
use serde_json::json;

use crate::lifecycle::{DEADLINE, Subject, eventually};
use crate::logs::numbers;
use crate::rig::engine::docker;
use crate::rig::proxy::Proxy;
use crate::rig::{IDLE, Rig, container_id};

#[test]
fn the_fingerprint_follows_the_engine() {
    let mut proxy = Proxy::absent();
    let rig = Rig::new(json!({"endpoint": proxy.endpoint()}));
    let info = rig.info();
    assert!(!info.detected && info.health_description.contains(&proxy.endpoint()), "{info:?}");
    let error = rig.task("true", json!({})).start(&rig.docker()).err().unwrap();
    assert!(error.kind() == ErrorKind::Unavailable && error.is_recoverable(), "{error:?}");
    for _ in 0..2 {
        proxy.come_back();
        eventually("a healthy driver", || rig.info().healthy);
        proxy.go_away();
        eventually("an unhealthy driver", || !rig.info().healthy);
        assert!(rig.info().detected);
    }
}

#[test]
fn the_version_is_negotiated_at_a_configured_endpoint() {
    let proxy = Proxy::new();
    let rig = Rig::new(json!({"endpoint": proxy.endpoint()}));
    let limits =
        docker(["version", "--format", "{{.Server.MinAPIVersion}} {{.Server.APIVersion}}"]);
    let minor = |version: &str| version.strip_prefix("1.").unwrap().parse::<u32>().unwrap();
    let (oldest, newest) = limits.split_once(' ').unwrap();
    let agreed = 43.clamp(minor(oldest), minor(newest));
    assert!(rig.info().healthy);
    assert!(proxy.requests("")[0].starts_with("GET /version "));
    assert!(proxy.requests("/info")[0].starts_with(&format!("GET /v1.{agreed}/info ")));
}

#[test]
fn a_task_outlasts_thirty_seconds_without_the_engine() {
    let mut proxy = Proxy::new();
    let mut rig = Rig::new(json!({"endpoint": proxy.endpoint()}));
    let script = format!(
        "seq 1 50 >&2; {IDLE}; seq 51 100 >&2; until [ -e /local/end ]; do sleep 1; done; exit 4"
    );
    let (mut task, handle) = rig.run(&script, json!({}));
    let (stored, id) = (handle.stored(), container_id(&handle));
    let (_canceller, cancel) = Cancel::new();
    let waiting = handle.clone().wait_channel(&cancel);
    task.expect_stdout("ready");
    proxy.go_away();
    task.go();
    assert!(waiting.recv_timeout(Duration::from_secs(30)).is_err(), "the task was given up");
    let error = handle.kill(None, Duration::ZERO, &cancel).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);

    // Nor is it lost to a host that starts meanwhile.
    let driver = rig.restart();
    let error = waiting.recv_timeout(DEADLINE).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "a stopped driver sends its waiters on");
    let waiting = task.open(&driver, &stored).wait_channel(&cancel);
    proxy.come_back();
    task.expect_stderr("100\n");
    assert_eq!(rig.image.containers(), [id]);
    std::fs::write(task.config.task_dir().join("local/end"), "").unwrap();
    assert_eq!(waiting.recv_timeout(DEADLINE).unwrap().unwrap().exit_code, 4);
    assert_eq!((task.stdout(), task.stderr()), ("ready\n".into(), numbers(1..=100)));
}

#[test]
fn a_server_that_is_no_engine_is_reported() {
    let ok =
        |body: &str| format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    for (answer, health, why) in [
        ("220 mail\r\n".into(), DriverHealth::Undetected, "not one that a Docker engine gives"),
        (ok("<html>"), DriverHealth::Undetected, "not one that a Docker engine gives"),
        (ok("{}")[..30].into(), DriverHealth::Undetected, "cannot be reached"),
        (ok(r#"{"Version":"1.9","ApiVersion":"1.21"}"#), DriverHealth::Unhealthy, "1.21"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("tcp://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
                let _ = client.write_all(String::as_bytes(&answer));
            }
        });
        let report = Rig::new(json!({"endpoint": endpoint})).docker().fingerprint().unwrap();
        assert!(report.health == health && report.description.contains(why), "{report:?}");
    }
}
