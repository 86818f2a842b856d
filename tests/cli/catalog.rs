//! `hostler plugins` and `hostler validate`.

use serde_json::json;

use crate::rig::{Rig, plugin, with_schema};
use crate::support::{Fault, Spec};

#[test]
fn the_catalog_lists_plugins_and_skipped_files_and_fingerprints_nothing() {
    let rig = Rig::new();
    let old = rig.install(Spec::device("gpu").file_name("gpu-old").version("1.0.0"));
    let new = rig.install(Spec::device("gpu").file_name("gpu-new").version("2.0.0"));
    let readme = rig.write("plugins/README", "");
    (rig.run("plugins").exits(0))
        .has_row(&format!("gpu device 2.0.0 v0.1.0 chosen {}", new.path().display()))
        .has_row("gpu device 1.0.0 v0.1.0 shadowed")
        .has_row(&format!("{} it is not executable:", readme.display()))
        .says(&["gpu-old", "gpu-new"]);
    for journal in [old.journal(), new.journal()] {
        assert!(journal.calls("Fingerprint").is_empty() && journal.running().is_empty());
    }
}

#[test]
fn a_name_gives_versions_and_schema_even_while_the_block_is_missing() {
    let rig = Rig::new();
    rig.install(with_schema(Spec::driver("box").file_name("box-driver"), true));
    rig.install(Spec::device("other").fault(Fault::ExitEarly(1, "not asked about")));
    for name in ["box", "box-driver"] {
        let ran = rig.run(&format!("plugins {name}")).exits(1).has_row("Version 0.1.0");
        let ran = ran.has_row("count number yes").has_row("period string no \"5s\"");
        assert!(!ran.stderr.contains("other"), "{}", ran.stderr);
    }
    rig.configure("plugin \"box-driver\" { config { count = 1 } }");
    let catalog = rig.run("plugins box --json").exits(0).json();
    assert_eq!(
        *plugin(&catalog, "box"),
        json!({"Name": "box", "Type": "driver", "Version": "0.1.0", "APIVersion": "v0.1.0",
        "APIVersions": ["v0.1.0"], "Label": "box-driver", "Standing": "chosen",
        "Path": rig.path("plugins/box-driver"), "Schema": [
            {"Name": "count", "Type": "number", "Required": true, "Default": null},
            {"Name": "period", "Type": "string", "Required": false, "Default": "\"5s\""},
        ]})
    );
}

#[test]
fn the_example_shows_its_schema_before_it_has_a_block() {
    let ran = Rig::new().run("plugins example-fs-device").exits(0);
    ran.has_row("list_period string no \"5s\"").says(&["only if the config has a block"]);
}

#[test]
fn an_unknown_name_gets_the_nearest_and_a_skipped_file_its_reason() {
    let rig = Rig::new();
    rig.install(Spec::device("gadget"));
    rig.run("plugins gadegt").exits(2).says(&["did you mean \"gadget\"?"]);
    rig.write("plugins/fresh", "");
    rig.run("plugins fresh").exits(2).says(&["chmod +x"]);
}

#[test]
fn validate_warns_where_nomad_would_skip_an_executable() {
    let rig = Rig::new();
    let blocked = rig.install(Spec::device("with-block"));
    rig.install(Spec::device("bare"));
    rig.configure(&blocked.block());
    let ran = rig.run("validate").exits(0).says(&["Nomad would skip \"bare\""]);
    assert_eq!(ran.stdout, "The config is valid for 2 plugins.\n");
    assert!(!ran.stderr.contains("with-block"));
}

#[test]
fn validate_gives_its_verdict_as_json() {
    let rig = Rig::new();
    rig.install(with_schema(Spec::device("gpu"), false));
    rig.configure("plugin \"gpu\" { config { cuont = 1 } }");
    let verdict = rig.run("validate --json").exits(2).json();
    let error = json!({"File": "agent.hcl", "Line": 1, "Column": 25,
        "Message": "plugin \"gpu\": unknown field \"cuont\"", "Help": "did you mean \"count\"?"});
    assert_eq!(verdict, json!({"Valid": false, "Errors": [error], "Warnings": [], "Failed": []}));

    rig.configure("plugin \"gpu\" {");
    assert_eq!(rig.run("validate --json").exits(2).json()["Valid"], false);
    rig.configure("plugin \"gpu\" {}");
    assert_eq!(rig.run("validate --json").exits(0).json()["Valid"], true);
}

#[test]
fn a_probe_gives_up_on_a_plugin_that_hangs() {
    let rig = Rig::new();
    let stuck = rig.install(Spec::device("stuck").fault(Fault::NoHandshake));
    for command in ["plugins", "validate"] {
        let ran = rig.run(&format!("{command} --timeout 300ms")).exits(1);
        ran.says(&["plugin \"stuck\" failed: it printed no handshake within 300ms"]);
        assert!(stuck.running().is_empty());
    }
}
