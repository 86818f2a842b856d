//! A private Podman service.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};

use tempfile::TempDir;

use super::sandbox::temp_dir;
use super::{Namespace, peers, process, wait_until};

/// `podman system service` with its own storage, one image and no network.
///
/// Its socket speaks Docker's API too. Dropping it removes its containers, mounts and files.
pub struct Podman {
    service: Option<Child>,
    namespace: Namespace,
    dir: TempDir,
}

impl Podman {
    /// The image, which has busybox's commands in `/bin`.
    pub const IMAGE: &str = "localhost/busybox:test";

    /// Imports the image, starts the service and waits for its socket.
    #[track_caller]
    pub fn start() -> Self {
        let mut podman = Self { service: None, namespace: Namespace::new(), dir: temp_dir() };
        podman.configure();
        podman.import_image();
        podman.start_service();
        podman
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The service's socket.
    pub fn socket(&self) -> PathBuf {
        self.path("podman.sock")
    }

    /// That socket as `unix://PATH`.
    pub fn endpoint(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    /// The block that aims `nomad-driver-podman` at this service.
    pub fn plugin_block(&self) -> String {
        format!(
            "plugin \"nomad-driver-podman\" {{\n  config {{\n    socket_path = {:?}\n  }}\n}}\n",
            self.endpoint()
        )
    }

    /// The namespace that the service runs in. A registry that it pulls from must run there too.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The `podman` command, on the service's storage. Paths must be absolute.
    pub fn command(&self) -> Command {
        let mut command = self.namespace.command(peers::program("podman"));
        command
            .env("HOME", self.dir.path())
            .env("TMPDIR", self.dir.path())
            .env("CONTAINERS_CONF", self.path("containers.conf"))
            .env("CONTAINERS_STORAGE_CONF", self.path("storage.conf"))
            .env("CONTAINERS_REGISTRIES_CONF", self.path("registries.conf"));
        command
    }

    /// Runs `podman ARGS` and gives its stdout. Panics if it fails.
    #[track_caller]
    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        process::run(self.command().args(args))
    }

    /// All that the service has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// Takes the socket away. Containers go on.
    pub fn stop_service(&mut self) {
        if let Some(mut service) = self.service.take() {
            let _ = service.kill();
            let _ = service.wait();
            let _ = fs::remove_file(self.socket());
        }
    }

    /// Starts the service after [`Self::stop_service`].
    #[track_caller]
    pub fn start_service(&mut self) {
        assert!(self.service.is_none(), "the service runs already");
        let log = File::create(self.path("log")).unwrap();
        let mut command = self.command();
        command.args(["system", "service", "--time=0", &self.endpoint()]);
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let service = command.spawn().expect("cannot run nsenter");
        let pid = self.service.insert(service).id();
        wait_until("Podman's socket", || {
            assert!(process::alive(pid), "Podman exited: {}", self.log());
            UnixStream::connect(self.socket()).is_ok()
        });
    }

    fn configure(&self) {
        // Podman's default limits are above what many containers and VMs may grant.
        let containers = format!(
            r#"[containers]
netns = "none"
log_driver = "k8s-file"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[network]
network_config_dir = {:?}
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = {:?}
"#,
            self.path("networks"),
            self.path("tmp"),
        );
        let storage = format!(
            "[storage]\ndriver = \"vfs\"\ngraphroot = {:?}\nrunroot = {:?}\n",
            self.path("root"),
            self.path("run"),
        );
        let registries = "[[registry]]\nlocation = \"127.0.0.1\"\ninsecure = true\n";
        fs::write(self.path("containers.conf"), containers).unwrap();
        fs::write(self.path("storage.conf"), storage).unwrap();
        fs::write(self.path("registries.conf"), registries).unwrap();
    }

    #[track_caller]
    fn import_image(&self) {
        let (busybox, root) = (peers::program("busybox"), self.path("image"));
        for dir in ["bin", "etc", "tmp"] {
            fs::create_dir_all(root.join(dir)).unwrap();
        }
        fs::copy(&busybox, root.join("bin/busybox")).unwrap();
        let applets = process::run(Command::new(busybox).arg("--list"));
        for applet in applets.lines().filter(|applet| *applet != "busybox") {
            symlink("busybox", root.join("bin").join(applet)).unwrap();
        }
        let users = "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n";
        fs::write(root.join("etc/passwd"), users).unwrap();

        let archive = self.path("image.tar");
        let mut tar = Command::new("tar");
        process::run(tar.arg("-C").arg(root).arg("-cf").arg(&archive).arg("."));
        let mut import = self.command();
        import.args(["import", "--change=ENV PATH=/bin", "--change=CMD [\"sh\"]"]);
        process::run(import.arg(archive).arg(Self::IMAGE));
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        self.stop_service();
        // Containers have namespaces of their own, so ours does not end them.
        // `rm` leaves running one that the service was in the middle of stopping.
        let listed = self.command().args(["ps", "--all", "--format={{.State}} {{.Pid}}"]).output();
        let listed = listed.map(|output| output.stdout).unwrap_or_default();
        for line in String::from_utf8_lossy(&listed).to_lowercase().lines() {
            if let Some(Ok(pid @ 2..)) = line.strip_prefix("stopping ").map(str::parse) {
                process::signal(pid, process::Signal::KILL);
            }
        }
        let remove = ["rm", "--all", "--force", "--time=0"];
        let _ = self.command().args(remove).output();
    }
}
