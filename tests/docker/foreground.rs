//! A foreground `hostler run` gets a container's output past the engine's log.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use crate::logs::numbers;
use crate::rig::cli::{Running, hostler, job};
use crate::rig::engine::{Image, docker};
use crate::support::process::{self, Signal};
use crate::support::{Sandbox, wait_for, wait_until};

/// Nothing reads its stdout yet.
fn start(sandbox: &Sandbox, job: &str) -> Running {
    sandbox.config("");
    sandbox.write("job.hcl", job);
    let mut run = hostler(sandbox, &["run", "job.hcl"]);
    let stderr = fs::File::create(sandbox.path("stderr")).unwrap();
    Running(run.stdout(Stdio::piped()).stderr(stderr).spawn().unwrap())
}

fn finish(sandbox: &Sandbox, mut run: Running) -> (Option<i32>, Vec<u8>, String) {
    let mut stdout = Vec::new();
    run.0.stdout.take().unwrap().read_to_end(&mut stdout).unwrap();
    (run.0.wait().unwrap().code(), stdout, fs::read_to_string(sandbox.path("stderr")).unwrap())
}

fn containers(image: &Image) -> String {
    docker(["ps", "--all", "--quiet", "--filter", &format!("ancestor={}", image.id)])
}

fn copiers(sandbox: &Sandbox) -> Vec<u32> {
    let copies = |pid: &u32| {
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.contains("--docker-attach") && line.contains(sandbox.root().to_str().unwrap())
    };
    process::all().into_iter().filter(copies).collect()
}

fn wait_for_full_pipe(run: &Running) {
    let unread = || rustix::io::ioctl_fionread(run.0.stdout.as_ref().unwrap()).unwrap();
    wait_until("the pipe to fill", || unread() > 1 << 15);
}

#[test]
fn more_than_the_engine_keeps_arrives_unchanged_and_in_order_over_restarts() {
    let (sandbox, image) = (Sandbox::new(), Image::new());
    let script = r"seq 100000; printf '\377'; exit 3";
    let small_log = r#"logging {
        config = { max-size = "100k", max-file = "1" }
    }"#;
    let job = job("docker", &image.name, script, small_log);
    let job =
        job.replace("restart { attempts = 0 }", "restart {\n attempts = 2\n delay = \"1ms\"\n }");
    let run = start(&sandbox, &job);
    wait_for_full_pipe(&run);
    wait_until("the container's end", || containers(&image).is_empty());
    let (code, stdout, stderr) = finish(&sandbox, run);
    assert_eq!(code, Some(3), "{stderr}");
    assert!(stdout == [numbers(1..=100_000).as_bytes(), b"\xff"].concat().repeat(3));
}

#[test]
fn a_container_that_ends_while_it_waits_for_the_reader_loses_nothing() {
    let (sandbox, image) = (Sandbox::new(), Image::new());
    // Each write is whole or not made at all, and is counted once it is made.
    let script = "l=$(seq -s ' ' 500); (n=0; while echo $l; do n=$((n+1)); echo $n >>/alloc/n; done) & \
        until [ -s /alloc/n ] && [ \"$was\" = $(wc -l </alloc/n) ]; do was=$(wc -l </alloc/n); sleep 2; done";
    let run = start(&sandbox, &job("docker", &image.name, script, ""));
    wait_for_full_pipe(&run);
    wait_until("the container's end", || containers(&image).is_empty());
    let only = |dir| fs::read_dir(dir).unwrap().flatten().map(|it| it.path());
    let roots =
        only(sandbox.path("tmp")).filter(|it| it.to_string_lossy().contains("hostler-tasks"));
    let counts = roots.flat_map(only).find(|it| it.is_dir()).unwrap().join("alloc/n");
    let written = fs::read_to_string(counts).unwrap().lines().count();
    let (code, stdout, stderr) = finish(&sandbox, run);
    assert_eq!(code, Some(0), "{stderr}");
    let line = numbers(1..=500).trim().replace('\n', " ") + "\n";
    assert!(written * line.len() < 16 << 20, "{written}");
    assert!(
        stdout.starts_with(line.repeat(written).as_bytes()),
        "{} of {written}",
        stdout.len() / line.len()
    );
}

#[test]
fn ctrl_c_ends_it_while_the_reader_has_stalled() {
    let (sandbox, image) = (Sandbox::new(), Image::new());
    let script = "trap exit TERM; yes $(seq 500) & wait";
    let mut run = start(&sandbox, &job("docker", &image.name, script, "tty = true"));
    wait_for_full_pipe(&run);
    process::signal(run.0.id(), Signal::INT);
    assert_eq!(wait_for("the run's end", || run.0.try_wait().unwrap()).code(), None);
    assert_eq!(containers(&image), "");
    wait_until("the copier's end", || copiers(&sandbox).is_empty());
}

#[test]
fn a_broken_connection_is_reported_as_a_loss() {
    let (sandbox, image) = (Sandbox::new(), Image::new());
    let script = "echo ready; until [ -e /go ]; do sleep 0.1; done";
    let mut run = start(&sandbox, &job("docker", &image.name, script, ""));
    run.0.stdout.as_mut().unwrap().read_exact(&mut [0; 6]).unwrap();
    let [copier] = copiers(&sandbox)[..] else { panic!("not one copier") };
    process::end(copier, process::start_time(copier).unwrap());
    docker(["exec", "--detach", &containers(&image), "touch", "/go"]);
    let (code, stdout, stderr) = finish(&sandbox, run);
    assert_eq!((code, &stdout[..]), (Some(1), &b""[..]), "{stderr}");
    assert!(stderr.contains("some of its output is lost"), "{stderr}");
}

#[test]
fn sigkill_of_the_command_or_of_its_host_removes_the_container() {
    let (sandbox, image) = (Sandbox::new(), Image::new());
    let script = "trap exit TERM; echo ready; sleep 600 & wait";
    for victim in [|command| command, |command| process::children(command)[0]] {
        let mut run = start(&sandbox, &job("docker", &image.name, script, ""));
        run.0.stdout.as_mut().unwrap().read_exact(&mut [0; 6]).unwrap();
        process::signal(victim(run.0.id()), Signal::KILL);
        let (_, _, stderr) = finish(&sandbox, run);
        assert_eq!(containers(&image), "", "{stderr}");
        assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0, "{stderr}");
    }
}
