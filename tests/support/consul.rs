//! A real Consul in a namespace that has only loopback, and a proxy to put before it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value;

use super::acceptor::{Acceptor, read_request};
use super::{DEADLINE, Namespace, Sandbox, peers, wait_for, wait_until};

pub const PORT: u16 = 8500;
/// The management token, if ACLs are on.
pub const ROOT: &str = "7c1f3a52-0d5e-4b7a-9a41-52f0c3d6e8b9";
pub const ACLS: &str = "acl { enabled = true default_policy = \"deny\" tokens { master = \"7c1f3a52-0d5e-4b7a-9a41-52f0c3d6e8b9\" agent = \"7c1f3a52-0d5e-4b7a-9a41-52f0c3d6e8b9\" } }";

/// It keeps no state, so a restart loses every registration.
pub struct Consul<'a> {
    namespace: &'a Namespace,
    config: PathBuf,
    log: PathBuf,
    child: Option<Child>,
}

impl<'a> Consul<'a> {
    pub fn start(files: &Sandbox, namespace: &'a Namespace, more: &str) -> Self {
        let base =
            "disable_update_check = true\nnode_name = \"consul-node\"\nconnect { enabled = false }";
        let config = files.write("consul.hcl", format!("{base}\n{more}"));
        let mut consul = Self { namespace, config, log: files.path("consul.log"), child: None };
        consul.launch();
        consul
    }

    pub fn launch(&mut self) {
        let mut command = self.namespace.command(peers::consul());
        command
            .args(["agent", "-dev", "-bind=127.0.0.1", "-log-level=err", "-config-file"])
            .arg(&self.config);
        let log = File::create(&self.log).unwrap();
        self.child = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        wait_until("Consul", || {
            self.call("GET", "/v1/catalog/nodes", "").is_ok_and(|it| it[0]["Node"] == "consul-node")
        });
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> io::Result<Value> {
        let mut socket = self.namespace.connect(PORT)?;
        socket.set_read_timeout(Some(DEADLINE))?;
        let head = format!(
            "{method} {path} HTTP/1.0\r\nX-Consul-Token: {ROOT}\r\nContent-Length: {}",
            body.len()
        );
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        let reply = io::read_to_string(socket)?;
        match reply.split_once("\r\n\r\n").filter(|(head, _)| head.contains(" 200 ")) {
            Some((_, body)) => Ok(serde_json::from_str(body).unwrap_or_default()),
            None => Err(io::Error::other(reply)),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, "").unwrap()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &str) -> Value {
        self.call("PUT", path, body).unwrap()
    }

    /// The agent's services, in the order of their names.
    #[track_caller]
    pub fn services(&self) -> Vec<Value> {
        let mut all =
            Vec::from_iter(self.get("/v1/agent/services").as_object().unwrap().values().cloned());
        all.sort_by_key(|service| service["Service"].to_string());
        all
    }

    #[track_caller]
    pub fn wait_for_services(&self, names: &[&str]) {
        wait_until(&format!("the services {names:?}"), || {
            self.services().iter().map(|it| &it["Service"]).eq(names)
        });
    }

    /// Waits until the agent's check of that name has that status.
    #[track_caller]
    pub fn wait_for_check(&self, name: &str, status: &str) -> Value {
        wait_for(&format!("{name} to be {status}"), || {
            let checks = self.get("/v1/agent/checks");
            checks
                .as_object()?
                .values()
                .find(|it| it["Name"] == name && it["Status"] == status)
                .cloned()
        })
    }
}

impl Drop for Consul<'_> {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- Consul\n{}", std::fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}

/// Passes requests on to Consul, and reports the version 1.8.0, which Nomad 1.11 asks for.
pub struct Proxy {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
    _acceptor: Acceptor,
}

impl Proxy {
    /// `stand_in` may answer a request itself, with JSON. A stale read seems to be 5 s behind the leader.
    pub fn new(
        consul: &Consul<'_>,
        stand_in: impl Fn(&str) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        let network = File::open(format!("/proc/{}/ns/net", consul.pid())).unwrap();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        let acceptor = Acceptor::new(consul.namespace.listen(), move |mut client| {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
            let request = read_request(&client)?;
            seen.lock().unwrap().push(request.clone());
            if let Some(json) = stand_in(&request) {
                return write!(client, "HTTP/1.0 200 OK\r\n\r\n{json}");
            }
            let mut server = TcpStream::connect(("127.0.0.1", PORT))?;
            // So the answer is neither chunked nor compressed.
            let plain = request
                .replacen(" HTTP/1.1\r\n", " HTTP/1.0\r\n", 1)
                .replace("Accept-Encoding", "X-Encoding");
            server.write_all(plain.as_bytes())?;
            let (mut watched, upstream) = (client.try_clone()?, server.try_clone()?);
            thread::spawn(move || {
                watched.read(&mut [0]).map(|_| upstream.shutdown(Shutdown::Both))
            });
            let reply = io::read_to_string(server)?.replace("\"1.7.3\"", "\"1.8.0\"");
            let lag = if request.contains("&stale=") { 5000 } else { 0 };
            let reply = reply.replace("Lastcontact: 0\r", &format!("Lastcontact: {lag}\r"));
            client.write_all(reply.as_bytes())?;
            client.shutdown(Shutdown::Both)
        });
        Self { port: acceptor.port, requests, _acceptor: acceptor }
    }

    /// The requests so far whose first lines hold `text`.
    pub fn requests(&self, text: &str) -> Vec<String> {
        let all = self.requests.lock().unwrap();
        all.iter()
            .filter(|it| it.lines().next().is_some_and(|line| line.contains(text)))
            .cloned()
            .collect()
    }
}
