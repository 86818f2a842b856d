//! `hostler run` and `hostler validate JOB`, with no agent.

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Child;

use crate::hosting::assert_contains;
use crate::rig::*;
use crate::support::process::{self, Signal};
use crate::support::{Podman, peers, wait_for, wait_until};

#[test]
fn passes_on_the_output_and_the_exit_code() {
    let rig = Rig::new();
    for driver in ["raw_exec", "exec"] {
        let ran = rig.run(&job(driver, r"printf 'a\377\nb'; echo oops >&2; exit 7", ""));
        assert_eq!(ran.bytes, b"a\xff\nb", "{ran:?}");
        ran.fails(7, &["oops\n"]);
        rig.assert_nothing_is_left();
    }
    let ran = rig.run(&job("raw_exec", "echo fine", ""));
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(0), "fine\n", ""));
}

#[test]
fn raw_exec_has_its_networks_dns_and_the_host_keeps_its_own() {
    let (rig, before) = (Rig::new(), std::fs::read("/etc/resolv.conf").unwrap());
    let network = "network {\n dns {\n servers = [\"127.0.0.9\"]\n }\n }\n";
    let work = task(
        "work",
        "raw_exec",
        "grep nameserver /etc/resolv.conf; ls -d local",
        "user = \"nobody\"",
    );
    assert_eq!(rig.run(&group(&format!("{network}{work}"))).ok(), "nameserver 127.0.0.9\nlocal\n");
    assert_eq!(std::fs::read("/etc/resolv.conf").unwrap(), before);
    rig.assert_nothing_is_left();
}

#[test]
fn takes_variables_as_nomad_spells_them() {
    let rig = Rig::new();
    let variables = "variables {\n a = \"\"\n b = \"\"\n c = \"\"\n d = \"\"\n }\n";
    let env = "env {\n ALL = \"${var.a} ${var.b} ${var.c} ${var.d}\"\n }";
    rig.write("job.hcl", format!("{variables}{}", job("raw_exec", "echo \"$ALL\"", env)));
    rig.write("more.hcl", "d = \"4\"");
    let args =
        ["run", "-var", "a=$(1)", "-var=b=2=", "--var", "c=3", "-var-file", "more.hcl", "job.hcl"];
    assert_eq!(rig.hostler(&args).ok(), "$(1) 2= 3 4\n");
}

#[test]
fn follows_output_across_rotated_files() {
    let logs = "logs {\n max_files = 9\n max_file_size = 1\n }";
    let script = "seq 500000; sleep 0.1; ls $NOMAD_ALLOC_DIR/logs >&2";
    let ran = Rig::new().run(&job("raw_exec", script, logs));
    assert_contains(&ran.stderr, &["work.stdout.2"]);
    assert!(ran.ok().lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=500_000));
}

/// Starts `hostler run`, and waits for the task's first line.
fn running(rig: &Rig, job: &str) -> Child {
    rig.write("job.hcl", job);
    let mut run = rig.command(&["run", "job.hcl"]).process_group(0).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
    run
}

#[test]
fn ctrl_c_reaches_the_task_and_a_second_kills_it() {
    let rig = Rig::new();
    let run = running(&rig, &job("raw_exec", &format!("trap 'echo bye; exit 9' INT; {IDLE}"), ""));
    process::signal(run.id(), Signal::INT);
    let ran = Ran::of(run);
    assert_eq!((ran.code, &*ran.stdout), (Some(9), "bye\n"), "{ran:?}");

    let script = format!("trap 'touch {}' TERM; {IDLE}", rig.path("asked").display());
    let run = running(
        &rig,
        &job("raw_exec", &script, "kill_signal = \"SIGTERM\"\nkill_timeout = \"1h\""),
    );
    process::signal(run.id(), Signal::INT);
    wait_until("the kill signal", || rig.path("asked").exists());
    process::signal(run.id(), Signal::INT);
    assert_eq!(Ran::of(run).code, Some(137));
    rig.assert_nothing_is_left();
}

