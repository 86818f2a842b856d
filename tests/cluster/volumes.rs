//! CSI and host volumes on a node, judged by the `nomad volume` commands.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::hosting::assert_contains;
use crate::rig::{IDLE, Ran, task};
use crate::servers::{Agent, Cluster};
use crate::support::{Disks, NomadVersion};

/// A service job whose task has a volume at `/data`. `request` is the body of its `volume`.
fn job(id: &str, request: &str) -> String {
    let mount = "volume_mount {\n volume = \"data\"\n destination = \"/data\"\n }";
    let task = task("work", "exec", &format!("echo run >> /data/runs; {IDLE}"), mount);
    format!(
        "job {id:?} {{\n group \"main\" {{\n volume \"data\" {{\n {request}\n }}\n {task}\n }}\n }}"
    )
}

fn nomad(cluster: &Cluster, line: &str) -> Ran {
    let mut command = cluster.nomad();
    let command = command.args(line.split(' ')).stdout(std::process::Stdio::piped());
    Ran::of(command.stderr(std::process::Stdio::piped()).spawn().unwrap())
}

/// `nomad volume VERB` on a file with that text.
fn submit(cluster: &Cluster, verb: &str, text: &str) -> Ran {
    let file = cluster.files().write("volume.hcl", text);
    nomad(cluster, &format!("volume {verb} {}", file.display()))
}

fn stop(cluster: &Cluster, job: &str) {
    cluster.send("DELETE", &format!("/v1/job/{job}"), &Value::Null);
    cluster.allocation_in(job, "complete");
}

fn restart(node: &Agent) {
    node.launch();
    node.wait_for_node("the node", |it| it["Status"] == "ready");
}

#[test]
fn the_nomad_command_manages_the_volumes_of_a_node() {
    let cluster = Cluster::builder(NomadVersion::New).acl().start();
    let disks = Disks::with(cluster.files(), json!({"token": "hunter2"}));
    let node = cluster.hostler(&disks.block().replacen("disks", "of-the-file", 1));
    cluster.wait_for("the plugin of the agent file", || {
        cluster.try_get("/v1/plugin/csi/of-the-file").filter(|it| it["NodesHealthy"] == 1)
    });
    cluster.run_job(&disks.job("raw_exec"));
    csi_volumes(&cluster, &node, &disks);
    host_volumes(&cluster, &node);
    stop(&cluster, "disks");
    node.wait_for_node("no plugin", |it| it["CSINodePlugins"]["disks"]["Healthy"] != true);
}

#[test]
#[ignore = "scripts/release-check runs it, since it waits for the election of a restarted server"]
fn every_volume_is_unmounted_while_no_server_can_be_reached() {
    let cluster = Cluster::builder(NomadVersion::New).start();
    let disks = Disks::install(cluster.files());
    let node = cluster.hostler(&disks.block());
    wait_for_plugin(&cluster);
    for id in ["db", "logs"] {
        submit(&cluster, "create", &Disks::volume_file(id, "")).ok();
    }
    let both = format!("{WRITER}\n }}\n volume \"logs\" {{\n {}", WRITER.replace("db", "logs"));
    let batch = job("db", &both).replace(IDLE, "until [ -e /data/go ]; do sleep 0.05; done");
    cluster.run_job(&batch.replacen("group", "type = \"batch\"\n group", 1));
    cluster.allocation_in("db", "running");
    cluster.kill_server(0);
    // A node that has had no heartbeat yet waits for one before it releases a claim.
    node.launch();
    fs::write(disks.dir("db").join("go"), "").unwrap();
    disks.plugin.wait_for_call("NodeUnstageVolume", 2);
    assert_eq!(disks.state()["disks"]["vol-db"]["attached"], true);
    cluster.start_server(0);
    cluster.allocation_in("db", "complete");
    disks.assert_released();
}

const WRITER: &str = "type = \"csi\"\n source = \"db\"\n access_mode = \"single-node-writer\"\n attachment_mode = \"file-system\"";

fn wait_for_plugin(cluster: &Cluster) {
    cluster.wait_for("the plugin", || {
        let plugin = cluster.try_get("/v1/plugin/csi/disks")?;
        (plugin["ControllersHealthy"] == 1 && plugin["NodesHealthy"] == 1).then_some(())
    });
}

