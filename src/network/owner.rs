//! Removes the networks that no host has a record of.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::attachment::{self, Attachment};
use super::namespace;
use crate::model::ClientSettings;
use crate::plugin::{Cancel, PluginError};

/// The claim of a host that keeps no state on an allocation's network. It is a lock, so it ends with
/// that host's process.
pub(crate) struct Owner(#[expect(dead_code, reason = "it holds the lock")] File);

fn dir() -> PathBuf {
    Path::new(attachment::DIR).join("owners")
}

impl Owner {
    pub(crate) fn claim(alloc_id: &str) -> io::Result<Self> {
        attachment::make_dir()?;
        fs::create_dir_all(dir())?;
        let file = File::create(dir().join(alloc_id))?;
        file.lock()?;
        Ok(Self(file))
    }

    /// Follows the removal of the network.
    pub(crate) fn release(alloc_id: &str) {
        // One that stays is taken for abandoned, and removed then.
        let _ = fs::remove_file(dir().join(alloc_id));
    }
}

/// Removes each network whose host was killed and has kept no state, once its tasks have ended.
pub(crate) fn remove_abandoned(settings: &ClientSettings) {
    for entry in fs::read_dir(dir()).into_iter().flatten().flatten() {
        let id = entry.file_name().to_string_lossy().into_owned();
        let Some(_claim) = File::open(entry.path()).ok().filter(|it| it.try_lock().is_ok()) else {
            continue;
        };
        let found = Attachment::find(&id).ok().flatten();
        let path = found.map_or_else(|| namespace::path(&id), |it| it.namespace().into());
        if namespace::has_processes(&path).is_ok_and(|has| !has) && remove_unrecorded(&id, settings)
        {
            Owner::release(&id);
        }
    }
}

/// Removes the network of an allocation whose tasks have ended, and says whether it has gone.
pub(crate) fn remove_unrecorded(alloc_id: &str, settings: &ClientSettings) -> bool {
    // Only root can make one.
    if !rustix::process::geteuid().is_root() {
        return false;
    }
    let detached = Attachment::remove(alloc_id, None, settings, &Cancel::never());
    let removed = detached.and_then(|()| namespace::remove(alloc_id).map_err(PluginError::from));
    removed.inspect_err(|it| log::warn!("the network of allocation {alloc_id} stays: {it}")).is_ok()
}
