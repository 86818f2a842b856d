//! The agent file's settings for a template's queries to the servers.

use crate::hosting::assert_contains;
use crate::servers::Cluster;
use crate::support::{NomadVersion, wait_until};

const JOB: &str = r#"job "reader" {
  task "work" {
    driver = "raw_exec"
    config { command = "/bin/true" }
    template {
      destination = "local/x"
      data = "{{ nomadVar `not/its/own` }}"
    }
  }
}"#;

#[test]
fn a_task_fails_when_the_attempts_of_nomad_retry_are_used_up() {
    let cluster = Cluster::builder(NomadVersion::New).acl().start();
    let _node = cluster.hostler("client {\n template {\n nomad_retry {\n attempts = 1\n }\n }\n }");
    cluster.run_job(JOB);
    let id = cluster.allocation_in("reader", "failed");
    let states = cluster.get(&format!("/v1/allocation/{id}"))["TaskStates"].to_string();
    assert_contains(states, &["refuse the task's identity", "no attempt is left"]);
}

#[test]
fn a_server_holds_a_query_only_for_block_query_wait() {
    let cluster = Cluster::builder(NomadVersion::New).start();
    let _node = cluster.hostler("client {\n template {\n block_query_wait = \"10ms\"\n }\n }");
    cluster.run_job(&JOB.replace("not/its/own", "nomad/jobs/reader"));
    // The variable does not exist, so the default wait would allow two reads.
    wait_until("the server to count many reads", || {
        let metrics = cluster.get("/v1/metrics");
        metrics["Samples"].as_array().into_iter().flatten().any(|sample| {
            sample["Name"] == "nomad.nomad.variables.read" && sample["Count"].as_u64() > Some(4)
        })
    });
}
