//! An rkt with a store of its own, an image for it, and a record of its command lines.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use hostler::model::TaskConfig;
use hostler::plugin::{Driver, TaskHandle};
use serde_json::{Value, json};

use crate::hosted::Hosted;
use crate::lifecycle::{Subject, Task};
use crate::support::{Sandbox, peers, process};

const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rkt/stand-in");
pub const IDLE: &str = "echo ready; exec sleep 600";

pub struct Rkt {
    pub hosted: Hosted,
    /// Before the sandbox, so that it goes first.
    _store: Option<Store>,
    pub sandbox: Sandbox,
    pub image: PathBuf,
    pub path: PathBuf,
}

/// A file system for rkt's `--dir`. The `fly` stage 1 binds the host's `/dev` into each pod, so
/// what a failed test has left there must be detached, and never deleted.
struct Store(PathBuf);

impl Store {
    fn mount(dir: PathBuf) -> Self {
        process::run(Command::new("mount").args(["-t", "tmpfs", "rkt"]).arg(&dir));
        Self(dir)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        for (program, option) in [("mount", "--make-rprivate"), ("umount", "--lazy")] {
            if !Command::new(program).arg(option).arg(&self.0).status().is_ok_and(|it| it.success())
            {
                eprintln!("cannot detach {:?}", self.0);
                std::process::abort();
            }
        }
    }
}

impl Rkt {
    /// The real rkt if there is one, and else the stand-in.
    pub fn new() -> Self {
        Self::of(&std::env::var("HOSTLER_TEST_RKT").unwrap_or(STAND_IN.into()))
    }

    /// For what a real rkt would need a network or another stage 1 for.
    pub fn stand_in() -> Self {
        Self::of(STAND_IN)
    }

    fn of(rkt: &str) -> Self {
        let sandbox = Sandbox::new();
        let (store, calls) = (sandbox.dir("store"), sandbox.write("calls", ""));
        let _store = (rkt != STAND_IN).then(|| Store::mount(store.clone()));
        let (fail, before_run) = (sandbox.path("fail"), sandbox.path("before-run"));
        let script = format!(
            r#"printf '%s\0' "$*" >>{calls:?}
            if [ -e {fail:?} ] && [ "$1" = "$(cat {fail:?})" ]; then echo "$1: broken" >&2; exit 254; fi
            case " $* " in *" run-prepared "*) [ ! -e {before_run:?} ] || . {before_run:?} ;; esac
            exec {rkt:?} --dir={store:?} "$@""#
        );
        let path = sandbox.script("rkt", &script);
        let image = build_image(&sandbox);
        Self { hosted: Hosted::new("rkt", json!({"path": path})), _store, sandbox, image, path }
    }

    /// A `config` block that runs `script`, with the keys of `more`.
    pub fn block(&self, script: &str, more: &Value) -> Value {
        let mut block = json!({"image": self.image, "command": "/bin/sh", "args": ["-c", script]});
        block["insecure_options"] = json!(["image"]);
        block.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        block
    }

    pub fn task(&self, script: &str, more: Value) -> Task {
        self.hosted.task(&self.block(script, &more))
    }

    /// Starts `task`, and waits until it prints `ready`.
    pub fn ready(&self, task: &mut Task) -> Arc<dyn TaskHandle> {
        let handle = task.start(&self.hosted.driver).unwrap();
        task.expect_stdout("ready");
        handle
    }

    /// The command lines so far that have the word `command`.
    pub fn calls(&self, command: &str) -> Vec<String> {
        let calls = fs::read_to_string(self.sandbox.path("calls")).unwrap();
        let wanted = |call: &&str| call.split(' ').any(|word| word == command);
        calls.split('\0').filter(wanted).map(String::from).collect()
    }

    /// Runs rkt as its operator would.
    pub fn run(&self, args: &str) -> String {
        process::run(Command::new(&self.path).args(args.split(' '))).trim().into()
    }

    pub fn pods(&self) -> Vec<String> {
        self.names("list --format=json")
    }

    pub fn has_image(&self) -> bool {
        self.names("image list --format=json").iter().any(|name| name == "localhost/app")
    }

    fn names(&self, args: &str) -> Vec<String> {
        let listed: Option<Vec<Value>> = serde_json::from_str(&self.run(args)).unwrap();
        listed.iter().flatten().map(|item| item["name"].as_str().unwrap().into()).collect()
    }
}

/// An image of busybox, with one port.
fn build_image(sandbox: &Sandbox) -> PathBuf {
    let bin = sandbox.dir("image/rootfs/bin");
    sandbox.dir("image/rootfs/etc");
    fs::copy(peers::program("busybox"), bin.join("busybox")).unwrap();
    for applet in ["sh", "sleep", "cat", "stty", "id"] {
        symlink(Path::new("busybox"), bin.join(applet)).unwrap();
    }
    let ports = json!([{"name": "www", "protocol": "tcp", "port": 80}]);
    let arch = std::env::consts::ARCH.replace("x86_64", "amd64");
    let manifest = json!({
        "labels": [{"name": "os", "value": "linux"}, {"name": "arch", "value": arch}],
        "acKind": "ImageManifest", "acVersion": "0.8.11", "name": "localhost/app",
        "app": {"exec": ["/bin/sh"], "user": "0", "group": "0", "ports": ports},
    });
    pack(sandbox, &manifest)
}

/// Makes the image anew, with `manifest`.
pub fn pack(sandbox: &Sandbox, manifest: &Value) -> PathBuf {
    sandbox.write("image/manifest", manifest.to_string());
    let image = sandbox.path("app.aci");
    let mut tar = Command::new(peers::program("tar"));
    process::run(
        tar.arg("-cf").arg(&image).args(["manifest", "rootfs"]).current_dir(sandbox.path("image")),
    );
    image
}

impl Subject for Rkt {
    fn driver(&mut self) -> Arc<dyn Driver> {
        self.hosted.driver.clone()
    }

    fn restart(&mut self) -> Arc<dyn Driver> {
        self.hosted.restart()
    }

    fn script(&mut self, script: &str, _: &mut TaskConfig) -> Value {
        self.block(script, &json!({}))
    }
}
