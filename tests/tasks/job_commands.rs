//! `hostler job` and `hostler node`, on a real agent.

use std::fs::{self, File};

use serde_json::json;

use crate::hosting::assert_contains;
use crate::operator::*;
use crate::rig::*;
use crate::support::{Namespace, NomadVersion, peers};

fn web(count: u32, value: &str) -> String {
    let env = format!("env {{\n A = {value:?}\n }}");
    job_of("web", "service", &format!("count = {count}\n{}", idle("serve", &env)))
}

#[test]
fn a_job_is_planned_run_changed_scaled_and_reverted() {
    let rig = Rig::new();
    let _agent = rig.agent();
    rig.write("job.hcl", web(1, "one"));
    let plan = cli(&rig, "job plan job.hcl");
    assert_contains(&plan.stdout, &["\"web\" is new", "-check-index 0 job.hcl"]);
    assert_eq!(plan.code, Some(1));
    let ran = cli(&rig, "job run -check-index 0 job.hcl");
    assert_contains(&ran.stderr, &["version 0", "serve: Started"]);
    assert_contains(ran.ok(), &["web.main[0]", "running"]);
    let first = running(&rig, "web");

    assert_contains(cli(&rig, "job plan job.hcl").ok(), &["is unchanged"]);
    cli(&rig, "job run job.hcl").fails(0, &["is unchanged"]);
    cli(&rig, "run --detach job.hcl").fails(0, &["is unchanged"]);
    cli(&rig, "job run -check-index=0 job.hcl").fails(1, &["modify index 1, not 0"]);
    assert_eq!(running(&rig, "we"), first);

    cli(&rig, "job scale web 2").ok();
    let scaled = running(&rig, "web");
    assert_eq!((scaled.len(), &scaled[0]), (2, &first[0]));
    cli(&rig, "job scale web main many").fails(1, &["not a count"]);
    cli(&rig, "job scale -check-index 1 web main 3").fails(1, &["modify index 2"]);

    rig.write("job.hcl", web(1, "two"));
    let plan = cli(&rig, "job plan --json job.hcl");
    let updates = serde_json::from_str::<serde_json::Value>(&plan.stdout).unwrap();
    let updates = &updates["Annotations"]["DesiredTGUpdates"]["main"];
    assert_eq!((&updates["DestructiveUpdate"], &updates["Stop"]), (&json!(1), &json!(1)));
    assert_contains(cli(&rig, "job plan job.hcl").stdout, &["Env[A]", "one", "two"]);
    assert!(!cli(&rig, "job plan -diff=false job.hcl").stdout.contains("Env[A]"));
    // With no `update` block, the second copy is replaced when the first has run for 10 s.
    cli(&rig, "job run -preserve-counts job.hcl").fails(0, &["2 placed, 1 of 2 healthy"]);
    let changed = running(&rig, "web");
    assert!(changed.len() == 2 && changed.iter().all(|id| !scaled.contains(id)), "{changed:?}");

    assert_contains(cli(&rig, "job history -p web").ok(), &["Count", "Env[A]"]);
    let history = cli(&rig, "job history -json web").json();
    assert_eq!([0, 1, 2].map(|place| history[place]["Version"].clone()), [2, 1, 0]);
    cli(&rig, "job revert web 9").fails(1, &["9"]);
    assert_eq!(cli(&rig, "job revert -json web 0").json()["Version"], 3);
    assert_eq!(cli(&rig, "alloc exec -job web printenv A").ok(), "one\n");

    // What `inspect` prints is the job that runs.
    rig.write("job.json", cli(&rig, "job inspect web").ok());
    assert_eq!(cli(&rig, "job run -detach -json job.json").json()["Changed"], false);
    let old = cli(&rig, "job inspect -json -version 2 web").json();
    assert_eq!(old["TaskGroups"][0]["Tasks"][0]["Env"]["A"], "two");
    assert_eq!(cli(&rig, "job run -output job.hcl").json()["Job"]["ID"], "web");
    cli(&rig, "job stop web").ok();
}

