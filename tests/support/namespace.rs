//! Keeps real peers off the network, and their mounts off the machine.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::wait::{DEADLINE, poll};
use super::{peers, process};

/// A network namespace with loopback only, and a mount namespace. It needs root.
///
/// Dropping it ends every process that was started in it, and so takes their mounts away.
pub struct Namespace {
    /// Keeps the namespaces alive, until its stdin closes.
    holder: Child,
    /// Held open, so that no other namespace can be given its inode.
    network: File,
    next_port: AtomicU16,
}

impl Namespace {
    /// Creates the namespaces.
    #[track_caller]
    pub fn new() -> Self {
        let mut holder = Command::new(peers::program("unshare"))
            .args(["--net", "--mount", "--propagation=slave", "sh", "-c"])
            .arg(r#""$0" link set lo up && echo ready && read -r _"#)
            .arg(peers::program("ip"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("cannot run unshare");
        let mut line = String::new();
        let mut stdout = BufReader::new(holder.stdout.take().unwrap());
        stdout.read_line(&mut line).unwrap();
        assert_eq!(
            line, "ready\n",
            "cannot make a network namespace: run scripts/test, which runs the tests as root"
        );
        let network = File::open(format!("/proc/{}/ns/net", holder.id())).unwrap();
        Self { holder, network, next_port: AtomicU16::new(4646) }
    }

    /// A command that runs inside, in the child's own process, with `PATH` as its whole environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(peers::program("nsenter"));
        command
            .arg(format!("--target={}", self.holder.id()))
            .args(["--net", "--mount", "--"])
            .arg(program)
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
            .stdin(Stdio::null());
        command
    }

    /// A port that has not been given out before.
    pub fn port(&self) -> u16 {
        self.next_port.fetch_add(1, Ordering::Relaxed)
    }

    /// Connects to a port on the loopback inside.
    pub fn connect(&self, port: u16) -> io::Result<TcpStream> {
        self.inside(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)))
    }

    /// Listens on a free port of the loopback inside.
    pub fn listen(&self) -> TcpListener {
        self.inside(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap()
    }

    /// Runs `open` on a thread in the network namespace.
    pub fn inside<T: Send>(&self, open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        // Only this short-lived thread moves. A socket stays in the namespace that it was made in.
        let enter = || {
            move_into_link_name_space(self.network.as_fd(), Some(LinkNameSpaceType::Network))?;
            open()
        };
        thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }

    /// The processes that run inside. Each descends from a [`Self::command`], but for the holder.
    pub fn processes(&self) -> Vec<u32> {
        let ours = self.network.metadata().unwrap().ino();
        let inside = |pid: &u32| {
            fs::metadata(format!("/proc/{pid}/ns/net")).is_ok_and(|theirs| theirs.ino() == ours)
        };
        process::all().into_iter().filter(inside).collect()
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Again and again, since one may fork while another is killed.
        poll(DEADLINE, || {
            let left = self.processes();
            for pid in &left {
                process::signal(*pid, process::Signal::KILL);
            }
            left.is_empty().then_some(())
        });
        let _ = self.holder.wait();
    }
}
