//! The `nomad` command and the web page's requests against a node, with ACLs and mutual TLS.
//!
//! One cluster serves all of it, since each costs seconds.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::hosting::assert_contains;
use crate::rig::{self, Ran};
use crate::servers::{Agent, Cluster, Kind};
use crate::support::process::{self, Signal};
use crate::support::{NomadVersion, peers, soak_rounds, wait_for, wait_until};

const METRICS: &str = "telemetry {\n prometheus_metrics = true\n }\n";
const SCRIPT: &str = r#"
trap 'echo hangup' HUP
echo "$NOMAD_TOKEN" > secrets/token
echo hidden > private/note
printf '0123456789' > local/digits
head -c 3000000 /dev/urandom > local/random
ln -sf /etc/hostname local/outside
ln -sf ../secrets/token local/secret
echo error >&2
echo ready
while :; do sleep 0.1; done
"#;

/// A service in the namespace `shop`, whose task has no isolation.
fn job(version: NomadVersion) -> String {
    let action = match version {
        NomadVersion::Old => "",
        NomadVersion::New => "action \"greet\" {\n command = \"echo\"\n args = [\"hello\"]\n }",
    };
    format!(
        r#"job "web" {{
          namespace = "shop"
          group "main" {{
            network {{
              port "http" {{}}
            }}
            service {{
              name = "web"
              provider = "nomad"
              port = "http"
              check {{
                name = "listens"
                type = "tcp"
                interval = "1s"
                timeout = "1s"
              }}
            }}
            update {{
              max_parallel = 0
            }}
            task "work" {{
              driver = "raw_exec"
              config {{
                command = "/bin/sh"
                args = ["-c", {SCRIPT:?}]
              }}
              identity {{
                env = true
              }}
              {action}
            }}
          }}
        }}"#
    )
}

/// The old release only in `scripts/release-check`.
pub fn versions() -> impl Iterator<Item = NomadVersion> {
    [NomadVersion::New, NomadVersion::Old].into_iter().take(soak_rounds(2) as usize)
}

/// A node that runs [`job`].
pub struct Scene {
    pub node: Agent,
    pub cluster: Cluster,
    pub alloc: String,
    pub node_id: String,
}

impl Scene {
    pub fn start(cluster: Cluster, node: Agent) -> Self {
        cluster.send("PUT", "/v1/namespace/shop", &json!({"Name": "shop"}));
        let alloc = cluster.allocation_in(&cluster.run_job(&job(cluster.version)), "running");
        let scene = Self { node_id: node.node_id(), node, cluster, alloc };
        scene.logged("ready\n");
        scene
    }

    /// A path under `/v1/client/`, in which `ALLOC` and `NODE` stand for their ids.
    pub fn path(&self, path: &str) -> String {
        format!("/v1/client/{}", path.replace("ALLOC", &self.alloc).replace("NODE", &self.node_id))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.cluster.http("GET", &self.path(path), self.cluster.management_token(), "").unwrap()
    }

    fn json(&self, path: &str) -> Value {
        self.cluster.get(&self.path(path))
    }

    #[track_caller]
    fn logged(&self, text: &str) -> String {
        let logs = || self.get("fs/logs/ALLOC?task=work&type=stdout&plain=true").1;
        wait_for(text, || Some(logs()).filter(|logs| logs.contains(text)))
    }

    pub fn file(&self, path: &str) -> std::path::PathBuf {
        self.node.data_dir().join("alloc").join(&self.alloc).join(path)
    }

