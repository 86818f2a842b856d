//! Which images the driver has fetched, and which tasks use them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use super::cli::Cli;
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::sys::thread::lock;

const TURN_PERIOD: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Images {
    /// Held while an image is removed, so that none is taken for another's meanwhile.
    store: Mutex<Store>,
    /// The names that are being fetched.
    fetching: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Store {
    /// The ids of the images that were not there until the driver fetched them.
    ours: BTreeSet<String>,
    /// The one of those that each task uses, from its prestart to its cleanup.
    used: BTreeMap<String, String>,
}

/// The right to fetch one name.
struct Turn<'a>(&'a Images, &'a str);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.fetching).remove(self.1);
    }
}

impl Images {
    /// Fetches an image for `owner`, and gives its id unless it was there before the driver
    /// wanted it. Tasks with one image take turns, so all but the first find it in the store.
    pub(super) fn acquire(
        &self,
        cli: &Cli,
        owner: &str,
        name: &str,
        fetch: impl FnOnce() -> Result<String, PluginError>,
        cancel: &Cancel,
    ) -> Result<Option<String>, PluginError> {
        while !lock(&self.fetching).insert(name.into()) {
            if cancel.wait(TURN_PERIOD) {
                return Err(PluginError::new(ErrorKind::Cancelled, "rkt fetch was cancelled"));
            }
        }
        let _turn = Turn(self, name);
        let others = {
            let store = lock(&self.store);
            &cli.images()? - &store.ours
        };
        let id = fetch()?;
        if others.contains(&id) {
            return Ok(None);
        }
        self.restore(owner, &id);
        Ok(Some(id))
    }

    /// Notes that `owner` uses an image that the driver has fetched, perhaps before a restart.
    pub(super) fn restore(&self, owner: &str, id: &str) {
        let mut store = lock(&self.store);
        store.ours.insert(id.into());
        store.used.insert(owner.into(), id.into());
    }

    pub(super) fn fetched_for(&self, owner: &str) -> Option<String> {
        lock(&self.store).used.get(owner).cloned()
    }

    pub(super) fn release(&self, owner: &str) {
        lock(&self.store).used.remove(owner);
    }

    /// An image that a task still uses is left to that task's cleanup.
    pub(super) fn remove_if_unused(&self, cli: &Cli, id: &str) -> Result<(), PluginError> {
        let mut store = lock(&self.store);
        if store.used.values().any(|used| used == id) || cli.is_in_a_pod(id)? {
            return Ok(());
        }
        cli.remove_image(id)?;
        store.ours.remove(id);
        Ok(())
    }
}
