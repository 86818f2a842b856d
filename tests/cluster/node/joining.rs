//! A node's life under a real server with ACLs and mutual TLS, as the `nomad` command sees it.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{first_pid, job, note_run, pids_of};
use crate::hosting::assert_contains;
use crate::servers::{Agent, Cluster, Kind};
use crate::support::process::{self, Signal};
use crate::support::{NomadVersion, wait_for, wait_until};

const NO_RETRIES: &str = "restart { attempts = 0 }\n reschedule { attempts = 0 }";

struct Life {
    node: Agent,
    cluster: Cluster,
    journal: PathBuf,
}

#[test]
fn a_node_lives_under_nomad_1_11() {
    live(NomadVersion::New);
}

#[test]
#[ignore = "scripts/release-check runs it"]
fn a_node_lives_under_nomad_1_6() {
    live(NomadVersion::Old);
}

fn live(version: NomadVersion) {
    let life = Life::join(version);
    let web = life.deploy();
    life.run_batches();
    life.share_with_a_local_job();
    life.restart_the_agent(&web);
    life.drain_and_collect(&web);
}

impl Life {
    fn is_recent(&self) -> bool {
        self.cluster.version == NomadVersion::New
    }

    #[track_caller]
    fn json(&self, args: &str) -> Value {
        serde_json::from_str(&self.cluster.cli(args.split(' '))).unwrap()
    }

    /// It returns when the job's deployment has succeeded.
    #[track_caller]
    fn job_run(&self, hcl: &str) -> String {
        let file = self.cluster.files().write("job.nomad.hcl", hcl);
        self.cluster.cli(["job", "run", file.to_str().unwrap()])
    }

    fn read(&self, alloc: &str, path: &str) -> String {
        let path = self.node.data_dir().join("alloc").join(alloc).join("work").join(path);
        // `secrets` is mounted only in the namespace.
        let inside = format!("/proc/{}/root{}", self.cluster.server_pid(0), path.display());
        fs::read_to_string(inside).unwrap_or_default()
    }

    fn join(version: NomadVersion) -> Self {
        let is_recent = version == NomadVersion::New;
        let strict = "server {\n client_introduction {\n enforcement = \"strict\"\n }\n }";
        let builder = Cluster::builder(version).acl().tls();
        let cluster = builder.server_hcl(if is_recent { strict } else { "" }).start();
        let devices = cluster.files().dir("devices");
        ["one", "two"].iter().for_each(|name| fs::write(devices.join(name), "").unwrap());
        let node = cluster.node(
            Kind::Hostler,
            &format!(
                r#"datacenter = "edge"
                leave_on_terminate = true
                client {{
                  node_class = "board"
                  node_pool = "default"
                  meta {{ rack = "r1" }}
                  reserved {{
                    memory = 100
                    reserved_ports = "22"
                  }}
                  host_volume "data" {{ path = {devices:?} }}
                  drain_on_shutdown {{ deadline = "1m" }}
                }}
                plugin "example-fs-device" {{
                  config {{
                    dir = {devices:?}
                    list_period = "100ms"
                  }}
                }}"#
            ),
        );
        node.launch();
        if is_recent {
            wait_until("the refusal", || node.log().contains("nomad node intro create"));
            assert_eq!(node.try_node(), None);
            let token = cluster.cli(["node", "intro", "create", "-json"]);
            let token: Value = serde_json::from_str(&token).unwrap();
            let mut command = node.command(&["agent", "-client"]);
            node.launch_from(
                command.env("NOMAD_CLIENT_INTRO_TOKEN", token["JWT"].as_str().unwrap()),
            );
        }
        node.wait_for_node("a ready node", |node| node["Status"] == "ready");
        let life = Self { journal: cluster.files().path("runs"), node, cluster };

        let id = life.node.node_id();
        let seen = life.json(&format!("node status -json {id}"));
        assert_eq!((&seen["Datacenter"], &seen["NodeClass"]), (&json!("edge"), &json!("board")));
        assert_eq!(seen["Meta"]["rack"], "r1");
        assert_eq!(seen["Drivers"]["raw_exec"]["Healthy"], true);
        assert_eq!(seen["NodeResources"]["Cpu"]["CpuShares"], 4000);
        assert_eq!(seen["ReservedResources"]["Memory"]["MemoryMB"], 100);
        assert_eq!(seen["HostVolumes"]["data"]["Path"], json!(devices));
        let attributes = seen["Attributes"].as_object().unwrap();
        assert!(!attributes.keys().any(|name| name.starts_with("consul.")), "{attributes:?}");
        let page = life.cluster.cli(["node", "status", "-verbose", &id]);
        assert_contains(page, &["Node registered", "/4000 MHz", "hostler.version"]);

        fs::write(devices.join("three"), "").unwrap();
        life.node.wait_for_node("the new device, and its event", |node| {
            node["NodeResources"]["Devices"][0]["Instances"].as_array().unwrap().len() == 3
                && node["Events"].to_string().contains("Device added")
        });
        life
    }

