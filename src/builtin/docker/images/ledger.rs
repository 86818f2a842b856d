//! The images that this host brought to the engine, and who uses each. No other is ever removed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::super::read_json;
use crate::sys::files::private_file;

const FILE: &str = "docker-images.json";

/// The stored form.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    /// By id.
    images: BTreeMap<String, Entry>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Entry {
    /// The names that it was brought under.
    names: BTreeSet<String>,
    users: BTreeSet<String>,
    /// When the delay before its removal began, in milliseconds since 1970.
    unused_since: u64,
}

impl Entry {
    fn unused_from(&mut self, time: SystemTime) {
        self.unused_since = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    }
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    stored: Stored,
    /// Without one, it lasts as long as the driver.
    path: Option<PathBuf>,
}

impl Ledger {
    /// Writes nothing. If the file cannot be read, the images in it are left on the engine.
    pub(super) fn open(data_dir: Option<&Path>) -> Self {
        let path = data_dir.map(|dir| dir.join(FILE));
        let stored = match path.as_deref().map(read_json) {
            Some(Ok(stored)) => stored,
            Some(Err(cause)) if cause.kind() != io::ErrorKind::NotFound => {
                log::warn!("cannot read {FILE}, so the images in it will not be removed: {cause}");
                Stored::default()
            }
            _ => Stored::default(),
        };
        Self { stored, path }
    }

    fn save(&self) {
        let Some(path) = &self.path else { return };
        let draft = path.with_extension("new");
        let saved = private_file(&draft).and_then(|mut file| {
            file.set_len(0)?;
            file.write_all(&serde_json::to_vec(&self.stored)?)?;
            file.sync_all()?;
            std::fs::rename(&draft, path)
        });
        if let Err(cause) = saved {
            log::warn!("cannot write {path:?}, so images may outlast a restart: {cause}");
        }
    }

    /// The names under which we brought it, if we did.
    pub(super) fn names(&self, id: &str) -> Option<&BTreeSet<String>> {
        self.stored.images.get(id).map(|entry| &entry.names)
    }

    pub(super) fn add(&mut self, id: &str, names: impl IntoIterator<Item = String>) {
        let entry = self.stored.images.entry(id.into()).or_default();
        entry.names.extend(names);
        entry.unused_from(SystemTime::now());
        self.save();
    }

    pub(super) fn forget(&mut self, id: &str) {
        self.stored.images.remove(id);
        self.save();
    }

    /// Counts a user once, and says whether the image is ours.
    pub(super) fn hold(&mut self, id: &str, user: &str) -> bool {
        let Some(entry) = self.stored.images.get_mut(id) else { return false };
        if entry.users.insert(user.into()) {
            self.save();
        }
        true
    }

    /// Lets go of all that `user` holds.
    pub(super) fn release(&mut self, user: &str) {
        let mut changed = false;
        for entry in self.stored.images.values_mut() {
            if entry.users.remove(user) {
                entry.unused_from(SystemTime::now());
                changed = true;
            }
        }
        if changed {
            self.save();
        }
    }

    /// Begins its delay anew, after `pause`.
    pub(super) fn postpone(&mut self, id: &str, pause: Duration) {
        if let Some(entry) = self.stored.images.get_mut(id) {
            entry.unused_from(SystemTime::now() + pause);
        }
    }

    /// Each image that nobody uses, and what is left of its delay.
    pub(super) fn unused(&self, delay: Duration) -> Vec<(String, Duration)> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let left = |since| Duration::from_millis(since).saturating_add(delay).saturating_sub(now);
        let unused = self.stored.images.iter().filter(|(_, entry)| entry.users.is_empty());
        unused.map(|(id, entry)| (id.clone(), left(entry.unused_since))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file as the first release wrote it. It must read for ever.
    const STORED: &str =
        r#"{"images":{"sha256:1":{"names":["a:1"],"users":["u/a","u/b"],"unused_since":5}}}"#;

    #[test]
    fn the_delay_begins_when_the_last_user_goes() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(FILE), STORED).unwrap();
        let (open, hour) = (|| Ledger::open(Some(dir.path())), Duration::from_secs(3600));
        assert_eq!(serde_json::to_string(&open().stored).unwrap(), STORED);
        assert!(open().hold("sha256:1", "u/a") && !open().hold("sha256:2", "u/a"));
        open().release("u/a");
        assert_eq!(open().unused(hour), []);
        open().release("u/b");
        assert!(open().unused(hour)[0].1 > hour / 2);
        assert_eq!(open().unused(Duration::ZERO), [("sha256:1".into(), Duration::ZERO)]);
    }
}
