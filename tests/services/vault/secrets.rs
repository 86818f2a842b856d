//! What templates and `secret` blocks read from Vault.

use std::fs;
use std::process::Command;

use hostler::task::HostedTask;
use serde_json::json;

use super::*;
use crate::hosting::{self, assert_contains};
use crate::rig::{IDLE, printed};
use crate::support::{VAULT_ROOT, peers, process, wait_until};
use crate::templating::{failure, rendered, start, template};

const READS: &str = r#"{{ with secret "secret/data/app" }}{{ .Data.data }} {{ .Data.metadata.version }} {{ .LeaseDuration }} {{ .Renewable }}{{ end }}
{{ with secret "secret/app?version=1" }}{{ .Data.data.password }}{{ end }}
{{ with secret "/kv1/app/" }}{{ .Data | toJSON }} {{ index .Data "a-b" }} {{ .Data.none }} [{{ .LeaseID }}] {{ .LeaseDuration }}{{ end }}
{{ range secrets "secret/" }}{{ . }},{{ end }} {{ secrets "kv1" }} {{ len (secrets "kv1/none") }}
{{ with secret "secret/with space" }}{{ .Data.data.a }}{{ end }}
{{ with pkiCert "pki/issue/web" "common_name=a.test" "ttl=1h" }}
{{- .Cert | regexReplaceAll "(?s)\n.*\n-" "-" }}|{{ .Data.Key | regexReplaceAll "(?s)\n.*\n-" "-" }}|{{ .CA }}|{{ len .CAChain }}{{ end }}
"#;

fn fill(vault: &Vault<'_>) {
    vault.write("sys/mounts/kv1", json!({"type": "kv"}));
    vault.write("kv1/app", json!({"a-b": "dash", "number": 7, "nested": {"list": [1.5, true]}}));
    for password in ["first-password", "second-password"] {
        // A new KV 2 engine refuses requests for a moment.
        let body = json!({"data": {"password": password, "port": 5432}});
        wait_until("KV 2", || vault.call(VAULT_ROOT, "POST", "secret/data/app", &body).0 == 200);
    }
    vault.write("secret/data/with%20space", json!({"data": {"a": "spaced"}}));
    vault.write("sys/mounts/pki", json!({"type": "pki"}));
    vault.write("pki/root/generate/internal", json!({"common_name": "ca", "key_type": "ec"}));
    let role = json!({"allowed_domains": "test", "allow_subdomains": true, "key_type": "ec"});
    vault.write("pki/roles/web", role);
}

/// What the consul-template in Vault's own agent makes of `text`.
fn by_vault_agent(rig: &Rig, vault: &Vault<'_>, text: &str) -> String {
    let (token, source) = (rig.write("root-token", VAULT_ROOT), rig.write("source", text));
    let config = json!({
        "exit_after_auth": true,
        "vault": {"address": vault.address()},
        "auto_auth": {"method": [{"type": "token_file", "config": {"token_file_path": token}}]},
        "template": [{"source": source, "destination": rig.path("theirs")}],
    });
    let mut agent = Command::new(peers::vault());
    agent.env_clear().env("HOME", rig.root()).args(["agent", "-config"]);
    process::run(agent.arg(rig.write("vault-agent.json", config.to_string())));
    fs::read_to_string(rig.path("theirs")).unwrap()
}

#[track_caller]
fn says(task: &HostedTask, words: &str) {
    wait_until(words, || task.info().events.iter().any(|event| event.text.contains(words)));
}

#[test]
fn templates_and_secret_blocks_read_what_consul_template_reads() {
    let vault = Vault::start(None, &[]);
    fill(&vault);
    let (rig, _) = rig(&vault, "1h", "");
    let host = hosting::start(rig.builder());
    let blocks = r#"secret "db" {
            provider = "vault"
            path = "secret/app"
            config { engine = "kv_v2" }
        }
        secret "old" {
            provider = "vault"
            path = "kv1/app"
        }
        env { GOT = "${secret.db.password} ${secret.db.port} ${secret.old.number}" }
    "#;
    let blocks = [APP, blocks, &template(READS, "secrets/all", "")].concat();
    let task = start(&rig, &host, &format!("echo $GOT; {IDLE}"), &blocks);
    assert_eq!(printed(&task, "ready"), "second-password 5432 7\nready\n");
    let ours = fs::read_to_string(task.info().dir.join("secrets/all")).unwrap();
    assert_eq!(ours, by_vault_agent(&rig, &vault, READS));

    // Two templates share one certificate, which is replaced before it expires.
    let issue = |field: &str, file: &str| {
        let data = r#"{{ with secret "pki/issue/web" "common_name=b.test" "ttl=4s" }}{{ .Data.FIELD }}{{ end }}"#;
        template(&data.replace("FIELD", field), file, "change_mode = \"noop\"")
    };
    let blocks = [APP, &issue("serial_number", "local/a"), &issue("serial_number", "local/b")];
    let task = start(
        &rig,
        &host,
        &format!("cat local/a; echo; cat local/b; echo; {IDLE}"),
        &blocks.concat(),
    );
    let output = printed(&task, "ready");
    let serials = Vec::from_iter(output.lines());
    assert!(serials[0] == serials[1] && serials[0].contains(':'), "{output}");
    let file = task.info().dir.join("local/a");
    wait_until("a new certificate", || fs::read_to_string(&file).unwrap() != serials[0]);

    // A missing secret is waited for, and one with a `ttl` is read again that often.
    let later = template(r#"{{ (secret "kv1/later").Data.v }}"#, "local/x", "");
    let task = start(&rig, &host, IDLE, &[APP, &later].concat());
    says(&task, "Missing: vault.read(kv1/later)");
    for value in ["one", "two"] {
        vault.write("kv1/later", json!({"v": value, "ttl": "1s"}));
        rendered(&task, "local/x", value);
    }

    let denied = template(r#"{{ secret "other/x" }}"#, "local/x", "");
    let task = start(&rig, &host, IDLE, &[APP, &denied].concat());
    says(&task, "vault.read(other/x) has failed: Vault has answered 403: permission denied");
    assert_contains(failure(&start(&rig, &host, IDLE, &denied)), &["give it a vault block"]);

    // Vault's error would quote the name, which is made of a secret.
    let derived = r#"{{ with secret "secret/app" }}{{ secret "pki/issue/web" (print "common_name=" .Data.data.password) }}{{ end }}"#;
    let task = start(&rig, &host, IDLE, &[APP, &template(derived, "local/x", "")].concat());
    says(&task, "Vault has answered 400");
    assert!(!format!("{:?}", task.info()).contains("second-password"));
}
