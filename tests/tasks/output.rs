//! What holds for the output of every command: no colour under `NO_COLOR`, a quiet end at a closed
//! pipe, and no plugin's text that a terminal would act on.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::process::Command;

use rustix::pty::{self, OpenptFlags};
use serde_json::json;

use crate::operator::{declare, idle, job_of, status};
use crate::rig::*;
use crate::support::process::Signal;
use crate::support::report::{Driver, Group};
use crate::support::{Disks, Fault, Spec};

/// Every command that ends by itself, in an order in which each works on [`sound`].
const COMMANDS: &[&str] = &[
    "fingerprint",
    "plugins gpu",
    "validate short.hcl",
    "stats",
    "reserve fixture/gadget/gpu dev0",
    "check plugins/gpu",
    "bench plugins/gpu --duration 1ms",
    "status",
    "run short.hcl",
    "task list",
    "task logs work",
    "task exec work echo hello",
    "task signal work SIGCONT",
    "task stats work",
    "task update work --kill-timeout 1ms",
    "task stop work",
    "reload",
    "node status",
    "job validate web.hcl",
    "job plan web.hcl",
    "job run web.hcl",
    "job status web",
    "job inspect web",
    "job history web",
    "job revert web 0",
    "job scale web 1",
    "job action -job web greet",
    "job restart web",
    "alloc status ALLOC",
    "alloc checks ALLOC",
    "service list",
    "service info web",
    "alloc logs ALLOC",
    "alloc exec ALLOC echo hello",
    "alloc fs ALLOC",
    "alloc signal -s SIGCONT ALLOC",
    "alloc restart ALLOC",
    "alloc stop ALLOC",
    "job stop web",
    "deployment list",
    "deployment status DEPLOYMENT",
    "deployment pause DEPLOYMENT",
    "deployment resume -detach DEPLOYMENT",
    "deployment health CANARIES DEPLOYMENT",
    "deployment promote -detach -group a DEPLOYMENT",
    "job promote -detach rolled",
    "job deployments rolled",
    "deployment fail DEPLOYMENT",
    "job dispatch launched",
    "job periodic force nightly",
    "volume create volume.hcl",
    "volume status data",
    "volume delete -type host data",
    "volume register share.hcl",
    "volume deregister share",
    "var put a key=value",
    "var get a",
    "var list",
    "var purge a",
    "cdi export --dir cdi",
    "completions bash",
    "man",
];
/// These print no result.
const SERVERS: &[&str] = &["agent", "serve raw_exec"];

fn command(rig: &Rig, line: &str) -> Command {
    let read = |name| fs::read_to_string(rig.path(name)).unwrap_or_default();
    let line = line.replace("ALLOC", &read("alloc-id")).replace("CANARIES", &read("canaries"));
    let line = line.replace("DEPLOYMENT", &read("deployment-id"));
    rig.command(&Vec::from_iter(line.split(' ')))
}

/// A device plugin, a job that ends, and an agent with the task `work` and the job `web`, and two
/// jobs that launch others.
fn sound(rig: &Rig) -> Agent {
    rig.install(Spec::device("gpu"));
    rig.write("short.hcl", job("raw_exec", "echo hello", ""));
    rig.configure(&Disks::install(rig).block().replace("monolith", "node"));
    rig.write("share.hcl", Disks::volume_file("share", ""));
    let agent = rig.agent();
    rig.detach(&job("raw_exec", IDLE, ""));
    rig.logged("work", "ready");
    let action = "action \"greet\" {\n command = \"echo\"\n args = [\"hello\"]\n }";
    let web = job_of("web", "batch", &idle("serve", action));
    rig.write("web.hcl", &web);
    rig.write("alloc-id", declare(rig, &web)["Allocations"][0]["ID"].as_str().unwrap());
    for (id, block) in
        [("launched", "parameterized {}"), ("nightly", "periodic {\n cron = \"@yearly\"\n }")]
    {
        let job = job_of(id, "batch", &task("once", "raw_exec", "true", ""));
        declare(rig, &job.replacen("group", &format!("{block}\n group"), 1));
    }
    begin_deployment(rig);
    rig.write("volume.hcl", "type = \"host\"\nname = \"data\"\nplugin_id = \"mkdir\"\n");
    agent
}