#[test]
fn sigkill_of_the_commands_process_group_stops_the_task_in_order() {
    let rig = Rig::serving("exec");
    let script = format!("trap 'echo bye; exit' INT; {IDLE}");
    for (driver, is_suspended) in [("raw_exec", false), ("hostler-exec", false), ("exec", true)] {
        let run = running(&rig, &job(driver, &script, "kill_signal = \"SIGINT\""));
        if is_suspended {
            let both = [run.id(), process::children(run.id())[0]];
            process::signal(run.id(), Signal::TSTP);
            wait_until("both to stop", || both.map(process::state) == [Some('T'); 2]);
        }
        let group = rustix::process::Pid::from_child(&run);
        rustix::process::kill_process_group(group, Signal::KILL).unwrap();
        assert_eq!(Ran::of(run).stdout, "bye\n", "{driver}");
        rig.assert_nothing_is_left();
    }
}

#[test]
fn sigkill_of_the_host_itself_kills_the_task_and_leaves_nothing() {
    let rig = Rig::serving("exec");
    for driver in ["raw_exec", "exec", "hostler-exec"] {
        let mut run = running(&rig, &job(driver, IDLE, ""));
        process::signal(process::children(run.id())[0], Signal::KILL);
        assert_eq!(run.wait().unwrap().signal(), Some(9));
        rig.assert_nothing_is_left();
    }
}

#[test]
fn a_run_removes_what_a_killed_one_has_left_and_nothing_of_a_live_one() {
    let rig = Rig::new();
    let noting = |name| format!("echo $$ >{:?}; {IDLE}", rig.path(name));
    let [live, mut killed] =
        ["live", "killed"].map(|it| running(&rig, &job("raw_exec", &noting(it), "")));
    let task = |name| std::fs::read_to_string(rig.path(name)).unwrap().trim().parse().unwrap();
    let host = process::children(killed.id())[0];
    let keepers = process::children(host);
    for signal in [Signal::STOP, Signal::KILL] {
        [killed.id(), host]
            .iter()
            .chain(&keepers)
            .for_each(|&pid| _ = process::signal(pid, signal));
    }
    killed.wait().unwrap();
    wait_until("the host's end", || !process::alive(host));
    let roots = || {
        let names = std::fs::read_dir(rig.path("tmp")).unwrap().map(|it| it.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with("hostler-tasks")).count()
    };
    assert_eq!(roots(), 2);
    rig.run(&job("raw_exec", "true", "")).ok();
    assert_eq!(roots(), 1);
    wait_until("the killed run's task to end", || !process::alive(task("killed")));
    assert!(process::alive(task("live")));
    process::signal(live.id(), Signal::INT);
    Ran::of(live);
    rig.assert_nothing_is_left();
}

#[test]
fn a_closed_pipe_stops_the_task() {
    let rig = Rig::new();
    let mut run = running(&rig, &job("raw_exec", IDLE, ""));
    run.stdout = None;
    assert_eq!(Ran::of(run).code, Some(0));
    rig.assert_nothing_is_left();
}

#[test]
fn restarts_as_often_as_the_policy_says() {
    let restart = "restart {\n attempts = 2\n delay = \"1ms\"\n }";
    let ran = Rig::new().run(&job("raw_exec", "echo try; exit 3", restart));
    assert_eq!(ran.stdout, "try\n".repeat(3));
    ran.fails(3, &["exited with code 3, and restarts in", "no restarts left"]);
}

#[test]
fn a_leader_or_a_failure_ends_the_group_and_gives_the_code() {
    let rig = Rig::new();
    let side = task("side", "raw_exec", &format!("touch $NOMAD_ALLOC_DIR/up; {IDLE}"), "");
    for (code, more) in [(0, "leader = true"), (4, "")] {
        let script = format!("until [ -e $NOMAD_ALLOC_DIR/up ]; do sleep 0.05; done; exit {code}");
        let ran = rig.run(&group(&(side.clone() + &task("main", "raw_exec", &script, more))));
        ran.fails(code, &["side: it is stopped, since", "\"main\" has ended"]);
    }
}

