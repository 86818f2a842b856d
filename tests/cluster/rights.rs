//! What a node checks of the users behind the calls that it gets.
//!
//! A server refuses most tokens that lack a right before the node sees them. So a relay between the
//! two exchanges a token that the server accepts for the one under test, and the node alone decides.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::json;

use crate::hosting::assert_contains;
use crate::operating::{Scene, versions};
use crate::rig::{self, Ran};
use crate::servers::{Cluster, Kind};
use crate::support::{NomadVersion, wait_for, wait_until};

/// A text that the server sends, and another of its length that the node gets in its place.
type Exchange = Arc<Mutex<Option<(String, String)>>>;

/// Passes on whole yamux frames.
fn pass_frames(mut server: TcpStream, mut node: TcpStream, exchange: &Exchange) -> io::Result<()> {
    loop {
        let mut frame = vec![0; 12];
        server.read_exact(&mut frame)?;
        if frame[1] == 0 {
            frame.resize(12 + u32::from_be_bytes(frame[8..].try_into().unwrap()) as usize, 0);
            server.read_exact(&mut frame[12..])?;
        }
        let is_servers_stream = frame[7].is_multiple_of(2);
        if let Some((old, new)) = exchange.lock().unwrap().as_ref().filter(|_| is_servers_stream)
            && let Some(at) = frame.windows(old.len()).position(|it| it == old.as_bytes())
        {
            frame[at..at + old.len()].copy_from_slice(new.as_bytes());
        }
        node.write_all(&frame)?;
    }
}

/// Relays one connection, and gives its address.
fn relay(cluster: &Cluster, exchange: Exchange) -> String {
    let (listener, port) = (cluster.namespace().listen(), cluster.servers[0].ports.rpc);
    let (address, server) = (listener.local_addr().unwrap(), cluster.namespace().connect(port));
    thread::spawn(move || {
        let (node, server) = (listener.accept().unwrap().0, server.unwrap());
        drop(listener);
        [&node, &server].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
        let (from, to) = (server.try_clone().unwrap(), node.try_clone().unwrap());
        thread::spawn(move || pass_frames(from, to, &exchange));
        let _ = io::copy(&mut &node, &mut &server);
        let _ = server.shutdown(Shutdown::Both);
    });
    address.to_string()
}

/// A node whose server is behind the relay.
struct Relayed {
    scene: Scene,
    exchange: Exchange,
}

impl Relayed {
    fn with<T>(&self, old: &str, new: &str, call: impl FnOnce() -> T) -> T {
        *self.exchange.lock().unwrap() = Some((old.into(), new.into()));
        let result = call();
        *self.exchange.lock().unwrap() = None;
        result
    }

    /// Whether the node lets `token` make the request. Other errors than its refusal count as yes.
    fn allows(&self, token: &str, path: &str) -> bool {
        let (cluster, path) = (&self.scene.cluster, self.scene.path(path));
        let (path, body) = path.split_once(' ').unwrap_or((&path, ""));
        let (method, strong) =
            (if body.is_empty() { "GET" } else { "POST" }, cluster.management_token());
        let (status, text) =
            self.with(strong, token, || cluster.http(method, path, strong, body)).unwrap();
        // A server has sent the status of a file before the node can refuse.
        let is_refused = text.contains("Permission denied");
        assert!(status == 403 || !is_refused || path.contains("/cat/"), "{path}: {status} {text}");
        !is_refused
    }

    fn exec(&self, token: &str) -> Ran {
        self.scene.nomad_as(token, &["alloc", "exec", "-task=work", "ALLOC", "echo", "inside"])
    }
}

fn rule(namespace: &str, capabilities: &[&str]) -> String {
    format!("namespace {namespace:?} {{\n capabilities = {capabilities:?}\n }}\n")
}

const LOGS: &str = "fs/logs/ALLOC?task=work&type=stdout";

