//! A machine for hostler to change: two interfaces, and a neighbour at the other end of one.

use std::fs;
use std::ops::Deref;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::rig::{self, Agent, HOSTLER, Ran, Rig};
use crate::support::{Namespace, peers, process, wait_for};

/// The address of the interface with the default route.
pub const ADDRESS: &str = "198.51.100.2";
pub const PLUGINS: [&str; 4] = ["loopback", "bridge", "firewall", "portmap"];
/// Serves its allocation's id and address.
pub const WEB: &str = "cd $NOMAD_TASK_DIR; echo $NOMAD_ALLOC_ID $NOMAD_ALLOC_IP_http > index.html; \
                       exec busybox httpd -f -p $NOMAD_PORT_http";

/// It drops forwarded packets, as a machine with Docker does. The engine's files are reached through
/// the test's own root.
const BOOT: &str = "
    mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib
    ln -s /proc/$0/root/run/docker /proc/$0/root/run/docker.sock /run
    touch /run/neighbour; unshare --net=/run/neighbour true
    ip link add lan type veth peer name lan netns /run/neighbour
    ip link add wan type veth peer name wan-peer
    for address in 198.51.100.2/24 'fd00:1::2/64 nodad'; do ip address add $address dev lan; done
    for address in 192.0.2.2/24 192.0.2.3/24; do ip address add $address dev wan; done
    for link in lan wan wan-peer; do ip link set $link up; done
    ip route add default via 198.51.100.1
    nsenter --net=/run/neighbour sh -ec 'ip address add 198.51.100.1/24 dev lan
        ip address add fd00:1::1/64 dev lan nodad; ip link set lan up
        ip route add 192.0.2.0/24 via 198.51.100.2'
    iptables -P FORWARD DROP";

pub const FORWARD_P2P: &str =
    "for end in -s -d; do iptables -A FORWARD $end 10.9.0.0/24 -j ACCEPT; done";

/// Each link, rule, lease, namespace and note that belongs to one allocation.
const TRACES: &str = r#"
    ip -o link | grep -o ' veth[0-9a-f]*'
    { iptables-save; ip6tables-save; } | grep -E 'CNI-(DN-)?[0-9a-f]{8}|CNI-FORWARD -[sd]'
    find /run/netns /run/cni "$0" -type f ! -name '*lock' ! -name 'last_reserved_ip*'
    true"#;

#[track_caller]
pub fn boot(namespace: &Namespace) {
    process::run(namespace.command("sh").args(["-ec", BOOT, &std::process::id().to_string()]));
}

