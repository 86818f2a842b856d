//! Real Nomad servers in a private network namespace, with nodes of either kind beside them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use crate::support::process::{self, Signal};
use crate::support::{DEADLINE, Namespace, NomadVersion, Sandbox, cgroup, peers, poll};

const HOSTLER: &str = env!("CARGO_BIN_EXE_hostler");
const CA: &str = "tls/nomad-agent-ca.pem";

pub struct ClusterBuilder {
    version: NomadVersion,
    servers: usize,
    acl: bool,
    tls: bool,
    server_hcl: String,
}

impl ClusterBuilder {
    pub fn servers(self, servers: usize) -> Self {
        Self { servers, ..self }
    }

    pub fn acl(self) -> Self {
        Self { acl: true, ..self }
    }

    /// Mutual TLS for RPC and HTTP, with certificates from `nomad tls`.
    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// A further agent file for every server.
    pub fn server_hcl(self, text: &str) -> Self {
        Self { server_hcl: format!("{}{text}\n", self.server_hcl), ..self }
    }

    /// Returns once there is a leader that can sign identities.
    #[track_caller]
    pub fn start(self) -> Cluster {
        let site = Arc::new(Site {
            namespace: Namespace::new(),
            files: Files(Sandbox::new()),
            version: self.version,
            acl: self.acl,
            tls: self.tls,
            api_ports: OnceLock::new(),
            api_tls: OnceLock::new(),
            management_token: OnceLock::new(),
        });
        if self.tls {
            site.make_certificates();
        }
        let ports = Vec::from_iter((0..self.servers).map(|_| Ports::new(&site.namespace)));
        let serf = Vec::from_iter(ports.iter().map(|it| format!("127.0.0.1:{}", it.serf)));
        site.api_ports.get_or_init(|| ports.iter().map(|it| it.http).collect());
        let own = format!(
            "server {{\n enabled = true\n bootstrap_expect = {}\n num_schedulers = 1\n \
             server_join {{\n retry_join = {serf:?}\n retry_interval = \"200ms\"\n }}\n }}",
            self.servers
        );
        let server = |ports| Agent::new(&site, Kind::Server, ports, &own, &self.server_hcl);
        let servers = Vec::from_iter(ports.into_iter().map(server));
        servers.iter().for_each(Agent::launch);
        let cluster = Cluster { servers, site };
        cluster.leader();
        if self.acl {
            let token = cluster.wait_for("the first token", || {
                let (status, body) = cluster.http("POST", "/v1/acl/bootstrap", "", "").ok()?;
                (status == 200).then(|| serde_json::from_str::<Value>(&body).unwrap())
            });
            cluster.management_token.get_or_init(|| token["SecretID"].as_str().unwrap().into());
        }
        cluster.wait_for("the keyring", || {
            cluster.try_get("/v1/operator/keyring/keys").filter(|keys| keys[0].is_object())
        });
        cluster
    }
}

/// Dropping it and its agents ends every process, and removes every file.
pub struct Cluster {
    pub servers: Vec<Agent>,
    site: Arc<Site>,
}

impl Deref for Cluster {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Cluster {
    /// One server, with no ACLs and no TLS.
    pub fn builder(version: NomadVersion) -> ClusterBuilder {
        ClusterBuilder { version, servers: 1, acl: false, tls: false, server_hcl: String::new() }
    }

    /// Waits for a leader that runs, and gives its index.
    #[track_caller]
    pub fn leader(&self) -> usize {
        self.wait_for("a leader", || {
            let leader = self.try_get("/v1/status/leader")?;
            self.servers.iter().position(|it| leader == it.rpc_address() && it.is_running())
        })
    }

    pub fn server_pid(&self, index: usize) -> u32 {
        self.servers[index].pid()
    }

    pub fn kill_server(&self, index: usize) {
        self.servers[index].kill();
    }

    /// Returns at once.
    pub fn start_server(&self, index: usize) {
        self.servers[index].launch();
    }

