//! Templates: the first render, the later ones, and the sandbox.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use hostler::task::{EventKind, Phase, RestartOptions};

use crate::hosting::assert_contains;
use crate::operator::lifecycle;
use crate::rig::*;
use crate::support::{process, wait_until};
use crate::templating::*;

const SHOW: &str = "cat local/x; echo; exec sleep 1000";

#[test]
fn a_task_waits_for_its_variable_and_restarts_when_the_file_changes() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    let task = start(&rig, &host, SHOW, &template(VALUE, "local/x", ""));
    let missing = "Missing: nomad.var.block(nomad/jobs/test@default.global)";
    assert_eq!(event(&task, EventKind::Template), missing);
    assert_eq!(task.info().phase, Phase::Pending);
    set(&host, "one");
    printed(&task, "one\n");
    host.variables().put(OWN, [("a", "one"), ("unused", "b")], None).unwrap();
    set(&host, "two");
    assert_eq!(printed(&task, "two\n"), "one\ntwo\n");
    assert_eq!(event(&task, EventKind::RestartSignaled), "template \"local/x\" has changed");
    assert_eq!(task.info().restarts, 1);

    // A purge leaves the file, for a restart too.
    host.variables().purge(OWN, None).unwrap();
    task.alloc().restart(&RestartOptions::default()).unwrap();
    printed(&task, "two\ntwo\n");
}

#[test]
fn a_stop_ends_the_wait() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    let task = start(&rig, &host, SHOW, &template(VALUE, "local/x", ""));
    event(&task, EventKind::Template);
    task.stop().unwrap();
    assert_eq!((finished(&task).phase, stdout(&task)), (Phase::Stopped, String::new()));
}

#[test]
fn a_signal_a_script_noop_and_once_leave_the_task_running() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    set(&host, "one");
    let signal = "change_mode = \"signal\"\n change_signal = \"SIGUSR1\"";
    let blocks = [
        template(VALUE, "local/once", "once = true"),
        template(VALUE, "local/noop", "change_mode = \"noop\""),
        template(VALUE, "local/signal", signal),
        template(VALUE, "local/signal2", signal),
        template(VALUE, "local/script", &change_script("cp local/script local/seen", "")),
        template(VALUE, "local/failing", &change_script("exit 3", "")),
    ];
    let script = format!("trap 'cat local/signal; echo' USR1; {IDLE}");
    let task = start(&rig, &host, &script, &blocks.concat());
    printed(&task, "ready");
    let mut opened = fs::File::open(task.info().dir.join("local/noop")).unwrap();
    set(&host, "two");
    assert_contains(event(&task, EventKind::HookFailed), &["local/failing", "exited with code 3"]);
    assert_contains(event(&task, EventKind::HookMessage), &["local/script", "has run"]);
    assert_eq!(printed(&task, "two\n"), "ready\ntwo\n");
    for (file, text) in [("noop", "two"), ("seen", "two"), ("once", "one")] {
        rendered(&task, &format!("local/{file}"), text);
    }
    // The file was replaced whole.
    assert_eq!(std::io::read_to_string(&mut opened).unwrap(), "one");
    let info = task.info();
    let signals = info.events.iter().filter(|event| event.kind == EventKind::Signaling);
    assert_eq!((info.phase, info.restarts, signals.count()), (Phase::Running, 0, 1));
}

#[test]
fn a_later_render_or_a_script_that_fails_fails_the_task() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    set(&host, "one");
    let strict =
        start(&rig, &host, IDLE, &template(VALUE, "local/x", "error_on_missing_key = true"));
    let script = change_script("exit 3", "fail_on_error = true");
    let scripted = start(&rig, &host, IDLE, &template(VALUE, "local/x", &script));
    printed(&strict, "ready");
    printed(&scripted, "ready");
    host.variables().put(OWN, [("b", "two")], None).unwrap();
    assert_contains(failure(&strict), &["template \"local/x\": line 1", "\"a\""]);
    assert_contains(failure(&scripted), &["change_script", "exited with code 3"]);
    rendered(&strict, "local/x", "one");
}

#[test]
fn a_change_is_held_until_it_is_stable_but_no_longer_than_the_maximum() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    set(&host, "one");
    let wait =
        |min, max| format!("change_mode = \"noop\"\n wait {{\n min = {min:?}\n max = {max:?}\n }}");
    let blocks = [
        template(VALUE, "local/held", &wait("1h", "2h")),
        template(VALUE, "local/bounded", &wait("2s", "2s")),
    ];
    let task = start(&rig, &host, IDLE, &blocks.concat());
    printed(&task, "ready");
    let mut count = 0;
    wait_until("a render while the value keeps changing", || {
        count += 1;
        set(&host, &count.to_string());
        fs::read_to_string(task.info().dir.join("local/bounded")).unwrap() != "one"
    });
    rendered(&task, "local/held", "one");
}

