//! A CSI plugin in one container, and its volume in another.

use std::fs;

use hostler::Host;
use hostler::config::{JobFile, JobVariables};
use hostler::task::{CsiVolumeSpec, Phase};
use serde_json::json;

use crate::rig::engine::Image;
use crate::support::{DEADLINE, Disks, Sandbox, peers, wait_until};

#[test]
fn the_mounts_of_a_plugin_in_a_container_reach_another_container_and_none_is_left() {
    let (sandbox, image) = (Sandbox::new(), Image::new());
    let disks = Disks::install(&sandbox);
    let config = json!({"allow_caps": ["sys_admin"], "volumes": {"enabled": true}});
    let builder = Host::builder().data_dir(sandbox.data_dir()).allow_drivers(["docker"]);
    let builder = builder.keeper(env!("CARGO_BIN_EXE_hostler-keeper"));
    let host = builder.plugin_config("docker", &config).start().unwrap();
    let run = |group: &str, task: &str, config: &str| {
        let job = format!(
            "job \"test\" {{\n type = \"batch\"\n group \"main\" {{\n {group}\n task \"work\" {{\n driver = \"docker\"\n {task}\n config {{\n image = {:?}\n {config}\n }}\n }}\n }}\n }}",
            image.name
        );
        let job =
            JobFile::load(sandbox.write("job.hcl", job), &JobVariables::default()).unwrap().job;
        let task = host.tasks().run(&job).unwrap().remove(0);
        host.jobs().allocation(&task.info().alloc_id).unwrap()
    };

    let extra = json!({"dir": "/disks", "plugin": [1], "controller": [1, 2], "node": [1]});
    let config = format!(
        "cap_add = [\"sys_admin\"]\n security_opt = [\"apparmor=unconfined\"]\n command = \"/plugin\"\n args = [\"-type=csi\", {:?}]\n volumes = [\"{}:/plugin\", \"{}:/disks\"]",
        format!("-extra={extra}"),
        peers::go_fixture().display(),
        sandbox.path("disks").display(),
    );
    let start = || run("", "csi_plugin {\n id = \"disks\"\n type = \"monolith\"\n }", &config);
    let first = start();
    wait_until("the volume", || {
        host.csi_volumes().create(&CsiVolumeSpec::new("db", "disks")).is_ok()
    });

    let user = run(
        "volume \"data\" {\n type = \"csi\"\n source = \"db\"\n access_mode = \"single-node-writer\"\n attachment_mode = \"file-system\"\n }",
        "volume_mount {\n volume = \"data\"\n destination = \"/data\"\n }",
        "command = \"/bin/sh\"\n args = [\"-c\", \"echo hello > /data/file; until [ -e /data/go ]; do sleep 0.1; done\"]",
    );
    // Another container of the plugin unmounts what the first has mounted.
    wait_until("the task's file", || disks.dir("db").join("file").exists());
    first.kill().unwrap();
    first.wait_within(DEADLINE).unwrap();
    let plugin = start();
    fs::write(disks.dir("db").join("go"), "").unwrap();
    let ended = user.wait_within(DEADLINE).unwrap_or_else(|| panic!("{:#?}", user.info()));
    assert_eq!(ended.tasks[0].phase, Phase::Complete, "{ended:#?}");
    assert_eq!(fs::read_to_string(disks.dir("db").join("file")).unwrap(), "hello\n");
    disks.assert_released();

    plugin.kill().unwrap();
    plugin.wait_within(DEADLINE).unwrap();
    let root = sandbox.data_dir().join("csi");
    assert!(!root.exists());
    assert!(!fs::read_to_string("/proc/self/mounts").unwrap().contains(root.to_str().unwrap()));
}