    /// Starts Nomad's own client, and waits until its node is ready.
    #[track_caller]
    pub fn real_client(&self, hcl: &str) -> Agent {
        self.node(Kind::RealClient, hcl).started()
    }

    /// Starts `hostler agent` with the same agent files, and waits until its node is ready.
    #[track_caller]
    pub fn hostler(&self, hcl: &str) -> Agent {
        self.node(Kind::Hostler, hcl).started()
    }

    /// A node that has not been launched. It has `raw_exec` and `exec`, and knows every server.
    /// A full disk does not make it collect allocations.
    pub fn node(&self, kind: Kind, hcl: &str) -> Agent {
        let servers = Vec::from_iter(self.servers.iter().map(Agent::rpc_address));
        self.node_of(kind, &servers, hcl)
    }

    /// The same, with these addresses as its `servers`.
    pub fn node_of(&self, kind: Kind, servers: &[String], hcl: &str) -> Agent {
        let own = format!(
            "client {{\n enabled = true\n servers = {servers:?}\n \
             gc_disk_usage_threshold = 100\n gc_inode_usage_threshold = 100\n \
             options = {{\n \"driver.denylist\" = \"docker,java,qemu,rkt\"\n }}\n }}\n\
             plugin \"raw_exec\" {{\n config {{\n enabled = true\n }}\n }}"
        );
        Agent::new(&self.site, kind, Ports::new(&self.namespace), &own, hcl)
    }
}

/// What the agents of a cluster share, and the way to its API. The processes go before the files.
pub struct Site {
    namespace: Namespace,
    files: Files,
    pub version: NomadVersion,
    acl: bool,
    tls: bool,
    api_ports: OnceLock<Vec<u16>>,
    api_tls: OnceLock<Arc<ClientConfig>>,
    management_token: OnceLock<String>,
}

struct Files(Sandbox);

impl Drop for Files {
    fn drop(&mut self) {
        for agent in fs::read_dir(self.0.root()).unwrap().flatten() {
            cgroup::remove_left_in(&agent.path().join("data/alloc"));
        }
    }
}

impl Site {
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// For a test's own files. `tls/` has those of `nomad tls`.
    pub fn files(&self) -> &Sandbox {
        &self.files.0
    }

    /// Empty without ACLs.
    pub fn management_token(&self) -> &str {
        self.management_token.get().map_or("", String::as_str)
    }

