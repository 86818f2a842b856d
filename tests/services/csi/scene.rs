//! Jobs with a CSI volume, and what a plugin has been asked for them.

use std::time::Duration;

use hostler::config::{VolumeDefinition, VolumeFile};
use hostler::task::{AllocInfo, CsiVolumeSpec, HostedAlloc, HostedTask};
use hostler::{Host, HostBuilder};

use crate::hosting::{self, start};
use crate::rig::{Rig, group, task};
use crate::support::{DEADLINE, Disks, wait_until};

pub const WRITER: &str = "single-node-writer";
pub const SHARED: &str = "multi-node-multi-writer";
/// The calls for one allocation, in their order.
pub const SET_UP: [&str; 3] = ["ControllerPublishVolume", "NodeStageVolume", "NodePublishVolume"];
pub const TEAR_DOWN: [&str; 3] =
    ["NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume"];

/// A group's `volume "data"`, with `more` in it.
pub fn volume(source: &str, access: &str, more: &str) -> String {
    format!(
        "volume \"data\" {{\n type = \"csi\"\n source = {source:?}\n access_mode = {access:?}\n attachment_mode = \"file-system\"\n {more}\n }}\n"
    )
}

/// A batch job whose task `work` has that volume at `/data`.
pub fn job_with(volume: &str, script: &str) -> String {
    let mount = "volume_mount {\n volume = \"data\"\n destination = \"/data\"\n }";
    group(&format!("{volume}{}", task("work", "exec", script, mount)))
}

pub fn spec(file: &str) -> CsiVolumeSpec {
    match VolumeFile::read("volume.hcl", file.as_bytes()).unwrap().volume {
        VolumeDefinition::Csi(spec) => spec,
        other => panic!("{other:?}"),
    }
}

pub fn builder(rig: &Rig) -> HostBuilder {
    let mut timing = hosting::timing();
    timing.csi_probe_interval = Duration::from_millis(100);
    rig.durable().timing(timing)
}

/// A host that runs the plugin, with the volume `db`.
pub fn host_with(rig: &Rig, disks: &Disks, more: &str) -> Host {
    rig.configure(&disks.block());
    let host = start(builder(rig));
    host.csi_volumes().create(&spec(&Disks::volume_file("db", more))).unwrap();
    host
}

/// Runs a job of one task once.
#[track_caller]
pub fn run(rig: &Rig, host: &Host, job: &str) -> (HostedTask, HostedAlloc) {
    let task = host.tasks().run(&rig.load(job)).unwrap().remove(0);
    let alloc = host.jobs().allocation(&task.info().alloc_id).unwrap();
    (task, alloc)
}

/// The allocation, once it has been torn down.
#[track_caller]
pub fn ended(alloc: &HostedAlloc) -> AllocInfo {
    alloc.wait_within(DEADLINE).unwrap_or_else(|| panic!("it goes on: {:#?}", alloc.info()))
}

pub fn events(task: &HostedTask) -> String {
    format!("{:?}", task.info().messages)
}

#[track_caller]
pub fn wait_for_event(task: &HostedTask, text: &str) {
    wait_until(&format!("an event with {text:?}"), || events(task).contains(text));
}

/// The calls about volumes so far, without the first `skip`.
pub fn calls(disks: &Disks, skip: usize) -> Vec<String> {
    let journal = disks.plugin.journal();
    let names = journal.call_names().into_iter().filter(|name| name.contains("Volume"));
    names.skip(skip).map(|name| name.rsplit('/').next().unwrap().to_owned()).collect()
}

/// Nothing is attached, mounted or left in the plugin's directory.
#[track_caller]
pub fn assert_clean(rig: &Rig, disks: &Disks) {
    disks.assert_released();
    let dir = rig.data_dir().join("csi/disks");
    wait_until("an empty directory", || dir.read_dir().map_or(true, |mut it| it.next().is_none()));
    assert!(!rig.mounts().iter().any(|point| point.starts_with(&dir)), "{:?}", rig.mounts());
}
