//! A real Vault in dev mode, on loopback. It keeps its data in memory.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::sandbox::temp_dir;
use super::wait::{DEADLINE, poll, wait_for};
use super::{Namespace, peers};

/// The token with every right.
pub const VAULT_ROOT: &str = "root-of-the-test";

/// Dropping it ends the server.
pub struct Vault<'a> {
    namespace: Option<&'a Namespace>,
    port: u16,
    server: Child,
    dir: TempDir,
}

impl<'a> Vault<'a> {
    /// Starts it on the loopback of `namespace`, or else of the machine. `secret/` is a KV 2 engine,
    /// unless `flags` has `-dev-leased-kv`: each read then gives a lease of the secret's `ttl`.
    #[track_caller]
    pub fn start(namespace: Option<&'a Namespace>, flags: &[&str]) -> Self {
        // Another test may take the port before Vault does.
        wait_for("Vault to start", || Self::try_start(namespace, flags))
    }

    fn try_start(namespace: Option<&'a Namespace>, flags: &[&str]) -> Option<Self> {
        let free = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let port = namespace.map_or_else(|| free().port(), Namespace::port);
        // It also listens on the next port, for other servers.
        namespace.map(Namespace::port);
        let dir = temp_dir();
        let log = File::create(dir.path().join("log")).unwrap();
        let mut command =
            namespace.map_or_else(|| Command::new(peers::vault()), |it| it.command(peers::vault()));
        command.env_clear().env("HOME", dir.path()).env("TMPDIR", dir.path());
        command.args(["server", "-dev", "-dev-no-store-token"]).args(flags);
        command.arg(format!("-dev-root-token-id={VAULT_ROOT}"));
        command.arg(format!("-dev-listen-address=127.0.0.1:{port}"));
        command.arg("-dev-tls-cert-dir").arg(dir.path());
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut vault = Self { namespace, port, server: command.spawn().unwrap(), dir };
        let has_started = poll(DEADLINE, || match vault.server.try_wait().unwrap() {
            Some(_) => Some(false),
            None => vault.log().contains("Root Token: ").then_some(true),
        });
        assert!(has_started == Some(true) || vault.log().contains("in use"), "{}", vault.log());
        (has_started == Some(true)).then_some(vault)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.server.id()
    }

    /// Its URL, unless it was started with `-dev-tls`.
    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The authority of one that was started with `-dev-tls`.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("vault-ca.pem")
    }

    /// Makes a request for what follows `/v1/`, and gives the status and the JSON.
    #[track_caller]
    pub fn call(&self, token: &str, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let exchange = || {
            let mut socket = match self.namespace {
                Some(namespace) => namespace.connect(self.port)?,
                None => TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?,
            };
            socket.set_read_timeout(Some(DEADLINE))?;
            let body = body.to_string();
            let head = format!("X-Vault-Token: {token}\r\nContent-Length: {}", body.len());
            socket.write_all(
                format!("{method} /v1/{path} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes(),
            )?;
            let mut reply = String::new();
            socket.read_to_string(&mut reply).map(|_| reply)
        };
        let reply: io::Result<String> = exchange();
        let reply = reply.unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            serde_json::from_str(body).unwrap_or_default(),
        )
    }

    /// Writes as root. Panics unless Vault takes it.
    #[track_caller]
    pub fn write(&self, path: &str, body: Value) -> Value {
        let (status, answer) = self.call(VAULT_ROOT, "POST", path, &body);
        assert!(status < 300, "{path}: {status} {answer}");
        answer
    }

    /// A policy with every right on `paths`.
    pub fn policy(&self, name: &str, paths: &[&str]) {
        let rights = r#"{ capabilities = ["create", "read", "update", "list", "sudo"] }"#;
        let rules = String::from_iter(paths.iter().map(|path| format!("path {path:?} {rights}\n")));
        self.write(&format!("sys/policies/acl/{name}"), json!({ "policy": rules }));
    }

    /// What Vault knows of a token, while it is valid.
    pub fn look_up(&self, token: &str) -> Option<Value> {
        let (status, answer) = self.call(token, "GET", "auth/token/lookup-self", &json!({}));
        assert!(matches!(status, 200 | 403), "{status} {answer}");
        (status == 200).then(|| answer["data"].clone())
    }

    pub fn seal(&self) {
        self.write("sys/seal", json!({}));
    }

    pub fn unseal(&self) {
        let log = self.log();
        let key = log.lines().find_map(|line| line.strip_prefix("Unseal Key: ")).unwrap();
        self.write("sys/unseal", json!({ "key": key }));
    }
}

impl Drop for Vault<'_> {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