    fn make_certificates(&self) {
        let dir = self.files().dir("tls");
        // `nsenter` would change the directory, and these use no network.
        for args in ["ca create", "cert create -server", "cert create -client", "cert create -cli"]
        {
            let mut command = Command::new(peers::nomad(self.version));
            process::run(command.current_dir(&dir).arg("tls").args(args.split(' ')));
        }
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.files().path(CA)).unwrap()).unwrap();
        let (certificate, key) = self.certificate("cli");
        #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
        let config = ClientConfig::builder().with_root_certificates(roots).with_client_auth_cert(
            vec![CertificateDer::from_pem_file(certificate).unwrap()],
            PrivateKeyDer::from_pem_file(key).unwrap(),
        );
        self.api_tls.get_or_init(|| Arc::new(config.unwrap()));
    }

    /// The files of the certificate and the key for `server`, `client` or `cli`.
    pub fn certificate(&self, role: &str) -> (PathBuf, PathBuf) {
        let path = |end| self.files().path(&format!("tls/global-{role}-nomad{end}.pem"));
        (path(""), path("-key"))
    }

    /// A command inside the namespace, which finds no container engine.
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.namespace.command(program);
        let no_engine = self.files().path("no-docker.sock");
        command
            .env("HOME", self.files().root())
            .env("TZ", "UTC")
            .env("TMPDIR", self.files().dir("tmp"))
            .env("DOCKER_HOST", format!("unix://{}", no_engine.display()));
        command
    }

    /// The first server that listens and is not stopped by a signal.
    fn api_port(&self) -> u16 {
        let ports = self.api_ports.get().unwrap();
        let is_stopped = |port: u16| {
            let pid = fs::read_to_string(self.files().path(&format!("agent-{port}/pid")));
            pid.ok().and_then(|pid| process::state(pid.parse().ok()?)) == Some('T')
        };
        let is_up = |port: &&u16| !is_stopped(**port) && self.namespace.connect(**port).is_ok();
        *ports.iter().filter(|_| ports.len() > 1).find(is_up).unwrap_or(&ports[0])
    }

    /// The `nomad` command, aimed at a server with the management token. Paths must be absolute.
    pub fn nomad(&self) -> Command {
        let mut command = self.command(peers::nomad(self.version));
        let scheme = if self.tls { "https" } else { "http" };
        command.env("NOMAD_ADDR", format!("{scheme}://127.0.0.1:{}", self.api_port()));
        command.env("NOMAD_TOKEN", self.management_token());
        if self.tls {
            let (certificate, key) = self.certificate("cli");
            command.env("NOMAD_CACERT", self.files().path(CA));
            command.env("NOMAD_CLIENT_CERT", certificate).env("NOMAD_CLIENT_KEY", key);
        }
        command
    }

    /// Runs `nomad ARGS` and gives its stdout. Panics if it fails.
    #[track_caller]
    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        process::run(self.nomad().args(args))
    }

    /// A request to a server, and its status and body. It costs far less than the command.
    pub fn http(
        &self,
        method: &str,
        path: &str,
        token: &str,
        body: &str,
    ) -> io::Result<(u16, String)> {
        let (status, body) = self.http_to(self.api_port(), method, path, token, body)?;
        Ok((status, String::from_utf8_lossy(&body).into_owned()))
    }

    /// The same to any agent's port.
    pub fn http_to(
        &self,
        port: u16,
        method: &str,
        path: &str,
        token: &str,
        body: &str,
    ) -> io::Result<(u16, Vec<u8>)> {
        let mut reply = Vec::new();
        match self.open(port, method, path, token, body)?.read_to_end(&mut reply) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            _ => {}
        }
        let parse = || {
            let end = reply.windows(4).position(|it| it == b"\r\n\r\n")?;
            let status = str::from_utf8(&reply[..end]).ok()?.split(' ').nth(1)?.parse().ok()?;
            Some((status, reply[end + 4..].to_vec()))
        };
        parse().ok_or_else(|| io::Error::other(format!("not HTTP: {reply:?}")))
    }

    /// Sends a request, and gives the reply as it comes, with its head.
    pub fn open(
        &self,
        port: u16,
        method: &str,
        path: &str,
        token: &str,
        body: &str,
    ) -> io::Result<Box<dyn Read>> {
        let mut socket = self.namespace.connect(port)?;
        socket.set_read_timeout(Some(DEADLINE))?;
        // HTTP/1.0, so that the reply is not chunked.
        let request = format!(
            "{method} {path} HTTP/1.0\r\nX-Nomad-Token: {token}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let Some(config) = self.api_tls.get() else {
            socket.write_all(request.as_bytes())?;
            return Ok(Box::new(socket));
        };
        let tls = ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(tls, socket);
        stream.write_all(request.as_bytes())?;
        Ok(Box::new(stream))
    }

    /// The JSON at `path`, if a server answers 200.
    pub fn try_get(&self, path: &str) -> Option<Value> {
        let (status, body) = self.http("GET", path, self.management_token(), "").ok()?;
        (status == 200).then(|| serde_json::from_str(&body).ok())?
    }

    /// The JSON at `path`. Panics unless a server answers 200.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, &Value::Null)
    }

    /// Sends JSON, and gives the JSON of the reply, if any. Panics unless a server answers 200.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        match self.http(method, path, self.management_token(), &body) {
            Ok((200, body)) => serde_json::from_str(&body).unwrap_or_default(),
            failed => panic!("{method} {path}: {failed:?}"),
        }
    }

    /// Makes a policy, and gives its name.
    #[track_caller]
    pub fn policy(&self, rules: &str) -> String {
        let name = format!("policy-{}", self.get("/v1/acl/policies").as_array().unwrap().len());
        self.send("PUT", &format!("/v1/acl/policy/{name}"), &json!({"Name": name, "Rules": rules}));
        name
    }

    /// The secret of a new token with one policy.
    #[track_caller]
    pub fn token(&self, rules: &str) -> String {
        let token = json!({"Type": "client", "Policies": [self.policy(rules)]});
        self.send("PUT", "/v1/acl/token", &token)["SecretID"].as_str().unwrap().into()
    }

    /// Registers a job as Nomad reads it, and gives its id. It does not wait.
    #[track_caller]
    pub fn run_job(&self, hcl: &str) -> String {
        let job = self.send("POST", "/v1/jobs/parse", &json!({"JobHCL": hcl}));
        self.send("POST", "/v1/jobs", &json!({"Job": job}));
        job["ID"].as_str().unwrap().into()
    }

    /// The allocations of a job in any namespace, oldest first, as the list has them.
    #[track_caller]
    pub fn allocations(&self, job: &str) -> Vec<Value> {
        let all = self.wait_for("allocations", || self.try_get("/v1/allocations?namespace=*"));
        let all = all.as_array().unwrap().iter().filter(|it| it["JobID"] == job);
        let mut found = Vec::from_iter(all.cloned());
        found.sort_by_key(|it| it["CreateIndex"].as_u64());
        found
    }

    /// Waits until a job's newest allocation has that `ClientStatus`, and gives its id.
    #[track_caller]
    pub fn allocation_in(&self, job: &str, status: &str) -> String {
        let newest = || self.allocations(job).pop();
        match poll(2 * DEADLINE, || newest().filter(|it| it["ClientStatus"] == status)) {
            Some(found) => found["ID"].as_str().unwrap().into(),
            None => panic!("no allocation of {job} is {status}: {:#}", json!(newest())),
        }
    }

    /// Like [`crate::support::wait_for`], with time for an election on a loaded machine.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, probe: impl FnMut() -> Option<T>) -> T {
        match poll(2 * DEADLINE, probe) {
            Some(found) => found,
            None => panic!("waited {:?} for {what}", 2 * DEADLINE),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Server,
    RealClient,
    Hostler,
}

