//! Bad flags, bad config and bad plugins.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::rig::{Rig, device_ids, with_schema};
use crate::support::report::{Driver, Group};
use crate::support::{Fault, Spec};

#[test]
fn a_config_error_shows_its_line_and_nothing_is_fingerprinted() {
    let rig = Rig::new();
    let fixtures =
        [with_schema(Spec::device("gpu"), false), Spec::driver("box")].map(|it| rig.install(it));
    rig.configure("plugin \"gpu\" {\n  config {\n    cuont = 1\n  }\n}\nplugin \"box\" {}");
    for command in ["fingerprint", "validate", "stats", "reserve a b", "agent"] {
        let ran = rig.run(command).exits(2);
        assert_eq!(ran.stdout, "");
        assert_eq!(
            ran.stderr,
            "error: plugin \"gpu\": unknown field \"cuont\"\n \
             --> agent.hcl:3:5\n  |\n3 |     cuont = 1\n  |     ^^^^^\n  |\n  \
             = help: did you mean \"count\"?\n"
        );
    }
    rig.configure("plugin \"gpu\" {\n  config {\n    count = \"many\"\n  }\n}");
    rig.run("fingerprint").exits(2).says(&["agent.hcl:3:", "count", "number"]);
    for journal in fixtures.map(|fixture| fixture.journal()) {
        assert!(journal.calls("Fingerprint").is_empty() && journal.running().is_empty());
    }
}

#[test]
fn a_config_that_the_plugin_itself_refuses_is_a_config_error() {
    let rig = Rig::new();
    rig.configure("plugin \"example-fs-device\" { config { dir = \"missing\" } }");
    rig.run("fingerprint").exits(2).says(&["agent.hcl:1:", "\"missing\""]);
}

#[test]
fn any_broken_file_is_drawn_without_harm() {
    let rig = Rig::new();
    let long = format!("a = [{} }}", "1,".repeat(50_000));
    let texts: [&[u8]; 7] = [
        b"plugin \"a\" {",
        b"plugin \"a\" {\n",
        b"\xef\xbb\xbfclient {\r\n\t= 1\r\n}",
        b"a = \"\xff\"",
        "/* \x1b[2J \u{9b} \u{202e} 日本語 */ } \x07".as_bytes(),
        b"{\"plugin\": ",
        long.as_bytes(),
    ];
    for text in texts {
        rig.write("agent.hcl", text);
        let ran = rig.run("validate").exits(2).says(&["--> agent.hcl:", "^"]);
        assert!(!ran.stderr.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{:?}", ran.stderr);
        assert!(ran.stderr.len() < 1000, "{}", ran.stderr);
    }
}

#[test]
fn bad_flags_and_settings_exit_with_2() {
    let rig = Rig::new();
    rig.run("fingerprint --timeout 5").exits(2).says(&["--timeout", "\"5s\""]);
    rig.run("fingerprint --timeout 0").exits(2).says(&["from 1ms"]);
    rig.run("fingerprint --log-level loud").exits(2).says(&["debug"]);
    rig.run("fingerprnit").exits(2).says(&["fingerprint"]);
    rig.run("fingerprint --config missing.hcl").exits(2).says(&["cannot read \"missing.hcl\""]);
    rig.run("fingerprint --plugin-dir agent.hcl").exits(2).says(&["cannot be listed"]);
    fs::set_permissions(rig.plugin_dir(), Permissions::from_mode(0o777)).unwrap();
    rig.run("fingerprint").exits(2).says(&["chmod o-w"]);
}

#[test]
fn a_plugin_that_needs_a_block_fails_alone() {
    let rig = Rig::new();
    rig.install(with_schema(Spec::device("needy"), true));
    rig.install(Spec::device("good"));
    let ran = rig.run("fingerprint --json").exits(1).says(&["\"needy\"", "\"count\""]);
    assert_eq!(device_ids(&ran.json()), ["dev0", "dev1"]);
}

#[test]
fn each_broken_plugin_is_named_once_with_its_cause_and_last_lines() {
    let rig = Rig::new();
    let cases = [
        ("exits", Fault::ExitEarly(3, "last words of exits"), "exit status: 3"),
        ("babbles", Fault::Rubbish("hello world"), "\"hello world\""),
        ("ancient", Fault::ProtocolVersion(1), "version"),
        ("futuristic", Fault::ApiVersion("v9.0.0"), "v9.0.0"),
    ];
    for (name, fault, _) in cases.clone() {
        rig.install(
            Spec::device(name).set("stderr_first", format!("last words of {name}\n")).fault(fault),
        );
    }
    rig.install(Spec::device("good"));
    for (command, row) in
        [("fingerprint", "fixture/gadget/good dev0 healthy"), ("plugins", "good device")]
    {
        let ran = rig.run(command).exits(1).has_row(row);
        let errors: Vec<_> = ran.stderr.split("error: plugin ").skip(1).collect();
        assert_eq!(errors.len(), cases.len(), "{}", ran.stderr);
        for (name, _, cause) in &cases {
            let error =
                errors.iter().find(|it| it.starts_with(&format!("{name:?} failed"))).unwrap();
            assert!(
                error.contains(cause) && error.contains(&format!("| last words of {name}")),
                "{error}"
            );
        }
    }
}

#[test]
fn a_plugin_that_hangs_is_named_with_its_last_lines() {
    let rig = Rig::new();
    let stuck = Spec::device("stuck").set("stderr_first", "waiting for a lock\n");
    let stuck = rig.install(stuck.fault(Fault::NoHandshake));
    let mute =
        Spec::driver("mute").on_start(json!({"do": "log", "level": "info", "message": "dialling"}));
    rig.install(mute.fault(Fault::NoFingerprint));
    rig.install(Spec::device("good"));
    let ran = rig.run("fingerprint --timeout 10s").exits(1).says(&[
        "plugin \"stuck\" timed out: it did not finish starting within 10s",
        "| waiting for a lock",
        "plugin \"mute\" timed out: it sent no fingerprint within 10s",
        "| dialling",
    ]);
    assert_eq!(ran.has_row("fixture/gadget/good dev0 healthy").stderr.matches("error:").count(), 2);
    assert!(stuck.running().is_empty());
}

#[test]
fn a_plugins_text_cannot_act_on_the_terminal() {
    const EVIL: &str = "a\x1b[2J\u{9b}\u{202e}\x7f\nforged";
    let rig = Rig::new();
    let group = Group::new(&format!("{EVIL}/b/c")).unhealthy(EVIL, EVIL).attr(EVIL, EVIL);
    rig.install(Spec::device("gpu").fingerprint(group));
    rig.install(Spec::driver("box").fingerprint(Driver::healthy(EVIL).attr(EVIL, EVIL)));
    rig.install(Spec::device("dies").fault(Fault::ExitEarly(1, EVIL)));
    rig.install(Spec::device("fails").fault(Fault::Fail("Fingerprint", EVIL)));
    for command in ["fingerprint", "fingerprint --json", "fingerprint --log-level trace", "stats"] {
        // With colour forced, nothing is stripped on the way out.
        let ran = rig.start(rig.command(command).env("CLICOLOR_FORCE", "1")).wait().exits(1);
        let all = ran.stdout + &ran.stderr;
        for bad in ["\x1b[2J", "\u{9b}", "\u{202e}", "\x7f", "\nforged"] {
            assert!(!all.contains(bad), "{command}: {bad:?} in {all:?}");
        }
    }
    assert_eq!(rig.run("fingerprint --json").json()["Drivers"]["box"]["HealthDescription"], EVIL);
}
