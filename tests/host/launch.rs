//! Launching and configuring, and each way in which that fails.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use hostler::config::AgentConfig;
use hostler::model::{PluginKind, PluginState};
use hostler::{Host, HostError, Limits};
use serde_json::{Value, json};

use crate::hosting::*;
use crate::support::{Fault, Sandbox, Spec, peers, process};

pub fn one_field(required: bool) -> Value {
    json!({"object": {"socket": {"attr": {"type": "string", "required": required}}}})
}

#[test]
fn a_plugin_is_launched_once_configured_and_stopped_in_order() {
    let sandbox = Sandbox::new();
    let driver = sandbox.install(
        Spec::driver("ordered").schema(one_field(true)).api_versions(&["0.1.0", "0.2.0", "0.3.0"]),
    );
    let settings = builder(&sandbox).plugin_config("ordered", json!({"socket": "${x}"}));
    let host = start(settings.api_versions(PluginKind::Driver, ["v0.1.0", "v0.2.0"]));

    let call = driver.wait_for_call("SetConfig", 1);
    assert_eq!(
        (call.config(), &call.request["plugin_api_version"]),
        (json!({"socket": "${x}"}), &json!("0.2.0"))
    );
    let agent = &call.request["nomad_config"]["driver"];
    assert_eq!((&agent["ClientMinPort"], &agent["ClientMaxPort"]), (&json!(14000), &json!(14512)));
    let distances = &agent["Topology"]["distances"];
    assert_eq!(
        distances["values"].as_array().unwrap().len() as u64,
        distances["dimension"].as_u64().unwrap().pow(2)
    );
    assert_ne!(agent["Topology"]["cores"][0]["base_speed"], "0");
    assert!(process::threads(std::process::id()).contains(&"plugin-ordered".into()));
    host.shutdown();

    let journal = driver.journal();
    let [launch] = &journal.launches()[..] else { panic!("{journal:?}") };
    assert!(!launch.alive() && !Path::new(&launch.env["TMPDIR"]).parent().unwrap().exists());
    assert_eq!(launch.env["PLUGIN_UNIX_SOCKET_DIR"], launch.env["TMPDIR"]);
    let expected = [
        "BasePlugin/SetConfig",
        "Driver/Init",
        "Driver/Fingerprint",
        "Driver/Shutdown",
        "GRPCController/Shutdown",
    ];
    assert_eq!(
        journal.call_names().into_iter().filter(|name| expected.contains(name)).collect::<Vec<_>>(),
        expected
    );
    assert_eq!(logged("\"ordered\" has failed"), [""; 0]);
}

#[test]
fn every_recorded_config_reaches_a_go_plugin_as_nomad_sends_it() {
    let cases: Value = serde_json::from_str(include_str!("../config/cases.json")).unwrap();
    for case in cases["cases"].as_array().unwrap() {
        let sandbox = Sandbox::new();
        let probe = sandbox.install(Spec::device("probe").schema(case["schema"].clone()));
        let file = sandbox.write(case["file"].as_str().unwrap(), case["text"].as_str().unwrap());
        let errors = AgentConfig::load([file]).map_or_else(
            |error| vec![error],
            |config| builder(&sandbox).config(&config).probe().unwrap().config_errors,
        );
        match &errors[..] {
            [] => assert_eq!(
                probe.wait_for_call("SetConfig", 1).config(),
                case["sent"],
                "{}",
                case["name"]
            ),
            [error, ..] => {
                assert_eq!(case["refused"], true, "{error}");
                assert_contains(error, &["agent.hcl:", case["field"].as_str().unwrap_or_default()]);
            }
        }
    }
}

#[test]
fn old_plugins_and_tcp_plugins_work() {
    let sandbox = Sandbox::new();
    sandbox.install(
        Spec::driver("old")
            .fault(Fault::NoInitOrShutdown)
            .fault(Fault::Unimplemented("Health/Check")),
    );
    sandbox.install(Spec::driver("tcp").tcp());
    let node = start(builder(&sandbox)).node();
    assert!(node.driver("old").unwrap().healthy && node.driver("tcp").unwrap().healthy);
}

