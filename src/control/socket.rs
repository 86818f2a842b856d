//! Where the socket is, and how to reach it under a path too long for a socket's address.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::host::DataDir;
use crate::sys::files::pinned;

const NAME: &str = "agent.sock";

pub(super) fn path(data_dir: &Path) -> PathBuf {
    DataDir::state(data_dir).join(NAME)
}

/// Gives `act` a short path that leads to the socket.
pub(super) fn at<T>(data_dir: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(DataDir::state(data_dir))?;
    act(&pinned(&dir).join(NAME))
}

/// The pid of the host that has locked the data directory, if one has.
pub(super) fn holder(data_dir: &Path) -> Option<u32> {
    let lock = DataDir::state(data_dir).join("lock");
    let held =
        matches!(File::open(&lock).ok()?.try_lock_shared(), Err(fs::TryLockError::WouldBlock));
    held.then(|| fs::read_to_string(lock).ok()?.trim().parse().ok())?
}
