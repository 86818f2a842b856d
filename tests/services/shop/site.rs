//! The two places where the shop runs: under hostler, whose agent may be killed, and under Nomad.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, thread};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::rig::{Agent, HOSTLER, Ran, Rig};
use crate::support::process::Signal;
use crate::support::{Disks, Namespace, Nomad, NomadVersion, peers, wait_for};

pub trait Site: Sync {
    /// The network that the tasks are in.
    fn network(&self) -> &Namespace;
    /// Runs a command that both have.
    fn cli(&self, args: &[&str]) -> Ran;
    fn allocations(&self, job: &str) -> Vec<Value>;
    fn alloc_dir(&self, id: &str) -> PathBuf;
    /// The ports of the web servers whose checks pass, if the catalog answers.
    fn healthy_ports(&self) -> Option<Vec<u16>>;
    /// Is called again and again while the test waits.
    fn disturb(&self) {}
}

pub fn list(value: Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

pub fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_else(|| panic!("no {field} in {value}"))
}

fn port(service: &Value) -> u16 {
    service["Port"].as_u64().unwrap() as u16
}

/// What both agents are told. Nomad copies all that `chroot_env` names.
fn client_block(rig: &Rig) -> String {
    let bin = rig.dir("bin");
    fs::copy(peers::program("busybox"), bin.join("busybox")).unwrap();
    format!(
        "client {{\n network_interface = \"lo\"\n chroot_env {{\n {bin:?} = \"/bin\"\n \"/etc/passwd\" = \"/etc/passwd\"\n }}\n}}\n"
    )
}

fn create_volume(site: &dyn Site, rig: &Rig) {
    let file = rig.write("db.volume.hcl", Disks::volume_file("db", ""));
    site.cli(&["volume", "create", file.to_str().unwrap()]).ok();
}

/// Kills the agent soon after each step that it is seen to take.
struct Killer {
    agent: Option<Agent>,
    random: TestRng,
    seen: BTreeSet<String>,
    kills: u32,
    is_on: bool,
}

/// The processes go before their files.
pub struct Ours {
    killer: Mutex<Killer>,
    network: Namespace,
    pub disks: Disks,
    pub rig: Rig,
}

impl Ours {
    pub fn start(is_killed: bool) -> Self {
        let rig = Rig::new();
        let disks = Disks::install(&rig);
        rig.configure(&(client_block(&rig) + &disks.block()));
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[18; 32]);
        let killer =
            Killer { agent: None, random, seen: BTreeSet::new(), kills: 0, is_on: is_killed };
        let site = Self { killer: Mutex::new(killer), network: Namespace::new(), disks, rig };
        site.killer.lock().unwrap().agent = Some(site.rig.agent_from(&mut site.agent_command()));
        create_volume(&site, &site.rig);
        site
    }

    /// The agent shares the test's mounts, so that the test sees any that it leaves.
    fn agent_command(&self) -> std::process::Command {
        let mut command = self.network.command(peers::program("nsenter"));
        command.arg(format!("--mount=/proc/{}/ns/mnt", std::process::id())).args(["--", HOSTLER]);
        command.args(self.rig.command(&["agent"]).get_args()).stdout(Stdio::null());
        command.env("TMPDIR", self.rig.path("tmp"));
        command
    }

    pub fn kills(&self) -> u32 {
        self.killer.lock().unwrap().kills
    }

    /// A line for each state that an allocation, a deployment or the catalog is in.
    fn states(&self) -> Vec<String> {
        let mut states = vec![format!("{:?}", self.healthy_ports())];
        for job in list(self.cli(&["job", "status", "-json"]).json()) {
            let deployment = &job["LatestDeployment"];
            states.push(format!("{} {}", deployment["ID"], deployment["Status"]));
            for alloc in list(job["Allocations"].clone()) {
                let task = &alloc["TaskStates"][text(&alloc, "TaskGroup")];
                let fields = ["ID", "ClientStatus", "DesiredStatus", "DeploymentStatus"];
                states.push(format!("{:?} {}", fields.map(|it| &alloc[it]), task["Restarts"]));
            }
        }
        states
    }
}

