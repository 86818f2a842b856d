//! What the driver asks of rkt, and what it refuses to. These always use the stand-in.

use hostler::model::{DriverHealth, TaskMount};
use serde_json::json;

use crate::hosted::Hosted;
use crate::pods::with_port;
use crate::rig::{IDLE, Rkt};

#[test]
fn every_key_reaches_rkt_and_the_pods_address_comes_back() {
    let mut rkt = Rkt::stand_in();
    rkt.sandbox.write("store/address", "172.16.28.2");
    let volume = rkt.sandbox.dir("volume").display().to_string();
    let more = json!({
        "trust_prefix": "localhost/app", "insecure_options": ["tls", "ondisk"], "debug": true,
        "no_overlay": true, "group": "7", "net": ["default", "b:IP=10.0.0.2"],
        "dns_servers": ["host"], "port_map": [{"http": "www"}],
        "volumes": [format!("{volume}:/data:readOnly")],
    });
    let mut task = with_port(rkt.task(IDLE, more));
    task.config.user = "6".into();
    let stored = rkt.ready(&mut task).stored();
    let status = task.open(&rkt.hosted.restart(), &stored).inspect().unwrap();
    let network = status.network.unwrap();
    assert_eq!(
        (&*network.address, network.port_map),
        ("172.16.28.2", [("http".into(), 80)].into())
    );

    let (image, alloc, id) =
        (rkt.image.display(), task.config.alloc_dir.display(), &task.config.alloc_id);
    let prepare = format!(
        "--quiet --no-overlay=true \
         --volume=hostler-0,kind=host,source={alloc}/alloc,readOnly=false --mount=volume=hostler-0,target=/alloc \
         --volume=hostler-1,kind=host,source={alloc}/main/local,readOnly=false --mount=volume=hostler-1,target=/local \
         --volume=hostler-2,kind=host,source={alloc}/main/secrets,readOnly=false --mount=volume=hostler-2,target=/secrets \
         --volume=hostler-3,kind=host,source={alloc}/alloc/logs,readOnly=true --mount=volume=hostler-3,target=/alloc/logs \
         --volume=hostler-4,kind=host,source={volume},readOnly=true --mount=volume=hostler-4,target=/data \
         --port=www:8080 --set-env-file=/dev/stdin {image} --user-annotation=hostler/task={id}/main \
         --exec=/bin/sh --memory=268435456 --cpu-shares=100 --user=6 --group=7 -- -c {IDLE}"
    );
    for (command, args) in [
        ("trust", "--skip-fingerprint-review=true --prefix=localhost/app".into()),
        ("fetch", format!("--full --pull-policy=new {image}")),
        ("prepare", prepare),
        (
            "run-prepared",
            format!("--dns=host --net=default,b:IP=10.0.0.2 {}", status.attributes["uuid"]),
        ),
    ] {
        assert_eq!(
            rkt.calls(command),
            [format!("--insecure-options=tls,ondisk --debug=true {command} {args}")]
        );
    }
}

#[test]
fn memory_max_is_the_limit_and_minus_one_is_none() {
    for (most, option) in [(512, Some("--memory=536870912")), (-1, None)] {
        let rkt = Rkt::stand_in();
        let mut task = rkt.task(IDLE, json!({}));
        task.config.resources.memory_max_mb = most;
        rkt.ready(&mut task);
        assert_eq!(
            rkt.calls("prepare")[0].split(' ').find(|it| it.starts_with("--memory")),
            option
        );
    }
}

#[test]
fn only_the_checks_that_a_task_names_are_off() {
    let rkt = Rkt::stand_in();
    let mut unsigned = rkt.task(IDLE, json!({"insecure_options": []}));
    let error = unsigned.start(&rkt.hosted.driver).err().unwrap();
    assert!(error.message().contains("signature"), "{error}");
    for (more, start) in [
        (json!({"insecure_options": ["image"]}), "--insecure-options=image --debug=false "),
        (json!({"insecure_options": [], "trust_prefix": "localhost"}), "--debug=false "),
    ] {
        let rkt = Rkt::stand_in();
        rkt.ready(&mut rkt.task(IDLE, more));
        for command in ["fetch", "prepare", "run-prepared"] {
            assert!(rkt.calls(command)[0].starts_with(start), "{:?}", rkt.calls(command));
        }
    }
}

