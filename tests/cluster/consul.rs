//! A node with a real Consul that has ACLs. That Consul has no JWT login, so a stand-in answers those
//! calls as Consul's API reference describes them, with tokens that Consul has made.

use std::fs;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::servers::{Cluster, Kind};
use crate::support::NomadVersion;
use crate::support::consul::{ACLS, Consul, Proxy, ROOT};

const JOB: &str = r#"job "shop" {
  group "main" {
    update {
      min_healthy_time = "100ms"
    }
    service {
      name = "web-${NOMAD_ALLOC_INDEX}"
      task = "work"
      check {
        name     = "script"
        type     = "script"
        command  = "/bin/true"
        interval = "1s"
        timeout  = "50s"
      }
    }
    task "work" {
      driver = "raw_exec"
      consul {}
      config {
        command = "/bin/sh"
        args    = ["-c", "echo $CONSUL_TOKEN $(cat secrets/consul_token) > local/token; exec sleep 1000"]
      }
      template {
        data        = "{{ key `shop/colour` }}"
        destination = "local/colour"
        change_mode = "noop"
        wait {
          min = "10ms"
          max = "10ms"
        }
      }
    }
  }
}"#;

/// The secret and the accessor of a new token.
fn token(consul: &Consul<'_>, name: &str, rules: &str) -> [String; 2] {
    consul.put("/v1/acl/policy", &json!({ "Name": name, "Rules": rules }).to_string());
    let made = consul.put("/v1/acl/token", &json!({ "Policies": [{ "Name": name }] }).to_string());
    ["SecretID", "AccessorID"].map(|field| made[field].as_str().unwrap().into())
}

