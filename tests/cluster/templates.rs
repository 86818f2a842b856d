//! The agent file's settings for a template's queries to the servers.

use crate::hosting::assert_contains;
use crate::servers::Cluster;
use crate::support::NomadVersion;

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
