//! Docker jobs from the command line.

use std::process::Stdio;

use serde_json::Value;

use crate::lifecycle::eventually;
use crate::logs::numbers;
use crate::rig::cli::{Running, hostler, job};
use crate::rig::engine::{Image, docker};
use crate::rig::proxy::Proxy;
use crate::rig::registry::{PASSWORD, Registry, USER};
use crate::support::process::run;
use crate::support::{Sandbox, wait_for};

#[test]
fn run_pulls_with_a_helpers_credentials_and_shows_it() {
    let (sandbox, registry, proxy) = (Sandbox::new(), Registry::private(), Proxy::new());
    let image = registry.image();
    let helpers = Sandbox::new();
    let answer = format!(r#"{{"Username": "{USER}", "Secret": "{PASSWORD}"}}"#);
    let helper = format!("[ \"$1 $(cat)\" = 'get {}' ] && echo '{answer}'", registry.address);
    helpers.script("docker-credential-test", &helper);
    helpers.script("docker-credential-empty", "echo credentials not found in keychain; exit 1");
    let file = helpers.write("config.json", r#"{"credsStore": "empty"}"#);
    let auth = format!("auth {{ config = {file:?}, helper = \"test\" }}");
    sandbox.config(&format!(
        r#"plugin "docker" {{ config {{ {auth} gc {{ image_delay = "0s" }} }} }}"#
    ));
    sandbox.write("job.hcl", job("docker", &image.name, "echo $NOMAD_TASK_NAME; exit 3", ""));
    let output = hostler(&sandbox, &["run", "job.hcl"])
        .env("PATH", format!("{}:/usr/bin:/bin", helpers.plugin_dir().display()))
        .env("DOCKER_HOST", proxy.endpoint())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"work\n"[..]), "{said}");
    assert!(said.contains("Downloading image") && said.contains("1 of 1 layers"), "{said}");
    assert_eq!(proxy.requests("/images/create").len(), 1);
    assert!(!image.exists());
}

#[test]
fn a_docker_host_that_cannot_be_used_leaves_the_driver_undetected() {
    let sandbox = Sandbox::new();
    sandbox.config("");
    let node = run(hostler(&sandbox, &["fingerprint", "--json"]).env("DOCKER_HOST", "fd://"));
    let info = &serde_json::from_str::<Value>(&node).unwrap()["Drivers"]["docker"];
    assert_eq!(info["Detected"], false);
    assert!(info["HealthDescription"].as_str().unwrap().contains("DOCKER_HOST"), "{info}");
}

#[test]
fn a_killed_agent_costs_no_line_repeats_none_and_gets_the_exit_code() {
    let (sandbox, image) = (Sandbox::new(), Image::new());
    sandbox.config("");
    let script = "n=0; until [ -e /local/go ]; do seq $((n+1)) $((n+10)); n=$((n+10)); sleep 0.02; \
        done; echo last $n; exit 42";
    sandbox.write("job.hcl", job("docker", &image.name, script, ""));
    let list = || {
        let output = hostler(&sandbox, &["task", "list", "--json"]).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).ok()
    };
    let agent = || {
        let agent = Running(hostler(&sandbox, &["agent"]).stderr(Stdio::null()).spawn().unwrap());
        wait_for("the agent", list);
        agent
    };
    let logs = || run(&mut hostler(&sandbox, &["task", "logs", "work"]));
    let mut running = agent();
    run(&mut hostler(&sandbox, &["run", "--detach", "job.hcl"]));
    eventually("a running task", || list().unwrap()[0]["State"] == "running");
    let [container] = &image.containers()[..] else { panic!("not one container") };
    for _ in 0..3 {
        let before = logs().len();
        eventually("more output", || logs().len() > before);
        drop(running);
        running = agent();
    }
    assert_eq!(image.containers(), [container.as_str()]);
    drop(running);
    docker(["exec", "-d", container, "touch", "/local/go"]);
    docker(["wait", container]);

    let _running = agent();
    let task =
        wait_for("the task's end", || Some(list()?[0].take()).filter(|it| it["State"] == "failed"));
    assert_eq!((&task["ExitCode"], &task["Restarts"]), (&42.into(), &0.into()), "{task}");
    let logs = logs();
    let count = logs.lines().count() as u32 - 1;
    assert_eq!(logs, format!("{}last {count}\n", numbers(1..=count)));
    assert!(image.containers().is_empty());
}