#[test]
fn each_broken_plugin_fails_alone_with_its_cause_and_leaves_nothing() {
    let cases: &[(Fault, &[&str])] = &[
        (Fault::ExitEarly(3, "no licence"), &["exited (exit status: 3)", "| no licence"]),
        (
            Fault::Rubbish("hello"),
            &["\"hello\" before its handshake", "stdout is for the handshake"],
        ),
        (Fault::ProtocolVersion(1), &["protocol version \"1\""]),
        (Fault::ApiVersion("v9.0.0"), &["[\"v9.0.0\"]", "[\"v0.1.0\"]"]),
        (Fault::NetRpc, &["not gRPC"]),
        (Fault::RefuseConfig("no such bus"), &["no such bus"]),
        (Fault::Fail("PluginInfo", "\x1b[2Jwho?"), &["PluginInfo failed: \\u{1b}[2Jwho?"]),
        (Fault::DeepSchema(20), &["schema", "32"]),
        (Fault::DeepSchema(1000), &["ConfigSchema failed", "recursion"]),
        (Fault::Oversize(9 << 20), &["Fingerprint failed", "over the limit of 8388608 bytes"]),
        (Fault::Undecodable, &["cannot be decoded"]),
        (Fault::InvalidGroup, &["needs a vendor"]),
    ];
    let sandbox = Sandbox::new();
    let install = |(number, (fault, _)): (usize, &(Fault, _))| {
        sandbox.install(Spec::device(&format!("bad{number}")).fault(fault.clone()))
    };
    let broken: Vec<_> = cases.iter().enumerate().map(install).collect();
    sandbox.install(Spec::device("needy").schema(one_field(true)));
    sandbox.install(Spec::device("mute").call("PluginInfo", json!({"ignore": true})));
    sandbox.script("chatty", "head -c 100000 /dev/zero | tr '\\0' x");
    let mut foreign = fs::read("/bin/true").unwrap();
    foreign[18..20].fill(0); // The machine, in its ELF header.
    for (name, bytes) in [("plugins/text", b"exit 0\n".to_vec()), ("plugins/foreign", foreign)] {
        fs::set_permissions(sandbox.write(name, bytes), Permissions::from_mode(0o755)).unwrap();
    }
    sandbox.install(Spec::device("sound"));
    let mut timing = timing();
    (timing.backoff_initial, timing.backoff_max) = (timing.first_batch, timing.first_batch);
    let host = start(durable(&sandbox).timing(timing));

    let first = host.first_batch();
    let error = |name: &str| status(&first.node, name).last_error.unwrap();
    for (number, (_, parts)) in cases.iter().enumerate() {
        assert_contains(error(&format!("bad{number}")), parts);
    }
    assert_contains(error("needy"), &["needy", "socket"]);
    assert_contains(error("mute"), &["neither driver nor device"]);
    assert_contains(error("chatty"), &["over 4096 bytes"]);
    for name in ["text", "foreign"] {
        assert_contains(error(name), &["Exec format error", "use a build for this machine"]);
    }
    assert_eq!(first.failed.len(), cases.len() + 5);
    assert_eq!(first.node.devices()[0].id(), "fixture/gadget/sound");
    assert_eq!(status(&first.node, "needy").state, PluginState::Failed);
    crate::support::wait_until("only the sound plugin's process and socket are left", || {
        broken.iter().all(|plugin| plugin.running().is_empty())
            && fs::read_dir(sandbox.data_dir().join("run")).unwrap().count() == 1
    });
}

#[test]
fn plugins_that_hang_hold_up_no_neighbour_and_are_named() {
    let sandbox = Sandbox::new();
    let hanging =
        [("a", Fault::NoHandshake), ("b", Fault::Hang("SetConfig")), ("c", Fault::NoFingerprint)];
    let hanging = hanging.map(|(name, fault)| sandbox.install(Spec::device(name).fault(fault)));
    sandbox.install(Spec::device("sound"));
    let mut patient = timing();
    (patient.handshake, patient.call) = (patient.first_batch, patient.first_batch);
    let host = builder(&sandbox).timing(patient).start().unwrap();
    host.devices().reserve("fixture/gadget/sound", &["dev0"]).unwrap();
    assert_eq!(host.waiting_for(), ["a", "b", "c"]);
    assert!(host.node().devices().is_empty());
    drop(host);
    assert!(hanging.iter().all(|plugin| plugin.running().is_empty()));

    let mut brief = timing();
    brief.first_batch = Duration::from_millis(300);
    let first = builder(&sandbox).timing(brief).start().unwrap().first_batch();
    assert_eq!(first.timed_out[..3], ["a", "b", "c"]);

    let mut brief = timing();
    (brief.handshake, brief.call) = (Duration::from_secs(1), Duration::from_secs(1));
    let host = builder(&sandbox).timing(brief).start().unwrap();
    crate::support::wait_until("the deadlines pass", || {
        let failed = host.catalog().failed;
        let has =
            |cause| failed.iter().any(|status| status.last_error.as_ref().unwrap().contains(cause));
        has("no handshake within 1s") && has("SetConfig failed: no answer within the deadline")
    });
}

