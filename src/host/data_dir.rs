//! The data directory, and the lock that makes it one host's.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::HostError;
use crate::store::StoreError;
use crate::sys::files;
use crate::sys::process::Stat;

/// How long to retry a lock whose holder is alive, in case the holder is exiting.
const HOLDER_WAIT: Duration = Duration::from_millis(500);
/// How long to retry a lock whose holder is dead. Its children hold the lock until they exec, and
/// by then each has written its identity file.
const ORPHAN_WAIT: Duration = Duration::from_secs(10);

/// A data directory that this host has locked, until this is dropped.
pub(crate) struct DataDir {
    path: PathBuf,
    lock: File,
}

impl DataDir {
    pub(super) fn open(path: &Path) -> Result<Self, HostError> {
        let open = || {
            // Other users need to traverse the directory to reach a task's. Private files are in a
            // subdirectory.
            DirBuilder::new().recursive(true).mode(0o711).create(path)?;
            let path = fs::canonicalize(path)?;
            files::private_dir(&Self::state(&path))?;
            Ok::<_, io::Error>((files::private_file(&Self::state(&path).join("lock"))?, path))
        };
        let (mut lock, path) = open().map_err(|cause| StoreError::io(path, cause))?;
        let start = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(cause)) => return Err(StoreError::io(path, cause).into()),
                Err(TryLockError::WouldBlock) => {}
            }
            let holder = fs::read_to_string(Self::state(&path).join("lock"))
                .ok()
                .and_then(|text| text.trim().parse().ok());
            let lives = holder.and_then(|pid| Stat::of(pid).ok()?).is_some_and(|stat| !stat.exited);
            if start.elapsed() > if lives { HOLDER_WAIT } else { ORPHAN_WAIT } {
                return Err(HostError::Locked { path, holder });
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        // The pid is only for the message above, so a full disk is no reason to stop here.
        // Emptying the file first would free its block, which can wait for the disk.
        let pid = format!("{}\n", std::process::id());
        let _ = lock.write_all(pid.as_bytes()).and_then(|()| lock.set_len(pid.len() as u64));
        Ok(Self { path, lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The part of the data directory at `path` that only its owner can enter.
    pub(crate) fn state(path: &Path) -> PathBuf {
        path.join("state")
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        // Unlock explicitly: after a plain close, a child that another thread has just forked would
        // hold the lock.
        let _ = self.lock.unlock();
    }
}
