//! A sticky disk's data moves between hostler and Nomad's own client, over mutual TLS.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::hosting::assert_contains;
use crate::operating::versions;
use crate::servers::{Agent, Cluster};
use crate::support::wait_until;

/// Moves the job to `node`, and gives the id and the directory of its allocation there.
fn move_to(cluster: &Cluster, node: &Agent, step: usize) -> (String, PathBuf) {
    cluster.run_job(&format!(
        r#"job "keeper" {{
          constraint {{
            attribute = "${{node.unique.name}}"
            value = {:?}
          }}
          group "main" {{
            ephemeral_disk {{
              migrate = true
              sticky = true
            }}
            update {{
              max_parallel = 0
            }}
            task "work" {{
              driver = "raw_exec"
              config {{
                command = "/bin/sh"
                args = ["-c", "echo {step} | tee -a local/steps >> ../alloc/data/steps; echo > ready; exec sleep 600"]
              }}
            }}
          }}
        }}"#,
        node.name
    ));
    cluster
        .wait_for("the placement", || (cluster.allocations("keeper").len() == step).then_some(()));
    let id = cluster.allocation_in("keeper", "running");
    let dir = node.data_dir().join("alloc").join(&id);
    wait_until("the task's first steps", || dir.join("work/ready").exists());
    (id, dir)
}

fn steps(dir: &Path) -> [String; 2] {
    ["work/local/steps", "alloc/data/steps"].map(|it| fs::read_to_string(dir.join(it)).unwrap())
}

#[test]
fn data_migrates_to_and_from_a_real_client() {
    for version in versions() {
        let cluster = Cluster::builder(version).tls().start();
        let (theirs, ours) = (cluster.real_client(""), cluster.hostler(""));
        let (first, dir) = move_to(&cluster, &ours, 1);
        let (local, deep) = (dir.join("work/local"), format!("{0}/{0}", "long".repeat(40)));
        let big = Vec::from_iter((0..3_000_000u32).map(|number| (number % 251) as u8));
        fs::create_dir_all(local.join(&deep)).unwrap();
        fs::write(local.join(&deep).join("big"), &big).unwrap();
        fs::write(local.join("owned"), "mine").unwrap();
        chown(local.join("owned"), Some(1234), Some(5678)).unwrap();
        fs::set_permissions(local.join("owned"), Permissions::from_mode(0o4750)).unwrap();
        fs::hard_link(local.join("owned"), local.join("twin")).unwrap();
        fs::write(dir.join("work/secrets/key"), "secret").unwrap();
        symlink("../secrets", local.join("link")).unwrap();
        drop(UnixListener::bind(local.join("s")).unwrap());

        // With no ACLs, users need no token, but another node still needs the migrate token.
        let listing = format!("/v1/client/fs/ls/{first}");
        assert_eq!(cluster.http("GET", &listing, "", "").unwrap().0, 200);
        let snapshot = format!("/v1/client/allocation/{first}/snapshot");
        assert_eq!(cluster.http_to(ours.ports.http, "GET", &snapshot, "", "").unwrap().0, 403);

        for (step, node, so_far) in [(2, &theirs, "1\n2\n"), (3, &ours, "1\n2\n3\n")] {
            let dir = move_to(&cluster, node, step).1;
            let local = dir.join("work/local");
            assert_eq!(steps(&dir), [so_far; 2]);
            assert!(fs::read(local.join(&deep).join("big")).unwrap() == big);
            let owned = fs::metadata(local.join("owned")).unwrap();
            assert_eq!((owned.uid(), owned.gid(), owned.mode() & 0o7777), (1234, 5678, 0o750));
            assert_eq!(fs::read_to_string(local.join("twin")).unwrap(), "mine");
            assert_eq!(fs::read_link(local.join("link")).unwrap(), Path::new("../secrets"));
            assert!(!local.join("link/key").exists() && !local.join("s").exists());
            assert!(!dir.join(".migrating").exists());
        }

        // Nomad's client gives up at a socket, and says so in the middle of its archive.
        let (failing, dir) = move_to(&cluster, &theirs, 4);
        drop(UnixListener::bind(dir.join("work/local/s")).unwrap());
        let (last, dir) = move_to(&cluster, &ours, 5);
        assert_eq!(steps(&dir), ["5\n"; 2], "a part of the data is worse than none");
        let states = json!(cluster.get(&format!("/v1/allocation/{last}"))["TaskStates"]);
        assert_contains(&states.to_string(), &["lacks the data", &failing, "socket"]);
    }
}
