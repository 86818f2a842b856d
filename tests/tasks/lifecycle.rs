//! The order in which a group's tasks start and stop.

use std::fs;
use std::time::Duration;

use hostler::Host;
use hostler::task::{AllocPhase, EventKind, Phase, RestartOptions, StopOptions};

use crate::declared::{Jobs, job_of, service};
use crate::hosting::start;
use crate::rig::*;
use crate::support::{DEADLINE, process, wait_until};

fn lifecycle(hook: &str, sidecar: bool) -> String {
    format!("lifecycle {{\n hook = {hook:?}\n sidecar = {sidecar}\n }}")
}

/// A task that notes its name in the rig's file `order`, and exits.
fn brief(rig: &Rig, name: &str, more: &str) -> String {
    task(name, "raw_exec", &format!("echo {name} >>{}", rig.path("order").display()), more)
}

/// A task that notes its start, and its end a little after its signal.
fn lasting(rig: &Rig, name: &str, more: &str) -> String {
    let order = rig.path("order");
    let order = order.display();
    let script = format!(
        "trap 'sleep 0.1; echo -{name} >>{order}; exit 0' INT; echo +{name} >>{order}; {IDLE}"
    );
    task(name, "raw_exec", &script, more)
}

fn order(rig: &Rig) -> Vec<String> {
    let text = fs::read_to_string(rig.path("order")).unwrap_or_default();
    text.lines().map(String::from).collect()
}

/// Waits until those have been noted in any order, and forgets them.
#[track_caller]
fn take_noted(rig: &Rig, expected: &[&str]) -> Vec<String> {
    wait_until(&format!("{expected:?}"), || {
        expected.iter().all(|it| order(rig).contains(&it.to_string()))
    });
    let noted = order(rig);
    assert_eq!(noted.len(), expected.len(), "{noted:?}");
    fs::remove_file(rig.path("order")).unwrap();
    noted
}

fn whole_group(rig: &Rig) -> String {
    service(
        &[
            brief(rig, "last", &lifecycle("poststop", false)),
            lasting(rig, "proxy", &lifecycle("prestart", true)),
            lasting(rig, "main", ""),
            lasting(rig, "lead", "leader = true"),
            brief(rig, "init", &lifecycle("prestart", false)),
        ]
        .concat(),
    )
}

#[track_caller]
fn assert_starts_in_order(rig: &Rig) {
    let noted = take_noted(rig, &["init", "+proxy", "+main", "+lead"]);
    let place = |name: &str| noted.iter().position(|it| it == name);
    assert!(place("init") < place("+main").min(place("+lead")), "{noted:?}");
}

#[test]
fn a_stop_takes_the_leader_then_the_main_tasks_then_the_sidecars_then_poststop() {
    let jobs = Jobs::new(Rig::new());
    jobs.run(&whole_group(&jobs.rig));
    assert_starts_in_order(&jobs.rig);
    assert!(jobs.host.tasks().find("last").unwrap().info().is_waiting);
    assert_eq!(jobs.stop().allocations[0].phase, AllocPhase::Complete);
    assert_eq!(order(&jobs.rig), ["-lead", "-main", "-proxy", "last"]);
}

#[test]
fn a_batch_group_completes_though_its_sidecar_would_run_on() {
    let jobs = Jobs::new(Rig::new());
    let tasks = [
        lasting(&jobs.rig, "proxy", &lifecycle("prestart", true)),
        brief(&jobs.rig, "after", &lifecycle("poststart", false)),
        task("main", "raw_exec", "true", ""),
    ];
    jobs.run(&job_of("batch", &[("main", &tasks.concat())]));
    let alloc = jobs.dead().allocations.remove(0);
    let phases = Vec::from_iter(alloc.tasks.iter().map(|task| task.phase));
    assert_eq!(
        (alloc.phase, &phases[..]),
        (AllocPhase::Complete, &[Phase::Stopped, Phase::Complete, Phase::Complete][..])
    );
}

#[test]
fn a_prestart_task_that_fails_keeps_the_main_task_from_starting() {
    let jobs = Jobs::new(Rig::new());
    let tasks = [
        task("init", "raw_exec", "exit 1", &lifecycle("prestart", false)),
        brief(&jobs.rig, "main", ""),
        brief(&jobs.rig, "last", &lifecycle("poststop", false)),
    ];
    jobs.run(&group(&tasks.concat()));
    assert_eq!(jobs.dead().allocations[0].phase, AllocPhase::Failed);
    assert_eq!(order(&jobs.rig), ["last"]);
}

#[test]
fn a_restart_runs_finished_tasks_again_only_if_all_tasks_are_asked_for() {
    let jobs = Jobs::new(Rig::new());
    jobs.run(&whole_group(&jobs.rig));
    assert_starts_in_order(&jobs.rig);
    let (alloc, mut options) =
        (jobs.host.jobs().allocations().remove(0), RestartOptions::default());
    alloc.restart(&options).unwrap();
    take_noted(&jobs.rig, &["-proxy", "-main", "-lead", "+proxy", "+main", "+lead"]);

    options.all_tasks = true;
    alloc.restart(&options).unwrap();
    let noted =
        take_noted(&jobs.rig, &["-proxy", "-main", "-lead", "init", "+proxy", "+main", "+lead"]);
    assert_eq!(noted[..3], ["-lead", "-main", "-proxy"]);
    assert_eq!(jobs.host.jobs().allocations().len(), 1);
}