#[test]
fn a_node_finds_its_servers_and_its_workloads_log_in_and_out() {
    let identity = "{\n aud = [\"consul.io\"]\n ttl = \"1h\"\n }";
    let of_servers = format!(
        "consul {{\n token = {ROOT:?}\n auto_advertise = true\n service_identity {identity}\n task_identity {identity}\n }}"
    );
    let cluster = Cluster::builder(NomadVersion::New).server_hcl(&of_servers).start();
    let consul = Consul::start(cluster.files(), cluster.namespace(), ACLS);
    consul.put("/v1/kv/shop/colour", "blue");
    let node_rules = "agent_prefix \"\" { policy = \"read\" } node_prefix \"\" { policy = \"read\" } \
                      service_prefix \"\" { policy = \"write\" }";
    let [of_node, _] = token(&consul, "node", node_rules);
    let service_rules = "service \"web-0\" { policy = \"write\" }";
    let task_rules = "key_prefix \"shop/\" { policy = \"read\" }";
    let [of_service, _] = token(&consul, "service", service_rules);
    let [of_task, _] = token(&consul, "task", task_rules);
    // Each workload's first login gives a token that is said to expire.
    let [first_of_service, _] = token(&consul, "first-service", service_rules);
    let [first_of_task, accessor] = token(&consul, "first-task", task_rules);
    let tokens = [[first_of_service, of_service.clone()], [first_of_task.clone(), of_task.clone()]];
    let all_tokens = tokens.concat();

    let logins = Arc::<Mutex<Vec<Value>>>::default();
    let seen = logins.clone();
    let proxy = Proxy::new(&consul, move |request| {
        if request.starts_with("POST /v1/acl/logout ") {
            return Some(json!(true));
        }
        let body = request.strip_prefix("POST /v1/acl/login ")?.split_once("\r\n\r\n")?.1;
        let body: Value = serde_json::from_str(body).ok()?;
        let claims =
            BASE64_URL_SAFE_NO_PAD.decode(body["BearerToken"].as_str()?.split('.').nth(1)?);
        let claims: Value = serde_json::from_slice(&claims.ok()?).ok()?;
        let [first, second] = &tokens[usize::from(claims["nomad_service"].is_null())];
        let login =
            [&body["AuthMethod"], &claims["aud"], &claims["nomad_service"], &claims["nomad_task"]];
        let (mut seen, login) = (seen.lock().unwrap(), json!(login));
        let answer = match seen.contains(&login) {
            true => json!({ "SecretID": second }),
            false => json!({
                "SecretID": first,
                "CreateTime": "2020-01-01T01:00:00.5+01:00",
                "ExpirationTime": "2020-01-01T00:00:04Z",
            }),
        };
        seen.push(login);
        Some(answer)
    });
    let hcl = format!(
        "consul {{\n address = \"127.0.0.1:{}\"\n token = {of_node:?}\n client_auto_join = true\n auto_advertise = true\n \
         task_auth_method = \"tasks\"\n }}\n\
         client {{\n options = {{\n \"fingerprint.denylist\" = \"vault\"\n }}\n }}",
        proxy.port
    );
    let node = cluster.node_of(Kind::Hostler, &[], &hcl).started();
    node.wait_for_node("Consul's attributes", |node| {
        node["Attributes"]["consul.version"] == "1.8.0"
    });
    consul.wait_for_check("Nomad Client HTTP Check", "passing");

    cluster.run_job(JOB);
    let alloc = cluster.allocation_in("shop", "running");
    cluster.wait_for("the deployment", || {
        cluster.try_get("/v1/job/shop/deployment").filter(|it| it["Status"] == "successful")
    });
    let holds = |name: &str, text: &str| {
        let path = node.data_dir().join(format!("alloc/{alloc}/work/local/{name}"));
        // `secrets/` is a mount of the agents' namespace.
        let path = format!("/proc/{}/root{}", cluster.server_pid(0), path.display());
        cluster
            .wait_for(text, || fs::read_to_string(&path).ok().filter(|found| found.trim() == text));
    };
    holds("colour", "blue");
    holds("token", &format!("{first_of_task} {first_of_task}"));
    holds("../secrets/consul_token", &of_task);
    consul.put(&format!("/v1/acl/token/{accessor}"), r#"{"Policies": []}"#);
    consul.put("/v1/kv/shop/colour", "red");
    holds("colour", "red");
    cluster.wait_for("a registration with the second token", || {
        let last = proxy.requests("/v1/agent/service/register").pop();
        last.filter(|it| it.contains("web-0") && it.contains(&of_service))
    });

    // The state shows no token of Consul's and no JWT, and is of no use without its key.
    node.kill();
    let state = node.data_dir().join("state");
    let stored = ["state.db", "state.db-wal"].map(|name| fs::read(state.join(name)).unwrap());
    let stored = String::from_utf8_lossy(&stored.concat()).into_owned();
    assert!(stored.contains("consul_token") && !stored.contains("eyJhbGci"));
    assert!(all_tokens.iter().all(|token| !stored.contains(token)));
    fs::rename(state.join("variables.key"), node.path("key")).unwrap();
    node.launch();
    cluster.wait_for("the refusal", || node.log().contains("is missing: restore it").then_some(()));
    fs::rename(node.path("key"), state.join("variables.key")).unwrap();

    // The next agent goes on with the same tokens.
    node.launch();
    consul.put("/v1/kv/shop/colour", "green");
    holds("colour", "green");
    let mut logins = logins.lock().unwrap().clone();
    logins.sort_by_key(Value::to_string);
    let expected = [
        json!(["nomad-workloads", "consul.io", "web-0", null]),
        json!(["tasks", "consul.io", null, "work"]),
    ];
    assert_eq!(logins, expected.map(|login| [login.clone(), login]).concat());

    // The default `change_mode` has left the task alone, and its next run has the new token.
    holds("token", &format!("{first_of_task} {first_of_task}"));
    cluster.wait_for("the new agent to take a restart", || {
        let answer =
            cluster.http("POST", &format!("/v1/client/allocation/{alloc}/restart"), "", "{}");
        answer.ok().filter(|(status, _)| *status == 200)
    });
    holds("token", &format!("{of_task} {of_task}"));

    cluster.send("DELETE", "/v1/job/shop", &Value::Null);
    cluster.wait_for("the logouts and the withdrawal", || {
        let logouts = proxy.requests("/v1/acl/logout").concat();
        let is_withdrawn = consul.services().iter().all(|service| service["Service"] != "web-0");
        (is_withdrawn && all_tokens.iter().all(|token| logouts.contains(token))).then_some(())
    });
    assert!(all_tokens.iter().chain([&of_node]).all(|token| !node.log().contains(token)));
}
