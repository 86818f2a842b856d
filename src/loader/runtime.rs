//! The runtime directory, with one directory for each launch.
//!
//! A launch's directory is the plugin's `TMPDIR`, so it holds the plugin's socket. Before the
//! program runs, the child writes its identity to a file there. So a host finds every plugin of an
//! earlier host, even one that has no record in the store.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use rustix::fs::Access;
use rustix::process::Signal;
use sha2::{Digest, Sha256};

use crate::model::ProcessId;
use crate::store::StoreError;
use crate::sys::process::{Process, Stat, boot_id};
use crate::sys::{files, socket};
use crate::wire::handshake::MAX_SOCKET_PATH;

/// The bytes that a launch's directory and its socket add to the runtime directory's path.
const SOCKET_SUFFIX_BYTES: usize = "/0123abcd/plugin4294967295".len();
/// The file that holds the boot id and the process's `stat` line.
const PROCESS: &str = "process";
/// A marker file that exists until the plugin may have tasks. It is removed, not created, because
/// removal works on a full disk.
const TASKLESS: &str = "taskless";
/// How long to wait for a killed process to exit. One that is stuck in the kernel is left behind.
const KILL_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct RuntimeDir(PathBuf);

impl RuntimeDir {
    /// The name of the directory of the host that `owner` identifies.
    pub(crate) fn name(owner: &Path) -> String {
        format!("hostler-{:.12x}", Sha256::digest(owner.as_os_str().as_bytes()))
    }

    /// Uses `wanted` if a handshake can name a socket under it. Otherwise it uses `name` in `/run`,
    /// or in `/dev/shm` for a host that may not write to `/run`.
    ///
    /// A record holds the full path of its launch, so a host reattaches wherever that is.
    pub(crate) fn open(wanted: PathBuf, name: &str) -> Result<Self, StoreError> {
        let fits = wanted.to_str().is_some_and(|dir| {
            dir.len() + SOCKET_SUFFIX_BYTES <= MAX_SOCKET_PATH && !dir.contains(['|', ',', '\n'])
        });
        let dir = if fits {
            wanted
        } else {
            // Any user can take a name in /dev/shm first, so /run is safer.
            let may_use_run = rustix::fs::access("/run", Access::WRITE_OK).is_ok();
            let short = Path::new(if may_use_run { "/run" } else { "/dev/shm" }).join(name);
            log::debug!("a socket does not fit under {wanted:?}, so plugins use {short:?}");
            short
        };
        files::private_dir(&dir).map_err(|cause| StoreError::io(&dir, cause))?;
        Ok(Self(dir))
    }

    /// Makes a new launch's directory.
    pub(super) fn create(&self) -> Result<LaunchDir, StoreError> {
        let unused = || {
            Some(self.0.join(format!("{:08x}", crate::sys::random() as u32)))
                .filter(|dir| !dir.exists())
        };
        let dir = LaunchDir(std::iter::repeat_with(unused).flatten().next().unwrap_or_default());
        // The runtime directory may have been deleted since it was opened.
        let made = files::private_dir(&self.0).and_then(|()| files::private_dir(&dir.0));
        made.and_then(|()| files::private_file(&dir.0.join(TASKLESS))).map_err(|cause| {
            let _ = fs::remove_dir(&dir.0);
            StoreError::io(&dir.0, cause)
        })?;
        Ok(dir)
    }

    /// The launch directories that exist.
    pub(crate) fn launches(&self) -> Vec<LaunchDir> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let ours = |name: &[u8]| name.len() == 8 && name.iter().all(u8::is_ascii_hexdigit);
        entries
            .filter(|entry| ours(entry.file_name().as_bytes()))
            .map(|entry| LaunchDir(entry.path()))
            .collect()
    }

    /// Removes the directories of launches that have exited, and the runtime directory if it is
    /// then empty.
    pub(crate) fn remove_unused(&self) {
        let is_gone = |dir: &&LaunchDir| matches!(dir.process(), Ok(None));
        self.launches().iter().filter(is_gone).for_each(LaunchDir::remove);
        let _ = fs::remove_dir(&self.0);
    }

    /// Kills the plugins and removes all their files, for a host that no other will follow.
    pub(crate) fn remove_all(&self) -> io::Result<()> {
        for dir in self.launches() {
            if let Some(process) = dir.process()? {
                dir.kill(&process);
            }
        }
        files::remove_tree(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LaunchDir(PathBuf);

impl LaunchDir {
    pub(super) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// The key of its record in the store.
    pub(super) fn key(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The paths of stdout and stderr. They are files, since a pipe with no reader kills a Go
    /// plugin.
    pub(super) fn output_files(&self) -> [PathBuf; 2] {
        ["stdout", "stderr"].map(|name| self.0.join(name))
    }

    /// Opens the child's stdout, stderr and identity file.
    pub(super) fn files_for_child(&self) -> io::Result<[File; 3]> {
        let append = |path| File::options().create(true).append(true).mode(0o600).open(path);
        let [stdout, stderr] = self.output_files();
        let mut process = append(self.0.join(PROCESS))?;
        process.write_all(format!("{}\n", boot_id()?).as_bytes())?;
        Ok([append(stdout)?, append(stderr)?, process])
    }

    /// The process that was launched here, if it is still there.
    pub(crate) fn process(&self) -> io::Result<Option<Process>> {
        let bytes = match fs::read(self.0.join(PROCESS)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let id = text.split_once('\n').and_then(|(boot_id, stat)| {
            let Stat { pid, start_time, .. } = Stat::parse(stat)?;
            Some(ProcessId { pid, start_time, boot_id: boot_id.to_owned() })
        });
        id.map_or(Ok(None), |id| Process::find(&id))
    }

    /// Records, for later hosts too, that the plugin's child processes may now belong to tasks.
    pub(crate) fn expect_tasks(&self) {
        let _ = fs::remove_file(self.0.join(TASKLESS));
    }

    fn is_taskless(&self) -> bool {
        self.0.join(TASKLESS).exists()
    }

    /// Kills the plugin, and its process group too unless that may hold a part of a task.
    pub(super) fn kill(&self, process: &Process) -> Option<ExitStatus> {
        let killed = process.signal(Signal::KILL);
        if self.is_taskless() {
            process.kill_group();
        }
        if killed.is_err() || !process.wait(KILL_WAIT) {
            log::error!("process {} cannot be killed", process.id().pid);
        }
        process.reap()
    }

    /// Removes the files of a plugin that has exited. A driver's executors outlive it and keep
    /// their sockets here, so if the plugin may have tasks, only its output and dead sockets are
    /// removed.
    pub(crate) fn remove(&self) {
        if self.is_taskless() {
            if let Err(error) = files::remove_tree(&self.0) {
                log::warn!("{:?} cannot be removed: {error}", self.0);
            }
            return;
        }
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let sockets = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()));
        let refused = |path: &PathBuf| {
            socket::connect(path)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        let dead = sockets.map(|entry| entry.path()).filter(refused);
        for path in dead.chain(self.output_files()).chain([self.0.join(PROCESS)]) {
            let _ = fs::remove_file(path);
        }
        let _ = fs::remove_dir(&self.0);
    }
}
