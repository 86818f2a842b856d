//! What hostler takes from agent files, and what it says about bad ones.

use std::fs;
use std::time::Duration;

use serde_json::json;

use super::{load, unpack};
use crate::config::csi::CsiEndpoint;
use crate::config::{AgentConfig, FileLimits};
use crate::schema::{Spec, Type};

const FILE: &str = "data_dir = \"/srv/é\"\nbind_addr = \"0.0.0.0\"\nclient {\n\tnode_class = \"edge\"\n\
    meta { \"rack.id\" = 7 }\n\
    options { \"driver.allowlist\" = \"docker, exec,\", \"driver.blacklist\" = \"java\"\n\
    \"driver.raw_exec.enable\" = \"1\" }\n}\nplugin \"p\" {}\n";

#[test]
fn reads_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}{}", FILE.trim_end().replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let options = json!({"driver.whitelist": "docker,exec", "driver.denylist": "java", "driver.raw_exec.enable": true});
    let client = json!({"node_class": "edge", "meta": {"rack.id": "7"}, "options": options});
    let as_json = json!({"data_dir": "/srv/é", "client": client, "plugin": {"p": {}}}).to_string();
    for bytes in [FILE.into(), windows.into_bytes(), utf16, as_json.into_bytes()] {
        let agent = load("agent.hcl", bytes).unwrap();
        assert_eq!(agent.data_dir(), Some("/srv/é".as_ref()));
        assert_eq!(
            (agent.client.class.as_deref(), agent.client.meta["rack.id"].as_str()),
            (Some("edge"), "7")
        );
        assert_eq!(agent.drivers.allowlist.as_ref().unwrap().0, ["docker", "exec"]);
        assert_eq!(agent.drivers.denylist.as_ref().unwrap().0, ["java"]);
        assert_eq!(agent.drivers.configs["raw_exec"], json!({"enabled": true}));
        assert!(agent.plugins["p"].config.is_empty() && agent.warnings().is_empty());
    }
}

