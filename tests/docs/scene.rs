//! A sandbox that has what the manual supposes that its reader has.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Once;

use crate::rig::{HOSTLER, Ran, Rig};
use crate::servers::Cluster;
use crate::support::{Namespace, NomadVersion, Spec, cgroup, peers, wait_until};

/// The manual's absolute paths are moved into the sandbox, from these directories.
const MOVED: [&str; 6] = ["/etc/", "/opt/", "/run/", "/srv/", "/usr/local/", "/var/"];
const DIRECTORIES: [&str; 3] = ["opt/hostler/plugins", "opt/nomad/plugins", "run/csi"];
/// What stands in the manual for the address of a Nomad server.
const SERVER: &str = "nomad.example.com";

/// Where a scene's commands run. Dropping it ends them all.
enum Network {
    Loopback(Namespace),
    WithServer(Cluster),
}

impl Network {
    fn namespace(&self) -> &Namespace {
        match self {
            Self::Loopback(namespace) => namespace,
            Self::WithServer(cluster) => cluster.namespace(),
        }
    }
}

/// Dropping it removes the cgroups of the tasks that were left running in this data directory.
struct Cgroups(PathBuf);

impl Drop for Cgroups {
    fn drop(&mut self) {
        cgroup::remove_left_in(&self.0.join("alloc"));
    }
}

/// The processes go first, then their cgroups, and then their files.
pub struct Scene {
    background: Vec<Child>,
    network: Network,
    _cgroups: Cgroups,
    pub rig: Rig,
}

impl Scene {
    /// For the commands or snippets in `text`. What is slow to set up is there only if it names it.
    pub fn new(text: &str) -> Self {
        let network = if text.contains(SERVER) && text.contains("hostler agent -client") {
            Network::WithServer(Cluster::builder(NomadVersion::New).start())
        } else {
            Network::Loopback(Namespace::new())
        };
        let rig = Rig::new();
        let _cgroups = Cgroups(rig.data_dir());
        let mut scene = Self { background: Vec::new(), network, _cgroups, rig };
        scene.install(text.contains("examples/") || text.contains("serial-ports"));
        scene.furnish();
        for socket in ["run/csi/csi.sock", "run/csi/nfs.sock"] {
            if text.contains(socket) {
                scene.spawn(&format!("CSI_ENDPOINT=unix:///{socket} /opt/csi/plugin"));
                wait_until(socket, || scene.rig.path(socket).exists());
            }
        }
        scene
    }

    /// The executables, on `PATH` and where a build leaves them.
    fn install(&self, with_examples: bool) {
        let (rig, built) = (&self.rig, Path::new(HOSTLER).parent().unwrap());
        if with_examples {
            static EXAMPLES: Once = Once::new();
            // `cargo test` has built them already, unless it was given one test's name.
            EXAMPLES.call_once(|| drop(peers::cargo_build(&["--examples"])));
        }
        symlink(built, rig.dir("target").join("debug")).unwrap();
        symlink(built.join("example-fs-device"), rig.dir("bin").join("example-fs-device")).unwrap();
        // Root's default data directory is the machine's.
        let mut first = format!("data_dir = {:?}\n", rig.data_dir());
        if let Network::WithServer(cluster) = &self.network {
            symlink(peers::nomad(cluster.version), rig.path("bin/nomad")).unwrap();
            // The server has the default port.
            first += &format!("ports {{ http = {} }}\n", cluster.namespace().port());
        }
        let first = rig.write("first.hcl", first);
        let wrapper = rig.script("hostler", &format!("exec {HOSTLER:?} --config {first:?} \"$@\""));
        std::fs::rename(wrapper, rig.path("bin/hostler")).unwrap();
    }

    fn furnish(&self) {
        let rig = &self.rig;
        DIRECTORIES.iter().for_each(|dir| drop(rig.dir(dir)));
        rig.dir("opt/csi");
        for (path, spec) in [
            ("my-plugin", Spec::device("my-plugin")),
            ("my-driver", Spec::new("flawed-driver", "my-driver")),
            ("opt/csi/plugin", Spec::new("csi", "hostpath")),
        ] {
            let installed = rig.install(spec).path().to_owned();
            std::fs::rename(&installed, rig.path(path)).unwrap();
            let settings = [installed, rig.path(path)].map(|it| it.with_added_extension("json"));
            std::fs::rename(&settings[0], &settings[1]).unwrap();
        }
        // The fixture finds its socket in the environment, and knows no other plugin's flags.
        let wrapper = rig.script("wrapper", &format!("exec {:?}", rig.path("opt/csi/plugin")));
        std::fs::rename(wrapper, rig.path("opt/csi/hostpathplugin")).unwrap();
        rig.write("sleep.nomad.hcl", "job \"a\" {\n task \"a\" {\n driver = \"my-driver\"\n }\n }");
    }

    pub fn moved(&self, text: &str) -> String {
        let root = self.rig.root().display();
        let starts =
            MOVED.iter().flat_map(|dir| [" ", "\"", "unix://"].map(|before| (before, dir)));
        starts.fold(text.to_owned(), |text, (before, dir)| {
            text.replace(&format!("{before}{dir}"), &format!("{before}{root}{dir}"))
        })
    }

    fn shell(&self, script: &str) -> Command {
        let (rig, mut shell) = (&self.rig, self.network.namespace().command("bash"));
        // Entering the namespace resets the working directory.
        let mut script = format!("cd {:?}\n{}", rig.root(), self.moved(script));
        if let Network::WithServer(cluster) = &self.network {
            let server = &cluster.servers[0];
            script = script.replace(SERVER, &server.rpc_address());
            shell.env("NOMAD_ADDR", format!("http://127.0.0.1:{}", server.ports.http));
        }
        shell.args(["-e", "-o", "pipefail", "-c", &script]);
        shell.env("PATH", format!("{}:/usr/bin:/bin", rig.path("bin").display()));
        shell.env("HOME", rig.root()).env("TMPDIR", rig.path("tmp"));
        shell.env("DOCKER_HOST", format!("unix://{}", rig.path("no-docker.sock").display()));
        shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        shell
    }

    pub fn run(&self, script: &str) -> Ran {
        Ran::of(self.shell(script).spawn().unwrap())
    }

    /// Waits until the scene's Nomad server has a ready node.
    pub fn wait_for_node(&self) {
        let Network::WithServer(cluster) = &self.network else { panic!("name {SERVER} to join") };
        let nodes = || cluster.try_get("/v1/nodes");
        cluster.wait_for("a ready node", || nodes().filter(|it| it[0]["Status"] == "ready"));
    }

    /// Leaves one command running until the scene ends. Gives the file that it prints to.
    pub fn spawn(&mut self, command: &str) -> PathBuf {
        let path = self.rig.path(&format!("background{}.log", self.background.len()));
        let log = std::fs::File::create(&path).unwrap();
        let mut shell = self.shell(&format!("exec env {command}"));
        self.background.push(shell.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        path
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        for child in &mut self.background {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
