//! The engine, as the `docker` command shows it, and images of our own on it.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::process::run;
use crate::support::{Sandbox, peers};

/// The engine's socket. Tests bind directories, so it must be this machine's.
pub fn socket() -> PathBuf {
    let host = std::env::var("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".into());
    host.strip_prefix("unix://").expect("DOCKER_HOST names a unix socket").into()
}

pub fn endpoint() -> String {
    format!("unix://{}", socket().display())
}

pub fn command() -> Command {
    let mut command = Command::new(peers::program("docker"));
    command.env("DOCKER_HOST", endpoint());
    command
}

#[track_caller]
pub fn docker<'a>(arguments: impl IntoIterator<Item = &'a str>) -> String {
    run(command().args(arguments)).trim().into()
}

/// A container or an image, or `None` if the engine says that it has no such thing.
#[track_caller]
pub fn inspect(name: &str) -> Option<Value> {
    let output = command().args(["inspect", name]).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr).to_lowercase();
    assert!(output.status.success() || complaint.contains("no such"), "{complaint}");
    serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap().pop()
}

pub fn unique() -> String {
    format!("{:016x}", RandomState::new().hash_one(0))
}

/// A busybox image like no other. Dropping it removes it, with its containers.
pub struct Image {
    pub name: String,
    pub id: String,
}

impl Image {
    /// Under a name that no registry has.
    pub fn new() -> Self {
        Self::named(&format!("hostler.invalid/{}:1", unique()))
    }

    pub fn named(name: &str) -> Self {
        let (sandbox, busybox) = (Sandbox::new(), peers::program("busybox"));
        let bin = sandbox.dir("root/bin");
        fs::copy(&busybox, bin.join("busybox")).unwrap();
        for applet in
            run(Command::new(&busybox).arg("--list")).lines().filter(|it| *it != "busybox")
        {
            symlink("busybox", bin.join(applet)).unwrap();
        }
        sandbox.write("root/unique", unique());
        let tar = sandbox.path("root.tar");
        run(Command::new("tar").arg("-C").arg(sandbox.path("root")).arg("-cf").arg(&tar).arg("."));
        let idle = r#"CMD ["sleep", "600"]"#;
        Self { name: name.into(), id: docker(["import", "-c", idle, tar.to_str().unwrap(), name]) }
    }

    pub fn exists(&self) -> bool {
        inspect(&self.id).is_some()
    }

    /// The ids of its containers, stopped ones too.
    pub fn containers(&self) -> Vec<String> {
        let filter = format!("ancestor={}", self.id);
        let listed =
            command().args(["ps", "-aq", "--no-trunc", "--filter", &filter]).output().unwrap();
        String::from_utf8_lossy(&listed.stdout).lines().map(Into::into).collect()
    }

    pub fn remove(&self) {
        for container in self.containers() {
            let _ = command().args(["rm", "-fv", &container]).output();
        }
        let _ = command().args(["rmi", "-f", &self.id]).output();
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        self.remove();
    }
}
