//! The directory of the allocations of a host that has no data directory.
//!
//! A host with no state holds a lock on it. So one that is not locked is that of a killed host, whose
//! tasks no store has a record of.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::hooks::dirs;
use crate::sys::isolation::Doing;
use crate::sys::untrusted;

const PREFIX: &str = "hostler-tasks-";
/// It is written once the lock is held. A directory without it is never taken for abandoned.
const HOST_ID_FILE: &str = "host-id";

pub(super) fn path(host_id: &str) -> io::Result<PathBuf> {
    std::path::absolute(std::env::temp_dir().join(format!("{PREFIX}{host_id:.13}")))
}

/// Makes `root`, which is in use for as long as the result is open.
pub(super) fn claim(root: &Path, host_id: &str) -> io::Result<File> {
    let dir = File::from(dirs::make_passage(root)?);
    let locked = dir.lock().and_then(|()| fs::write(root.join(HOST_ID_FILE), host_id));
    locked.doing(format_args!("lock {root:?}"))?;
    Ok(dir)
}

/// The directory of a host that was killed. No other process removes it while this exists.
pub(crate) struct AbandonedRoot {
    pub(crate) path: PathBuf,
    pub(crate) host_id: String,
    _lock: File,
}

impl AbandonedRoot {
    /// Those of this user, in the temporary directory.
    pub(crate) fn all() -> Vec<Self> {
        let entries = std::path::absolute(std::env::temp_dir()).and_then(fs::read_dir);
        let entries = entries.into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()))
            .filter_map(|entry| Self::at(entry.path()))
            .collect()
    }

    fn at(path: PathBuf) -> Option<Self> {
        let dir = File::from(untrusted::open_dir(&path).ok()?);
        let metadata = dir.metadata().ok()?;
        // Any user can make a name here.
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
            return None;
        }
        let host_id = fs::read_to_string(path.join(HOST_ID_FILE)).ok()?;
        dir.try_lock().ok()?;
        Some(Self { path, host_id, _lock: dir })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{chown, symlink};

    use super::*;

    #[test]
    fn only_this_users_directory_that_was_claimed_and_is_free_is_abandoned() {
        let top = tempfile::tempdir().unwrap();
        let (root, link) = (top.path().join("root"), top.path().join("link"));
        let host_at = |path: &Path| AbandonedRoot::at(path.into()).map(|it| it.host_id);
        dirs::make_passage(&root).unwrap();
        assert_eq!(host_at(&root), None);
        let claimed = claim(&root, "id").unwrap();
        assert_eq!(host_at(&root), None);
        claimed.unlock().unwrap();
        assert_eq!(host_at(&root).unwrap(), "id");
        symlink(&root, &link).unwrap();
        assert_eq!(host_at(&link), None);
        chown(&root, Some(1234), None).unwrap();
        assert_eq!(host_at(&root), None);
    }
}
