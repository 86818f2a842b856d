//! Which token a task gets, and what becomes of it.

use std::fs;

use hostler::config::AgentConfig;
use hostler::task::EventKind;
use serde_json::json;

use super::*;
use crate::hosting::{self, assert_contains, node_where};
use crate::rig::{job, printed, stdout};
use crate::support::{wait_for, wait_until};
use crate::templating::{event, failure, rendered, start};

#[test]
fn a_task_gets_a_limited_child_of_the_agents_token_until_it_ends() {
    let vault = Vault::start(None, &[]);
    vault.write("auth/token/roles/web", json!({"allowed_policies": ["app"]}));
    vault.write("auth/token/roles/wide", json!({}));
    let (rig, agents) = rig(&vault, "1h", "allowed_roles = [\"w*\"]");
    let host = hosting::start(rig.builder());
    let node = node_where(&host, "Vault", |node| node.attributes().contains_key("vault.version"));
    assert_eq!(node.attributes()["vault.accessible"], "true");

    for (keys, words) in [
        ("", "nothing limits its token"),
        ("policies = [\"agent\"]", "add it to allowed_policies"),
        ("policies = [\" \"]", "add it to allowed_policies"),
        ("role = \"admin\"", "add it to allowed_roles"),
        ("role = \"w/../../create\"", "add it to allowed_roles"),
        ("role = \"web\"\ncluster = \"other\"", "remove the cluster"),
    ] {
        let job = rig.load(&job("raw_exec", "true", &format!("vault {{\n{keys}\n}}")));
        host.tasks().validate(&job).unwrap();
        assert_contains(host.tasks().run(&job).err().unwrap(), &[words]);
    }
    let other = rig.load(&job("raw_exec", "true", "consul { cluster = \"other\" }"));
    assert_contains(host.tasks().run(&other).err().unwrap(), &["remove the cluster"]);
    for (role, words) in [("wide", "all the agent's policies"), ("wrong", "unknown role wrong")] {
        let task = start(&rig, &host, "true", &format!("vault {{ role = {role:?} }}"));
        assert_contains(failure(&task), &[words]);
    }

    let task = start(&rig, &host, SHOW_TOKEN, "vault { role = \"web\" }");
    let token = tokens_in(&printed(&task, "token ")).remove(0);
    assert_ne!(token, agents);
    rendered(&task, "secrets/vault_token", &token);
    let found = vault.look_up(&token).unwrap();
    assert_eq!((&found["policies"], &found["role"]), (&json!(["app", "default"]), &json!("web")));
    assert_eq!((&found["meta"]["Task"], &found["orphan"]), (&json!("work"), &json!(false)));
    task.stop().unwrap();
    wait_until("the revocation", || vault.look_up(&token).is_none());

    let hidden = APP.replace('}', "env = false\ndisable_file = true\n}");
    let task = start(&rig, &host, &format!("ls secrets; {SHOW_TOKEN}"), &hidden);
    assert_eq!(printed(&task, "token "), "token \n");

    // No agent is left to revoke this one later.
    let ran = rig.run(&job("raw_exec", "echo \"token $VAULT_TOKEN\"", APP)).ok();
    assert_eq!(vault.look_up(&tokens_in(&ran)[0]), None);
}

#[test]
fn a_token_that_ends_is_replaced_by_the_tasks_change_mode() {
    let vault = Vault::start(None, &[]);
    let short = json!({"allowed_policies": ["app"], "token_explicit_max_ttl": "6s"});
    vault.write("auth/token/roles/short", short);
    let (rig, _) = rig(&vault, "1h", "create_from_role = \"short\"");
    let host = hosting::start(rig.builder());
    let trap = "trap 'echo \"token $(cat secrets/vault_token)\"' USR1";
    let with = |keys: &str| {
        start(&rig, &host, &format!("{trap}; {SHOW_TOKEN}"), &format!("vault {{\n{keys}\n}}"))
    };
    let restarted = with("");
    let signalled = with("change_mode = \"signal\"\nchange_signal = \"SIGUSR1\"");
    let (quiet, expiring) = (with("change_mode = \"noop\""), with("allow_token_expiration = true"));
    let left = tokens_in(&printed(&expiring, "token ")).remove(0);

    for task in [&restarted, &signalled] {
        let tokens =
            wait_for("a new token", || Some(tokens_in(&stdout(task))).filter(|it| it.len() > 1));
        assert_ne!(tokens[0], tokens[1]);
    }
    assert_contains(event(&signalled, EventKind::Signaling), &["a new Vault token"]);
    let first = tokens_in(&printed(&quiet, "token ")).remove(0);
    let file = quiet.info().dir.join("secrets/vault_token");
    wait_until("a new file", || fs::read_to_string(&file).unwrap() != first);
    wait_until("the expiry", || vault.look_up(&left).is_none());
    rendered(&expiring, "secrets/vault_token", &left);
    for task in [&signalled, &quiet, &expiring] {
        let starts = task.info().events.into_iter().filter(|it| it.kind == EventKind::Started);
        assert_eq!(starts.count(), 1);
    }
}

#[test]
fn vault_is_used_only_where_the_agent_file_enables_it_and_trusts_it() {
    let vault = Vault::start(None, &["-dev-tls"]);
    let (rig, address) = (Rig::new(), vault.address().replace("http", "https"));
    let configure = |more: &str| {
        let token = crate::support::VAULT_ROOT;
        rig.configure(&format!(
            "vault {{\n address = {address:?}\n token = {token:?}\n allowed_policies = [\"*\"]\n {more}\n }}"
        ));
    };
    configure("");
    rig.run(&job("raw_exec", "true", APP)).fails(1, &["a vault block with enabled = true"]);
    assert!(!format!("{:?}", AgentConfig::load([rig.path("agent.hcl")])).contains("root-of"));

    configure("enabled = true");
    let host = hosting::start(rig.builder());
    let task = start(&rig, &host, "true", APP);
    wait_until("the event", || task.info().events.iter().any(|it| it.text.contains("certificate")));
    drop(host);

    configure(&format!("enabled = true\n ca_file = {:?}", vault.ca_file()));
    assert_contains(rig.run(&job("raw_exec", "echo $VAULT_TOKEN", APP)).ok(), &["hvs."]);
}