#[test]
fn the_signal_waits_for_both_shutdown_delays_unless_they_are_skipped() {
    let jobs = Jobs::new(Rig::new());
    let delayed = |delay: &str| {
        let key = format!("shutdown_delay = {delay:?}\n");
        service(&(key.clone() + &lasting(&jobs.rig, "main", &key)))
    };
    jobs.run(&delayed("200ms"));
    take_noted(&jobs.rig, &["+main"]);
    let asked_at = std::time::SystemTime::now();
    let events = jobs.stop().allocations.remove(0).tasks.remove(0).events;
    let time_of = |kind| events.iter().find(|event| event.kind == kind).unwrap().time;
    let delay = Duration::from_millis(200);
    assert!(time_of(EventKind::WaitingForShutdownDelay) >= asked_at + delay);
    assert!(time_of(EventKind::Terminated) >= time_of(EventKind::WaitingForShutdownDelay) + delay);

    jobs.run(&delayed("1h"));
    take_noted(&jobs.rig, &["-main", "+main"]);
    let mut options = StopOptions::default();
    options.no_shutdown_delay = true;
    jobs.host.jobs().stop("test", options).unwrap();
    take_noted(&jobs.rig, &["-main"]);
}

#[test]
fn the_next_host_waits_out_the_groups_shutdown_delay_too() {
    let rig = Rig::new();
    let host = start(rig.durable());
    let job = service(&format!("shutdown_delay = \"1h\"\n{}", lasting(&rig, "main", "")));
    host.jobs().run(&rig.load(&job)).unwrap();
    take_noted(&rig, &["+main"]);
    let is_reachable = |host: &Host| host.tasks().find("main").unwrap().stats().is_ok();
    wait_until("its start to be recorded", || is_reachable(&host));
    let mut options = StopOptions::default();
    host.jobs().stop("test", options).unwrap();
    host.detach();

    let host = start(rig.durable());
    wait_until("its recovery", || is_reachable(&host));
    let (task, asked_at) = (host.tasks().find("main").unwrap(), std::time::SystemTime::now());
    options.no_shutdown_delay = true;
    host.jobs().stop("test", options).unwrap();
    let events = task.wait_within(DEADLINE).unwrap().events;
    let killing = events.iter().find(|event| event.kind == EventKind::Killing).unwrap();
    assert!(killing.time >= asked_at, "{events:#?}");
}

#[test]
fn after_a_shutdown_or_a_power_cut_the_prestart_task_runs_again_first() {
    let rig = Rig::new();
    let host = start(rig.durable());
    host.jobs().run(&rig.load(&whole_group(&rig))).unwrap();
    assert_starts_in_order(&rig);
    host.jobs().stop_for_shutdown(3 * DEADLINE);
    assert_eq!(take_noted(&rig, &["-lead", "-main", "-proxy"]), ["-lead", "-main", "-proxy"]);
    assert!(rig.mounts().is_empty());
    host.shutdown();

    let host = start(rig.durable());
    assert_starts_in_order(&rig);
    let runs = |name| host.tasks().find(name).unwrap().info().phase == Phase::Running;
    wait_until("the tasks", || ["proxy", "main", "lead"].into_iter().all(runs));
    host.detach();
    let processes = rig.processes();
    processes.iter().for_each(|&pid| _ = process::signal(pid, process::Signal::STOP));
    for pid in processes {
        process::start_time(pid).inspect(|&started| process::end(pid, started));
    }

    let host = start(rig.durable());
    assert_starts_in_order(&rig);
    let alloc = host.jobs().allocations().remove(0);
    assert_eq!(alloc.task(Some("main")).unwrap().info().restarts, 0);
    host.jobs().stop("test", StopOptions::default()).unwrap();
    assert_eq!(alloc.wait_within(3 * DEADLINE).unwrap().phase, AllocPhase::Complete);
}

#[test]
fn a_shutdown_that_runs_out_of_time_kills_the_tasks_whose_turn_has_not_come() {
    let rig = Rig::new();
    let host = start(rig.durable());
    let tasks = lasting(&rig, "main", "") + &lasting(&rig, "lead", "leader = true");
    host.jobs().run(&rig.load(&service(&format!("shutdown_delay = \"1h\"\n{tasks}")))).unwrap();
    take_noted(&rig, &["+main", "+lead"]);
    let runs = |name: &str| host.tasks().find(name).unwrap().info().phase == Phase::Running;
    wait_until("the starts to be recorded", || runs("main") && runs("lead"));
    host.jobs().stop_for_shutdown(Duration::from_millis(100));
    wait_until("the kills", || !runs("main") && !runs("lead"));
    assert!(order(&rig).is_empty(), "a task was given its kill_signal: {:?}", order(&rig));
    host.shutdown();

    let host = start(rig.durable());
    take_noted(&rig, &["+main", "+lead"]);
    let (alloc, mut options) = (host.jobs().allocations().remove(0), StopOptions::default());
    options.no_shutdown_delay = true;
    host.jobs().stop("test", options).unwrap();
    assert_eq!(alloc.wait_within(3 * DEADLINE).unwrap().phase, AllocPhase::Complete);
}