#[test]
fn the_exit_code_says_whether_the_job_started() {
    let rig = Rig::new();
    rig.write("job.hcl", web(1, ""));
    cli(&rig, "job run job.hcl").fails(1, &["no agent runs"]);
    cli(&rig, "job plan job.hcl").fails(255, &["no agent runs"]);
    assert_eq!(cli(&rig, "job validate job.hcl").ok(), "The job is valid.\n");
    let _agent = rig.agent();
    let with = |command: &str, job: &str| {
        rig.write("job.hcl", job);
        cli(&rig, &format!("job {command} job.hcl"))
    };
    let misspelt = web(1, "").replace("args", "argz");
    with("run", &misspelt).fails(1, &["job.hcl:", "did you mean"]);
    with("validate", &misspelt).fails(1, &["job.hcl:", "did you mean"]);
    with("plan", &misspelt).fails(255, &["did you mean"]);
    with("plan -nonsense", &misspelt).fails(255, &["--nonsense"]);
    with("run -nonsense", &misspelt).fails(1, &["--nonsense"]);

    let elsewhere = "constraint {\n attribute = \"${attr.kernel.name}\"\n value = \"plan9\"\n }";
    let elsewhere = job_of("far", "service", &idle("serve", elsewhere));
    with("validate", &elsewhere).ok();
    with("run", &elsewhere).fails(2, &["plan9", "linux"]);
    let plan = with("plan", &elsewhere);
    assert!(plan.code == Some(1) && plan.stdout.contains("cannot take the job"), "{plan:?}");

    let missing = job_of("missing", "service", &idle("serve", "").replace("/bin/sh", "/no/such"));
    with("run", &missing).fails(1, &["has not started", "/no/such"]);
    with("run", &missing).fails(1, &["is unchanged", "has not started"]);
    let setup = task("setup", "raw_exec", "exit 4", &lifecycle("prestart", false));
    let unready = job_of("unready", "service", &(setup + &idle("serve", "")));
    with("run", &unready).fails(1, &["has not started", "\"setup\"", "code 4"]);
    // A batch job has started, however it ends.
    with("run", &job_of("once", "batch", &task("work", "raw_exec", "exit 3", ""))).ok();

    assert_contains(eventually(&rig, "status", "once"), &["FAILING JOB", "missing", "unready"]);
    assert_eq!(cli(&rig, "status --json").json()["FailingJobs"][0]["ID"], "missing");
    assert_contains(cli(&rig, "job status").ok(), &["once", "batch", "(failing)"]);
    cli(&rig, "job stop -purge missing unready once").ok();
    assert_eq!(cli(&rig, "status --json").json()["FailingJobs"], json!([]));
}

#[test]
fn stop_waits_asks_about_a_prefix_and_goes_on_after_an_error() {
    let rig = Rig::new();
    let _agent = rig.agent();
    let done = rig.path("done");
    let last = task("last", "raw_exec", &format!("touch {done:?}"), &lifecycle("poststop", false));
    let job =
        declare(&rig, &job_of("web", "batch", &(idle("serve", "shutdown_delay = \"1h\"") + &last)));
    declare(&rig, &job_of("worker", "batch", &idle("work", "")));

    cli(&rig, "job stop w").fails(1, &["fits several jobs", "\"web\"", "\"worker\""]);
    cli(&rig, "job stop wor").fails(1, &["-yes"]);
    let answering = |answer: &str| {
        let mut stop = rig.command(&["job", "stop", "wor"]);
        Ran::of(stop.stdin(File::open(rig.write("answer", answer)).unwrap()).spawn().unwrap()).ok()
    };
    assert_eq!((answering("n\n"), running(&rig, "worker").len()), (String::new(), 1));
    assert_eq!(answering("y\n"), "Job \"worker\" has stopped.\n");

    cli(&rig, "job stop -yes -no-shutdown-delay nothing we").fails(1, &["no job has the id"]);
    assert!(done.exists());
    assert_contains(cli(&rig, "job status web").ok(), &["dead (stopped)", "complete"]);
    assert_eq!(cli(&rig, "job stop -purge web").ok(), "Job \"web\" has been purged.\n");
    assert!(!fs::exists(job["Allocations"][0]["Dir"].as_str().unwrap()).unwrap());
    cli(&rig, "job status web").fails(1, &["no job has the id \"web\""]);
}

