//! Debian's `docker-registry`, on loopback.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::engine::{Image, command, unique};
use crate::support::process::run;
use crate::support::{Sandbox, peers, wait_for};

pub const USER: &str = "user";
pub const PASSWORD: &str = "secret";
const HTPASSWD: &str = "user:$2b$04$q6ckDXhWNNL1oo2f20mBOeBz/UBu/BzSoEILY0WC50zzH.GAhnwe6\n";

pub struct Registry {
    pub address: String,
    server: Child,
    sandbox: Sandbox,
}

impl Registry {
    pub fn open() -> Self {
        Self::start(false)
    }

    /// It wants [`USER`] and [`PASSWORD`].
    pub fn private() -> Self {
        Self::start(true)
    }

    fn start(private: bool) -> Self {
        let sandbox = Sandbox::new();
        let mut config = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {:?}}}}}\nhttp: {{addr: '127.0.0.1:0'}}\n",
            sandbox.dir("storage")
        );
        if private {
            let path = sandbox.write("htpasswd", HTPASSWD);
            config += &format!("auth: {{htpasswd: {{realm: test, path: {path:?}}}}}\n");
        }
        let server = Command::new(peers::program("docker-registry"))
            .arg("serve")
            .arg(sandbox.write("config.yml", config))
            .stdout(Stdio::null())
            .stderr(File::create(sandbox.path("log")).unwrap())
            .spawn()
            .unwrap();
        let mut registry = Self { address: String::new(), server, sandbox };
        registry.address = wait_for("the registry's port", || {
            let log = fs::read_to_string(registry.sandbox.path("log")).ok()?;
            Some(log.split_once("listening on ")?.1.split_once('"')?.0.into())
        });
        let auths = serde_json::json!({"auths": {&registry.address: {"auth": "dXNlcjpzZWNyZXQ="}}});
        registry.sandbox.write("client/config.json", auths.to_string());
        registry
    }

    /// Docker's config file, as `docker login` leaves it.
    pub fn login_file(&self) -> PathBuf {
        self.sandbox.path("client/config.json")
    }

    /// An image that is in the registry, and not on the engine.
    pub fn image(&self) -> Image {
        self.publish(&format!("{}/{}:1", self.address, unique()))
    }

    pub fn publish(&self, name: &str) -> Image {
        let image = Image::named(name);
        run(command().arg("--config").arg(self.sandbox.path("client")).args(["push", name]));
        image.remove();
        assert!(!image.exists());
        image
    }

    /// Changes the last byte of every layer.
    pub fn damage_layers(&self) {
        let mut find = Command::new("find");
        find.arg(self.sandbox.path("storage")).args(["-name", "data", "-size", "+100k"]);
        for path in run(&mut find).lines() {
            let mut bytes = fs::read(path).unwrap();
            *bytes.last_mut().unwrap() ^= 1;
            fs::write(path, bytes).unwrap();
        }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