    /// Starts the `nomad` command. Among its arguments, `ALLOC` and `NODE` stand for their ids.
    fn spawn(&self, token: &str, args: &[&str]) -> std::process::Child {
        let fill = |arg: &&str| arg.replace("ALLOC", &self.alloc).replace("NODE", &self.node_id);
        let mut command = self.cluster.nomad();
        command
            .args(args.iter().map(fill))
            .env("NOMAD_TOKEN", token)
            .env("NOMAD_NAMESPACE", "shop");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn nomad_as(&self, token: &str, args: &[&str]) -> Ran {
        Ran::of(self.spawn(token, args))
    }

    fn nomad(&self, args: &[&str]) -> Ran {
        self.nomad_as(self.cluster.management_token(), args)
    }
}

fn logs(scene: &Scene) {
    assert_eq!(scene.nomad(&["alloc", "logs", "-stderr", "ALLOC"]).ok(), "error\n");
    let plain = |more: &str| scene.get(&format!("fs/logs/ALLOC?type=stdout&plain=true&{more}"));
    assert_eq!(plain("task=work&origin=start&offset=2"), (200, "ady\n".into()));
    assert_eq!(plain("task=work&origin=end&offset=2"), (200, "y\n".into()));
    assert_eq!(plain("task=other").0, 400);

    let token = scene.cluster.management_token();
    let mut follower = scene.spawn(token, &["alloc", "logs", "-f", "-stdout", "ALLOC"]);
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    scene.nomad(&["alloc", "signal", "-s", "SIGHUP", "ALLOC"]).ok();
    scene.logged("hangup");
    assert_eq!(lines.next().unwrap().unwrap(), "hangup");
    follower.kill().unwrap();
    follower.wait().unwrap();
}

fn files(scene: &Scene) {
    assert_contains(scene.nomad(&["alloc", "fs", "ALLOC", "work"]).ok(), &["drwx", "local/"]);
    let random = scene.nomad(&["alloc", "fs", "ALLOC", "work/local/random"]).bytes;
    assert!(random == fs::read(scene.file("work/local/random")).unwrap(), "{}", random.len());
    let info = scene.json("fs/stat/ALLOC?path=work/local/digits");
    assert_eq!(
        (&info["Size"], &info["ContentType"]),
        (&json!(10), &json!("text/plain; charset=utf-8"))
    );
    let part = scene.get("fs/readat/ALLOC?path=work/local/digits&offset=3&limit=4");
    assert_eq!(part, (200, "3456".into()));
    assert_eq!(scene.get("fs/stat/ALLOC?path=missing").0, 404);
    let top = scene.json("fs/ls/ALLOC?path=/");
    let names = top.as_array().unwrap().iter().map(|file| &file["Name"]);
    assert_eq!(Vec::from_iter(names), ["alloc", "work"]);

    for path in [
        "work/secrets/token",
        "work/private/note",
        "work/local/secret",
        "work/local/outside",
        "work/local/../secrets/token",
        "../../state/state.db",
    ] {
        assert_eq!(scene.get(&format!("fs/stat/ALLOC?path={path}")).0, 403, "{path}");
        // A server has sent the status of a file before the node can refuse.
        let body = scene.get(&format!("fs/cat/ALLOC?path={path}")).1;
        assert!(body.ends_with("Permission denied"), "{path}: {body}");
    }
    assert_eq!(scene.get("fs/ls/ALLOC?path=work/secrets").0, 403);

    let (port, token) = (scene.cluster.servers[0].ports.http, scene.cluster.management_token());
    let path = scene.path("fs/stream/ALLOC?path=work/local/digits&origin=end&offset=1");
    let mut stream = BufReader::new(scene.cluster.open(port, "GET", &path, token, "").unwrap());
    let mut read_until = |text: &str| {
        let mut read = Vec::new();
        while !String::from_utf8_lossy(&read).contains(text) {
            assert_ne!(stream.read_until(b'}', &mut read).unwrap(), 0, "no {text} has come");
        }
    };
    read_until(&BASE64_STANDARD.encode("9"));
    fs::write(scene.file("work/local/digits"), "new").unwrap();
    read_until("file truncated");
    read_until(&BASE64_STANDARD.encode("new"));
    fs::remove_file(scene.file("work/local/digits")).unwrap();
    read_until("file deleted");
}

fn exec(scene: &Scene) {
    let (token, script) = (scene.cluster.management_token(), "wc -c; echo aside >&2; exit 3");
    let mut command = scene.spawn(token, &["alloc", "exec", "ALLOC", "sh", "-c", script]);
    command.stdin.take().unwrap().write_all(&vec![0xff; 1 << 20]).unwrap();
    let ran = Ran::of(command);
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(3), "1048576\n", "aside\n"));

    // `script` gives the command a terminal of that size.
    let outer = scene.cluster.nomad();
    let inner = format!(
        "stty rows 11 cols 77; {} alloc exec -t -namespace shop {} sh -c \
         'until [ \"$(stty size)\" = \"11 77\" ]; do sleep 0.05; done; tty'",
        peers::nomad(scene.cluster.version).display(),
        scene.alloc,
    );
    let mut terminal = scene.cluster.namespace().command(peers::program("script"));
    terminal.envs(outer.get_envs().filter_map(|(name, value)| Some((name, value?))));
    terminal.args(["-qec", &inner, "/dev/null"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut terminal = terminal.spawn().unwrap();
    let _open = terminal.stdin.take();
    assert_contains(Ran::of(terminal).ok(), &["/dev/pts/"]);

    let script = "echo $$; exec sleep 600";
    let mut left = scene.spawn(token, &["alloc", "exec", "ALLOC", "sh", "-c", script]);
    let line = BufReader::new(left.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let pid = line.parse().unwrap();
    assert!(process::alive(pid));
    left.kill().unwrap();
    left.wait().unwrap();
    wait_until("the command of a user who has gone to end", || !process::alive(pid));

    if scene.cluster.version == NomadVersion::New {
        let action = ["action", "-job=web", "-group=main", "-task=work", "greet"];
        assert_eq!(scene.nomad(&action).ok(), "hello\n");
    }
}

fn statistics(scene: &Scene) {
    let stats = scene.json("allocation/ALLOC/stats");
    let memory = &stats["Tasks"]["work"]["ResourceUsage"]["MemoryStats"];
    assert!(memory["RSS"].as_u64() > Some(0), "{stats:#}");
    assert_eq!(memory["RSS"], stats["ResourceUsage"]["MemoryStats"]["RSS"]);
    let status = scene.nomad(&["alloc", "status", "-stats", "ALLOC"]);
    assert!(!status.stderr.contains("stat"), "{}", status.stderr);
    assert_contains(status.ok(), &["Memory Stats", "RSS", "CPU Stats"]);
    let status = scene.nomad(&["node", "status", "-stats", "NODE"]);
    assert!(!status.stderr.contains("stat"), "{}", status.stderr);
    assert_contains(status.ok(), &["Host Resource Utilization", "cpu0", "Uptime", "Available"]);
    let host = scene.json("stats?node_id=NODE");
    assert!(host["AllocDirStats"]["Size"].as_u64() > Some(0), "{host:#}");

    wait_until("the check's failure", || {
        scene.json("allocation/ALLOC/checks").to_string().contains("failure")
    });
    assert_contains(scene.nomad(&["alloc", "checks", "ALLOC"]).ok(), &["listens", "failure"]);
}

/// A task in a chroot, with a device.
fn isolated_task(scene: &Scene) {
    let cluster = &scene.cluster;
    let device = "resources {\n device \"nomad/file/mock\" {}\n }";
    let alloc =
        cluster.allocation_in(&cluster.run_job(&rig::job("exec", rig::IDLE, device)), "running");
    let token = cluster.token("namespace \"default\" {\n policy = \"write\"\n }");
    let exec =
        ["alloc", "exec", "-namespace=default", &alloc, "/bin/sh", "-c", "echo $NOMAD_TASK_DIR"];
    assert_eq!(scene.nomad_as(&token, &exec).ok(), "/local\n", "it needs no alloc-node-exec");
    for path in ["work/proc/1/environ", "work/secrets"] {
        assert_ne!(scene.get(&format!("fs/stat/{alloc}?path={path}")).0, 200, "{path}");
    }

    let size = |usage: &Value| {
        usage["DeviceStats"][0]["InstanceStats"]["one"]["Summary"]["IntNumeratorVal"].as_u64()
    };
    wait_until("the device's statistics", || size(&scene.json("stats?node_id=NODE")) == Some(5));
    let stats = scene.json(&format!("allocation/{alloc}/stats"));
    assert_eq!(size(&stats["Tasks"]["work"]["ResourceUsage"]), Some(5), "{stats:#}");
    assert_eq!(size(&scene.json("allocation/ALLOC/stats")["ResourceUsage"]), None);
}

fn node(scene: &Scene) {
    scene.nomad(&["node", "meta", "apply", "-node-id=NODE", "rack=7"]).ok();
    assert_eq!(scene.json("metadata?node_id=NODE")["Dynamic"], json!({"rack": "7"}));
    scene.node.wait_for_node("the meta", |node| node["Meta"]["rack"] == "7");
    scene.nomad(&["node", "meta", "apply", "-node-id=NODE", "-unset=rack"]).ok();
    assert_eq!(scene.json("metadata?node_id=NODE")["Meta"]["rack"], Value::Null);
    if scene.cluster.version == NomadVersion::New {
        let claims = || scene.json("identity?node_id=NODE")["Claims"].take();
        let before = claims();
        assert_eq!(before["nomad_node_id"], scene.node_id);
        scene.nomad(&["node", "identity", "renew", "NODE"]).ok();
        wait_until("a new identity", || claims()["jti"] != before["jti"]);
    }
    let monitor = format!("/v1/agent/host?node_id={}", scene.node_id);
    let refusal = scene.cluster.http("GET", &monitor, scene.cluster.management_token(), "");
    assert_contains(&refusal.unwrap().1, &["hostler, which does not answer Agent.Host"]);
}

fn listener(scene: &Scene) {
    let (cluster, port) = (&scene.cluster, scene.node.ports.http);
    let get = |path: &str, token| cluster.http_to(port, "GET", path, token, "");
    let (status, page) = get("/v1/metrics?format=prometheus", "").unwrap();
    assert_eq!(status, 200);
    assert_contains(String::from_utf8_lossy(&page), &["nomad_client_allocations_running{"]);
    assert_eq!(get("/v1/jobs", "").unwrap().0, 404);
    for token in ["", cluster.management_token()] {
        assert_eq!(get(&scene.path("allocation/ALLOC/snapshot"), token).unwrap().0, 403);
    }
    assert!(get(&scene.path("fs/ls/ALLOC"), cluster.management_token()).is_err());

    // An agent in no cluster has the same listener, for its metrics alone.
    let alone = cluster.node(Kind::Hostler, METRICS);
    alone.launch_from(&mut alone.command(&["agent"]));
    let metrics =
        || cluster.http_to(alone.ports.http, "GET", "/v1/metrics?format=prometheus", "", "");
    assert_eq!(wait_for("its listener", || metrics().ok()).0, 200);

    let mut anonymous = cluster.nomad();
    anonymous.env_remove("NOMAD_CLIENT_CERT").env_remove("NOMAD_CLIENT_KEY");
    let url = format!("https://127.0.0.1:{port}/v1/metrics?format=prometheus");
    let output = anonymous.args(["operator", "api", &url]).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
}

fn restart_and_collection(scene: &Scene) {
    scene.nomad(&["alloc", "restart", "ALLOC", "work"]).ok();
    scene.logged("hangup\nready\n");
    let (status, refusal) = scene.get("allocation/ALLOC/gc");
    assert!(status != 200 && refusal.contains("has not ended"), "{refusal}");

    scene.cluster.send("DELETE", "/v1/job/web?namespace=shop", &Value::Null);
    scene.cluster.allocation_in("web", "complete");
    scene.logged("ready");
    wait_until("the collection", || scene.get("allocation/ALLOC/gc").0 == 200);
    assert!(!scene.file("").exists());
    let (status, refusal) = scene.get("fs/ls/ALLOC");
    assert!(status == 404 && refusal.contains("Unknown allocation"), "{status} {refusal}");
    assert_eq!(scene.get("gc?node_id=NODE").0, 200);
}

/// The listener and the connection to the servers both take a new certificate at a reload.
fn certificates(scene: &Scene) {
    let (cluster, node) = (&scene.cluster, &scene.node);
    let (certificate, key) = cluster.certificate("client");
    let connections = || node.log().matches("connected to the server").count();
    let before = connections();
    fs::write(&key, "no key").unwrap();
    node.signal(Signal::HUP);
    wait_until("the refusal", || node.log().contains("tls.key_file: cannot read"));
    assert_eq!(scene.get("fs/ls/ALLOC").0, 200);

    [certificate, key].iter().for_each(|file| fs::remove_file(file).unwrap());
    let mut create = Command::new(peers::nomad(cluster.version));
    create.args(["tls", "cert", "create", "-client", "-additional-dnsname=renewed"]);
    process::run(create.current_dir(cluster.files().path("tls")));
    node.signal(Signal::HUP);
    wait_until("a new connection", || connections() > before && scene.get("fs/ls/ALLOC").0 == 200);
    let url = format!("https://127.0.0.1:{}/v1/metrics?format=prometheus", node.ports.http);
    let page = scene.nomad(&["operator", "api", "-X=GET", "-tls-server-name=renewed", &url]).ok();
    assert_contains(&page, &["nomad_client_allocations_running{"]);

    let mut create = Command::new(peers::nomad(cluster.version));
    process::run(create.args(["tls", "ca", "create"]).current_dir(cluster.files().dir("other")));
    let other = cluster.files().path("other/nomad-agent-ca.pem");
    for (hcl, why) in [
        ("region = \"other\"".into(), "is not for server.other.nomad"),
        (format!("tls {{\n ca_file = {other:?}\n }}"), "UnknownIssuer"),
    ] {
        let doubter = cluster.node(Kind::Hostler, &hcl);
        doubter.launch();
        wait_until(why, || doubter.log().contains(why));
    }
}

#[test]
fn the_nomad_command_works_on_a_node() {
    for version in versions() {
        let cluster = Cluster::builder(version).acl().tls().start();
        let files_of_test = cluster.files();
        files_of_test.write("devices/one", "12345");
        files_of_test.link("example-fs-device", env!("CARGO_BIN_EXE_example-fs-device"));
        let node = cluster.hostler(&format!(
            "{METRICS}plugin_dir = {:?}\nplugin \"example-fs-device\" {{\n config {{\n dir = {:?}\n }}\n }}",
            files_of_test.plugin_dir(),
            files_of_test.path("devices"),
        ));
        let scene = Scene::start(cluster, node);
        for part in
            [logs, files, exec, statistics, isolated_task, self::node, listener, certificates]
        {
            part(&scene);
        }
        restart_and_collection(&scene);
        wait_until("the calls' threads to end", || {
            let threads = process::threads(scene.node.pid());
            !threads.iter().any(|name| ["hostler-answer", "hostler-exec"].contains(&&**name))
        });
    }
}