#[test]
fn says_what_is_wrong_and_where() {
    let rig = Rig::new();
    let good = job("raw_exec", "true", "");
    for command in ["run", "validate"] {
        let check = |job: String, saying: &[&str]| {
            rig.write("job.hcl", job);
            rig.hostler(&[command, "job.hcl"]).fails(2, saying);
        };
        check(good.replace("args", "argz"), &["job.hcl:15", "did you mean \"args\""]);
        check(
            good.replace("raw_exec", "raw"),
            &["job.hcl", "no driver is named \"raw\"", "raw_exec"],
        );
        check(good.replace("true", "${NOMAD_TASK_DIRR}"), &["job.hcl:15", "NOMAD_TASK_DIR\""]);
        check(job("exec", "true", "user = \"0\""), &["may not run as \"0\""]);
        check(job("raw_exec", "true", "kill_signal = \"SIGNOPE\""), &["SIGNOPE"]);
        check(good.replace("\"work\"", "\".keeper\""), &["no leading dot"]);
    }
    rig.write("job.hcl", &good);
    assert_eq!(rig.hostler(&["validate", "job.hcl"]).ok(), "The job is valid.\n");
    rig.hostler(&["run", "--detach", "job.hcl"]).fails(1, &["no agent runs"]);
    rig.run(&good.replace("/bin/sh", "/no/such")).fails(1, &["could not start", "/no/such"]);
    rig.config("");
    rig.run(&good).fails(1, &["set enabled = true"]);
    rig.assert_nothing_is_left();
}

#[test]
fn an_external_driver_is_given_a_root_that_is_not_a_copy() {
    let rig = Rig::serving("exec");
    rig.write("job.hcl", job("hostler-exec", &format!("touch /alloc/data/mine; {IDLE}"), ""));
    let run = running(&rig, &std::fs::read_to_string(rig.path("job.hcl")).unwrap());
    let usr = rig.mounts().into_iter().find(|point| point.ends_with("work/usr")).unwrap();
    assert!(usr.join("bin/env").exists() && usr.join("../../alloc/data/mine").exists());
    let flags = rustix::fs::statvfs(&usr).unwrap().f_flag;
    assert!(flags.contains(rustix::fs::StatVfsMountFlags::RDONLY));
    process::signal(run.id(), Signal::TERM);
    Ran::of(run);
    rig.assert_nothing_is_left();
}

#[test]
fn a_served_exec_refuses_root_where_its_host_does_not() {
    let rig = Rig::serving("exec");
    let as_root = job("boxed", "id -u", "user = \"root\"");
    let serve = |config| {
        let args = r#"["serve", "exec", "--as", "boxed"]"#;
        rig.configure(&format!(
            "plugin \"served\" {{\n args = {args}\n config {{\n {config}\n }}\n }}"
        ));
    };
    serve("");
    rig.run(&as_root).fails(1, &["uid 0", "denied_host_uids"]);
    serve("denied_host_uids = \"\"");
    assert_eq!(rig.run(&as_root).ok(), "0\n");
}

#[test]
fn runs_a_container_through_nomads_podman_driver() {
    let (rig, podman) = (Rig::new(), Podman::start());
    rig.link("nomad-driver-podman", peers::podman_driver());
    rig.configure(&podman.plugin_block());
    let config = format!("image = {:?}\n network_mode = \"host\"\n command", Podman::IMAGE);
    let script = "echo $NOMAD_TASK_DIR $NOMAD_ALLOC_NAME; ls -d /secrets; sleep 1; exit 5";
    let job = job("podman", script, "").replace("command", &config);
    // On a loaded machine the service may miss a fingerprint's deadline.
    let ran = wait_for("a healthy driver", || {
        Some(rig.run(&job)).filter(|ran| !ran.stderr.contains("cannot run tasks here"))
    });
    assert_contains(&ran.stdout, &["/local test.main[0]", "/secrets"]);
    assert_eq!(ran.code, Some(5), "{ran:?}");
    assert_eq!(podman.cli(["ps", "--all", "--quiet"]), "");
}

#[test]
fn an_agent_file_given_as_a_job_is_told_apart() {
    let rig = Rig::new();
    rig.write("one-line.hcl", "plugin \"raw_exec\" { config { enabled = true } }");
    rig.hostler(&["validate", "one-line.hcl"]).fails(2, &["holds no job", "--config"]);
    rig.run("job \"a\" { task \"a\" { driver = \"raw_exec\" } }").fails(2, &["job.hcl:1:"]);
}
