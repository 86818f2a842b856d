//! What an app finds in its pod.

use std::fs;

use hostler::model::{DeviceNode, DnsConfig, PortMapping, TaskMount};
use hostler::plugin::{Cancel, ErrorKind};
use serde_json::json;

use crate::lifecycle::{DEADLINE, Task, strings, wait};
use crate::rig::{IDLE, Rkt};

fn output(rkt: &Rkt, task: &mut Task) -> String {
    let exit = wait(&task.start(&rkt.hosted.driver).unwrap());
    assert!(exit.is_success(), "{exit:?}: {}", task.stderr());
    task.expect_stdout("end");
    task.stdout()
}

pub fn with_port(mut task: Task) -> Task {
    let mut port = PortMapping::default();
    (port.label, port.value) = ("http".into(), 8080);
    task.config.resources.ports.push(port);
    task
}

#[test]
fn the_node_has_rkts_versions() {
    let rkt = Rkt::new();
    let node = rkt.hosted.host.node();
    let driver = node.driver("rkt").unwrap();
    assert!(driver.detected && driver.healthy, "{driver:?}");
    let attributes: Vec<_> =
        driver.attributes.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(
        attributes.join(" "),
        "driver.rkt=true driver.rkt.appc.version=0.8.11 driver.rkt.version=1.30.0 \
         driver.rkt.volumes.enabled=true"
    );
}

#[test]
fn it_has_its_directories_volumes_mounts_and_devices() {
    let rkt = Rkt::new();
    let data = rkt.sandbox.write("a volume/file", "in a volume\n");
    let dir = data.parent().unwrap().display();
    let script = "for dir in /alloc /local /secrets /rw /ro /mount; do echo $dir >$dir/made && echo $dir; done
        cat /ro/file; [ -c /node ] && echo end";
    let mut task =
        rkt.task(script, json!({"volumes": [format!("{dir}:/rw"), format!("{dir}:/ro:readOnly")]}));
    let mut mount = TaskMount::default();
    (mount.host_path, mount.task_path, mount.read_only) = (dir.to_string(), "/mount".into(), true);
    task.config.mounts.push(mount);
    let mut node = DeviceNode::new("", "");
    (node.host_path, node.task_path) = ("/dev/null".into(), "/node".into());
    task.config.devices.push(node);
    assert_eq!(output(&rkt, &mut task), "/alloc\n/local\n/secrets\n/rw\nin a volume\nend\n");
    for (dir, seen_as) in
        [("alloc", "/alloc\n"), ("main/local", "/local\n"), ("main/secrets", "/secrets\n")]
    {
        assert_eq!(
            fs::read_to_string(task.config.alloc_dir.join(dir).join("made")).unwrap(),
            seen_as
        );
    }
}

#[test]
fn it_has_its_user_arguments_and_environment() {
    let rkt = Rkt::new();
    let script =
        r#"id -u; id -g; printf '%s|' "$@" "$SECRET" "$LINES2" "${#LONG}" "$GPU"; echo end"#;
    let args = ["-c", script, "sh", "a b", "--", "--exec=x", "$HOME"];
    let mut task = rkt.task("", json!({"args": args, "group": "4321", "image": "local/app.aci"}));
    fs::copy(&rkt.image, task.config.task_dir().join("local/app.aci")).unwrap();
    task.config.user = "1234".into();
    let env = [
        ("SECRET", " s3,c=r#t ".into()),
        ("LINES2", "a\nb\r".into()),
        ("LONG", "x".repeat(70_000)),
    ];
    task.config.env.extend(env.map(|(name, value)| (name.into(), value)));
    task.config.device_env.insert("GPU".into(), "0".into());
    assert_eq!(
        output(&rkt, &mut task),
        "1234\n4321\na b|--|--exec=x|$HOME| s3,c=r#t |a\nb\r|70000|0|end\n"
    );
    let lines = rkt.calls("prepare").concat();
    for variable in ["SECRET=", "LINES2=", "LONG="] {
        assert!(!lines.contains(variable), "{variable} is on a command line");
    }
    assert_eq!(rkt.pods().len(), 1);
}

#[test]
fn its_own_dns_settings_win_over_its_groups() {
    let rkt = Rkt::new();
    let own = json!({"dns_servers": ["127.0.0.8"], "dns_search_domains": ["own.test"]});
    for (more, expected) in [
        (own, vec!["nameserver 127.0.0.8", "search own.test"]),
        (json!({}), vec!["nameserver 127.0.0.9", "options ndots:2"]),
    ] {
        let mut task = rkt.task("cat /etc/resolv.conf; echo '#end'", more);
        let mut dns = DnsConfig::default();
        (dns.servers, dns.options) = (strings(["127.0.0.9"]), strings(["ndots:2"]));
        task.config.dns = Some(dns);
        let text = output(&rkt, &mut task);
        let mut lines: Vec<_> =
            text.lines().filter(|line| line.starts_with(char::is_alphabetic)).collect();
        lines.sort_unstable();
        assert_eq!(lines, expected);
    }
}

#[test]
fn a_command_enters_the_same_pod_after_a_restart() {
    let mut rkt = Rkt::new();
    let mut task = rkt.task(&format!("echo here >/mark; {IDLE}"), json!({}));
    let stored = rkt.ready(&mut task).stored();
    let handle = task.open(&rkt.hosted.restart(), &stored);
    assert_eq!(rkt.pods(), [handle.inspect().unwrap().attributes["uuid"].clone()]);
    let result = handle.exec(&strings(["/bin/cat", "/mark"]), DEADLINE, &Cancel::never());
    assert_eq!(result.unwrap().stdout, b"here\n");
    for command in [vec![], strings(["--pid=1"])] {
        let error = handle.exec(&command, DEADLINE, &Cancel::never()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
}

#[test]
fn a_command_right_after_the_start_is_in_the_image() {
    let rkt = Rkt::new();
    let mut task = rkt.task(IDLE, json!({}));
    let handle = task.start(&rkt.hosted.driver).unwrap();
    let command = strings(["/bin/sh", "-c", "echo /local*"]);
    assert_eq!(handle.exec(&command, DEADLINE, &Cancel::never()).unwrap().stdout, b"/local\n");
}

#[test]
fn a_port_that_cannot_be_forwarded_fails_the_start_and_leaves_no_pod() {
    let rkt = Rkt::new();
    for (port_map, reason) in [
        (json!({"ssh": "www"}), "unknown port \"ssh\""),
        (json!({"http": "web"}), "port name \"web\" could not be found"),
        (json!({"http": "www"}), "rkt gave it none"),
    ] {
        let mut task = with_port(rkt.task(IDLE, json!({"port_map": [port_map]})));
        rkt.hosted.refuses(&mut task, reason);
        assert_eq!(rkt.pods(), [""; 0]);
    }
    let on_the_host = json!({"port_map": [{"http": "www"}], "net": ["host"]});
    let mut task = with_port(rkt.task(IDLE, on_the_host));
    assert_eq!(rkt.ready(&mut task).inspect().unwrap().network, None);
}
