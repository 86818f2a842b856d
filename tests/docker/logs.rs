//! A container's output arrives once and in order.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::lifecycle::{Subject, eventually, wait};
use crate::rig::engine::{self, Image};
use crate::rig::{IDLE, Rig, container_id};
use crate::support::{DEADLINE, Sandbox, peers, poll, process};

pub fn numbers(range: std::ops::RangeInclusive<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// The processes that copy this container's output.
fn copiers(container: &str) -> Vec<u32> {
    let copies = |pid: &u32| {
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.contains("--docker-logs") && line.contains(container)
    };
    process::all().into_iter().filter(copies).collect()
}

#[test]
fn output_goes_on_while_no_host_runs() {
    let mut rig = Rig::new(json!({}));
    let script = format!("seq 1 5000 >&2; {IDLE}; seq 5001 9000 >&2; printf end");
    let (mut task, handle) = rig.run(&script, json!({}));
    let (stored, id) = (handle.stored(), container_id(&handle));
    rig.stop();
    task.go();
    task.expect_stdout("end");
    eventually("the copier's end", || copiers(&id).is_empty());
    rig.start();
    let handle = task.open(&rig.docker(), &stored);
    assert!(wait(&handle).is_success());
    task.expect_stderr("9000\n");
    task.expect_closed();
    assert_eq!((task.stdout(), task.stderr()), ("ready\nend".into(), numbers(1..=9000)));
}

#[test]
fn a_new_copier_goes_on_where_a_killed_one_stopped() {
    for tty in [false, true] {
        let mut rig = Rig::new(json!({}));
        // The engine cuts so long a line into parts that share one stamp.
        let script = format!("seq 1 99; seq -s ' ' 1 9999; {IDLE}; seq 100 200; printf end");
        let (mut task, handle) = rig.run(&script, json!({"tty": tty}));
        let (stored, id) = (handle.stored(), container_id(&handle));
        task.expect_stdout("ready");
        let [copier] = copiers(&id)[..] else { panic!("not one copier: {:?}", copiers(&id)) };
        let waits = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("stat")).unwrap().contains(") S ")
        };
        eventually("an idle copier", || {
            fs::read_dir(format!("/proc/{copier}/task")).unwrap().flatten().all(waits)
        });
        process::end(copier, process::start_time(copier).unwrap());
        task.go();
        let handle = task.open(&rig.restart(), &stored);
        assert!(wait(&handle).is_success());
        task.expect_stdout("end");
        let long = numbers(1..=9999).trim().replace('\n', " ");
        let expected = format!("{}{long}\nready\n{}end", numbers(1..=99), numbers(100..=200));
        assert!(
            task.stdout() == expected.replace('\n', if tty { "\r\n" } else { "\n" }),
            "tty {tty}: {}",
            task.stdout()
        );
    }
}

#[cfg(feature = "cli")]
#[test]
fn more_than_the_engine_keeps_reaches_the_log_files_unchanged() {
    use hostler::config::{JobFile, JobVariables};
    use hostler::task::LogStream;

    let rig = Rig::new(json!({}));
    let job = crate::rig::cli::job("docker", &rig.image.name, r"seq 300000; printf '\377'", "");
    let job = JobFile::load(rig.sandbox.write("job.hcl", job), &JobVariables::default()).unwrap();
    let task = rig.host().tasks().run(&job.job).unwrap().remove(0);
    task.wait_within(3 * DEADLINE).expect("its end");
    let mut logged = Vec::new();
    std::io::copy(&mut task.logs(LogStream::Stdout), &mut logged).unwrap();
    assert!(logged == [numbers(1..=300_000).as_bytes(), b"\xff"].concat(), "{}", logged.len());
}

#[test]
fn the_log_is_read_if_the_engine_refuses_to_attach() {
    let proxy = crate::rig::proxy::Proxy::new();
    let refusal = || (403, json!({"message": "forbidden"}));
    proxy.intercept(move |request| request.line.contains("/attach").then(refusal));
    let rig = Rig::new(json!({"endpoint": proxy.endpoint()}));
    let (task, handle) = rig.run("seq 99", json!({}));
    assert!(wait(&handle).is_success());
    task.expect_closed();
    assert_eq!((task.stdout(), proxy.requests("/attach").len()), (numbers(1..=99), 1));
}

#[test]
fn a_task_whose_output_is_not_collected_still_ends() {
    let unreadable = json!({"logging": {"type": "none"}});
    for (plugin, options) in
        [(json!({"disable_log_collection": true}), json!({})), (json!({}), unreadable)]
    {
        let rig = Rig::new(plugin);
        let (task, handle) = rig.run("echo unheard; exit 2", options);
        assert_eq!(wait(&handle).exit_code, 2);
        eventually("no copier", || copiers(&container_id(&handle)).is_empty());
        assert_eq!(task.stdout(), "");
    }
}

#[test]
fn a_copier_ends_with_its_allocations_directory() {
    let rig = Rig::new(json!({}));
    let (task, handle) = rig.run(IDLE, json!({}));
    task.expect_stdout("ready");
    let id = container_id(&handle);
    assert_eq!(copiers(&id).len(), 1);
    fs::remove_dir_all(task.config.alloc_dir.join(".docker")).unwrap();
    eventually("the copier's end", || copiers(&id).is_empty());
}

#[test]
fn a_program_that_is_its_own_keeper_copies_the_output_too() {
    let (sandbox, image) = (Sandbox::new(), Image::new());
    let program = sandbox.copy("serial-box", &peers::cargo_build(&["--example=serial-box"])[0]);
    let only_docker = r#"client { options = { "driver.allowlist" = "docker" } }"#;
    let agent = format!("data_dir = {:?}\n{only_docker}", sandbox.data_dir());
    let config = format!("image = {:?}\n args = [\"echo\", \"from inside\"]", image.name);
    let task = format!("task \"a\" {{\n driver = \"docker\"\n config {{\n {config}\n }}\n }}");
    let job = format!("job \"a\" {{\n type = \"batch\"\n {task}\n }}");
    let output = sandbox.path("output");
    let mut daemon = Command::new(program)
        .args([sandbox.write("agent.hcl", agent), sandbox.write("job.hcl", job)])
        .envs([("PATH", "/usr/bin:/bin"), ("DOCKER_HOST", &engine::endpoint())])
        .stdin(Stdio::piped())
        .stdout(fs::File::create(&output).unwrap())
        .spawn()
        .unwrap();
    let printed = || fs::read_to_string(&output).unwrap();
    let has_output = poll(DEADLINE, || printed().contains("from inside\n").then_some(()));
    let mut commands = daemon.stdin.take().unwrap();
    writeln!(commands, "stop").unwrap();
    let is_purged = poll(DEADLINE, || {
        writeln!(commands, "status").unwrap();
        printed().contains(r#""Job":null"#).then_some(())
    });
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    assert!(has_output.and(is_purged).is_some(), "{}", printed());
    assert_eq!(image.containers(), [""; 0]);
}
