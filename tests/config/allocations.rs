//! The blocks that concern an allocation as a whole, and the keys that only placement reads.

use std::time::Duration;

use hostler::task::{Constraint, DelayFunction, Job, JobKind, LifecycleHook};

use crate::jobs::{job, load};
use crate::nomad;

const EVERY_BLOCK: &str = r#"
job "j" {
  constraint {
    attribute = attr.kernel.name
    value     = "linux"
  }
  constraint { distinct_hosts = true }
  reschedule {
    delay     = "10s"
    max_delay = "2m"
  }
  task "alone" { driver = "exec" }
  group "g" {
    shutdown_delay = "3s"
    scaling {
      min = 0
      max = 4
    }
    constraint {
      distinct_property = "${meta.rack}"
      value             = "2"
    }
    reschedule {
      attempts       = 2
      interval       = "1h"
      unlimited      = false
      delay_function = "constant"
      max_delay      = "0s"
    }
    ephemeral_disk {
      sticky = true
      size   = 500
    }
    task "t" {
      driver         = "exec"
      shutdown_delay = "1500ms"
      lifecycle {
        hook    = "poststart"
        sidecar = true
      }
      constraint {
        attribute = "${attr.kernel.version}"
        semver    = ">= 5.10.0"
      }
      constraint {
        attribute = "${meta.gpu}"
        operator  = "is_not_set"
      }
      action "greet" {
        command = "/bin/echo"
        args    = ["a", "${NOMAD_TASK_NAME}"]
      }
      action "date" { command = "/bin/date" }
    }
  }
}
"#;

#[test]
fn each_block_is_read() {
    let file = load(EVERY_BLOCK).unwrap();
    assert_eq!(file.warnings, [""; 0]);
    let (job, seconds) = (&file.job, Duration::from_secs);
    let (group, task) = (&job.groups[1], &job.groups[1].tasks[0]);
    let constraints = [&job.constraints, &group.constraints, &task.constraints];
    assert_eq!(
        Vec::from_iter(constraints.into_iter().flatten().map(Constraint::to_string)),
        [
            "${attr.kernel.name} = linux",
            "distinct_hosts true",
            "${meta.rack} distinct_property 2",
            "${attr.kernel.version} semver >= 5.10.0",
            "${meta.gpu} is_not_set"
        ]
    );
    let policies = job.groups.iter().map(|group| job.reschedule_policy(group));
    let policies =
        policies.map(|it| (it.attempts, it.delay, it.delay_function, it.max_delay, it.unlimited));
    assert_eq!(
        Vec::from_iter(policies),
        [
            (0, seconds(10), DelayFunction::Exponential, seconds(120), true),
            (2, seconds(10), DelayFunction::Constant, seconds(0), false)
        ]
    );
    assert_eq!((group.count, group.shutdown_delay), (0, seconds(3)));
    assert!(group.ephemeral_disk.sticky && !group.ephemeral_disk.migrate);
    assert_eq!(task.shutdown_delay, Duration::from_millis(1500));
    let lifecycle = task.lifecycle.unwrap();
    assert_eq!((lifecycle.hook, lifecycle.sidecar), (LifecycleHook::Poststart, true));
    let actions = task.actions.iter().map(|it| format!("{} {} {:?}", it.name, it.command, it.args));
    assert_eq!(
        Vec::from_iter(actions),
        [r#"greet /bin/echo ["a", "${NOMAD_TASK_NAME}"]"#, "date /bin/date []"]
    );
}

#[test]
fn nomads_json_for_each_block_is_the_same_job() {
    let nomads = load(&nomad::output(EVERY_BLOCK)).unwrap();
    assert_eq!(nomads.job, load(EVERY_BLOCK).unwrap().job);
    assert_eq!(nomads.warnings, [""; 0]);
}

#[test]
fn each_type_is_read() {
    use JobKind::*;
    for kind in [Service, Batch, System, SysBatch] {
        let text = job("", "").replacen('\n', &format!("\ntype = \"{kind}\"\n"), 1);
        assert_eq!(load(&text).unwrap().job.kind, kind);
    }
}

#[test]
fn what_only_placement_reads_has_no_effect_and_no_warning() {
    let weighted = "affinity {\nattribute = meta.a\nvalue = \"b\"\n}\n";
    let shared = format!("{weighted}spread {{ attribute = meta.a }}\n");
    let top = "datacenters = [\"x\"]\nregion = \"r\"\nnode_pool = \"p\"\npriority = 70\n\
               all_at_once = true\nui { description = \"d\" }\nmultiregion {\nregion \"r\" {}\n}";
    let group = "scaling { max = 2 }\nnetwork { mbits = 5 }\nephemeral_disk { size = 900 }";
    let task = "scaling \"cpu\" { max = 9 }\n\
                resources {\ndisk = 1\niops = 1\n}";
    let text = job(&format!("{shared}{group}"), &format!("{weighted}{task}"));
    let text = text.replacen('\n', &format!("\n{shared}{top}\n"), 1);
    let plain: Job = load(&job("", "")).unwrap().job;
    for file in [load(&text).unwrap(), load(&nomad::output(&text)).unwrap()] {
        assert_eq!((&file.job, &file.warnings[..]), (&plain, &[][..]));
    }
}

#[test]
fn a_submitters_token_gets_a_warning() {
    let file = load(&job("", "").replacen('\n', "\nvault_token = \"t\"\n", 1)).unwrap();
    assert_eq!(
        file.warnings,
        ["job \"j\": ignoring what only a Nomad cluster can do: vault_token"]
    );
}

/// `validation.txt` says how to read it.
#[test]
fn a_job_is_refused_where_nomad_refuses_it() {
    const TIMES: &str = "interval = \"1s\"; timeout = \"1s\"";
    let cases = include_str!("validation.txt").lines();
    let mut wrong = Vec::new();
    for case in cases.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let parts = Vec::from_iter(
            case.split('|').map(|part| part.trim().replace("TIMES", TIMES).replace(';', "\n")),
        );
        let [nomads, words, kind, top, group, task] = &parts[..] else { panic!("{case}") };
        let text = job(group, task).replacen('\n', &format!("\ntype = \"{kind}\"\n{top}\n"), 1);
        let refusal = nomad::validate(&[], &text).err();
        if refusal.is_some() != (nomads == "refused") {
            wrong.push(format!("{case}\n  Nomad: {refusal:?}"));
        }
        match load(&text) {
            Ok(_) if words.is_empty() => {}
            Err(error) if !words.is_empty() && error.to_string().contains(words) => {
                assert!(error.line().is_some(), "{error}");
            }
            other => wrong.push(format!("{case}\n  hostler: {:?}", other.err())),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