    fn web_job(&self, port: u16, tag: &str) -> String {
        let in_group = format!(
            r#"network {{
              port "web" {{ static = {port} }}
              port "admin" {{}}
            }}
            update {{ min_healthy_time = "50ms" }}
            service {{
              name = "web"
              provider = "nomad"
              port = "web"
              tags = [{tag:?}]
              check {{
                type = "tcp"
                interval = "1s"
                timeout = "5s"
              }}
            }}"#
        );
        let renewed = r#"identity {
              name = "short"
              aud = ["example.com"]
              file = true
              ttl = "4s"
              change_mode = "signal"
              change_signal = "SIGUSR1"
            }"#;
        let in_task = format!(
            r#"env {{ WHERE = "${{node.unique.id}} ${{meta.rack}}" }}
            identity {{
              env = true
              file = true
            }}
            {}
            template {{
              destination = "local/token"
              data = "{{{{ env \"NOMAD_TOKEN\" }}}}"
            }}
            template {{
              destination = "local/rendered"
              change_mode = "noop"
              data = <<-END
                {{{{ with nomadVar "nomad/jobs/web" }}}}{{{{ .word }}}}{{{{ end }}}}
                {{{{ range nomadVarList "nomad" }}}}{{{{ .Path }}}}{{{{ end }}}}
                {{{{ range nomadServices }}}}{{{{ .Name }}}}{{{{ end }}}}
                {{{{ range nomadService "web" }}}}{{{{ .Address }}}}:{{{{ .Port }}}}{{{{ end }}}}
              END
            }}"#,
            if self.is_recent() { renewed } else { "" }
        );
        let script = format!(
            "trap 'echo renewed >> local/signals' USR1; env > local/env; {}; while :; do sleep 0.2; done",
            note_run(&self.journal)
        );
        job("web", "service", &script, &in_group, &in_task)
    }

    /// Gives the id of the allocation, which goes on running.
    fn deploy(&self) -> String {
        let (cluster, listener) = (&self.cluster, self.cluster.namespace().listen());
        let port = listener.local_addr().unwrap().port();
        let put = |path: &str, word| {
            cluster.send("PUT", &format!("/v1/var/{path}"), &json!({"Items": {"word": word}}))
        };
        wait_until("the keyring", || {
            let body = json!({"Items": {"word": "hidden"}}).to_string();
            let put =
                cluster.http("PUT", "/v1/var/nomad/jobs/other", cluster.management_token(), &body);
            put.is_ok_and(|(status, _)| status == 200)
        });
        put("nomad/jobs/web", "first");
        assert_contains(self.job_run(&self.web_job(port, "old")), &["successful"]);
        let id = cluster.allocation_in("web", "running");
        let pid = first_pid(&self.journal, &id);

        let alloc = self.json(&format!("alloc status -json {id}"));
        assert_eq!(alloc["DeploymentStatus"]["Healthy"], true);
        let events = alloc["TaskStates"]["work"]["Events"].as_array().unwrap();
        assert_eq!(events[0]["Type"], "Received");
        assert!(events.iter().any(|event| event["Type"] == "Started"), "{events:?}");
        let ports = alloc["AllocatedResources"]["Shared"]["Ports"].as_array().unwrap();
        let admin = &ports.iter().find(|port| port["Label"] == "admin").unwrap()["Value"];
        let (env, token) = (self.read(&id, "local/env"), self.read(&id, "secrets/nomad_token"));
        assert_contains(
            &env,
            &[
                &format!("NOMAD_ADDR_admin=127.0.0.1:{admin}\n"),
                &format!("WHERE={} r1\n", self.node.node_id()),
                &format!("NOMAD_TOKEN={token}\n"),
                "NOMAD_DC=edge\n",
            ],
        );
        assert!(!env.contains("INTRO_TOKEN"), "{env}");
        let status_of = |path| cluster.http("GET", path, &token, "").unwrap().0;
        assert_eq!(status_of("/v1/var/nomad/jobs/web"), 200);
        assert_eq!(status_of("/v1/var/nomad/jobs/other"), 403);

        // The task's identity lists its own variable alone, which the node's could not.
        put("nomad/jobs/web", "second");
        let expected = format!("second nomad/jobs/web web 127.0.0.1:{port}");
        wait_until("the template to follow the servers", || {
            self.read(&id, "local/rendered").split_whitespace().eq(expected.split(' '))
        });
        if self.is_recent() {
            let first = self.read(&id, "secrets/nomad_short.jwt");
            assert_eq!(first.split('.').count(), 3);
            wait_until("a renewal, and its signal", || {
                self.read(&id, "secrets/nomad_short.jwt") != first
                    && self.read(&id, "local/signals").contains("renewed")
            });
        }

        assert_contains(self.job_run(&self.web_job(port, "new")), &["successful"]);
        wait_until("the new tag", || cluster.get("/v1/service/web")[0]["Tags"] == json!(["new"]));
        assert_eq!(self.json("service info -json web")[0]["AllocID"], id);
        assert_eq!((cluster.allocations("web").len(), pids_of(&self.journal, &id)), (1, vec![pid]));
        id
    }

    fn run_batches(&self) {
        let cluster = &self.cluster;
        cluster.run_job(&job("fails", "batch", "exit 3", NO_RETRIES, ""));
        let payload = "dispatch_payload { file = \"input\" }\n resources { cores = 1 }";
        let dispatched = job("task", "batch", "env > local/env", NO_RETRIES, payload);
        cluster.run_job(&dispatched.replacen("type =", "parameterized {}\n type =", 1));
        let input = cluster.files().write("input", "payload ".repeat(100));
        let printed = cluster.cli(["job", "dispatch", "-detach", "task", input.to_str().unwrap()]);
        let child = printed.split_whitespace().find(|word| word.starts_with("task/")).unwrap();

        let id = cluster.allocation_in(child, "complete");
        assert_eq!(self.read(&id, "local/input"), "payload ".repeat(100));
        let alloc = cluster.get(&format!("/v1/allocation/{id}"));
        let core = &alloc["AllocatedResources"]["Tasks"]["work"]["Cpu"]["ReservedCores"][0];
        let cores = format!("NOMAD_CPU_CORES={core}\n");
        assert_contains(self.read(&id, "local/env"), &["NOMAD_JOB_PARENT_ID=task\n", &cores]);

        let nosy = r#"template {
          destination = "local/stolen"
          data = "{{ nomadVar \"nomad/jobs/other\" }}"
        }"#;
        cluster.run_job(&job("nosy", "batch", "true", NO_RETRIES, nosy));
        wait_until("the refusal of another job's variable", || {
            json!(cluster.allocations("nosy")).to_string().contains("refuse the task's identity")
        });
        // It takes a minute, so only the release check waits for it.
        if !self.is_recent() {
            cluster.allocation_in("nosy", "failed");
        }
        cluster.send("DELETE", "/v1/job/nosy?purge=true", &Value::Null);

        let id = cluster.allocation_in("fails", "failed");
        let page = cluster.cli(["alloc", "status", &id]);
        assert_contains(page, &["is \"dead\"", "Terminated", "it exited with code 3"]);
    }

    fn share_with_a_local_job(&self) {
        let cluster = &self.cluster;
        let in_group =
            "network {\n port \"own\" { static = 8123 }\n }\n update { max_parallel = 0 }";
        let device = "resources {\n memory = 50\n device \"nomad/file/mock\" { count = 2 }\n }";
        let hcl = job("both", "service", "exec sleep 600", in_group, device);
        let file = cluster.files().write("local.nomad.hcl", &hcl);
        process::run(&mut self.node.command(&["job", "run", "-detach", file.to_str().unwrap()]));
        self.node.wait_for_node("what the local job holds to be reserved", |node| {
            let (reserved, devices) =
                (&node["ReservedResources"], &node["NodeResources"]["Devices"]);
            let instances = devices[0]["Instances"].as_array().unwrap();
            reserved["Networks"]["ReservedHostPorts"] == "22,8123"
                && reserved["Memory"]["MemoryMB"] == 150
                && instances.iter().filter(|device| device["Healthy"] == true).count() == 1
        });
        cluster.run_job(&hcl);
        wait_until("the cluster's job to be blocked", || {
            cluster.get("/v1/job/both/evaluations").to_string().contains("\"blocked\"")
        });
        assert_eq!(cluster.allocations("both").len(), 0);

        process::run(&mut self.node.command(&["job", "stop", "-purge", "both"]));
        let id = cluster.allocation_in("both", "running");
        let alloc = cluster.get(&format!("/v1/allocation/{id}"));
        let given = &alloc["AllocatedResources"]["Tasks"]["work"]["Devices"][0]["DeviceIDs"];
        let tasks = process::run(&mut self.node.command(&["task", "list", "--json"]));
        let tasks: Vec<Value> = serde_json::from_str(&tasks).unwrap();
        let task = tasks.iter().find(|task| task["AllocID"] == id).unwrap();
        assert_eq!(&task["Devices"]["nomad/file/mock"], given);
    }

    /// It needs no introduction token again.
    fn restart_the_agent(&self, web: &str) {
        let (pid, node_id) = (first_pid(&self.journal, web), self.node.node_id());
        let services = self.cluster.get("/v1/service/web");
        for signal in [Signal::KILL, Signal::USR2] {
            self.node.signal(signal);
            wait_until("the agent's end", || !self.node.is_running());
            let word = format!("after-{}", signal.as_raw());
            self.cluster.send("PUT", "/v1/var/nomad/jobs/web", &json!({"Items": {"word": word}}));
            self.node.launch();
            wait_until("the template to follow", || {
                self.read(web, "local/rendered").contains(&word)
            });
        }
        assert!(process::alive(pid) && pids_of(&self.journal, web) == [pid]);
        let token = self.read(web, "local/token");
        assert!(!token.is_empty() && self.read(web, "local/env").contains(&token), "{token:?}");
        // With its indexes, so it was never withdrawn.
        assert_eq!(self.cluster.get("/v1/service/web"), services);
        assert_eq!(self.json("node status -json")[0]["ID"], node_id);
        assert_eq!(self.cluster.allocation_in("web", "running"), web);
    }

    fn drain_and_collect(&self, web: &str) {
        let (cluster, pid) = (&self.cluster, first_pid(&self.journal, web));
        self.node.signal(Signal::TERM);
        wait_for("the drain and the agent's end", || (!self.node.is_running()).then_some(()));
        assert!(!process::alive(pid));
        assert_eq!(cluster.allocation_in("web", "complete"), web);
        assert_eq!(cluster.get("/v1/service/web"), json!([]));
        assert_eq!(self.node.try_node().unwrap()["SchedulingEligibility"], "ineligible");

        // A node that the servers have forgotten joins again, with no introduction token.
        let id = self.node.node_id();
        cluster.send("PUT", &format!("/v1/node/{id}/purge"), &Value::Null);
        self.node.launch();
        self.node.wait_for_node("the node's return", |node| node["Status"] == "ready");
        assert_eq!(self.node.node_id(), id);
        for job in ["web", "both", "fails", "task"] {
            cluster.send("DELETE", &format!("/v1/job/{job}?purge=true"), &Value::Null);
        }
        wait_until("the servers and the node to collect everything", || {
            cluster.send("PUT", "/v1/system/gc", &Value::Null);
            let left = fs::read_dir(self.node.data_dir().join("alloc")).unwrap().flatten();
            left.filter(|entry| entry.file_name().len() == web.len()).count() == 0
        });
    }
}
