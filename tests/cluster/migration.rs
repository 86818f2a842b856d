//! A sticky disk's data moves between hostler and Nomad's own client, over mutual TLS.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::hosting::assert_contains;
use crate::operating::versions;
use crate::servers::{Agent, Cluster};
use crate::support::process::Signal;
use crate::support::{NomadVersion, wait_for, wait_until};

/// Moves the job to `node`, and gives the id and the directory of its allocation there.
fn move_to(cluster: &Cluster, node: &Agent, step: usize) -> (String, PathBuf) {
    submit(cluster, node, step);
    wait_for_start(cluster, node, step)
}

/// The task adds `step` to two files.
fn submit(cluster: &Cluster, node: &Agent, step: usize) {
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
}

fn wait_for_start(cluster: &Cluster, node: &Agent, step: usize) -> (String, PathBuf) {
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
        let (theirs, ours) =
            (cluster.real_client(""), cluster.hostler("client {\n gc_max_allocs = 1\n }"));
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
        fs::create_dir(local.join("shared")).unwrap();
        fs::set_permissions(local.join("shared"), Permissions::from_mode(0o3777)).unwrap();
        symlink(&deep, local.join("link")).unwrap();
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
            assert_eq!(fs::read_link(local.join("link")).unwrap(), Path::new(&deep));
            assert!(!dir.join("work/secrets/key").exists() && !local.join("s").exists());
            assert!(!dir.join(".migrating").exists());
        }

        // Nomad's client gives up at a socket, and says so in the middle of its archive.
        let (failing, dir) = move_to(&cluster, &theirs, 4);
        assert!(local.exists(), "gc_max_allocs leaves what another node may yet fetch");
        drop(UnixListener::bind(dir.join("work/local/s")).unwrap());
        let (last, dir) = move_to(&cluster, &ours, 5);
        assert_eq!(steps(&dir), ["5\n"; 2], "a part of the data is worse than none");
        let states = json!(cluster.get(&format!("/v1/allocation/{last}"))["TaskStates"]);
        assert_contains(states.to_string(), &["lacks the data", &failing, "socket"]);
    }
}

#[test]
fn a_directory_keeps_its_sticky_and_set_group_id_bits() {
    let cluster = Cluster::builder(NomadVersion::New).start();
    let (old, new) = (cluster.hostler(""), cluster.hostler(""));
    let shared = move_to(&cluster, &old, 1).1.join("alloc/data/shared");
    fs::create_dir(&shared).unwrap();
    chown(&shared, Some(1234), Some(5678)).unwrap();
    fs::set_permissions(&shared, Permissions::from_mode(0o3770)).unwrap();
    let moved = fs::metadata(move_to(&cluster, &new, 2).1.join("alloc/data/shared")).unwrap();
    assert_eq!((moved.gid(), moved.mode() & 0o7777), (5678, 0o3770));
}

/// An archive with `steps` in both places, one of them set-uid, and a file that is no part of the data.
fn archive(steps: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, mode) in
        [("work/local/steps", 0o644), ("alloc/data/steps", 0o4755), ("work/secrets/planted", 0o644)]
    {
        let mut header = tar::Header::new_gnu();
        header.set_mode(mode);
        header.set_size(steps.len() as u64);
        archive.append_data(&mut header, path, steps.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn a_transfer_that_is_cut_off_at_either_end_begins_again() {
    let cluster = Cluster::builder(NomadVersion::New).acl().start();
    // The first node advertises a stand-in for its listener.
    let stand_in = cluster.namespace().listen();
    stand_in.set_nonblocking(true).unwrap();
    let advertise = format!("advertise {{\n http = \"{}\"\n }}", stand_in.local_addr().unwrap());
    let (old, new) = (cluster.hostler(&advertise), cluster.hostler(""));
    move_to(&cluster, &old, 1);
    submit(&cluster, &new, 2);
    let request = || {
        let socket = wait_for("a request", || stand_in.accept().ok()).0;
        let mut lines = BufReader::new(&socket).lines().map(Result::unwrap);
        assert_contains(lines.next().unwrap(), &["/snapshot"]);
        lines.find(String::is_empty);
        socket
    };
    let answer = |body: &[u8], end: &str| {
        let mut socket = request();
        let head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
        let head = format!("{head}{:x}\r\n", body.len());
        socket.write_all(&[head.as_bytes(), body, b"\r\n", end.as_bytes()].concat()).unwrap();
        socket
    };

    request().write_all(b"HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\n\r\n").unwrap();
    drop(request());
    // It ends inside a file.
    drop(answer(&archive("partial\n")[..515], ""));
    // It ends between two files, where the archive itself shows no damage.
    let first_file = &archive("partial\n")[..1024];
    drop(answer(first_file, ""));
    let _hanging = answer(first_file, "");
    let id = cluster.allocations("keeper")[1]["ID"].as_str().unwrap().to_owned();
    let unpacked =
        new.data_dir().join("alloc").join(id).join(".migrating/unpacked/work/local/steps");
    wait_until("a part of the data", || unpacked.exists());
    new.launch();
    let _whole = answer(&archive("1\n"), "0\r\n\r\n");

    let dir = wait_for_start(&cluster, &new, 2).1;
    assert_eq!(steps(&dir), ["1\n2\n"; 2]);
    assert_eq!(fs::metadata(dir.join("alloc/data/steps")).unwrap().mode() & 0o7777, 0o755);
    assert!(!dir.join("work/secrets/planted").exists() && !dir.join(".migrating").exists());
}

#[test]
fn data_outlasts_an_outage_of_its_node_or_the_servers_and_a_purged_node_is_not_waited_for() {
    let cluster = Cluster::builder(NomadVersion::New).acl().start();
    let (first, second) = (cluster.hostler(""), cluster.hostler(""));
    // The job's allocation ends on `old` while `new` is held still, and then `old` goes away.
    let move_in_outage = |old: &Agent, new: &Agent, step: usize| {
        new.signal(Signal::STOP);
        submit(&cluster, new, step);
        cluster.wait_for("the old allocation's end", || {
            (cluster.allocations("keeper")[step - 2]["ClientStatus"] == "complete").then_some(())
        });
        old.kill();
        new.signal(Signal::CONT);
        cluster.wait_for("the wait", || {
            let states = cluster.allocations("keeper").get(step - 1)?["TaskStates"].to_string();
            states.contains("it waits up to 4 minutes for its data").then_some(())
        });
    };
    move_to(&cluster, &first, 1);
    move_in_outage(&first, &second, 2);
    cluster.kill_server(0);
    first.launch();
    cluster.start_server(0);
    assert_eq!(steps(&wait_for_start(&cluster, &second, 2).1), ["1\n2\n"; 2]);

    move_in_outage(&second, &first, 3);
    cluster.send("POST", &format!("/v1/node/{}/purge", second.node_id()), &json!(null));
    let (id, dir) = wait_for_start(&cluster, &first, 3);
    assert_eq!(steps(&dir), ["3\n"; 2]);
    let states = cluster.get(&format!("/v1/allocation/{id}"))["TaskStates"].to_string();
    assert_contains(states, &["lacks the data", "dropped it or its node"]);
}