#[derive(Clone, Copy)]
pub struct Ports {
    pub http: u16,
    pub rpc: u16,
    pub serf: u16,
}

impl Ports {
    fn new(namespace: &Namespace) -> Self {
        Self { http: namespace.port(), rpc: namespace.port(), serf: namespace.port() }
    }
}

/// A server or a node. A test that fails prints the end of its log.
pub struct Agent {
    /// Which program [`Self::launch`] starts.
    pub kind: Kind,
    pub name: String,
    pub ports: Ports,
    process: Mutex<Option<Child>>,
    site: Arc<Site>,
}

impl Agent {
    fn new(site: &Arc<Site>, kind: Kind, ports: Ports, role: &str, hcl: &str) -> Self {
        let Ports { http, rpc, serf } = ports;
        let name = format!("agent-{http}");
        let agent = Self { kind, name, ports, process: Mutex::new(None), site: site.clone() };
        let mut own = format!(
            "name = {:?}\ndata_dir = {:?}\nports {{\n http = {http}\n rpc = {rpc}\n serf = {serf}\n }}\n\
             acl {{\n enabled = {}\n }}\n{role}\n",
            agent.name,
            agent.data_dir(),
            site.acl,
        );
        if site.tls {
            let (cert, key) =
                site.certificate(if kind == Kind::Server { "server" } else { "client" });
            let check = if kind == Kind::Hostler { "" } else { "verify_server_hostname = true" };
            own += &format!(
                "tls {{\n http = true\n rpc = true\n {check}\n \
                 verify_https_client = true\n ca_file = {:?}\n cert_file = {cert:?}\n \
                 key_file = {key:?}\n }}\n",
                site.files().path(CA),
            );
        }
        site.files().dir(&agent.name);
        fs::write(agent.path("own.hcl"), own).unwrap();
        agent.configure(hcl);
        agent
    }

