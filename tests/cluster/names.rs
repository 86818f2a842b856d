//! Jobs whose names the servers accept, and a local job could not have.

use std::fs;

use serde_json::json;

use crate::operating::versions;
use crate::servers::Cluster;

/// Its task writes its names and its own variable to `local/seen`.
fn job(id: &str, block: &str) -> String {
    format!(
        r#"job {id:?} {{
          name = "Team / ../web"
          type = "batch"
          {block}
          group "front/end" {{
            task "work" {{
              driver = "raw_exec"
              config {{
                command = "/bin/sh"
                args = ["-c", "echo $NOMAD_JOB_ID,$NOMAD_JOB_PARENT_ID,$NOMAD_JOB_NAME,$NOMAD_GROUP_NAME,$(cat local/word) > local/seen"]
              }}
              template {{
                destination = "local/word"
                data = "{{{{ with nomadVar `nomad/jobs/{id}` }}}}{{{{ .word }}}}{{{{ end }}}}"
              }}
            }}
          }}
        }}"#
    )
}

#[test]
fn a_slash_in_a_jobs_id_makes_no_parent() {
    for version in versions() {
        let cluster = Cluster::builder(version).acl().start();
        let node = cluster.hostler("");
        let seen = |id: &str| {
            let alloc = cluster.allocation_in(id, "complete");
            fs::read_to_string(node.data_dir().join(format!("alloc/{alloc}/work/local/seen")))
                .unwrap()
        };
        for (id, word) in [("team/web", "plain"), ("team/run", "launched")] {
            let variable = json!({ "Items": { "word": word } });
            cluster.send("PUT", &format!("/v1/var/nomad/jobs/{id}"), &variable);
        }
        cluster.run_job(&job("team/web", ""));
        assert_eq!(seen("team/web"), "team/web,,Team / ../web,front/end,plain\n");

        cluster.run_job(&job("team/run", "parameterized {}"));
        let request = json!({ "JobID": "team/run", "IdPrefixTemplate": "a/b" });
        let child = cluster.send("POST", "/v1/job/team%2Frun/dispatch", &request);
        let child = child["DispatchedJobID"].as_str().unwrap();
        assert!(child.starts_with("team/run/dispatch-a/b-"), "{child}");
        assert_eq!(seen(child), format!("{child},team/run,{child},front/end,launched\n"));
    }
}