#[test]
fn a_refused_config_stops_the_start_before_any_fingerprint() {
    for (spec, config, parts) in [
        (Spec::device("p"), "sockit = \"s\"", &["agent.hcl:3:", "sockit", "socket"][..]),
        (
            Spec::device("p").fault(Fault::RefuseConfig("no such bus")),
            "socket = \"s\"",
            &["agent.hcl:", "no such bus"],
        ),
    ] {
        let sandbox = Sandbox::new();
        let plugins = [
            sandbox.install(spec.schema(one_field(false))),
            sandbox.install(Spec::driver("other")),
        ];
        let file = sandbox.config(&format!("plugin \"p\" {{\n config {{\n {config}\n }}\n}}\n"));
        let Err(error @ HostError::Config(_)) =
            builder(&sandbox).config(&AgentConfig::load([file]).unwrap()).start()
        else {
            panic!("it started")
        };
        assert_contains(error, parts);
        for plugin in plugins {
            assert!(
                plugin.running().is_empty() && plugin.journal().calls("Fingerprint").is_empty()
            );
        }
    }
}

#[test]
fn the_hosts_own_settings_are_checked() {
    let (mut limits, mut timing) = (Limits::default(), timing());
    (limits.message, timing.call) = (0, Duration::MAX);
    for (builder, cause) in [
        (Host::builder().limits(limits), "message"),
        (Host::builder().timing(timing), "call"),
        (Host::builder().plugin_dir(""), "plugin directory"),
        (Host::builder().plugin_dir("Cargo.toml"), "cannot be listed"),
        (Host::builder().api_versions(PluginKind::Device, ["new"]), "API versions"),
        (Host::builder().plugin_sha256("p", "abc"), "64 hex digits"),
    ] {
        let Err(HostError::Setting(message)) = builder.start() else { panic!("{cause} was taken") };
        assert_contains(message, &[cause]);
    }
}

#[test]
fn only_a_trusted_executable_is_run() {
    let sandbox = Sandbox::new();
    let [open, wrong, right] =
        ["open", "wrong", "right"].map(|name| sandbox.install_copy(Spec::device(name)));
    fs::set_permissions(open.path(), Permissions::from_mode(0o777)).unwrap();
    fs::set_permissions(sandbox.dir("drop"), Permissions::from_mode(0o777)).unwrap();
    fs::copy(right.path(), sandbox.path("drop/linked")).unwrap();
    sandbox.link("linked", sandbox.path("drop/linked"));
    let digest =
        process::run(std::process::Command::new("sha256sum").arg(right.path()))[..64].to_owned();
    let node = start(
        builder(&sandbox).plugin_sha256("wrong", "0".repeat(64)).plugin_sha256("right", &digest),
    )
    .node();

    assert_contains(status(&node, "open").last_error.unwrap(), &["plugins/open", "chmod o-w"]);
    assert_contains(status(&node, "linked").last_error.unwrap(), &["drop\"", "chmod o-w"]);
    assert_contains(status(&node, "wrong").last_error.unwrap(), &[&digest, "pins 000"]);
    assert_eq!([open, wrong, right].map(|plugin| plugin.journal().launches().len()), [0, 0, 1]);

    fs::set_permissions(sandbox.plugin_dir(), Permissions::from_mode(0o1777)).unwrap();
    assert_contains(builder(&sandbox).start().unwrap_err(), &["plugin directory", "chmod o-w"]);
}

#[test]
fn a_plugin_holds_only_its_own_three_descriptors() {
    let sandbox = Sandbox::new();
    // As gRPC's are for a moment, this one is not closed on exec.
    let _careless = rustix::io::dup(fs::File::open("/dev/zero").unwrap()).unwrap();
    let plugins: Vec<_> =
        (0..8).map(|number| sandbox.install(Spec::device(&format!("p{number}")))).collect();
    let _host = start(builder(&sandbox));
    for plugin in plugins {
        assert_eq!(plugin.journal().launches()[0].fds.keys().collect::<Vec<_>>(), [&0, &1, &2]);
    }
}

/// Nomad's log collector is no base plugin, but it is built on a current go-plugin.
#[test]
fn todays_go_plugin_handshakes_and_shuts_down_on_request() {
    let sandbox = Sandbox::new();
    let (nomad, exit) =
        (peers::nomad(*peers::NomadVersion::ALL.last().unwrap()), sandbox.path("exit"));
    sandbox.script("logmon", &format!("{nomad:?} logmon; echo $? > {exit:?}"));
    let mut timing = timing();
    timing.stop_grace = crate::support::DEADLINE;
    let catalog = builder(&sandbox).timing(timing).probe().unwrap();
    assert_contains(
        catalog.failed[0].last_error.as_ref().unwrap(),
        &["PluginInfo failed", "unknown service"],
    );
    assert_eq!(fs::read_to_string(exit).unwrap(), "0\n");
}
