//! Beside real Nomad, and under it.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::rig::cli::{HOSTLER, Running, hostler, job};
use crate::rig::engine::{Image, docker, endpoint, inspect};
use crate::support::{Nomad, NomadVersion, Role, Sandbox, peers, wait_for};

/// Nomad mounts the logs read-only since 2.0.1.
const LOGS_BIND: &str = "HostConfig.Binds.5";

/// The engine is shared, so Nomad must remove nothing that it did not make.
pub fn plugin(label: &str, args: &[&str]) -> String {
    format!(
        r#"plugin {label:?} {{
          args = {args:?}
          config {{
            endpoint   = {:?}
            allow_caps = ["chown", "kill", "mknod", "net_admin"]
            volumes {{ enabled = true }}
            gc {{
              image = false
              dangling_containers {{ enabled = false }}
            }}
          }}
        }}
        client {{ cpu_total_compute = 4000 }}"#,
        endpoint()
    )
}

fn flatten(path: &str, value: &Value, into: &mut BTreeMap<String, String>) {
    match value {
        Value::Null => {}
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().for_each(|(key, value)| flatten(&format!("{path}.{key}"), value, into));
        }
        Value::Array(items) => {
            let numbered = items.iter().enumerate();
            numbered.for_each(|(at, value)| flatten(&format!("{path}.{at}"), value, into));
        }
        value => drop(into.insert(path.into(), value.to_string())),
    }
}

/// Each setting of the image's one container, with what is chosen anew for each run masked. Then
/// it lets the task end.
fn settings(image: &Image) -> BTreeMap<String, String> {
    let mut container = wait_for("a running container", || {
        inspect(image.containers().first()?).filter(|it| it["State"]["Running"] == true)
    });
    docker(["exec", "-d", container["Id"].as_str().unwrap(), "touch", "/local/go"]);
    let env: BTreeMap<_, _> = (container["Config"]["Env"].as_array().unwrap().iter())
        .map(|line| line.as_str().unwrap().split_once('=').unwrap())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect();
    container["Config"]["Env"] = json!(env);
    // The engine takes `CAP_KILL` and `kill` alike.
    for list in ["CapAdd", "CapDrop"] {
        for name in container["HostConfig"][list].as_array_mut().unwrap() {
            *name = name.as_str().unwrap().to_lowercase().replace("cap_", "").into();
        }
    }
    let shared = container["HostConfig"]["Binds"][0].as_str().unwrap();
    let masks = [
        (shared.strip_suffix("/alloc:/alloc").unwrap(), "ALLOC_DIR"),
        (&env["NOMAD_ALLOC_ID"], "ALLOC_ID"),
        (&env["NOMAD_SHORT_ALLOC_ID"], "SHORT_ID"),
        (&env["NOMAD_HOST_PORT_http"], "PORT"),
        (&env["NOMAD_HOST_IP_http"], "ADDRESS"),
    ];
    let mut flat = BTreeMap::new();
    for part in ["Path", "Args", "Image", "Config", "HostConfig"] {
        flatten(part, &container[part], &mut flat);
    }
    for value in flat.values_mut() {
        *value = masks.iter().fold(value.clone(), |value, (from, to)| value.replace(from, to));
    }
    flat
}

/// `known` is what docs/drivers.md lists, labels aside.
fn one_job_gives_the_same_container(version: NomadVersion, known: &[&str]) {
    let (sandbox, image) = (Sandbox::new(), Image::new());
    let config = sandbox.config(&plugin("docker", &[]));
    let file = peers::repository("tests/docker/job.nomad.hcl");
    let variables = [
        format!("-var=image={}", image.name),
        format!("-var=host_dir={}", sandbox.dir("host").display()),
    ];
    let arguments = [&variables[0], &variables[1], file.to_str().unwrap()];

    let mut run =
        Running(hostler(&sandbox, &["run"]).args(arguments).stdout(Stdio::null()).spawn().unwrap());
    let ours = settings(&image);
    assert!(run.0.wait().unwrap().success());
    let nomad = Nomad::builder(version, Role::Both).config(config).start();
    nomad.cli(["job", "run", "-detach"].iter().chain(&arguments));
    let theirs = settings(&image);
    nomad.wait_for("the container's removal", || image.containers().is_empty().then_some(()));

    assert!(theirs.len() > 100, "{theirs:#?}");
    let differences: BTreeMap<_, _> = (ours.keys().chain(theirs.keys()))
        .filter(|key| ours.get(*key) != theirs.get(*key))
        .filter(|key| {
            !["hostler.", "com.hashicorp.nomad."]
                .iter()
                .any(|it| key.starts_with(&format!("Config.Labels.{it}")))
        })
        .map(|key| (key.as_str(), (ours.get(key), theirs.get(key))))
        .collect();
    // Nomad names a parent cgroup only on cgroup v2.
    let differing = differences.keys().copied().filter(|key| *key != "HostConfig.CgroupParent");
    assert_eq!(Vec::from_iter(differing), known, "ours and Nomad's: {differences:#?}");
}

#[test]
fn one_job_gives_the_same_container_as_under_old_nomad() {
    one_job_gives_the_same_container(
        NomadVersion::Old,
        &["Config.Env.NOMAD_PARENT_CGROUP", LOGS_BIND],
    );
}

#[test]
fn one_job_gives_the_same_container_as_under_new_nomad() {
    let known = [
        "Config.Env.NOMAD_CPU_CORES",
        "Config.Env.NOMAD_PARENT_CGROUP",
        LOGS_BIND,
        "HostConfig.CpusetCpus",
    ];
    one_job_gives_the_same_container(NomadVersion::New, &known);
}

#[test]
fn served_to_nomad_it_keeps_a_task_across_a_restart() {
    let (sandbox, image) = (Sandbox::new(), Image::new());
    sandbox.link("ours", HOSTLER);
    let config = sandbox.config(&plugin("ours", &["serve", "docker"]));
    let nomad = Nomad::builder(NomadVersion::New, Role::Both).config(config).start();
    let script = "echo before; until [ -e /local/go ]; do sleep 0.1; done; echo after; exit 7";
    let file = sandbox.write("job.hcl", job("hostler-docker", &image.name, script, ""));
    nomad.cli(["job", "run", "-detach", file.to_str().unwrap()]);
    let id = nomad.wait_for("an allocation", || {
        Some(nomad.try_get("/v1/job/test/allocations")?[0]["ID"].as_str()?.to_owned())
    });
    let dir = nomad.data_dir().join("alloc").join(&id);
    let log = || fs::read_to_string(dir.join("alloc/logs/work.stdout.0")).unwrap_or_default();
    let state = |state: &str| {
        let task = nomad.try_get(&format!("/v1/allocation/{id}"))?["TaskStates"]["work"].take();
        Some(task).filter(|task| task["State"] == state)
    };
    nomad.wait_for("a running task", || state("running").filter(|_| log() == "before\n"));
    assert_eq!(nomad.cli(["alloc", "exec", "-i=false", &id, "echo", "inside"]), "inside\n");

    nomad.restart();
    fs::write(dir.join("work/local/go"), "").unwrap();
    let ended = nomad.wait_for("the task's end", || state("dead"));
    let exit = ended["Events"].as_array().unwrap().iter().find(|it| it["Type"] == "Terminated");
    assert_eq!(exit.map(|it| &it["Details"]["exit_code"]), Some(&json!("7")), "{ended:#}");
    nomad.wait_for("the container's removal", || image.containers().is_empty().then_some(()));
    assert_eq!(log(), "before\nafter\n");
}
