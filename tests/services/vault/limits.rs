//! The limits on what one task reads from Vault.

use serde_json::json;

use super::*;
use crate::hosting;
use crate::rig::IDLE;
use crate::support::wait_until;
use crate::templating::{rendered, start, template};

#[test]
fn a_task_has_at_most_1000_queries_and_16_mebibytes_of_answers_of_one_each() {
    let vault = Vault::start(None, &[]);
    vault.write("sys/mounts/kv1", json!({"type": "kv"}));
    for (name, bytes) in [("small", 1), ("large", 1_040_000), ("huge", 1 << 20)] {
        vault.write(&format!("kv1/{name}"), json!({"v": "x".repeat(bytes)}));
    }
    let (rig, _) = rig(&vault, "1h", "");
    let host = hosting::start(rig.builder());
    // A parameter that Vault ignores makes each read a query of its own.
    let read = |name: &str, count: u32| {
        let text = format!(
            r#"{{{{ range {count} }}}}{{{{ $_ := secret (print "kv1/{name}?n=" .) }}}}{{{{ end }}}}done"#
        );
        start(&rig, &host, IDLE, &[APP, &template(&text, "local/x", "")].concat())
    };
    rendered(&read("large", 1), "local/x", "done");
    for (name, count, words) in [
        ("huge", 1, "limit of 1 MiB"),
        ("large", 17, "limit of 16 MiB"),
        ("small", 1001, "limit of 1000 queries"),
    ] {
        let task = read(name, count);
        wait_until(words, || task.info().events.iter().any(|event| event.text.contains(words)));
    }
}