/// The job `rolled`, whose two groups each have a canary that waits for its verdict.
fn begin_deployment(rig: &Rig) {
    for version in 0..2 {
        let task = idle("roll", &format!("env {{\n VERSION = {version}\n }}"));
        let update = "update {\n canary = 1\n health_check = \"manual\"\n }";
        let groups = format!("group \"a\" {{\n count = 2\n {task} }}\n group \"b\" {{\n {task} }}");
        rig.write("rolled.hcl", format!("job \"rolled\" {{\n {update}\n {groups}\n }}"));
        rig.hostler(&["job", "run", "-detach", "rolled.hcl"]).ok();
    }
    let job = status(rig, "rolled");
    let flag =
        |place: usize| format!("-healthy {}", job["Allocations"][place]["ID"].as_str().unwrap());
    rig.write("canaries", [0, 1].map(flag).join(" "));
    rig.write("deployment-id", job["LatestDeployment"]["ID"].as_str().unwrap());
}

#[test]
fn the_list_has_every_command() {
    let rig = Rig::new();
    let mut pending = vec![String::new()];
    let mut found = 0;
    while let Some(path) = pending.pop() {
        let help = Ran::of(command(&rig, &format!("{path}--help")).spawn().unwrap()).ok();
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names: BTreeSet<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
        if names.is_empty() {
            let mut lines = COMMANDS.iter().chain(SERVERS);
            assert!(lines.any(|line| format!("{line} ").starts_with(&path)), "no {path:?}");
            found += 1;
        }
        pending.extend(names.iter().filter(|it| **it != "help").map(|it| format!("{path}{it} ")));
    }
    assert_eq!(found, COMMANDS.len() + SERVERS.len());
}

#[test]
fn a_closed_pipe_ends_each_quietly() {
    for flags in ["", "--json "] {
        let rig = Rig::new();
        let _agent = sound(&rig);
        for line in COMMANDS.iter().chain(&["--help", "--version"]) {
            let (_, closed) = std::io::pipe().unwrap();
            let mut command = command(&rig, &format!("{flags}{line}"));
            let ran = Ran::of(command.stdout(closed).spawn().unwrap());
            let said: String = ran.stderr.lines().filter(|it| !it.starts_with("note: ")).collect();
            assert_eq!((ran.code, &*said), (Some(0), ""), "{flags}{line}");
        }
    }
}

#[test]
fn a_closed_stderr_changes_no_exit_code() {
    let rig = Rig::new();
    let closed = || std::io::pipe().unwrap().1;
    rig.install(Spec::device("gpu"));
    for (line, code) in [
        ("fingerprint --log-level trace", 0),
        ("check plugins/gpu --trace", 0),
        ("status", 1),
        ("agent --config missing.hcl", 2),
        ("serve raw_exec", 1),
        ("nonsense", 2),
    ] {
        let ran = Ran::of(command(&rig, line).stderr(closed()).spawn().unwrap());
        assert_eq!(ran.code, Some(code), "{line}");
    }
}

/// Whether the command sets a colour or a weight on a terminal. A spinner only moves the cursor.
fn is_styled(mut command: Command) -> bool {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut outer = File::from(pty::openpt(flags).unwrap());
    pty::unlockpt(&outer).unwrap();
    let inner = File::from(pty::ioctl_tiocgptpeer(&outer, flags).unwrap());
    command.env("TERM", "xterm").env_remove("CLICOLOR").env_remove("CLICOLOR_FORCE");
    let child = command.stdout(inner.try_clone().unwrap()).stderr(inner).spawn().unwrap();
    drop(command);
    let reader = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // A terminal's end is an error.
        let _ = outer.read_to_end(&mut shown);
        String::from_utf8_lossy(&shown).into_owned()
    });
    Ran::of(child);
    let shown = reader.join().unwrap();
    assert_ne!(shown, "");
    let is_style = |rest: &str| {
        rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m')
    };
    shown.split("\x1b[").skip(1).any(is_style)
}

#[test]
fn no_color_leaves_no_style_in_results_help_or_errors() {
    let rig = Rig::new();
    let _agent = sound(&rig);
    rig.write("bad.hcl", "plugin {");
    let styled = |line: &str, no_color| {
        let mut command = command(&rig, line);
        command.env("NO_COLOR", no_color);
        is_styled(command)
    };
    let others = ["--help", "nonsense", "agent --config bad.hcl", "serve nothing", "task stop x"];
    for line in others.iter().chain(&["check plugins/gpu", "task list"]) {
        assert!(styled(line, ""), "{line}");
    }
    for line in others.iter().chain(COMMANDS) {
        assert!(!styled(line, "1"), "{line}");
    }
}

