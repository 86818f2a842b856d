//! Tokens and leases through restarts of the agent, and through Vault's outages.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use super::*;
use crate::rig::{group, job, task};
use crate::support::process::{self, Signal};
use crate::support::{VAULT_ROOT, wait_for, wait_until};
use crate::templating::template;

const LEASED: &str = r#"{{ with secret "secret/db" }}{{ .LeaseID }} {{ .Data.password }}{{ end }}"#;
const PASSWORD: &str = "a-leased-password";

fn leased_job() -> String {
    let blocks = [APP, &template(LEASED, "secrets/db", "")].concat();
    job("raw_exec", &format!("echo lease $(cat secrets/db); {SHOW_TOKEN}"), &blocks)
}

fn leases_in(output: &str) -> Vec<&str> {
    output.lines().filter_map(|line| line.strip_prefix("lease ")?.split(' ').next()).collect()
}

fn lives(vault: &Vault<'_>, lease: &str) -> bool {
    vault.call(VAULT_ROOT, "PUT", "sys/leases/lookup", &json!({"lease_id": lease})).0 == 200
}

#[test]
fn tokens_and_leases_are_renewed_through_kills_of_the_agent() {
    const TTL: Duration = Duration::from_secs(8);
    let vault = Vault::start(None, &["-dev-leased-kv"]);
    let ttl = format!("{}s", TTL.as_secs());
    vault.write("secret/db", json!({"password": PASSWORD, "ttl": ttl}));
    let (rig, agents) = rig(&vault, &ttl, &format!("task_token_ttl = {ttl:?}"));
    let mut agent = rig.agent();
    rig.detach(&leased_job());
    let (first, began) = (rig.logged("work", "token "), Instant::now());
    let (token, lease) = (tokens_in(&first).remove(0), leases_in(&first)[0]);
    for _ in 0..2 {
        agent.end(Signal::KILL);
        agent = rig.agent();
    }
    wait_until("more than their first term", || {
        assert!(vault.look_up(&token).is_some() && lives(&vault, lease));
        began.elapsed() > TTL + Duration::from_secs(1)
    });
    assert_eq!(rig.logged("work", "token "), first);

    // A revoked lease is replaced under the same token, and a revoked token with its leases.
    let runs = |count: usize| {
        wait_for("a restart", || {
            Some(rig.logged("work", "token ")).filter(|it| tokens_in(it).len() >= count)
        })
    };
    vault.write("sys/leases/revoke", json!({"lease_id": lease}));
    let second = runs(2);
    assert_eq!(tokens_in(&second)[1], token);
    assert!(lives(&vault, leases_in(&second)[1]));
    vault.write("auth/token/revoke", json!({"token": token}));
    let (token, lease) = wait_for("a run with a new token and a new lease", || {
        let output = runs(3);
        let last = (tokens_in(&output).pop()?, leases_in(&output).pop()?.to_owned());
        (vault.look_up(&last.0).is_some() && lives(&vault, &last.1)).then_some(last)
    });

    let status = rig.hostler(&["job", "status", "-json", "test"]).ok();
    let state = fs::read_dir(rig.data_dir().join("state")).unwrap().map(|it| it.unwrap().path());
    let files = state.chain([rig.path("agent.log")]).filter_map(|path| fs::read(path).ok());
    for text in files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).chain([status]) {
        assert!([&token, &agents, PASSWORD].iter().all(|secret| !text.contains(secret)));
    }
    rig.hostler(&["job", "stop", "test"]).ok();
    wait_until("the revocation", || vault.look_up(&token).is_none() && !lives(&vault, &lease));
}

#[test]
fn tasks_run_on_and_new_ones_wait_while_vault_is_sealed_slow_or_down() {
    let vault = Vault::start(None, &["-dev-leased-kv"]);
    vault.write("secret/db", json!({"password": PASSWORD, "ttl": "1h"}));
    let (rig, _) = rig(&vault, "1h", "");
    let agent = rig.agent();
    let submit = |name: &str| {
        rig.write("job.hcl", group(&task(name, "raw_exec", SHOW_TOKEN, APP)).replace("test", name));
        rig.hostler(&["job", "run", "-detach", "job.hcl"]).ok();
    };
    let says = |name: &str, words: &str| {
        wait_until(words, || rig.hostler(&["job", "status", "-json", name]).ok().contains(words));
    };
    rig.detach(&leased_job());
    rig.detach(&group(&task("stopped", "raw_exec", SHOW_TOKEN, APP)).replace("test", "stopped"));
    let first = rig.logged("work", "token ");
    let stopped = tokens_in(&rig.logged("stopped", "token ")).remove(0);

    vault.seal();
    submit("sealed");
    says("sealed", "it waits for a Vault token: Vault has answered 503: Vault is sealed");
    rig.hostler(&["job", "stop", "stopped"]).ok();
    rig.task_in("stopped", "stopped");
    agent.end(Signal::KILL);
    let _agent = rig.agent();
    // A restart needs nothing new from Vault.
    rig.hostler(&["job", "restart", "test"]).ok();
    assert_eq!(rig.logged("work", &first.repeat(2)), first.repeat(2));
    vault.unseal();
    rig.task_in("sealed", "running");
    rig.logged("sealed", "token hvs.");
    wait_until("the revocation", || vault.look_up(&stopped).is_none());

    process::signal(vault.pid(), Signal::STOP);
    submit("slow");
    says("slow", "Vault has not answered yet");
    rig.hostler(&["job", "stop", "slow"]).ok();
    rig.task_in("slow", "stopped");

    drop(vault);
    submit("down");
    says("down", "Vault cannot be reached");
    rig.task_in("work", "running");
    assert_eq!(rig.logged("work", "token "), first.repeat(2));
}

#[test]
fn a_task_fails_when_the_agent_files_attempts_are_used_up() {
    let vault = Vault::start(None, &[]);
    // This ends the `vault` block, and leaves another open.
    let retry =
        "}\nclient {\n template {\n vault_retry {\n attempts = 2\n backoff = \"1ms\"\n }\n }";
    let (rig, _) = rig(&vault, "1h", retry);
    let denied = template(r#"{{ secret "sys/mounts" }}"#, "secrets/x", "");
    rig.run(&job("raw_exec", "true", &[APP, &denied].concat()))
        .fails(1, &["403", "no attempt is left"]);
}
