//! Tasks that log in to a real Vault with their workload identities, beside Nomad's own client.

use std::fs;

use serde_json::{Value, json};

use crate::rig::task;
use crate::servers::{Cluster, Kind};
use crate::support::{NomadVersion, VAULT_ROOT, Vault};

const SERVERS: &str =
    "vault {\n enabled = true\n default_identity {\n aud = [\"vault.io\"]\n ttl = \"1h\"\n }\n }";
const BLOCKS: &str = r#"
    vault {}
    secret "app" {
      provider = "vault"
      path     = "secret/data/app"
      config { engine = "kv_v2" }
    }
    env {
      FROM_BLOCK = "${secret.app.password}"
      NODE       = "${node.unique.name}"
    }
    template {
      data        = "FROM_TEMPLATE={{ (secret \"secret/app\").Data.data.password }}"
      destination = "secrets/env"
      env         = true
    }"#;

#[test]
fn a_task_logs_in_with_its_identity_as_under_nomads_client() {
    let cluster = Cluster::builder(NomadVersion::New).server_hcl(SERVERS).start();
    let vault = Vault::start(Some(cluster.namespace()), &[]);
    let keys = format!("http://127.0.0.1:{}/.well-known/jwks.json", cluster.servers[0].ports.http);
    vault.policy("app", &["secret/*"]);
    vault.write("sys/auth/workloads", json!({"type": "jwt"}));
    vault.write("auth/workloads/config", json!({"jwks_url": keys}));
    let role = json!({
        "role_type": "jwt", "bound_audiences": ["vault.io"], "user_claim": "nomad_job_id",
        "claim_mappings": {"nomad_task": "task"}, "token_policies": ["app"], "token_period": "1h",
    });
    vault.write("auth/workloads/role/tasks", role);
    let secret = json!({"data": {"password": "the-password"}});
    cluster.wait_for("KV 2", || {
        (vault.call(VAULT_ROOT, "POST", "secret/data/app", &secret).0 == 200).then_some(())
    });

    let file = format!(
        "vault {{\n enabled = true\n address = {:?}\n jwt_auth_backend_path = \"workloads\"\n \
         create_from_role = \"tasks\"\n }}\nclient {{\n options = {{\n \"fingerprint.denylist\" = \
         \"env_aws,env_gce,env_azure,env_digitalocean,consul\"\n }}\n }}",
        vault.address()
    );
    let nodes = [Kind::Hostler, Kind::RealClient].map(|kind| cluster.node(kind, &file));
    nodes.iter().for_each(|node| node.launch());
    let [ours, theirs] = nodes.each_ref().map(|node| {
        let found = node.wait_for_node("Vault", |it| it["Attributes"]["vault.version"].is_string());
        let all = found["Attributes"].as_object().unwrap().clone().into_iter();
        Value::from_iter(all.filter(|(name, _)| name.contains("vault")))
    });
    assert_eq!(ours, theirs);

    let out = cluster.files().dir("out");
    let script = format!(
        "echo $VAULT_TOKEN $(cat secrets/vault_token) $FROM_BLOCK $FROM_TEMPLATE >> {}/$NODE; exec sleep 1000",
        out.display()
    );
    let job = |name: &str, blocks: &str| {
        let task = task("work", "raw_exec", &script, blocks);
        format!("job {name:?} {{\n type = \"system\"\n group \"main\" {{\n {task}\n }}\n }}")
    };
    cluster.run_job(&job("app", BLOCKS));
    let printed =
        |name: &str| fs::read_to_string(out.join(name)).ok().filter(|it| it.ends_with('\n'));
    let [(token, ours), (_, theirs)] = nodes.each_ref().map(|node| {
        let line = cluster.wait_for("the task", || printed(&node.name));
        let words = Vec::from_iter(line.split_whitespace());
        assert_eq!(words[1..], [words[0], "the-password", "the-password"]);
        let found = vault.look_up(words[0]).unwrap();
        (
            words[0].to_owned(),
            ["policies", "meta", "path", "entity_id"].map(|key| found[key].clone()),
        )
    });
    assert_eq!(ours, theirs);

    // The token is the same after a restart of the agent, and the next agent revokes it.
    let first = printed(&nodes[0].name);
    nodes[0].launch();
    cluster.run_job(&job("wrong", "vault { role = \"wrong\" }"));
    cluster.wait_for("the refusal", || {
        let own =
            cluster.allocations("wrong").into_iter().find(|it| it["NodeName"] == nodes[0].name)?;
        let says_why = own["TaskStates"].to_string().contains("could not be found");
        (own["ClientStatus"] == "failed" && says_why).then_some(())
    });
    assert!(printed(&nodes[0].name) == first && vault.look_up(&token).is_some());
    cluster.send("DELETE", "/v1/job/app", &Value::Null);
    cluster.wait_for("the revocation", || vault.look_up(&token).is_none().then_some(()));
}