#[test]
fn restart_takes_one_allocation_at_a_time_and_brings_back_a_stopped_task() {
    let rig = Rig::new();
    let _agent = rig.agent();
    let tasks = idle("serve", "") + &idle("other", "");
    declare(&rig, &job_of("web", "service", &format!("count = 2\n{tasks}")));
    let allocs = running(&rig, "web");
    let restarts = |alloc: &str| {
        let tasks = &cli(&rig, &format!("alloc status -json {alloc}")).json()["TaskStates"];
        ["serve", "other"].map(|name| {
            let events = tasks[name]["Events"].as_array().unwrap();
            events.iter().filter(|event| event["Type"] == "Started").count() - 1
        })
    };

    let ran = cli(&rig, "job restart -task serve web");
    let at = |alloc: &str, event| ran.stderr.find(&format!("{alloc:.8} serve: {event}")).unwrap();
    assert!(at(&allocs[0], "Started") < at(&allocs[1], "Restart Signaled"), "{ran:?}");
    ran.ok();
    assert_eq!((restarts(&allocs[0]), restarts(&allocs[1])), ([1, 0], [1, 0]));
    cli(&rig, "job restart -task nobody web").fails(1, &["nobody"]);
    cli(&rig, "job restart -group nothing web").fails(1, &["nothing"]);
    cli(&rig, "job restart -batch-wait=ask web").fails(1, &["batch-wait"]);

    let other =
        &cli(&rig, &format!("alloc status -json {}", allocs[0])).json()["TaskStates"]["other"];
    cli(&rig, &format!("task stop {}", other["ID"].as_str().unwrap())).ok();
    cli(&rig, "job run job.hcl").fails(1, &["\"other\"", "has been stopped"]);
    cli(&rig, "job restart -batch-size=100% web").ok();
    assert_eq!((restarts(&allocs[0]), restarts(&allocs[1])), ([2, 1], [2, 1]));

    cli(&rig, "job restart -reschedule web").ok();
    let replaced = running(&rig, "web");
    assert!(replaced.len() == 2 && replaced.iter().all(|id| !allocs.contains(id)), "{replaced:?}");
    cli(&rig, "job stop web").ok();
    cli(&rig, "job restart web").fails(1, &["stopped"]);

    declare(&rig, &job_of("once", "batch", &task("work", "raw_exec", "true", "")));
    eventually(&rig, "job status once", "dead");
    let again = cli(&rig, "job restart -json once").json();
    assert_eq!(again["Allocations"].as_array().unwrap().len(), 2, "{again}");
}

#[test]
fn a_namespace_comes_from_the_flag_or_the_environment() {
    let rig = Rig::new();
    let _agent = rig.agent();
    let in_ops = |line: &str| {
        let mut command = rig.command(&line.split(' ').collect::<Vec<_>>());
        Ran::of(command.env("NOMAD_NAMESPACE", "ops").spawn().unwrap())
    };
    rig.write("job.hcl", job_of("web", "batch", &idle("serve", "")));
    let alloc = in_ops("job run -json job.hcl").json()["Allocations"][0]["ID"].clone();
    let alloc = alloc.as_str().unwrap();
    cli(&rig, "job status web").fails(1, &["give -namespace", "\"ops\""]);
    assert_eq!(cli(&rig, "job status -json").json(), json!([]));
    assert_contains(in_ops("job status").ok(), &["web"]);
    in_ops("job status -namespace=default web").fails(1, &["give -namespace"]);
    cli(&rig, &format!("alloc status {alloc}")).ok();
    cli(&rig, &format!("alloc status -namespace default {alloc}")).fails(1, &["\"ops\""]);
    cli(&rig, "job run job.hcl").ok();
    cli(&rig, "job stop -namespace * web").fails(1, &["fits several jobs"]);
    in_ops("job stop web").ok();
    assert_eq!(running(&rig, "web").len(), 1);
    cli(&rig, "job stop web").ok();
}

