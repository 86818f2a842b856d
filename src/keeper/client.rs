//! The host's and the drivers' end of a keeper.

use std::io;
use std::path::{Path, PathBuf};

/// How much of each of a task's two streams is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogLimits {
    pub(crate) max_files: u32,
    pub(crate) max_file_bytes: u64,
}

/// The FIFOs for a task's standard output and error, where Nomad has them.
pub(crate) fn fifo_paths(alloc_dir: &Path, task: &str) -> [PathBuf; 2] {
    ["stdout", "stderr"].map(|stream| alloc_dir.join(format!("alloc/logs/.{task}.{stream}.fifo")))
}

/// Finds `hostler-keeper`: `named` (`Context::keeper`) if there is one; else beside the running
/// executable, in the directory above that (where cargo's tests run), or on `PATH`.
pub(crate) fn find_executable(_named: Option<&Path>) -> io::Result<PathBuf> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Where one task's keeper listens. It holds no descriptor, and dropping it ends nothing.
#[derive(Clone, Debug)]
pub(crate) struct Keeper {
    dir: PathBuf,
}

impl Keeper {
    /// The keeper of that task, whether or not it runs.
    pub(crate) fn of(alloc_dir: &Path, task: &str) -> Self {
        Self { dir: alloc_dir.join(".keeper").join(task) }
    }

    /// Starts it, unless it runs. `named` is for [`find_executable`].
    pub(crate) fn ensure(&self, _named: Option<&Path>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Has it make the FIFOs of [`fifo_paths`] and read them into `alloc/logs/TASK.stdout.N` and
    /// `TASK.stderr.N`, going on from the highest `N`. `alloc/logs` must exist. Writers may come
    /// and go. A second call only changes the limits.
    pub(crate) fn collect_logs(&self, _limits: LogLimits) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Returns when the FIFOs have no writer and all that was in them is in the files, or after
    /// two seconds. A keeper that does not run is no error.
    pub(crate) fn drain(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Kills what it is the parent of, drains, removes the FIFOs and its own directory, and
    /// returns when it has exited. A keeper that does not run is no error.
    pub(crate) fn end(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