#[test]
fn files_and_lists_are_watched_and_a_template_may_read_anothers_file() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    set(&host, "one");
    let noop = "change_mode = \"noop\"";
    let blocks = [
        template(r#"<{{ file "local/x" }}>"#, "local/copy", noop),
        template(VALUE, "local/x", noop),
        template("{{ range nomadVarList }}{{ .Path }};{{ end }}", "local/list", noop),
    ];
    let task = start(&rig, &host, IDLE, &blocks.concat());
    printed(&task, "ready");
    rendered(&task, "local/copy", "<one>");
    set(&host, "two");
    rendered(&task, "local/copy", "<two>");
    fs::write(task.info().dir.join("local/x"), "three").unwrap();
    rendered(&task, "local/copy", "<three>");
    for path in ["other", "nomad/jobs"] {
        host.variables().put(path, [("a", "b")], None).unwrap();
    }
    rendered(&task, "local/list", "nomad/jobs;nomad/jobs/test;");
}

#[test]
fn a_restart_keeps_a_file_unless_render_templates_is_set() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    for (is_set, expected) in [(false, "new\nedited\n"), (true, "new\nnew\n")] {
        let restart = format!(
            "restart {{\n attempts = 1\n delay = \"1ms\"\n render_templates = {is_set}\n }}"
        );
        let blocks = template("new\n", "local/x", "") + &restart;
        let task = start(&rig, &host, "cat local/x; echo edited > local/x; exit 1", &blocks);
        finished(&task);
        assert_eq!(stdout(&task), expected);
    }
}

#[test]
fn a_source_may_be_its_own_destination() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    set(&host, "one");
    let write = format!("printf %s '{VALUE}' > ../alloc/x");
    let block = "template {\n source = \"${NOMAD_ALLOC_DIR}/x\"\n destination = \"../alloc/x\"\n splay = \"0s\"\n }";
    let tasks = task("write", "raw_exec", &write, &lifecycle("prestart", false))
        + &task("work", "raw_exec", "cat ../alloc/x; echo; exec sleep 1000", block);
    let task = host.tasks().run(&rig.load(&group(&tasks))).unwrap().remove(1);
    for (value, next) in [("one\n", "two"), ("two\n", "three")] {
        printed(&task, value);
        set(&host, next);
    }
    printed(&task, "three\n");
}

#[test]
fn an_isolated_task_finds_its_files_and_its_environment() {
    let rig = rig();
    let blocks = [
        template("A={{ env \"NOMAD_SECRETS_DIR\" }}\n", "${NOMAD_SECRETS_DIR}/env", "env = true"),
        template(
            "[[ env \"NOMAD_TASK_NAME\" ]]{{}} ",
            "/local/a/b",
            "left_delimiter = \"[[\"\n right_delimiter = \"]]\"",
        ),
        template("shared ", "alloc/data/x", ""),
        template("covered ", "etc/templated/x.conf", ""),
    ];
    let script = "cat /local/a/b /alloc/data/x /etc/templated/x.conf /secrets/env; echo $A ${A}";
    let printed = rig.run(&job("exec", script, &blocks.concat())).ok();
    assert_eq!(printed, "work{{}} shared covered A=/secrets\n/secrets /secrets\n");
    rig.assert_nothing_is_left();
}