#[test]
fn an_action_runs_in_the_task_that_has_it() {
    let rig = Rig::new();
    let _agent = rig.agent();
    let action = |name: &str| {
        format!(
            "action {name:?} {{\n command = \"/bin/sh\"\n args = [\"-c\", \"printenv NOMAD_TASK_NAME; exit 5\"]\n }}\n"
        )
    };
    let tasks = idle("a", &action("both")) + &idle("b", &(action("both") + &action("own")));
    declare(&rig, &job_of("web", "batch", &tasks));
    let ran = cli(&rig, "job action -job web own");
    assert_eq!((ran.code, &*ran.stdout), (Some(5), "b\n"), "{ran:?}");
    cli(&rig, "job action -job web both").fails(1, &["several tasks", "-task"]);
    assert_eq!(cli(&rig, "job action -job=web -group=main -task=a both").stdout, "a\n");
    cli(&rig, "job action -job web none").fails(1, &["has the action \"none\""]);
    cli(&rig, "job stop web").ok();
}

#[test]
fn the_node_is_listed_and_printed() {
    let rig = Rig::new();
    rig.configure(
        "name = \"box\"\ndatacenter = \"shed\"\nclient {\n meta {\n rack = \"r7\"\n }\n }",
    );
    let _agent = rig.agent();
    assert_contains(cli(&rig, "node status").ok(), &["box", "shed", "ready"]);
    let id = cli(&rig, "node status -quiet").ok();
    let node = cli(&rig, "node status -self -json").json();
    assert_eq!((&node["ID"], &node["Meta"]["rack"]), (&json!(id.trim()), &json!("r7")));
    assert_eq!(node["Drivers"]["raw_exec"]["Healthy"], true);
    assert_eq!(cli(&rig, "node status -json").json()[0]["Name"], "box");
    let shown = cli(&rig, &format!("node status -verbose {id:.4}")).ok();
    assert_contains(shown, &["raw_exec", "kernel.name", "meta.rack"]);
    cli(&rig, "node status zzz").fails(1, &["no node has the id"]);
}

/// The words that begin the lines of one of Nomad's help texts, after `indent`.
fn in_nomads_help(namespace: &Namespace, command: &str, indent: &str) -> Vec<String> {
    let mut nomad = namespace.command(peers::nomad(NomadVersion::New));
    let output = nomad.args(command.split_whitespace()).arg("-h").output().unwrap();
    let help = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let words = help.lines().filter_map(|line| line.strip_prefix(indent)?.split(['=', ' ']).next());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).map(String::from).collect();
    assert!(words.len() > 3, "{help}");
    words
}

#[test]
fn each_of_nomads_commands_and_flags_is_known_by_name() {
    let (rig, namespace) = (Rig::new(), Namespace::new());
    // Neither the flag's value nor the missing arguments matter, and `-help` runs nothing.
    let is_known = |line: String| {
        let ran = cli(&rig, line.trim());
        let is_unknown = ["unexpected argument", "unrecognized subcommand"];
        assert!(!is_unknown.iter().any(|it| ran.stderr.contains(it)), "{line}: {}", ran.stderr);
        ran
    };
    for above in ["", "job", "alloc", "node"] {
        let listed = in_nomads_help(&namespace, above, "    ");
        for name in listed.iter().filter(|name| *name != "$" && *name != "nomad") {
            let ran = is_known(format!("{above} {name} -help"));
            if ran.code != Some(0) {
                assert_contains(&ran.stderr, &["the nearest is `hostler "]);
            } else if !above.is_empty() {
                let name = name.replace("periodic", "periodic force");
                for flag in in_nomads_help(&namespace, &format!("{above} {name}"), "  -") {
                    is_known(format!("{above} {name} -{flag}=1 -help"));
                }
            }
        }
    }
    cli(&rig, "job status -t {{.ID}}").fails(1, &["-t is not supported", "jq"]);
    cli(&rig, "job stop -address=x web").fails(1, &["-address is not supported"]);
    cli(&rig, "stop web").fails(2, &["`hostler job stop`"]);
}
