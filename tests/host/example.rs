//! `example-fs-device`, in-process and as an executable.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use hostler::builtin::FsConfig;
use hostler::model::{Device, Mount, Node, PluginState};
use hostler::plugin::ErrorKind;
use hostler::{DispenseError, HostBuilder};

use crate::hosting::*;
use crate::support::{Sandbox, wait_for, wait_until};

const NAME: &str = "example-fs-device";
const GROUP: &str = "nomad/file/mock";

fn both_ways(test: impl Fn(&Sandbox, HostBuilder)) {
    for external in [false, true] {
        let sandbox = Sandbox::new();
        let builder = match external {
            true => {
                sandbox.link(NAME, env!("CARGO_BIN_EXE_example-fs-device"));
                builder(&sandbox)
            }
            false => hostler::Host::builder().allow_drivers(["none"]).timing(timing()),
        };
        test(&sandbox, builder);
    }
}

fn devices(node: &Node) -> Vec<Device> {
    node.devices().iter().flat_map(|group| group.devices.clone()).collect()
}

#[test]
fn files_are_devices() {
    both_ways(|sandbox, builder| {
        let dir = sandbox.dir("files");
        sandbox.dir("files/directory");
        let host = start(builder.plugin_config(
            NAME,
            FsConfig { dir: dir.clone(), list_period: "10ms".into(), ..Default::default() },
        ));
        assert!(host.node().devices().is_empty() && host.devices().stats().is_empty());
        assert_eq!(status(&host.node(), NAME).state, PluginState::Running);

        let file = sandbox.write("files/a", "12345");
        fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
        node_where(&host, "the file", |node| devices(node) == [Device::healthy("a")]);
        let mounts = host.devices().reserve(GROUP, &["a"]).unwrap().mounts;
        assert_eq!(mounts, [Mount::new(file.to_str().unwrap(), "/tmp/task-mounts/a")]);
        let none = host.devices().reserve(GROUP, &[""; 0]);
        assert!(
            matches!(none, Err(DispenseError::Plugin { source, .. }) if source.kind() == ErrorKind::InvalidArgument)
        );
        let stats = wait_for("stats", || {
            let stats = host.devices().stats().pop()?.devices.remove("a")?;
            (stats.stats.attributes["mode"].to_string() == "-rw-r-----").then_some(stats)
        });
        assert_eq!(stats.summary.unwrap().to_string(), "5 bytes");
        assert_eq!(
            stats.stats.attributes.keys().collect::<Vec<_>>(),
            ["mode", "modify_time", "size"]
        );

        fs::set_permissions(&file, Permissions::from_mode(0o777)).unwrap();
        node_where(&host, "the file unhealthy", |node| {
            devices(node) == [Device::unhealthy("a", "Device has bad permissions \"-rwxrwxrwx\"")]
        });
        fs::remove_file(&file).unwrap();
        let node = node_where(&host, "no devices", |node| node.devices().is_empty());
        assert_eq!(status(&node, NAME).last_error, None);
        wait_until("no stats", || host.devices().stats().is_empty());

        fs::remove_dir_all(&dir).unwrap();
        let node = node_where(&host, "the fault", |node| status(node, NAME).last_error.is_some());
        assert_contains(status(&node, NAME).last_error.unwrap(), &["files\" cannot be listed"]);
        sandbox.write("files/b", "");
        node_where(&host, "the directory back", |node| devices(node) == [Device::healthy("b")]);
    });
}

#[test]
fn an_unknown_id_is_an_invalid_argument() {
    both_ways(|sandbox, builder| {
        let file = sandbox.write("files/a", "");
        let host = start(builder.plugin_config(
            NAME,
            FsConfig { dir: sandbox.path("files"), list_period: "1h".into(), ..Default::default() },
        ));
        fs::remove_file(file).unwrap();
        let gone = host.devices().reserve(GROUP, &["a"]);
        assert!(
            matches!(gone, Err(DispenseError::Plugin { source, .. }) if source.kind() == ErrorKind::InvalidArgument)
        );
    });
}

#[test]
fn a_bad_setting_is_named() {
    both_ways(|_, builder| {
        for (dir, period, named) in [
            ("", "5s", "dir \"\""),
            ("/missing", "5s", "dir \"/missing\""),
            (".", "5", "list_period"),
            (".", "0", "list_period"),
        ] {
            let config =
                FsConfig { dir: dir.into(), list_period: period.into(), ..Default::default() };
            let errors = builder.clone().plugin_config(NAME, config).probe().unwrap().config_errors;
            assert_contains(&errors[0], &[NAME, named]);
        }
    });
}

#[test]
fn it_runs_in_process_only_when_it_has_a_block() {
    assert!(
        hostler::Host::builder()
            .probe()
            .unwrap()
            .plugins
            .iter()
            .all(|entry| entry.info.name != NAME)
    );
}
