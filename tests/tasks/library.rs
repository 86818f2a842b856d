//! `Host::tasks`, with the built-in drivers.

use std::time::Duration;

use hostler::task::{Phase, TaskError};

use crate::hosting::start;
use crate::rig::*;
use crate::support::{process, wait_until};

#[test]
fn a_host_with_no_state_leaves_nothing_even_if_it_is_detached() {
    let rig = Rig::new();
    let host = start(rig.builder());
    let tasks = host.tasks();
    let job = rig.load(&job("raw_exec", &format!("echo $$; {IDLE}"), ""));
    let task = tasks.run(&job).unwrap().remove(0);
    let pid = printed(&task, "ready").lines().next().unwrap().parse().unwrap();
    let result = task.exec(&["echo".into(), "inside".into()], Duration::ZERO).unwrap();
    assert_eq!(result.stdout, b"inside\n");
    host.detach();
    let info = task.wait();
    assert_eq!(info.phase, Phase::Stopped);
    assert!(!process::alive(pid) && !info.dir.ancestors().nth(2).unwrap().exists());
    assert!(matches!(tasks.run(&job), Err(TaskError::HostEnded)));
    assert!(matches!(task.signal("HUP"), Err(TaskError::HostEnded)));
}

#[test]
fn copies_have_their_own_ports_and_only_the_last_50_finished_are_kept() {
    let rig = Rig::new();
    let host = start(rig.durable());
    let work = task("work", "raw_exec", "echo $NOMAD_ALLOC_INDEX $NOMAD_PORT_web", "");
    let body = format!("count = 53\n network {{\n port \"web\" {{}}\n }}\n {work}");
    let (tasks, mut ports) = (host.tasks(), std::collections::BTreeSet::new());
    let copies = tasks.run(&rig.load(&group(&body))).unwrap();
    copies.iter().for_each(|task| _ = finished(task));
    for (index, task) in copies.into_iter().enumerate() {
        let port = task.info().ports[0].value;
        assert!(ports.insert(port));
        assert_eq!(stdout(&task), format!("{index} {port}\n"));
    }
    let last = tasks.run(&rig.load(&job("raw_exec", "true", ""))).unwrap().remove(0);
    finished(&last);
    let dirs = || std::fs::read_dir(rig.data_dir().join("alloc")).unwrap().count();
    wait_until("the oldest to go", || dirs() == 50);
    assert_eq!(tasks.find("work").unwrap().info().id, last.info().id);
    host.shutdown();
    assert_eq!(start(rig.durable()).tasks().list().len(), 50);
}

#[test]
fn what_is_mounted_in_a_tasks_directory_is_not_deleted_with_it() {
    let rig = Rig::new();
    let kept = rig.write("precious/file", "kept");
    let host = start(rig.builder());
    let from = kept.parent().unwrap().display();
    let script = format!("mount --bind {from} local && mount --bind {from} $NOMAD_ALLOC_DIR/data");
    let task = host.tasks().run(&rig.load(&job("raw_exec", &script, ""))).unwrap().remove(0);
    assert_eq!(finished(&task).phase, Phase::Complete);
    host.shutdown();
    assert!(kept.exists() && !task.info().dir.exists());
}
