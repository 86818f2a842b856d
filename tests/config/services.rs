//! The blocks for services, updates, networks, CSI volumes, Vault and identities.

use std::fs;
use std::time::Duration;

use hostler::task::*;
use serde_json::json;

use crate::jobs::{fixture, load};
use crate::nomad;
use crate::support::{Nomad, NomadVersion, Role, process};

fn text() -> String {
    fs::read_to_string(fixture("services.nomad.hcl")).unwrap()
}

#[test]
fn defaults_and_inheritance_are_nomads() {
    let file = load(&text()).unwrap();
    assert_eq!(file.warnings, [""; 0]);
    let [front, back] = &file.job.groups[..] else { panic!() };
    let update = file.job.update_strategy(front).unwrap();
    assert_eq!((update.max_parallel, update.canary, update.auto_revert), (2, 1, false));
    assert_eq!(file.job.update_strategy(back), None);
    assert_eq!(front.network.mode, NetworkMode::Cni("lan".into()));
    assert_eq!(front.ports[0].host_network.as_deref(), Some("public"));
    let names = Vec::from_iter(front.all_services().map(|service| &service.name));
    assert_eq!(names, ["shop-front", "shop-front-serve"]);
    let [http, script] = &front.services[0].checks[..] else { panic!() };
    let restart = http.check_restart.unwrap();
    assert_eq!((restart.limit, restart.grace, restart.ignore_warnings), (3, Duration::ZERO, true));
    assert_eq!(
        [http.on_update, script.on_update],
        [OnUpdate::IgnoreWarnings, OnUpdate::RequireHealthy]
    );
    assert_eq!(front.tasks[0].vault.as_ref().unwrap().role.as_deref(), Some("shop"));
    let own = back.tasks[0].vault.as_ref().unwrap();
    assert_eq!((&own.role, own.env), (&None, false));
    assert_eq!(own.change_mode, ChangeMode::Signal("SIGHUP".into()));
}

#[test]
fn every_form_of_the_job_reads_the_same() {
    let job = load(&text()).unwrap().job;
    assert_eq!(load(&nomad::output(&text())).unwrap().job, job);
    assert_eq!(load(&job.to_api_json()).unwrap().job, job);
    assert_eq!(serde_json::from_str::<Job>(&serde_json::to_string(&job).unwrap()).unwrap(), job);
}

/// The server fills in every default, so this compares what the reader and the writer do with it.
#[test]
fn a_server_stores_the_same_job_from_the_file_and_from_our_json() {
    let vault = "vault {\nenabled = true\ndefault_identity { aud = [\"vault.io\"] }\n}";
    let server = Nomad::builder(NomadVersion::New, Role::Server).hcl(vault).start();
    let ours = load(&text()).unwrap().job;
    let dir = tempfile::tempdir().unwrap();
    let json = dir.path().join("job.json");
    fs::write(&json, format!("{{\"Job\": {}}}", ours.to_api_json())).unwrap();
    process::run(server.command().args(["job", "run", "-detach", "-json"]).arg(json));
    let from_json = server.get("/v1/job/shop");
    process::run(
        server.command().args(["job", "run", "-detach"]).arg(fixture("services.nomad.hcl")),
    );
    let from_file = server.get("/v1/job/shop");
    let [from_json, from_file] =
        [from_json, from_file].map(|job| load(&json!({"Job": job}).to_string()).unwrap().job);
    assert_eq!(from_json.groups, from_file.groups);
    for (theirs, ours) in from_file.groups.iter().zip(&ours.groups) {
        assert_eq!(Vec::from_iter(theirs.all_services()), Vec::from_iter(ours.all_services()));
        assert_eq!((theirs.update, theirs.migrate), (ours.update, ours.migrate));
        assert_eq!((&theirs.network, &theirs.ports), (&ours.network, &ours.ports));
        assert_eq!((&theirs.volumes, &theirs.disconnect), (&ours.volumes, &ours.disconnect));
        assert_eq!(theirs.tasks[0].vault, ours.tasks[0].vault);
    }
}
