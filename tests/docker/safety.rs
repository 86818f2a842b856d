//! The holes that Nomad's change log lists for its driver are closed in this one.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::mpsc;

use hostler::plugin::{Cancel, TaskContext};
use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{self, MountPropagationFlags, UnmountFlags};
use serde_json::json;

use crate::containers::inside;
use crate::lifecycle::wait;
use crate::rig::registry::Registry;
use crate::rig::{IDLE, Rig};

/// CVE-2026-14891.
#[test]
fn a_namespace_of_the_hosts_needs_allowed_modes() {
    let rig = Rig::new(json!({"allowed_modes": {"uts": ["h*"]}}));
    for key in ["pid_mode", "ipc_mode", "userns_mode"] {
        // A host need not validate a task before it starts it.
        let context = TaskContext::new(rig.task(IDLE, json!({key: "host"})).config.clone());
        let error = rig.docker().start(&context, &Cancel::never()).err().unwrap();
        assert!(error.message().starts_with(key), "{error}");
    }
    assert!(rig.image.containers().is_empty());
    let (_task, handle) = rig.run(IDLE, json!({"uts_mode": "host"}));
    let ours = fs::read_link("/proc/self/ns/uts").unwrap();
    assert_eq!(inside(&handle, "readlink /proc/1/ns/uts"), ours.to_str().unwrap());
}

/// CVE-2026-14896.
#[test]
fn a_link_that_one_run_plants_gives_the_next_nothing_of_the_hosts() {
    for enabled in [false, true] {
        let rig = Rig::new(json!({"volumes": {"enabled": enabled}}));
        let outside = rig.sandbox.dir("outside");
        let script = format!("rmdir /local/data && ln -s {} /local/data", outside.display());
        let mut task = rig.task(&script, json!({"volumes": ["local/data:/data"]}));
        let first = task.start(&rig.docker()).unwrap();
        assert!(wait(&first).is_success(), "{}", task.stderr());
        first.destroy(false).unwrap();
        let error = task.start(&rig.docker()).err().unwrap();
        assert!(error.message().contains("leads out of the task's directories"), "{error}");
    }
}

#[test]
fn a_source_that_is_replaced_after_its_check_is_not_followed() {
    let proxy = crate::rig::proxy::Proxy::new();
    let rig = Rig::new(json!({"endpoint": proxy.endpoint()}));
    let options = json!({
        "volumes": ["../alloc/own:/volume", "../alloc/missing/too:/made"],
        "mount": [{"type": "bind", "source": "../alloc/own/file", "target": "/file"}],
    });
    let mut task = rig.task("cat /volume/file /file && touch /made/new", options);
    let (own, outside) = (task.config.shared_dir().join("own"), rig.sandbox.dir("outside"));
    fs::create_dir(&own).unwrap();
    fs::write(own.join("file"), "own\n").unwrap();
    fs::write(outside.join("file"), "outside\n").unwrap();
    proxy.intercept(move |request| {
        if request.line.contains("/start") {
            fs::rename(&own, own.with_file_name("moved")).unwrap();
            symlink(&outside, &own).unwrap();
        }
        None
    });
    let handle = task.start(&rig.docker()).unwrap();
    assert!(wait(&handle).is_success(), "{}", task.stderr());
    handle.destroy(false).unwrap();
    task.expect_closed();
    assert_eq!(task.stdout(), "own\nown\n");
    assert!(task.config.shared_dir().join("missing/too/new").exists());
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(!mounts.contains(task.config.alloc_dir.to_str().unwrap()), "{mounts}");
}

#[test]
fn a_later_mount_propagates_to_a_bind_in_alloc_and_outlasts_the_task() {
    let rig = Rig::new(json!({}));
    let mount = json!({"type": "bind", "source": "../alloc/own", "target": "/own",
        "bind_options": [{"propagation": "rslave"}]});
    let mut task = rig.task(IDLE, json!({"mount": [mount]}));
    let own = task.config.shared_dir().join("own");
    fs::create_dir_all(own.join("later")).unwrap();
    let later = rig.sandbox.write("volume/file", "later").with_file_name("");
    mount::mount_bind(&own, &own).unwrap();
    let _mounted = Mounted(own.clone());
    mount::mount_change(&own, MountPropagationFlags::PRIVATE).unwrap();
    mount::mount_change(&own, MountPropagationFlags::SHARED).unwrap();
    let handle = task.start(&rig.docker()).unwrap();
    mount::mount_bind(later, own.join("later")).unwrap();
    assert_eq!(inside(&handle, "cat /own/later/file"), "later");
    handle.destroy(true).unwrap();
    assert!(own.join("later/file").exists());
}