/// What a web server answers the neighbour.
pub fn fetch(namespace: &Namespace, address: &str) -> Option<String> {
    let mut command = namespace.command("nsenter");
    command.args(["--net=/run/neighbour", "timeout", "5", "busybox", "wget", "-qO-"]);
    command.arg(format!("http://{address}/"));
    let output = command.output().unwrap();
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// A service that is neither restarted, rescheduled nor deployed. `body` is its group's.
pub fn service(name: &str, body: &str) -> String {
    let job = rig::group(body).replace("\"test\"", &format!("{name:?}"));
    job.replace("type = \"batch\"", "update {\n max_parallel = 0\n }")
}

/// A `network` with the port `http`, which is 80 inside and `port` outside.
pub fn network(mode: &str, port: u16, more: &str) -> String {
    format!(
        "network {{\n mode = {mode:?}\n port \"http\" {{\n static = {port}\n to = 80\n }}\n {more}\n }}\n"
    )
}

/// The rig ends the tasks, which are in namespaces of their own, before the machine goes.
pub struct Machine {
    rig: Rig,
    pub namespace: Namespace,
}

impl Deref for Machine {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Machine {
    pub fn new(client: &str) -> Self {
        Self::of(Rig::new(), client)
    }

    /// `client` is added to the agent's block of that name. A script in `cni/` hides a real plugin.
    pub fn of(rig: Rig, client: &str) -> Self {
        let path = format!("{}:{}", rig.dir("cni").display(), peers::cni_plugins().display());
        let dir = rig.dir("networks");
        rig.write(
            "client.hcl",
            format!("client {{\n cni_path = {path:?}\n cni_config_dir = {dir:?}\n {client}\n }}"),
        );
        let machine = Self { rig, namespace: Namespace::new() };
        boot(&machine.namespace);
        machine
    }

    /// Adds the network `p2p`, which has its leases on disk and names a resolver.
    pub fn add_p2p(&self) {
        let config = serde_json::json!({"cniVersion": "1.0.0", "name": "p2p", "plugins": [
            {"type": "loopback"},
            {"type": "ptp", "ipMasq": true, "dns": {"nameservers": ["10.9.0.53"]}, "ipam": {
                "type": "host-local", "subnet": "10.9.0.0/24", "routes": [{"dst": "0.0.0.0/0"}],
                "dataDir": self.path("leases"),
            }},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ]});
        self.write("networks/p2p.conflist", config.to_string());
        self.sh(FORWARD_P2P);
    }

    /// A plugin that runs `body` in the sandbox. `$real` is the real plugin of that name.
    pub fn plugin(&self, name: &str, body: &str) {
        let (root, real) = (self.root(), peers::cni_plugins().join(name));
        let version = "[ -n \"$CNI_COMMAND\" ] || { echo CNI plugin v1.3.0; exit; }";
        let script =
            self.script("next-plugin", &format!("{version}\ncd {root:?}; real={real:?}\n{body}"));
        fs::rename(script, self.path("cni").join(name)).unwrap();
    }

    /// Ends every process, and takes away every mount, link and rule.
    pub fn reboot(&mut self) {
        let root = self.root().to_str().unwrap();
        for pid in process::all() {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            if String::from_utf8_lossy(&environment).contains(root)
                || self.processes().contains(&pid)
            {
                process::start_time(pid).inspect(|&started| process::end(pid, started));
            }
        }
        self.namespace = Namespace::new();
        boot(&self.namespace);
    }

    /// `hostler ARGS`, on this machine.
    pub fn inside(&self, args: &[&str]) -> Command {
        let mut command = self.namespace.command(HOSTLER);
        for file in ["base.hcl", "agent.hcl", "client.hcl"] {
            command.arg("--config").arg(self.path(file));
        }
        command.arg("--data-dir").arg(self.data_dir()).args(args).env("TMPDIR", self.path("tmp"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn agent(&self) -> Agent {
        self.agent_from(&mut self.inside(&["agent"]))
    }

    /// `hostler run`, in the foreground.
    pub fn run(&self, job: &str) -> Ran {
        let file = self.write("job.hcl", job);
        Ran::of(self.inside(&["run", file.to_str().unwrap()]).spawn().unwrap())
    }

    pub fn submit(&self, job: &str) -> Ran {
        self.write("job.hcl", job);
        self.hostler(&["job", "run", "-detach", "job.hcl"])
    }

    /// The job's allocations, as `alloc status` has them.
    pub fn allocs(&self, job: &str) -> Vec<Value> {
        let status = self.hostler(&["job", "status", "--json", job]).json();
        status[0]["Allocations"].as_array().unwrap().clone()
    }

    /// Restarts one task of the job's only allocation.
    pub fn restart(&self, job: &str, task: &str) -> Ran {
        self.hostler(&["alloc", "restart", self.allocs(job)[0]["ID"].as_str().unwrap(), task])
    }

    /// Stops the job, and waits until its allocations have finished.
    #[track_caller]
    pub fn stop(&self, job: &str) {
        self.hostler(&["job", "stop", job]).ok();
        assert!(self.has_finished(job));
    }

    pub fn has_finished(&self, job: &str) -> bool {
        self.allocs(job).iter().all(|alloc| alloc["ClientStatus"] == "complete")
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        process::run(self.namespace.command("sh").args(["-ec", script]))
    }

    /// What the neighbour gets from that port of the machine, once it answers.
    #[track_caller]
    pub fn page(&self, port: u16) -> String {
        wait_for(&format!("an answer on {port}"), || {
            fetch(&self.namespace, &format!("{ADDRESS}:{port}"))
        })
    }

    pub fn traces(&self) -> Vec<String> {
        let mut command = self.namespace.command("sh");
        let output = command.args(["-c", TRACES]).arg(self.path("leases")).output().unwrap();
        String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect()
    }

    /// The kernel removes the links of a namespace a moment after the namespace.
    #[track_caller]
    pub fn assert_no_trace(&self) {
        let is_link = |trace: &String| trace.starts_with(" veth");
        let traces = self.traces();
        assert!(traces.iter().all(is_link), "{traces:#?}");
        wait_for("the links to go", || self.traces().is_empty().then_some(()));
    }
}
