//! Links that a task has planted, passwords, and an rkt that fails beside a healthy pod.

use std::fs;
use std::os::unix::fs::symlink;

use hostler::model::TaskState;
use serde_json::json;

use crate::lifecycle::wait;
use crate::rig::{IDLE, Rkt};

#[test]
fn a_link_that_leads_out_of_the_allocation_is_not_mounted() {
    let rkt = Rkt::stand_in();
    let mut task = rkt.task(IDLE, json!({}));
    let link = task.config.task_dir().join("local/out");
    symlink(rkt.sandbox.dir("outside"), &link).unwrap();
    let block = json!({"image": rkt.image, "volumes": [format!("{}:/data", link.display())]});
    task.configure(&*rkt.hosted.driver, &block).unwrap();
    rkt.hosted.refuses(&mut task, "leads out of the task's directories");

    let mut task = rkt.task(IDLE, json!({}));
    let secrets = task.config.task_dir().join("secrets");
    fs::remove_dir(&secrets).unwrap();
    symlink(rkt.sandbox.path("outside"), secrets).unwrap();
    rkt.hosted.refuses(&mut task, "replaced by a link");
}

#[test]
fn a_pod_cannot_change_the_logs() {
    let rkt = Rkt::new();
    let mut task = rkt.task("echo > /alloc/data/a && echo > /alloc/logs/a", json!({}));
    assert!(!wait(&task.start(&rkt.hosted.driver).unwrap()).is_success());
    task.expect_stderr("/alloc/logs/a: Read-only");
}

#[test]
fn a_source_that_is_replaced_after_its_check_is_not_followed() {
    let rkt = Rkt::new();
    let mut task = rkt.task("", json!({}));
    let (own, outside) = (task.config.shared_dir().join("own"), rkt.sandbox.dir("outside"));
    fs::create_dir(&own).unwrap();
    fs::write(own.join("file"), "own\n").unwrap();
    fs::write(outside.join("file"), "outside\n").unwrap();
    let replace = format!("mv {own:?} {own:?}.moved && ln -s {outside:?} {own:?}");
    rkt.sandbox.write("before-run", replace);
    let volumes = json!({"volumes": [format!("{}:/data", own.display())]});
    task.configure(&*rkt.hosted.driver, &rkt.block("cat /data/file", &volumes)).unwrap();
    let handle = task.start(&rkt.hosted.driver).unwrap();
    assert!(wait(&handle).is_success(), "{}", task.stderr());
    handle.destroy(false).unwrap();
    task.expect_closed();
    assert_eq!((&*task.stdout(), own.is_symlink()), ("own\n", true));
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(!mounts.contains(task.config.alloc_dir.to_str().unwrap()), "{mounts}");
}

#[test]
fn the_password_in_an_images_url_reaches_no_command_line_and_no_error() {
    let rkt = Rkt::stand_in();
    let mut task = rkt.task(IDLE, json!({"image": "https://me:hunter2@hostler.invalid/a.aci"}));
    let error = format!("{:?}", task.start(&rkt.hosted.driver).err().unwrap());
    assert!(error.contains("hostler.invalid/a.aci") && error.contains("auth.d"), "{error}");
    assert!(!error.contains("hunter2") && rkt.calls("fetch").is_empty(), "{error}");
}

#[test]
fn a_pod_is_recovered_while_rkt_is_missing() {
    let mut rkt = Rkt::stand_in();
    let mut task = rkt.task(IDLE, json!({}));
    let stored = rkt.ready(&mut task).stored();
    let away = rkt.sandbox.path("away");
    fs::rename(&rkt.path, &away).unwrap();
    let handle = task.open(&rkt.hosted.restart(), &stored);
    fs::rename(&away, &rkt.path).unwrap();
    assert_eq!(handle.inspect().unwrap().state, TaskState::Running);
    handle.destroy(true).unwrap();
    assert!(rkt.pods().is_empty());
}

/// It takes a minute, for which the driver keeps asking.
#[test]
fn a_pod_whose_status_cannot_be_had_runs_on() {
    let rkt = Rkt::stand_in();
    rkt.sandbox.write("fail", "status");
    let mut task = rkt.task(IDLE, json!({}));
    assert_eq!(rkt.ready(&mut task).inspect().unwrap().state, TaskState::Running);
    assert_eq!((rkt.pods().len(), rkt.calls("rm").len()), (1, 0));
}