#[test]
fn nothing_is_read_or_written_through_a_link_that_leads_out() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    let outside = rig.write("outside/file", "hidden").with_file_name("");
    let link = format!("ln -s {} ../alloc/link; mkfifo ../alloc/fifo", outside.display());
    let source = "template {\n source = \"../alloc/link/file\"\n destination = \"local/x\"\n }";
    for (block, cause) in [
        (template("x", "../alloc/link/file", ""), "leads out"),
        (template("x", "../alloc/link/new/file", ""), "leads out"),
        (template("x", "../link/local/x", ""), "outside the task's directory"),
        (source.into(), "leads out"),
        (template(r#"{{ file "../alloc/link/file" }}"#, "local/x", ""), "leads out"),
        (template(r#"{{ file "../alloc/fifo" }}"#, "local/x", ""), "not a regular file"),
        (template(r#"{{ file "local/none" }}"#, "local/x", ""), "No such file"),
    ] {
        let tasks = task("link", "raw_exec", &link, &lifecycle("prestart", false))
            + &task("work", "raw_exec", "cat local/x", &block);
        let task = host.tasks().run(&rig.load(&group(&tasks))).unwrap().remove(1);
        assert_contains(failure(&task), &[cause]);
    }

    // The link may also come while the task runs.
    set(&host, "one");
    let swap = format!("rm -r local/dir; ln -s {} local/dir; {IDLE}", outside.display());
    let task = start(&rig, &host, &swap, &template(VALUE, "local/dir/file", ""));
    printed(&task, "ready");
    set(&host, "two");
    assert_contains(failure(&task), &["leads out"]);
    assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "hidden");
    assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
}

#[test]
fn a_link_in_place_of_a_mounted_destination_is_not_mounted_at_a_restart() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    let outside = rig.write("outside/x", "hidden\n");
    let block = template("own\n", "etc/app/x", "once = true");
    let job = rig.load(&job("exec", "cat /etc/app/x; exec sleep 1000", &block));
    let task = host.tasks().run(&job).unwrap().remove(0);
    printed(&task, "own\n");
    let dir = task.info().dir.join("etc/app");
    fs::rename(dir.join("x"), dir.join("old")).unwrap();
    symlink(&outside, dir.join("x")).unwrap();
    task.alloc().restart(&RestartOptions::default()).unwrap();
    printed(&task, "own\nown\n");

    fs::rename(&dir, dir.with_file_name("old")).unwrap();
    symlink(outside.with_file_name(""), &dir).unwrap();
    task.alloc().restart(&RestartOptions::default()).unwrap();
    assert_contains(failure(&task), &["leads out"]);
    assert_eq!(stdout(&task), "own\nown\n");
}

#[test]
fn the_sandbox_and_the_deny_list_hold_unless_the_agent_file_lifts_them() {
    let rig = rig();
    let (read, written) = (rig.write("outside", "read "), rig.path("written"));
    let calls = [
        (format!("{{{{ file {read:?} }}}}"), "disable_file_sandbox"),
        (r#"{{ plugin "/bin/echo" "ran" }}"#.into(), "function_denylist"),
        (
            format!(r#"{{{{ "text" | writeToFile {written:?} "" "" "0640" }}}}"#),
            "function_denylist",
        ),
    ];
    for (call, fix) in &calls {
        rig.run(&job("raw_exec", "true", &template(call, "local/x", ""))).fails(1, &[fix]);
    }
    assert!(!written.exists());
    rig.configure("client {\n template {\n disable_file_sandbox = true\n function_denylist = []\n max_stale = \"1s\"\n }\n }");
    let all = template(&calls.map(|(call, _)| call).concat(), "local/x", "");
    assert_eq!(rig.run(&job("raw_exec", "cat local/x", &all)).ok(), "read ran");
    assert_eq!(fs::read_to_string(&written).unwrap(), "text");
    assert_eq!(written.metadata().unwrap().mode() & 0o777, 0o640);

    rig.configure("client {\n template {\n disable_sandbox = true\n }\n }");
    rig.hostler(&["validate"]).fails(2, &["disable_sandbox", "disable_file_sandbox"]);
}

#[test]
fn a_source_in_utf16_is_rendered() {
    let rig = rig();
    rig.configure("client {\n template {\n disable_file_sandbox = true\n }\n }");
    let text = "\u{feff}é {{ env `NOMAD_TASK_NAME` }}".encode_utf16();
    let source = rig.write("source", Vec::from_iter(text.flat_map(u16::to_le_bytes)));
    let block = format!("template {{\n source = {source:?}\n destination = \"local/x\"\n }}");
    assert_eq!(rig.run(&job("raw_exec", "cat local/x", &block)).ok(), "é work");
}

#[test]
fn a_file_too_large_for_the_secrets_directory_fails_the_task() {
    let rig = rig();
    let block = template(r#"{{ sprig_repeat 2000000 "x" }}"#, "secrets/x", "");
    rig.run(&job("raw_exec", "true", &block)).fails(1, &["secrets/x", "put it in local/"]);
}

#[test]
fn only_a_template_with_dependencies_has_a_thread() {
    let rig = rig();
    let agent = rig.agent();
    rig.hostler(&["var", "put", OWN, "a=one"]).ok();
    let tasks = task("fixed", "raw_exec", IDLE, &template("text", "local/x", ""))
        + &task("work", "raw_exec", IDLE, &template(VALUE, "local/x", ""));
    rig.detach(&group(&tasks));
    let threads = || {
        let all = process::threads(agent.pid()).into_iter();
        Vec::from_iter(all.filter(|name| name.starts_with("template-")))
    };
    wait_until("the watcher", || threads() == ["template-work"]);
    rig.hostler(&["job", "stop", "test"]).ok();
    wait_until("its end", || threads().is_empty());
}

#[test]
fn job_run_does_not_wait_for_a_missing_variable() {
    let rig = rig();
    let _agent = rig.agent();
    rig.write("job.hcl", job("raw_exec", SHOW, &template(VALUE, "local/x", "")));
    rig.hostler(&["job", "run", "job.hcl"]).fails(2, &["Missing", OWN]);
    rig.hostler(&["var", "put", OWN, "a=one"]).ok();
    rig.logged("work", "one");
}