/// Dropping it detaches the mount.
struct Mounted(PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = mount::unmount(&self.0, UnmountFlags::DETACH);
    }
}

/// CVE-2026-6959.
#[test]
fn a_container_cannot_replace_the_logs_or_their_fifos() {
    let rig = Rig::new(json!({}));
    let options = json!({
        "volumes": ["../alloc:/again", "../alloc/logs:/logs:rw"],
        "mount": [
            {"type": "bind", "source": "../alloc", "target": "/bound"},
            {"type": "bind", "source": "../alloc/logs", "target": "/bound-logs"},
        ],
    });
    let (task, handle) = rig.run(IDLE, options);
    for logs in ["/alloc/logs", "/again/logs", "/logs", "/bound/logs", "/bound-logs"] {
        let said = inside(&handle, &format!("rm -f {logs}/.main.stdout.fifo"));
        assert!(said.contains("Read-only"), "{logs}: {said}");
    }
    assert!(inside(&handle, "mv /alloc/logs /alloc/old").contains("busy"));
    assert_eq!(inside(&handle, "touch /alloc/data/a /again/b /bound/c"), "");
    task.expect_stdout("ready");
}

/// CVE-2021-32575.
#[test]
fn a_container_has_no_raw_sockets() {
    let rig = Rig::new(json!({}));
    let (_task, handle) = rig.run(IDLE, json!({}));
    let bounding = inside(&handle, "grep CapBnd /proc/1/status | cut -f2");
    // Docker's own set is a80425fb, in which 2000 is `CAP_NET_RAW`.
    assert_eq!(bounding, "00000000a80405fb");
}

#[test]
fn load_reads_only_a_regular_file_of_the_allocations() {
    let rig = Rig::new(json!({}));
    for (load, reason) in
        [("link", "leads out"), ("fifo", "not a regular"), ("node", "not a regular")]
    {
        let mut task = rig.task("true", json!({"load": load, "force_pull": true}));
        let local = task.config.task_dir().join("local");
        symlink(rig.sandbox.write("image.tar", ""), local.join("link")).unwrap();
        for (name, kind) in [("fifo", FileType::Fifo), ("node", FileType::CharacterDevice)] {
            let zero = rustix::fs::makedev(1, 5);
            rustix::fs::mknodat(CWD, local.join(name), kind, Mode::RUSR, zero).unwrap();
        }
        let error = task.start(&rig.docker()).err().unwrap();
        assert!(error.message().contains(reason), "{error}");
    }
}

#[test]
fn a_link_in_the_place_of_resolv_conf_is_replaced() {
    let rig = Rig::new(json!({}));
    let (mut task, outside) = (rig.task("true", json!({})), rig.sandbox.write("file", "kept"));
    task.config.dns = Some(Default::default());
    symlink(&outside, task.config.task_dir().join("resolv.conf")).unwrap();
    assert!(wait(&task.start(&rig.docker()).unwrap()).is_success());
    assert_eq!(fs::read_to_string(outside).unwrap(), "kept");
}

#[test]
fn a_password_is_in_no_event_and_no_error() {
    let (registry, rig) = (Registry::private(), Rig::new(json!({})));
    let image = format!("{}/absent:1", registry.address);
    for options in [
        json!({"image": image, "auth": {"username": "me", "password": "hunter2"}}),
        json!({"image": format!("me:hunter2@{image}")}),
        json!({"image": format!("https://me:hunter2@{image}")}),
    ] {
        let (task, (heard, events)) = (rig.task("true", options), mpsc::channel());
        let context =
            TaskContext::new(task.config.clone()).on_event(move |it| drop(heard.send(it)));
        let error = rig.docker().prestart(&context, &mut Default::default(), &Cancel::never());
        let said = format!("{:?} {:?}", error.unwrap_err(), Vec::from_iter(events.try_iter()));
        assert!(said.contains(&image) && !said.contains("hunter2"), "{said}");
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_answer_of_a_helper_that_fails_is_not_quoted() {
    use crate::rig::cli::{hostler, job};
    use crate::support::Sandbox;

    let (sandbox, helpers, registry) = (Sandbox::new(), Sandbox::new(), Registry::private());
    let script = r#"echo '{"Username": "me", "Secret": "hunter2"}'; echo locked >&2; exit 1"#;
    helpers.script("docker-credential-test", script);
    sandbox.config(r#"plugin "docker" { config { auth { helper = "test" } } }"#);
    sandbox.write("job.hcl", job("docker", &format!("{}/a:1", registry.address), "true", ""));
    let path = format!("{}:/usr/bin:/bin", helpers.plugin_dir().display());
    let output = hostler(&sandbox, &["run", "job.hcl"]).env("PATH", path).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("locked") && !said.contains("hunter2"), "{said}");
}
