//! Host volumes: those of the agent file, and those that `volume create` makes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use hostler::config::{VolumeDefinition, VolumeFile};
use hostler::task::{Phase, Shortage, StopOptions, TaskError, VolumeAccessMode, VolumeSpec};
use rustix::mount::{MountFlags, MountPropagationFlags};
use serde_json::json;

use crate::rig::*;
use crate::support::process::Signal;
use crate::support::{Nomad, NomadVersion, Role, wait_until};

fn volume(source: &str, more: &str) -> String {
    format!("volume \"data\" {{\n type = \"host\"\n source = {source:?}\n {more}\n }}\n")
}

fn mount(destination: &str, more: &str) -> String {
    format!("volume_mount {{\n volume = \"data\"\n destination = {destination:?}\n {more}\n }}\n")
}

/// With the volumes `open` and `sealed`, which is read-only.
fn rig() -> Rig {
    let rig = Rig::new();
    let block = |name, read_only| {
        let path = rig.dir(name);
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        format!("host_volume {name:?} {{\n path = {path:?}\n read_only = {read_only}\n }}\n")
    };
    rig.configure(&format!("client {{\n {}{} }}", block("open", false), block("sealed", true)));
    rig
}

fn volume_file(name: &str, more: &str) -> String {
    format!("type = \"host\"\nplugin_id = \"mkdir\"\nname = {name:?}\n{more}\n")
}

fn capability(mode: &str) -> String {
    format!(
        "capability {{\n access_mode = \"single-node-{mode}\"\n attachment_mode = \"file-system\"\n }}\n"
    )
}

#[test]
fn a_task_writes_to_a_volume_unless_the_group_or_the_mount_is_read_only() {
    let rig = rig();
    let mounts = mount("/data", "")
        + &mount("${NOMAD_TASK_DIR}/view", "read_only = true")
        + &mount("near", "");
    let script = "echo hello > /data/file; cat /local/view/file /near/file; touch /local/view/new || echo refused";
    let job = |more| group(&(volume("open", more) + &task("work", "exec", script, &mounts)));
    assert_eq!(rig.run(&job("")).ok(), "hello\nhello\nrefused\n");
    fs::write(rig.path("open/file"), "kept\n").unwrap();
    assert_eq!(rig.run(&job("read_only = true")).ok(), "kept\nkept\nrefused\n");
    rig.assert_nothing_is_left();
    assert_eq!(fs::read_dir(rig.path("open")).unwrap().count(), 1);
}

#[test]
fn validate_judges_the_file_and_plan_and_run_judge_the_node() {
    let rig = rig();
    let _agent = rig.agent();
    fs::remove_dir(rig.path("open")).unwrap();
    for (source, cause) in [
        ("opne", "no host volume \"opne\" (it has \"open\")"),
        // It is refused, and not mounted read-only in silence.
        ("sealed", "is read-only: set read_only = true"),
        ("open", "No such file"),
    ] {
        rig.write(
            "job.hcl",
            group(&(volume(source, "") + &task("work", "exec", "true", &mount("/data", "")))),
        );
        rig.hostler(&["validate", "job.hcl"]).ok();
        rig.hostler(&["job", "validate", "job.hcl"]).ok();
        rig.hostler(&["job", "run", "job.hcl"]).fails(2, &[cause]);
        let plan = rig.hostler(&["job", "plan", "job.hcl"]);
        assert!(plan.code != Some(0) && (plan.stdout + &plan.stderr).contains(cause), "{source}");
    }
    assert_eq!(rig.hostler(&["task", "list", "--json"]).json(), json!([]));
    for (driver, more, cause) in [
        ("raw_exec", "", "the driver \"raw_exec\" cannot mount volumes"),
        ("exec", "propagation_mode = \"bidirectional\"", "propagation_mode"),
        ("exec", "selinux_label = \"Z\"", "selinux_label"),
    ] {
        rig.write(
            "job.hcl",
            group(&(volume("open", "") + &task("work", driver, "true", &mount("/data", more)))),
        );
        rig.hostler(&["validate", "job.hcl"]).fails(2, &["job.hcl:", cause]);
    }
}