fn each_call_needs_its_right(relayed: &Relayed) {
    let cluster = &relayed.scene.cluster;
    let all = ["read-job", "submit-job", "read-logs", "read-fs", "alloc-exec", "alloc-lifecycle"];
    let cases: [(&[&str], &[&str]); 5] = [
        (&["read-job"], &["allocation/ALLOC/stats", "allocation/ALLOC/checks"]),
        (&["submit-job"], &["allocation/ALLOC/gc"]),
        (&["read-logs", "read-fs"], &[LOGS]),
        (
            &["read-fs"],
            &["fs/ls/ALLOC", "fs/stat/ALLOC?path=/", "fs/cat/ALLOC?path=work/local/digits"],
        ),
        (
            &["alloc-lifecycle"],
            &[
                r#"allocation/ALLOC/signal {"Signal":"SIGCONT"}"#,
                r#"allocation/ALLOC/restart {"TaskName":"none"}"#,
            ],
        ),
    ];
    for (rights, calls) in cases {
        let others = Vec::from_iter(all.into_iter().filter(|right| !rights.contains(right)));
        let lacking = cluster.token(&(rule("shop", &others) + &rule("default", &all)));
        assert!(calls.iter().all(|call| !relayed.allows(&lacking, call)), "{calls:?}");
        for right in rights {
            let having = cluster.token(&rule("shop", &[right]));
            assert!(calls.iter().all(|call| relayed.allows(&having, call)), "{calls:?}");
        }
    }

    let mut reads = vec!["stats?node_id=NODE", "metadata?node_id=NODE"];
    let mut writes = vec!["gc?node_id=NODE", r#"metadata {"NodeID":"NODE","Meta":{"a":"b"}}"#];
    if cluster.version == NomadVersion::New {
        reads.push("identity?node_id=NODE");
        writes.push(r#"identity/renew {"NodeID":"NODE"}"#);
    }
    for (policy, may_read, may_write) in
        [("deny", false, false), ("read", true, false), ("write", true, true)]
    {
        let token =
            cluster.token(&format!("node {{\n policy = {policy:?}\n }}\n{}", rule("*", &all)));
        assert!(reads.iter().all(|call| relayed.allows(&token, call) == may_read), "{policy}");
        assert!(writes.iter().all(|call| relayed.allows(&token, call) == may_write), "{policy}");
    }

    assert!(!relayed.allows("00000000-0000-4000-a000-000000000000", LOGS), "an unknown token");
    let lacking = cluster.token(&rule("shop", &["alloc-node-exec", "read-job"]));
    let strong = cluster.management_token();
    relayed.with(strong, &lacking, || relayed.exec(strong)).fails(1, &["lacks alloc-exec"]);
}

fn patterns_roles_and_deny(relayed: &Relayed) {
    let cluster = &relayed.scene.cluster;
    let (grant, deny) = (|of| rule(of, &["read-logs"]), |of| rule(of, &["deny"]));
    for (rules, is_allowed) in [
        (grant("*"), true),
        (grant("x*"), false),
        (grant("*") + &deny("sh*"), false),
        (deny("*") + &grant("sh*"), true),
        (grant("sho*") + &rule("shop", &["read-job"]), false),
        (deny("*op") + &grant("sh*"), true),
        (grant("*op") + &deny("sh*"), false),
        (r#"{"namespace": {"shop": {"policy": "write"}}}"#.into(), true),
        (r#"namespace "shop" { policy = "read" }"#.into(), false),
    ] {
        let token = cluster.token(&rules);
        assert_eq!(relayed.allows(&token, LOGS), is_allowed, "{rules}");
        let direct = cluster.http("GET", &relayed.scene.path(LOGS), &token, "").unwrap();
        assert_eq!(direct.0 == 200, is_allowed, "the server disagrees: {rules}");
    }

    let role = json!({"Name": "readers", "Policies": [{"Name": cluster.policy(&grant("shop"))}]});
    let role = cluster.send("POST", "/v1/acl/role", &role);
    let token = |policies: &[String]| {
        let token = json!({"Type": "client", "Roles": [{"ID": role["ID"]}], "Policies": policies});
        cluster.send("PUT", "/v1/acl/token", &token)
    };
    let (member, denied) = (token(&[]), token(&[cluster.policy(&deny("shop"))]));
    let allows =
        |token: &serde_json::Value| relayed.allows(token["SecretID"].as_str().unwrap(), LOGS);
    assert!(allows(&member) && !allows(&denied));
    let accessor = member["AccessorID"].as_str().unwrap();
    cluster.send("DELETE", &format!("/v1/acl/token/{accessor}"), &json!(null));
    assert!(!allows(&member), "a token counts no longer than it exists");
}

/// No server checks this right, so these calls need no relay.
fn exec_with_no_isolation_needs_a_further_right(relayed: &Relayed) {
    let cluster = &relayed.scene.cluster;
    let writer = "namespace \"shop\" {\n policy = \"write\"\n }\n";
    let further = rule("shop", &["alloc-node-exec"]);
    relayed.exec(&cluster.token(writer)).fails(1, &["lacks alloc-node-exec", "Permission denied"]);
    assert_eq!(relayed.exec(&cluster.token(&format!("{writer}{further}"))).ok(), "inside\n");
    if cluster.version == NomadVersion::New {
        let action = ["action", "-job=web", "-alloc=ALLOC", "-task=work", "greet"];
        relayed
            .scene
            .nomad_as(&cluster.token(writer), &action)
            .fails(1, &["lacks alloc-node-exec"]);
    }

    // The secrets are mounted only in the node's namespace.
    let (pid, file) = (relayed.scene.node.pid(), relayed.scene.file("work/secrets/token"));
    let workload = fs::read_to_string(format!("/proc/{pid}/root{}", file.display())).unwrap();
    let set_policy = |name: &str, rules: &str| {
        let of_job = json!({"Namespace": "shop", "JobID": "web"});
        let of_job = if name == "anonymous" { json!(null) } else { of_job };
        let policy = json!({"Name": name, "Rules": rules, "JobACL": of_job});
        cluster.send("PUT", &format!("/v1/acl/policy/{name}"), &policy);
    };
    for (name, token) in [("of-job", workload.trim()), ("anonymous", "")] {
        set_policy(name, writer);
        relayed.exec(token).fails(1, &["lacks alloc-node-exec"]);
        set_policy(name, &format!("{writer}{further}"));
        assert_eq!(relayed.exec(token).ok(), "inside\n");
    }
}

fn local_jobs_are_out_of_reach(relayed: &Relayed) {
    let Scene { cluster, node, alloc, .. } = &relayed.scene;
    let job = cluster.files().write("local.hcl", rig::job("raw_exec", rig::IDLE, ""));
    let run = |args: &[&str]| crate::support::process::run(&mut node.command(args));
    run(&["run", "--detach", job.to_str().unwrap()]);
    let local = wait_for("the local allocation", || {
        let dirs = fs::read_dir(node.data_dir().join("alloc")).unwrap().flatten();
        let mut names = dirs.map(|dir| dir.file_name().into_string().unwrap());
        names.find(|name| name != alloc && name.len() == alloc.len())
    });
    for call in ["fs/ls/ALLOC", LOGS, "allocation/ALLOC/stats", "allocation/ALLOC/gc"] {
        let (status, refusal) = relayed.with(alloc, &local, || relayed.scene.get(call));
        assert_contains(&refusal, &["Unknown allocation", &local]);
        assert_eq!(status, 404);
    }
}

#[test]
fn a_node_checks_every_right_itself() {
    for version in versions() {
        let (cluster, exchange) = (Cluster::builder(version).acl().start(), Exchange::default());
        // The servers have ACLs, so the node checks whatever its own file says.
        let servers = [relay(&cluster, exchange.clone())];
        let node = cluster.node_of(Kind::Hostler, &servers, "acl {\n enabled = false\n }");
        let relayed = Relayed { scene: Scene::start(cluster, node.started()), exchange };
        each_call_needs_its_right(&relayed);
        patterns_roles_and_deny(&relayed);
        exec_with_no_isolation_needs_a_further_right(&relayed);
        local_jobs_are_out_of_reach(&relayed);

        let Scene { cluster, node, .. } = &relayed.scene;
        node.configure(&format!(
            "client {{\n disable_remote_exec = true\n servers = [{:?}]\n }}",
            cluster.servers[0].rpc_address()
        ));
        node.launch();
        wait_until("the node's return", || relayed.scene.get("fs/ls/ALLOC").0 == 200);
        relayed.exec(cluster.management_token()).fails(1, &["disable_remote_exec"]);
    }
}