    /// A path in the agent's own directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.site.files().path(&self.name).join(name)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    /// Replaces the last of its agent files.
    pub fn configure(&self, hcl: &str) {
        fs::write(self.path("extra.hcl"), hcl).unwrap();
    }

    pub fn configs(&self) -> [PathBuf; 3] {
        let base = peers::repository("tests/support/nomad-agent.hcl");
        [base, self.path("own.hcl"), self.path("extra.hcl")]
    }

    pub fn rpc_address(&self) -> String {
        format!("127.0.0.1:{}", self.ports.rpc)
    }

    /// `PROGRAM ARGS` in the namespace, with the agent's files as `--config`s.
    pub fn command_of(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = self.site.command(program);
        let configs = self.configs().map(|path| format!("--config={}", path.display()));
        match self.kind {
            Kind::Hostler => command.args(configs).args(args),
            _ => command.args(args).args(configs),
        };
        command
    }

    /// `hostler ARGS`, or `nomad ARGS` for an agent of Nomad's.
    pub fn command(&self, args: &[&str]) -> Command {
        match self.kind {
            Kind::Hostler => self.command_of(HOSTLER, args),
            _ => self.command_of(peers::nomad(self.site.version), args),
        }
    }

    /// Starts the agent, and returns at once.
    pub fn launch(&self) {
        let args: &[_] =
            if self.kind == Kind::Hostler { &["agent", "-client"] } else { &["agent"] };
        self.launch_from(&mut self.command(args));
    }

    /// The same, for a command that becomes the agent.
    pub fn launch_from(&self, command: &mut Command) {
        self.kill();
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        fs::write(self.path("pid"), child.id().to_string()).unwrap();
        *self.process.lock().unwrap() = Some(child);
    }

    /// Launches it, and waits until its node is ready and has `raw_exec`.
    #[track_caller]
    pub fn started(self) -> Self {
        self.launch();
        self.wait_for_node("a ready node", |node| {
            node["Status"] == "ready" && node["Drivers"]["raw_exec"]["Healthy"] == true
        });
        self
    }

    /// Kills the agent alone.
    pub fn kill(&self) {
        if let Some(mut child) = self.process.lock().ok().and_then(|mut child| child.take()) {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub fn signal(&self, signal: Signal) {
        assert!(process::signal(self.pid(), signal));
    }

    pub fn is_running(&self) -> bool {
        self.process.lock().unwrap().as_ref().is_some_and(|child| process::alive(child.id()))
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process.lock().unwrap().as_ref().expect("the agent is stopped").id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into_owned()
    }

    /// Its node, as the servers have it.
    pub fn try_node(&self) -> Option<Value> {
        let nodes = self.site.try_get("/v1/nodes")?;
        let own = nodes.as_array()?.iter().find(|node| node["Name"] == self.name)?;
        self.site.try_get(&format!("/v1/node/{}", own["ID"].as_str()?))
    }

    /// Waits until its node passes `test`, and gives it. Fails at once if the agent exits.
    #[track_caller]
    pub fn wait_for_node(&self, what: &str, mut test: impl FnMut(&Value) -> bool) -> Value {
        self.site.wait_for(what, || {
            assert!(self.is_running(), "{} has exited while the test waited for {what}", self.name);
            self.try_node().filter(&mut test)
        })
    }

    #[track_caller]
    pub fn node_id(&self) -> String {
        let node = self.site.wait_for("the node", || self.try_node());
        node["ID"].as_str().unwrap().into()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines = Vec::from_iter(log.lines());
            let end = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("--- {:?}, {}\n{end}", self.kind, self.name);
        }
    }
}