#[test]
fn a_later_mount_of_the_hosts_shows_only_with_host_to_task() {
    let rig = rig();
    let tmpfs = |path: PathBuf| {
        rustix::mount::mount("tmpfs", path, "tmpfs", MountFlags::empty(), None).unwrap()
    };
    tmpfs(rig.path("open"));
    rustix::mount::mount_change(rig.path("open"), MountPropagationFlags::SHARED).unwrap();
    let mounts = mount("/private", "") + &mount("/follows", "propagation_mode = \"host-to-task\"");
    let script = "echo ready; until [ -e /private/go ]; do sleep 0.05; done; echo /*/disk/file";
    let host = rig.builder().start().unwrap();
    let job = rig.load(&group(&(volume("open", "") + &task("work", "exec", script, &mounts))));
    let task = host.tasks().run(&job).unwrap().remove(0);
    printed(&task, "ready");
    tmpfs(rig.dir("open/disk"));
    rig.write("open/disk/file", "");
    rig.write("open/go", "");
    assert_eq!(finished(&task).phase, Phase::Complete);
    assert_eq!(stdout(&task), "ready\n/follows/disk/file\n");
}

#[test]
fn created_volumes_outlast_the_agent_and_one_in_use_by_its_index_is_not_deleted() {
    let rig = rig();
    let agent = rig.agent();
    let create = |name: &str, more: &str| {
        rig.write("volume.hcl", volume_file(name, more));
        rig.hostler(&["volume", "create", "-json", "volume.hcl"])
    };
    let owned = "parameters = {\n mode = \"0750\"\n uid = 65534\n }";
    let made = ["db[0]", "db[1]"].map(|name| create(name, owned).json());
    let paths = made.each_ref().map(|it| PathBuf::from(it["HostPath"].as_str().unwrap()));
    let found = paths[0].metadata().unwrap();
    assert_eq!((found.mode() & 0o7777, found.uid(), found.gid()), (0o750, 65534, 0));
    assert_eq!(paths[0], rig.data_dir().join("host_volumes").join(made[0]["ID"].as_str().unwrap()));
    create("db[0]", "").fails(1, &["it exists", made[0]["ID"].as_str().unwrap()]);
    create("open", "").fails(1, &["the agent file has"]);
    create("x", "node_pool = \"other\"").fails(1, &["is not met"]);
    create("x", "parameters {\n size = 1\n }").fails(1, &["volume.hcl:", "\"size\""]);

    let script = format!("echo $NOMAD_ALLOC_INDEX > /data/index; {IDLE}");
    let body =
        volume("db", "per_alloc = true") + &task("work", "exec", &script, &mount("/data", ""));
    rig.write("job.hcl", group(&format!("count = 3\n{body}")));
    rig.hostler(&["job", "run", "job.hcl"]).fails(2, &["no host volume \"db[2]\""]);
    rig.detach(&group(&format!("count = 2\n{body}")));
    let index = |at: usize| fs::read_to_string(paths[at].join("index")).unwrap_or_default();
    wait_until("each task to write", || [index(0), index(1)] == ["0\n", "1\n"]);

    agent.end(Signal::KILL);
    let _agent = rig.agent();
    let delete = |name: &str| rig.hostler(&["volume", "delete", "-type", "host", name]);
    delete("db[1]").fails(1, &["\"test.main[1]\" uses it"]);
    let id = made[1]["ID"].as_str().unwrap();
    let status = rig.hostler(&["volume", "status", "-type=host", "-json", &id[..8]]).json();
    assert_eq!(
        (&status["State"], &status["Allocations"][0]["Name"]),
        (&json!("ready"), &json!("test.main[1]"))
    );
    crate::hosting::assert_contains(
        rig.hostler(&["volume", "status"]).ok(),
        &["db[0]", "db[1]", "mkdir"],
    );
    crate::hosting::assert_contains(
        rig.hostler(&["volume", "status", id]).ok(),
        &["single-node-writer", "running"],
    );

    rig.hostler(&["job", "stop", "-purge", "test"]).ok();
    assert_eq!(index(1), "1\n");
    rig.hostler(&["volume", "delete", id]).fails(1, &["-type host"]);
    delete(&id[..7]).fails(1, &["at least 8"]);
    delete(id).ok();
    assert!(!paths[1].exists() && paths[0].exists());
    assert_eq!(rig.hostler(&["volume", "status", "-json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_single_writer_is_alone_and_a_sticky_group_takes_no_other_volume() {
    let rig = rig();
    let host = rig.durable().start().unwrap();
    let mut spec = VolumeSpec::new("db");
    spec.access_modes.push(VolumeAccessMode::SingleNodeSingleWriter);
    let made = host.volumes().create(&spec).unwrap();
    let job = |name: &str, more: &str| {
        let text = group(&(volume("db", more) + &task("work", "raw_exec", IDLE, "")));
        rig.load(&text.replace("\"test\"", &format!("{name:?}")))
    };
    let refusal = |job| match host.jobs().run(job) {
        Err(TaskError::Unplaced { lacks: Shortage::Volume, reason, .. }) => reason,
        other => panic!("{other:?}"),
    };
    let single = "access_mode = \"single-node-single-writer\"\n";
    let (first, other) = (job("first", &format!("{single}sticky = true")), job("other", ""));
    host.jobs().run(&first).unwrap();
    wait_until("its allocation", || !host.volumes().find("db").unwrap().allocations.is_empty());
    assert!(refusal(&other).contains("\"first.main[0]\" writes to it"));
    let plan = |job| host.jobs().plan(&job).unwrap().refusal;
    assert_eq!(plan(job("reader", &format!("{single}read_only = true"))), None);
    // An update may take the place of the allocation that it replaces.
    assert_eq!(plan(job("first", single)), None);
    let mut narrowed = VolumeSpec::new("db");
    narrowed.id = Some(made.id.clone());
    assert!(
        host.volumes().create(&narrowed).unwrap_err().to_string().contains("keep that capability")
    );

    host.jobs().stop("first", StopOptions::default()).unwrap();
    wait_until("the deletion", || host.volumes().delete(&made.id).is_ok());
    host.volumes().create(&spec).unwrap();
    assert!(refusal(&first).contains("is sticky"));
    let mut elsewhere = other.clone();
    elsewhere.namespace = "other".into();
    assert!(refusal(&elsewhere).contains("in the namespace \"default\""));
}

#[test]
fn a_directory_that_has_gone_is_made_again_only_on_request() {
    let rig = rig();
    let host = rig.durable().start().unwrap();
    let mut spec = VolumeSpec::new("db");
    let made = host.volumes().create(&spec).unwrap();
    host.shutdown();
    fs::remove_dir(&made.path).unwrap();

    let host = rig.durable().start().unwrap();
    let job = rig.load(&group(&(volume("db", "") + &task("work", "raw_exec", IDLE, ""))));
    let refusal = || host.jobs().plan(&job).unwrap().refusal;
    assert!(refusal().unwrap().to_string().contains("has lost its directory"));
    assert!(!made.path.exists() && !host.volumes().find("db").unwrap().is_ready);
    spec.id = Some(made.id);
    host.volumes().create(&spec).unwrap();
    assert_eq!(refusal(), None);
}

#[test]
fn a_deletion_goes_through_no_mount_and_can_be_finished_by_the_next_host() {
    let rig = rig();
    let host = rig.durable().start().unwrap();
    let made = host.volumes().create(&VolumeSpec::new("db")).unwrap();
    fs::create_dir(made.path.join("in")).unwrap();
    rustix::mount::mount_bind(rig.path("open"), made.path.join("in")).unwrap();
    let kept = rig.write("open/file", "");
    assert!(host.volumes().delete(&made.id).unwrap_err().to_string().contains("still mounted"));
    rustix::mount::unmount(made.path.join("in"), rustix::mount::UnmountFlags::DETACH).unwrap();
    host.shutdown();

    let host = rig.durable().start().unwrap();
    assert_eq!(Vec::from_iter(host.volumes().list().iter().map(|it| it.is_ready)), [false]);
    host.volumes().delete(&made.id).unwrap();
    assert!(kept.exists() && !made.path.exists());
    let stateless = rig.builder().start().unwrap();
    assert!(
        stateless
            .volumes()
            .create(&VolumeSpec::new("db"))
            .unwrap_err()
            .to_string()
            .contains("keeps no state")
    );
}

#[test]
fn a_request_is_placed_where_nomad_places_it() {
    let rig = rig();
    let nomad = Nomad::builder(NomadVersion::New, Role::Both).config(rig.path("base.hcl"));
    let (nomad, host) =
        (nomad.config(rig.path("agent.hcl")).start(), rig.durable().start().unwrap());
    let modes = ["reader-only", "writer", "single-writer", "multi-writer"];
    let every =
        modes.map(capability).concat() + "parameters {\n mode = \"775\"\n uid = 7\n gid = 8\n }";
    for (name, more) in [("usual", ""), ("every", &*every)] {
        let file = rig.write("volume.hcl", volume_file(name, more));
        nomad.cli(["volume", "create", "-detach", file.to_str().unwrap()]);
        let VolumeDefinition::Host(spec) = VolumeFile::load(&file).unwrap().volume else {
            panic!("it is no host volume")
        };
        let ours = host.volumes().create(&spec).unwrap();
        let theirs = nomad.wait_for("the volume", || {
            let all = nomad.get("/v1/volumes?type=host");
            let it =
                all.as_array()?.iter().find(|it| it["Name"] == name && it["State"] == "ready")?;
            Some(nomad.get(&format!("/v1/volume/host/{}", it["ID"].as_str()?)))
        });
        let shown = serde_json::to_value(&ours).unwrap();
        for field in [
            "Name",
            "Namespace",
            "PluginID",
            "NodePool",
            "State",
            "CapacityBytes",
            "RequestedCapabilities",
        ] {
            assert_eq!(shown[field], theirs[field], "{field}");
        }
        let access =
            |path: &str| fs::metadata(path).map(|it| (it.mode(), it.uid(), it.gid())).unwrap();
        assert_eq!(
            access(ours.path.to_str().unwrap()),
            access(theirs["HostPath"].as_str().unwrap())
        );
    }

    let mut differences = Vec::new();
    for source in ["open", "sealed", "usual", "every", "missing"] {
        let asked = modes.map(|mode| format!("access_mode = \"single-node-{mode}\""));
        let asked =
            asked.iter().filter(|_| matches!(source, "usual" | "every")).map(String::as_str);
        for (mode, read_only, count) in
            asked.chain([""]).flat_map(|it| [(it, true, 1), (it, false, 1), (it, false, 2)])
        {
            if mode.contains("reader-only") && !read_only {
                continue;
            }
            let request = volume(source, &format!("{mode}\n read_only = {read_only}"));
            let text = group(&format!(
                "count = {count}\n{request}{}",
                task("work", "raw_exec", "true", "")
            ));
            let job = nomad.send(
                "POST",
                "/v1/jobs/parse",
                &json!({ "JobHCL": text, "Canonicalize": true }),
            );
            let plan = nomad.send("POST", "/v1/job/test/plan", &json!({ "Job": job }));
            let ours = host.jobs().plan(&rig.load(&text)).unwrap().refusal;
            if ours.is_none() != plan["FailedTGAllocs"].is_null() {
                differences
                    .push(format!("{source} {mode} read_only={read_only} count={count}: {ours:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