#[test]
fn faults_name_the_place_and_the_fix() {
    for (text, expected) in [
        (
            "\nplugin_dri = \"x\"",
            "a.hcl:2:1: unknown field \"plugin_dri\"; did you mean \"plugin_dir\"?",
        ),
        (
            "client { options { \"driver.alowlist\" = \"x\" } }",
            "did you mean \"driver.allowlist\"?",
        ),
        (
            "plugin \"p\" { confg {} }",
            "plugin \"p\": unknown field \"confg\"; did you mean \"config\"?",
        ),
        ("plugin \"p\" { args = \"-v\" }", "a.hcl:1:21: plugin \"p\": args: expected a list"),
        ("plugin \"p\" { sha256 = \"abc\" }", "64 hexadecimal digits"),
        ("plugin \"../p\" {}", "slash"),
        ("plugin { config {} }", "needs a label"),
        ("client { client_min_port = 70000 }", "from 0 to 65535"),
        ("client { client_min_port = 9, client_max_port = 8 }", "above client_max_port"),
        ("client { min_dynamic_port = 40000 }", "40000 is above max_dynamic_port, which is 32000"),
        (
            "client { reserved { reserved_ports = \"22;80\" } }",
            "a.hcl:1:38: reserved.reserved_ports",
        ),
        ("client { reserved { reserved_ports = \"1-65536\" } }", "no number above 65535"),
        ("client { reserved { reserved_port = \"22\" } }", "did you mean \"reserved_ports\"?"),
        ("client { resreved {} }", "did you mean \"reserved\"?"),
        ("client { users { dynamic_user_min = 0 } }", "0 is root"),
        ("client { users { dynamic_user_min = 90000 } }", "above dynamic_user_max"),
        ("client { host_network \"a\" { cidr = \"10.0.0.1\" } }", "not a block of addresses"),
        ("client { preferred_address_family = \"ip6\" }", "did you mean \"ipv6\"?"),
        ("client { cgroup_parent = \"a/../..\" }", "client.cgroup_parent"),
        ("client { chroot_env { \"/bin\" = \"../x\" } }", "cannot be put at"),
        ("client { options { \"env.denylist\" = \"A B\" } }", "put commas between the names"),
        ("client { options { \"user.denylst\" = \"a\" } }", "did you mean \"user.denylist\"?"),
        ("client { options { \"docker.volumes.enabled\" = \"no\" } }", "true or false"),
        ("client {\n", "a.hcl:1:8: this block is never closed"),
        ("name = \"a\nb\"", "a.hcl:1:8: this string is never closed"),
        ("name = “a”", "plain double quotes"),
        ("name = \"C:\\dir\"", "a.hcl:1:11: this is not an escape"),
        ("name = <<EOT\na", "heredoc is never closed"),
        ("/* a", "comment is never closed"),
        ("{\"name\": \"a\" \"b\"}", "a.hcl:1:14: expected `,` or `}`"),
        ("job \"j\" {}", "this is a job file"),
        ("csi_plugin \"c\" { type = \"nod\", socket = \"s\" }", "did you mean \"node\"?"),
        (
            "csi_plugin \"c\" { type = \"node\", socket = \"s\", command = \"c\" }",
            "either `socket`",
        ),
        ("csi_plugin \"c\" { socket = \"s\" }", "\"type\" is missing"),
        ("plugin \"p\" { \"\\x1b[2J\" = 1 }", "\\u{1b}[2J"),
    ] {
        let error = load("a.hcl", text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
    let error = load("a.hcl", b"\nname = \"\xe9\"").unwrap_err();
    assert_eq!(error.to_string(), "a.hcl:2:9: this is not UTF-8 text; save the file as UTF-8");
}

#[test]
fn an_unknown_key_is_a_warning() {
    let agent = load("a.hcl", "newer_feature {}\nclient { plugin_dir = \"x\" }").unwrap();
    assert_eq!(
        agent.warnings(),
        [
            "a.hcl:1:1: unknown field \"newer_feature\" is ignored",
            "a.hcl:2:10: unknown field \"plugin_dir\" is ignored; it belongs at the top of the file"
        ]
    );
}

#[test]
fn keys_that_only_a_cluster_reads_are_accepted() {
    let text = "client {\n cni_path = \"/x\"\n servers = [\"a\"]\n common_plugin_dir = \"/x\"\n \
                gc_volumes_on_node_gc = true\n fingerprint \"env_aws\" {}\n}";
    assert_eq!(load("a.hcl", text).unwrap().warnings(), [""; 0]);
}

#[test]
fn dockers_older_options_become_its_config() {
    let text = "client { options {\n \"docker.caps.whitelist\" = \"CHOWN, KILL\"\n \
                \"docker.volumes.enabled\" = \"0\"\n \"docker.volumes.selinuxlabel\" = \"z\"\n } }";
    assert_eq!(
        load("a.hcl", text).unwrap().drivers.configs["docker"],
        json!({"allow_caps": ["CHOWN", "KILL"], "volumes": {"enabled": false, "selinuxlabel": "z"}})
    );
}

#[test]
fn a_later_file_replaces_only_the_keys_that_it_has() {
    let dir = tempfile::tempdir().unwrap();
    let first = "client { node_pool = \"a\", reserved { cpu = 5, reserved_ports = \"22\" } }";
    fs::write(dir.path().join("1.hcl"), first).unwrap();
    fs::write(dir.path().join("2.json"), r#"{"client": {"reserved": {"cpu": 7}}}"#).unwrap();
    let client = AgentConfig::load([dir.path()]).unwrap().client;
    assert_eq!((client.pool.as_deref(), client.reserved_mhz), (Some("a"), Some(7)));
    assert!(client.reserved_ports.unwrap().contains(22));
}

#[test]
fn csi_blocks_give_a_socket_or_a_command() {
    let text = "csi_plugin \"a\" { type = \"node\", socket = \"unix:///s\", health_timeout = \"1m\" }\n\
                csi_plugin \"b\" { type = \"monolith\", command = \"c\", args = [\"-v\"] }";
    let plugins = load("a.hcl", text).unwrap().csi_plugins;
    assert_eq!(plugins["a"].endpoint, CsiEndpoint::Socket("/s".into()));
    assert_eq!(plugins["a"].health_timeout, Some(Duration::from_secs(60)));
    assert_eq!(
        plugins["b"].endpoint,
        CsiEndpoint::Command { command: "c".into(), args: vec!["-v".into()] }
    );
}

#[test]
fn a_later_config_replaces_an_earlier_one_whole_with_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(
        dir.path().join("1.hcl"),
        "plugin \"p\" { args = [\"-v\"], config { a = 1, b = 1 } }",
    )
    .unwrap();
    fs::write(dir.path().join("2.json"), r#"{"plugin": {"p": {"config": {"b": 2}}}}"#).unwrap();
    fs::write(dir.path().join("3.hcl"), "plugin \"p\" {}").unwrap();
    fs::write(dir.path().join("4.hcl~"), "rubbish").unwrap();
    let agent = AgentConfig::load([dir.path()]).unwrap();
    let schema = Spec::object([("a", Spec::attr(Type::Number)), ("b", Spec::attr(Type::Number))]);
    assert_eq!(
        unpack(&agent.plugins["p"].config.decode(Some(&schema)).unwrap()),
        json!({"a": null, "b": 2})
    );
    assert_eq!(agent.plugins["p"].args, ["-v"]);
    let [warning] = agent.warnings() else { panic!("{:?}", agent.warnings()) };
    assert!(warning.contains("1.hcl:1:8") && warning.contains("2.json:1:13"), "{warning}");
}

#[test]
fn a_blocks_defaults_hold_whether_it_is_absent_empty_or_partial() {
    let gc = Spec::object([
        ("image", Spec::attr(Type::Bool)),
        ("image_delay", Spec::attr(Type::String).default("3m")),
    ]);
    let schema = Spec::object([("gc", Spec::block(gc).default_from_fields())]);
    for body in ["", "gc {}", "gc { image = false }"] {
        let agent = load("a.hcl", format!("plugin \"docker\" {{ config {{ {body} }} }}")).unwrap();
        assert_eq!(
            unpack(&agent.plugins["docker"].config.decode(Some(&schema)).unwrap())["gc"]["image_delay"],
            "3m"
        );
    }
}

#[test]
fn a_map_attribute_can_be_written_as_the_error_says() {
    let schema = Spec::object([("m", Spec::attr(Type::map(Type::String)))]);
    let decode = |value: &str| {
        load("a.hcl", format!("plugin \"p\" {{ config {{ m = {value} }} }}"))?.plugins["p"]
            .config
            .decode(Some(&schema))
    };
    let spelling = "\"${{ key = \"value\" }}\"";
    assert!(decode("{ key = \"value\" }").unwrap_err().help().unwrap().contains(spelling));
    assert_eq!(unpack(&decode(spelling).unwrap()), json!({"m": {"key": "value"}}));
}

#[test]
fn size_and_nesting_have_limits() {
    for text in [
        "a {".repeat(99_999),
        format!("a = {}", "[".repeat(99_999)),
        "a ".repeat(99_999),
        "{\"a\":".repeat(99_999),
    ] {
        assert!(load("a.hcl", text).unwrap_err().message().contains("limit of 32"));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "ui { a {} }").unwrap();
    let load = |size, nesting| AgentConfig::load_with([&file], FileLimits { size, nesting });
    load(11, 2).unwrap();
    assert!(load(10, 2).unwrap_err().message().contains("limit of 10 bytes"));
    assert!(load(11, 1).unwrap_err().message().contains("limit of 1"));
}

#[test]
fn a_key_of_nomads_that_has_no_effect_is_a_warning() {
    let agent = load("a.hcl", "log_file = \"/var/log/nomad.log\"\nenable_syslog = true").unwrap();
    let expected = [("a.hcl:1:", "log_file"), ("a.hcl:2:", "enable_syslog")];
    assert_eq!(agent.warnings().len(), expected.len(), "{:?}", agent.warnings());
    for (warning, (place, key)) in agent.warnings().iter().zip(expected) {
        let is_named = warning.starts_with(place) && warning.contains(key);
        assert!(is_named && warning.contains("no effect"), "{warning}");
    }
}
