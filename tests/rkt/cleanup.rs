//! The removal of pods and images.

use std::fs;

use hostler::model::CreatedResources;
use hostler::plugin::{Cancel, ErrorKind, TaskContext};
use serde_json::json;

use crate::lifecycle::{Task, eventually};
use crate::rig::{IDLE, Rkt, pack};
use crate::support::process::{self, Signal};

fn prestart(rkt: &Rkt, task: &Task) -> CreatedResources {
    let (context, mut created) = (TaskContext::new(task.config.clone()), Default::default());
    rkt.hosted.driver.prestart(&context, &mut created, &Cancel::never()).unwrap();
    created
}

#[test]
fn an_image_goes_with_its_last_task_even_after_a_restart() {
    let mut rkt = Rkt::new();
    let [mut first, mut second] = [(); 2].map(|()| rkt.task(IDLE, json!({})));
    let stored = [&mut first, &mut second].map(|task| rkt.ready(task).stored());
    let driver = rkt.hosted.restart();
    first.open(&driver, &stored[0]);
    second.open(&driver, &stored[1]);
    let mut third = rkt.task(IDLE, json!({}));
    rkt.ready(&mut third);
    drop((first, second));
    assert!(rkt.has_image() && rkt.pods().len() == 1);
    drop(third);
    assert!(!rkt.has_image() && rkt.pods().is_empty());
}

#[test]
fn tasks_that_fetch_at_once_hold_the_image_before_they_have_pods() {
    let rkt = Rkt::new();
    let tasks = [(); 3].map(|()| rkt.task(IDLE, json!({})));
    let created = std::thread::scope(|scope| {
        tasks
            .each_ref()
            .map(|task| scope.spawn(|| prestart(&rkt, task)))
            .map(|it| it.join().unwrap())
    });
    for (task, mut created) in tasks.iter().zip(created) {
        assert!(rkt.has_image());
        rkt.hosted.driver.cleanup(&task.config, &mut created).unwrap();
    }
    assert!(!rkt.has_image());
}

#[test]
fn an_image_that_was_there_before_is_left() {
    let rkt = Rkt::new();
    rkt.run(&format!(
        "--insecure-options=image fetch --full --pull-policy=new {}",
        rkt.image.display()
    ));
    rkt.ready(&mut rkt.task(IDLE, json!({})));
    assert!(rkt.has_image() && rkt.pods().is_empty());
}

#[test]
fn anothers_pod_is_left_with_its_image() {
    let rkt = Rkt::new();
    let mut task = rkt.task(IDLE, json!({}));
    rkt.ready(&mut task);
    let theirs =
        rkt.run(&format!("--insecure-options=image prepare --quiet {}", rkt.image.display()));
    drop(task);
    assert_eq!(rkt.pods(), [theirs]);
    assert!(rkt.has_image());
}

#[test]
fn cleanup_ends_a_pod_whose_handle_was_never_stored_and_can_be_repeated() {
    let rkt = Rkt::new();
    let (driver, mut task) = (&rkt.hosted.driver, rkt.task(IDLE, json!({})));
    let all = prestart(&rkt, &task);
    let pid = rkt.ready(&mut task).inspect().unwrap().attributes["pid"].parse().unwrap();
    let (mut created, fail) = (all.clone(), rkt.sandbox.write("fail", "image"));
    let error = driver.cleanup(&task.config, &mut created).unwrap_err();
    assert!(error.is_recoverable() && error.message().contains("image: broken"), "{error}");
    assert_eq!(created.iter().map(|(kind, _)| kind).collect::<Vec<_>>(), ["image"]);
    assert!(rkt.pods().is_empty() && !process::alive(pid));
    fs::remove_file(fail).unwrap();
    for mut created in [created, all] {
        driver.cleanup(&task.config, &mut created).unwrap();
        assert!(created.is_empty() && !rkt.has_image());
    }
}

#[test]
fn a_lost_tasks_pod_is_removed() {
    let rkt = Rkt::new();
    let mut task = rkt.task(IDLE, json!({}));
    let handle = rkt.ready(&mut task);
    let pid = handle.inspect().unwrap().attributes["pid"].parse().unwrap();
    let is_keeper = |other: &u32| process::children(*other).contains(&pid);
    let keeper = process::all().into_iter().find(is_keeper).unwrap();
    process::signal(keeper, Signal::KILL);
    eventually("the keeper's end", || !process::alive(keeper));
    let error = rkt.hosted.driver.open(&handle.stored()).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::TaskNotFound);
    rkt.hosted.driver.abandon(&handle.stored()).unwrap();
    assert!(rkt.pods().is_empty() && !process::alive(pid));
}

#[test]
fn a_failed_fetch_has_rkts_reason_and_may_be_retried() {
    let rkt = Rkt::new();
    let mut task = rkt.task(IDLE, json!({"image": rkt.sandbox.path("none.aci")}));
    let error = task.start(&rkt.hosted.driver).err().unwrap();
    assert!(
        error.is_recoverable() && error.message().contains("none.aci: no such file"),
        "{error}"
    );
}

#[test]
fn the_image_of_a_pod_that_cannot_be_prepared_is_removed() {
    let rkt = Rkt::new();
    let unlabelled =
        json!({"acKind": "ImageManifest", "acVersion": "0.8.11", "name": "localhost/app"});
    pack(&rkt.sandbox, &unlabelled);
    let mut task = rkt.task(IDLE, json!({}));
    rkt.hosted.refuses(&mut task, "missing os label");
    assert!(rkt.has_image());
    drop(task);
    assert!(!rkt.has_image());
}