const EVIL: &str = "a\x1b[2J\u{9b}\u{202e}\x7f\nforged";

#[track_caller]
fn assert_harmless(what: &str, shown: &str) {
    assert!(shown.contains("forged"), "{what} shows none of the plugin's text: {shown}");
    for bad in ["\x1b[2J", "\u{9b}", "\u{202e}", "\x7f", "\nforged"] {
        assert!(!shown.contains(bad), "{what}: {bad:?} in {shown:?}");
    }
}

#[track_caller]
fn shows_it_harmlessly(rig: &Rig, lines: &[&str]) {
    for line in lines.iter().flat_map(|line| [line.to_string(), format!("--json {line}")]) {
        // With colour forced, nothing is stripped on the way out.
        let mut command = command(rig, &line);
        let ran = Ran::of(command.env("CLICOLOR_FORCE", "1").env("NO_COLOR", "").spawn().unwrap());
        assert_harmless(&line, &(ran.stdout + &ran.stderr));
    }
}

#[test]
fn a_device_plugins_text_is_escaped() {
    let rig = Rig::new();
    let figure = json!({"string_val": EVIL, "unit": EVIL, "desc": EVIL});
    let measured = json!({"dev0": {"summary": figure, "stats": {"attributes": {EVIL: figure}}}});
    let group = json!({"vendor": "a", "type": "b", "name": "c", "instance_stats": measured});
    rig.install(
        Spec::device("gpu")
            .schema(json!({"object": {EVIL: {"attr": {"type": "string"}}}}))
            .fingerprint(Group::new("a/b/c").healthy("dev0").unhealthy(EVIL, EVIL))
            .set("stats", json!({"groups": [group]}))
            .set("reservation", json!({"envs": {EVIL: EVIL}, "mounts": [{"host_path": EVIL}]}))
            .on_open(json!({"do": "log", "level": "warn", "message": EVIL})),
    );
    let agent = rig.agent();
    shows_it_harmlessly(
        &rig,
        &["plugins gpu", "stats", "reserve a/b/c dev0", "status", "check plugins/gpu --trace"],
    );
    agent.end(Signal::TERM);
    assert_harmless("agent", &fs::read_to_string(rig.path("agent.log")).unwrap());

    rig.configure("plugin \"gpu\" { config { other = 1 } }");
    shows_it_harmlessly(&rig, &["validate", "check plugins/gpu"]);

    rig.configure("");
    rig.install(Spec::device(EVIL).file_name("odd"));
    shows_it_harmlessly(&rig, &["plugins", "validate", "check plugins/odd", "bench plugins/odd"]);
}

#[test]
fn a_refusal_of_a_config_is_escaped() {
    let rig = Rig::new();
    let spec = Spec::device("gpu").schema(json!({"object": {"a": {"attr": {"type": "number"}}}}));
    rig.install(spec.fault(Fault::RefuseConfig(EVIL)));
    rig.configure("plugin \"gpu\" { config { a = 1 } }");
    shows_it_harmlessly(
        &rig,
        &["validate", "fingerprint", "agent", "check plugins/gpu", "bench plugins/gpu"],
    );
}

#[test]
fn a_drivers_text_is_escaped() {
    let rig = Rig::new();
    let failing = |name, calls: &[&'static str]| {
        let spec = Spec::new("flawed-driver", name).fingerprint(Driver::healthy(EVIL));
        let spec = spec.set("capabilities", json!({"send_signals": true, "exec": true}));
        rig.install(calls.iter().fold(spec, |spec, call| spec.fault(Fault::Fail(call, EVIL))));
        job_of(name, "batch", &format!("task {name:?} {{\n driver = {name:?}\n }}"))
    };
    rig.write("broken.hcl", failing("broken", &["StartTask"]));
    let calls = ["SignalTask", "TaskStats", "ExecTask", "ExecTaskStreaming"];
    let rude = failing("rude", &calls);
    let _agent = rig.agent();
    rig.detach(&rude);
    shows_it_harmlessly(
        &rig,
        &[
            "run broken.hcl",
            "run --detach broken.hcl",
            "job run broken.hcl",
            "job status broken",
            "task list",
            "alloc exec -job rude true",
            "task signal rude SIGHUP",
            "task stats rude",
            "task exec rude true",
        ],
    );
    let alloc = &rig.task_in("broken", "failed")["AllocID"];
    shows_it_harmlessly(&rig, &[&format!("alloc status {}", alloc.as_str().unwrap())]);
}
