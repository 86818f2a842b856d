//! The Go fixture as a CSI plugin whose volumes really mount.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::wait::{DEADLINE, poll};
use super::{Fixture, Sandbox, Spec, peers};

/// A monolith with the id `disks`. Its volumes outlast its process.
pub struct Disks {
    /// The plugin's process, and its journal.
    pub plugin: Fixture,
    dir: PathBuf,
}

impl Disks {
    /// With every capability that volumes use.
    pub fn install(sandbox: &Sandbox) -> Self {
        Self::with(sandbox, json!({}))
    }

    /// `extra` overrides the settings of `tests/fixtures/README.md`.
    pub fn with(sandbox: &Sandbox, extra: Value) -> Self {
        let (path, dir) = (sandbox.path("disks-plugin"), sandbox.dir("disks"));
        symlink(peers::go_fixture(), &path).unwrap();
        let plugin = Fixture::new(path, sandbox.dir("fixtures/disks"));
        let mut all = json!({
            "dir": dir, "plugin": [1], "controller": [1, 2, 3, 5, 6, 7, 8, 9], "node": [1, 3],
        });
        all.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        plugin.reconfigure(Spec::new("csi", "disks.test").set("extra", all));
        Self { plugin, dir }
    }

    /// The block with which an agent file has hostler run the plugin.
    pub fn block(&self) -> String {
        format!(
            "csi_plugin \"disks\" {{\n type = \"monolith\"\n command = {:?}\n }}\n",
            self.plugin.path()
        )
    }

    /// A system job that runs the plugin as a task of a driver that does not isolate it.
    pub fn job(&self, driver: &str) -> String {
        format!(
            r#"job "disks" {{
              type = "system"
              group "plugin" {{
                restart {{
                  delay = "1s"
                }}
                task "plugin" {{
                  driver = {driver:?}
                  config {{
                    command = {:?}
                  }}
                  csi_plugin {{
                    id   = "disks"
                    type = "monolith"
                  }}
                }}
              }}
            }}"#,
            self.plugin.path()
        )
    }

    /// A volume file for one writer, with `more` at its end.
    pub fn volume_file(id: &str, more: &str) -> String {
        let capability = Self::capability("single-node-writer", "file-system");
        format!(
            "type = \"csi\"\nid = {id:?}\nname = {id:?}\nplugin_id = \"disks\"\n{capability}{more}\n"
        )
    }

    /// A volume file's `capability` block.
    pub fn capability(access: &str, attachment: &str) -> String {
        format!("capability {{\n access_mode = {access:?}\n attachment_mode = {attachment:?}\n}}\n")
    }

    /// The files of the volume that was created with that name.
    pub fn dir(&self, name: &str) -> PathBuf {
        self.dir.join(format!("vol-{name}"))
    }

    /// What the storage system has: `disks` by their ids, `snapshots` and `violations`.
    pub fn state(&self) -> Value {
        serde_json::from_slice(&fs::read(self.dir.join("state.json")).unwrap()).unwrap()
    }

    /// Replaces the faults of the running plugin's calls.
    pub fn fail(&self, calls: Value) {
        self.plugin.command(json!({"do": "calls", "calls": calls}));
    }

    /// Waits until no volume is attached, staged or published. No call may have been out of order.
    #[track_caller]
    pub fn assert_released(&self) {
        let is_free = |disk: &Value| {
            disk["attached"] == false && disk["staged"] == "" && disk["published"] == json!({})
        };
        let all_are_free = || self.state()["disks"].as_object().unwrap().values().all(is_free);
        let released = poll(DEADLINE, || all_are_free().then_some(()));
        assert!(released.is_some() && self.state()["violations"].is_null(), "{:#}", self.state());
    }
}
