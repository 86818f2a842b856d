//! The limits on the number of volumes, and on the time for a call.

use super::scene::spec;
use crate::hosting::{assert_contains, start};
use crate::rig::Rig;
use crate::support::Disks;

#[test]
fn a_host_has_at_most_10000_volumes() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    // With no controller, a registration makes no call.
    rig.configure(&disks.block().replace("monolith", "node"));
    let host = start(rig.builder());
    let mut volume = spec(&Disks::volume_file("v", "external_id = \"remote\""));
    let mut register = |number: u32| {
        volume.id = format!("v{number}");
        host.csi_volumes().register(&volume)
    };
    for number in 0..10_000 {
        register(number).unwrap();
    }
    assert_contains(register(10_000).unwrap_err(), &["10000, which is the limit"]);
    register(0).unwrap();
    host.csi_volumes().deregister("default", "v0", false).unwrap();
    register(10_000).unwrap();
}

#[test]
fn a_volume_call_that_times_out_names_its_limit() {
    let rig = Rig::new();
    let disks = Disks::install(&rig);
    rig.configure(&disks.block());
    let host = start(rig.builder());
    disks.fail(serde_json::json!({"CreateVolume": {"code": "DEADLINE_EXCEEDED"}}));
    let error = host.csi_volumes().create(&spec(&Disks::volume_file("v", ""))).unwrap_err();
    assert_contains(error, &["DeadlineExceeded", "the limit is 3 tries of 120s"]);
}