fn csi_volumes(cluster: &Cluster, node: &Agent, disks: &Disks) {
    wait_for_plugin(cluster);
    let file = |size: &str| {
        let more = "secrets {\n token = \"hunter2\"\n}\nmount_options {\n fs_type = \"ext4\"\n}";
        Disks::volume_file("db", &format!("capacity_min = {size:?}\n{more}"))
    };
    let wrong = submit(cluster, "create", &file("1MiB").replace("hunter2", "hunter3"));
    wrong.fails(1, &["CreateVolume (Unauthenticated)", "[redacted]"]);
    assert_contains(submit(cluster, "create", &file("1MiB")).ok(), &["vol-db"]);

    cluster.run_job(&job("db", WRITER));
    let first = cluster.allocation_in("db", "running");
    let publish = disks.plugin.wait_for_call("NodePublishVolume", 1).request;
    assert_eq!(publish["volume_capability"]["mount"]["fs_type"], "ext4");
    assert_eq!(publish["volume_context"], json!({"pool": "fixture"}));
    submit(cluster, "create", &file("2MiB")).ok();
    assert_eq!(disks.plugin.journal().calls("NodeExpandVolume").len(), 1);
    let status = nomad(cluster, "volume status -type csi db").ok();
    assert_contains(status, &["2.0 MiB", "single-node-writer", "disks.test", &first[..8]]);
    let external = cluster.get("/v1/volumes/external?plugin_id=disks");
    assert_eq!(external["Volumes"][0]["PublishedExternalNodeIDs"], json!(["node-1"]));

    // An update hands the volume from one allocation to the next, through a kill of the node.
    restart(node);
    wait_for_plugin(cluster);
    cluster.run_job(&job("db", WRITER).replace("echo run", "echo  run"));
    let runs = || fs::read_to_string(disks.dir("db").join("runs")).unwrap();
    cluster.wait_for("the second run", || (runs() == "run\nrun\n").then_some(()));
    cluster.allocation_in("db", "running");

    let secret = "-secret token=hunter2";
    assert_contains(nomad(cluster, "volume snapshot create db daily").ok(), &["snap-daily"]);
    let listed = nomad(cluster, &format!("volume snapshot list {secret} -plugin disks")).ok();
    assert_contains(listed, &["snap-daily", "vol-db", "2023-11-14"]);
    nomad(cluster, &format!("volume snapshot delete {secret} disks snap-daily")).ok();
    assert_eq!(disks.state()["snapshots"], json!({}));

    stop(cluster, "db");
    disks.assert_released();
    cluster.wait_for("the end of the claim", || {
        (cluster.get("/v1/volume/csi/db")["AccessMode"] == "").then_some(())
    });
    nomad(cluster, "volume deregister db").ok();
    let existing =
        Disks::volume_file("db", "external_id = \"vol-db\"\nsecrets {\n token = \"hunter2\"\n}");
    let shared = existing.replace("single-node-writer", "multi-node-multi-writer");
    submit(cluster, "register", &shared).fails(1, &["no network disk"]);
    submit(cluster, "register", &existing).ok();
    nomad(cluster, "volume delete db").ok();
    assert!(!disks.dir("db").exists());
    assert_eq!(node.data_dir().join("csi/disks").read_dir().unwrap().count(), 0);
    let stored = node.data_dir().join("state").read_dir().unwrap();
    let stored = stored.flat_map(|file| fs::read(file.unwrap().path()).unwrap_or_default());
    assert!(!(String::from_utf8_lossy(&Vec::from_iter(stored)) + &*node.log()).contains("hunter"));
}

fn host_volumes(cluster: &Cluster, node: &Agent) {
    let ready = |name: &str| {
        let listed = cluster.wait_for("a ready volume", || {
            let all = cluster.get("/v1/volumes?type=host");
            all.as_array()?.iter().find(|it| it["Name"] == name && it["State"] == "ready").cloned()
        });
        cluster.get(&format!("/v1/volume/host/{}", listed["ID"].as_str().unwrap()))
    };
    let file = "type = \"host\"\nname = \"made\"\nplugin_id = \"mkdir\"\nparameters {\n mode = \"0750\"\n uid = 65534\n}";
    submit(cluster, "create -detach", &file.replace("0750", "rwx")).fails(1, &["in octal"]);
    submit(cluster, "create -detach", file).ok();
    let existing = cluster.files().dir("existing");
    let registration = format!(
        "type = \"host\"\nname = \"found\"\nnode_id = {:?}\nhost_path = {existing:?}",
        node.node_id()
    );
    submit(cluster, "register", &registration).ok();
    restart(node);
    let [made, found] = ["made", "found"].map(ready);
    let path = std::path::Path::new(made["HostPath"].as_str().unwrap());
    let metadata = path.metadata().unwrap();
    assert_eq!((metadata.mode() & 0o7777, metadata.uid()), (0o750, 65534));

    let request = "type = \"host\"\n source = \"made\"";
    cluster.run_job(&job("files", request));
    cluster.wait_for("the task's file", || path.join("runs").exists().then_some(()));
    stop(cluster, "files");
    let hostler = |args: &[&str]| {
        let output = node.command(args).output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let local = cluster.files().write("local.hcl", job("local", request));
    assert_contains(hostler(&["job", "run", local.to_str().unwrap()]), &["a cluster's jobs"]);
    assert_contains(hostler(&["volume", "delete", "-type=host", "made"]), &["nomad volume delete"]);

    for volume in [&made, &found] {
        nomad(cluster, &format!("volume delete -type host {}", volume["ID"].as_str().unwrap()))
            .ok();
    }
    assert!(!path.exists() && existing.exists());
    node.wait_for_node("no volume", |it| {
        it["HostVolumes"].as_object().is_none_or(|it| it.is_empty())
    });
}