#[test]
fn an_rkt_that_is_missing_old_or_broken_is_undetected_with_the_reason() {
    let rkt = Rkt::stand_in();
    let undetected = |reason: &str| {
        let report = rkt.hosted.driver.fingerprint().unwrap();
        assert_eq!(report.health, DriverHealth::Undetected);
        assert!(report.description.contains(reason) && report.attributes.is_empty(), "{report:?}");
    };
    for version in ["1.27", "1.27.0+git", "1.100.0", "2.0.0"] {
        rkt.sandbox.write("store/version", version);
        assert_eq!(
            rkt.hosted.driver.fingerprint().unwrap().health,
            DriverHealth::Healthy,
            "{version}"
        );
    }
    rkt.sandbox.write("store/version", "1.9.1");
    undetected("rkt 1.9.1 is too old: install 1.27.0 or later");
    rkt.sandbox.write("store/version", "unknown");
    undetected("in place of its versions");
    rkt.sandbox.write("fail", "version");
    undetected("version: broken");
    std::fs::remove_file(&rkt.path).unwrap();
    undetected("is not an executable file");
}

#[test]
fn volumes_can_be_forbidden() {
    let rkt = Rkt::stand_in();
    let strict = Hosted::new("rkt", json!({"path": rkt.path, "volumes_enabled": false}));
    let attributes = strict.driver.fingerprint().unwrap().attributes;
    assert!(
        attributes.contains_key("driver.rkt")
            && !attributes.contains_key("driver.rkt.volumes.enabled")
    );
    let volume = format!("{}:/data", rkt.sandbox.dir("volume").display());
    strict.refuses(&mut rkt.task(IDLE, json!({"volumes": [volume]})), "volumes_enabled");
}

#[test]
fn what_rkt_would_misread_is_refused_by_name() {
    let rkt = Rkt::stand_in();
    for (more, reason) in [
        (json!({"image": "--help"}), "is not an image"),
        (json!({"args": ["a", "---", "--user=0"]}), "the argument \"---\""),
        (json!({"args": [""]}), "the argument \"\""),
        (json!({"insecure_options": ["imgae"]}), "insecure_options has \"imgae\""),
        (json!({"dns_servers": ["host", "127.0.0.1"]}), "dns_servers has \"host\""),
        (json!({"net": [""]}), "net has an empty name"),
        (json!({"net": ["none"], "port_map": [{"http": "www"}]}), "port_map needs a network"),
        (json!({"port_map": [{"http": "www:1"}]}), "port_map has \"www:1\""),
        (json!({"volumes": ["/a"]}), "volumes has \"/a\""),
        (json!({"volumes": ["/a:/b:ro"]}), "volumes has \"/a:/b:ro\""),
        (json!({"volumes": ["a:/b"]}), "cannot mount \"a\""),
        (json!({"volumes": ["/a,recursive=true:/b"]}), "no comma"),
    ] {
        rkt.hosted.refuses(&mut rkt.task(IDLE, more), reason);
    }
    let (mut task, mut mount) = (rkt.task(IDLE, json!({})), TaskMount::default());
    (mount.host_path, mount.task_path) = ("/a".into(), "/b".into());
    mount.propagation_mode = "bidirectional".into();
    task.config.mounts.push(mount);
    rkt.hosted.refuses(&mut task, "propagation_mode");
    task.config.env.insert("a b".into(), String::new());
    rkt.hosted.refuses(&mut task, "the variable \"a b\"");
    assert_eq!(rkt.calls("fetch"), [""; 0]);
}