impl Site for Ours {
    fn network(&self) -> &Namespace {
        &self.network
    }

    fn cli(&self, args: &[&str]) -> Ran {
        self.rig.hostler(args)
    }

    fn allocations(&self, job: &str) -> Vec<Value> {
        list(self.cli(&["job", "status", "-json", job]).json()[0]["Allocations"].take())
    }

    fn alloc_dir(&self, id: &str) -> PathBuf {
        self.rig.data_dir().join("alloc").join(id)
    }

    fn healthy_ports(&self) -> Option<Vec<u16>> {
        let all = list(
            serde_json::from_str(&self.cli(&["service", "info", "-json", "web"]).stdout).ok()?,
        );
        Some(all.iter().filter(|service| service["Status"] == "passing").map(port).collect())
    }

    fn disturb(&self) {
        let mut killer = self.killer.lock().unwrap();
        let known = killer.seen.len();
        if killer.is_on {
            killer.seen.extend(self.states());
        }
        if killer.seen.len() == known {
            return;
        }
        // The next few agents are killed too, while they start or take up the work of the last.
        for _ in 0..2 + killer.random.next_u32() % 3 {
            thread::sleep(Duration::from_millis((killer.random.next_u32() % 250).into()));
            killer.agent.take().unwrap().end(Signal::KILL);
            killer.agent = Some(self.rig.spawn_agent(&mut self.agent_command()));
            killer.kills += 1;
        }
        wait_for("the next agent", || self.cli(&["task", "list"]).code.filter(|code| *code == 0));
    }
}

pub struct Nomads {
    nomad: Nomad,
    _rig: Rig,
}

impl Nomads {
    pub fn start() -> Self {
        let rig = Rig::new();
        rig.configure(&client_block(&rig));
        let nomad = Nomad::dev(NomadVersion::New, rig.path("agent.hcl"));
        // Nomad names paths as a container would see them, and this plugin is in none.
        let base = nomad.data_dir().join("client/csi/monolith/disks");
        let block = format!("csi_plugin {{\n stage_publish_base_dir = {base:?}");
        let plugin = Disks::install(&rig).job("raw_exec").replace("csi_plugin {", &block);
        let plugin = rig.write("disks.hcl", plugin);
        nomad.cli(["job", "run", "-detach", plugin.to_str().unwrap()]);
        nomad.wait_for("the storage plugin", || {
            let plugin = nomad.try_get("/v1/plugin/csi/disks")?;
            (plugin["ControllersHealthy"] == 1 && plugin["NodesHealthy"] == 1).then_some(())
        });
        let site = Self { nomad, _rig: rig };
        create_volume(&site, &site._rig);
        site
    }
}

impl Site for Nomads {
    fn network(&self) -> &Namespace {
        self.nomad.namespace()
    }

    fn cli(&self, args: &[&str]) -> Ran {
        let mut command = self.nomad.command();
        Ran::of(command.args(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn allocations(&self, job: &str) -> Vec<Value> {
        list(self.nomad.get(&format!("/v1/job/{job}/allocations")))
    }

    fn alloc_dir(&self, id: &str) -> PathBuf {
        self.nomad.data_dir().join("alloc").join(id)
    }

    fn healthy_ports(&self) -> Option<Vec<u16>> {
        let passes = |service: &&Value| {
            let path = format!("/v1/client/allocation/{}/checks", text(service, "AllocID"));
            let checks = self.nomad.try_get(&path).unwrap_or_default();
            checks.as_object().is_some_and(|all| all.values().any(|it| it["Status"] == "success"))
        };
        Some(list(self.nomad.try_get("/v1/service/web")?).iter().filter(passes).map(port).collect())
    }
}
