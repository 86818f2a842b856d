//! Lets one thread at a time work on each volume.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crossbeam_channel::select;

use super::error::CsiError;
use super::record::VolumeName;
use crate::plugin::{Cancel, Canceller};
use crate::sys::thread::lock;

/// For each volume that is worked on, a token that is cancelled when that ends.
#[derive(Default)]
pub(super) struct Turns(Mutex<BTreeMap<VolumeName, Cancel>>);

/// Keeps other threads from a volume, until it is dropped.
#[must_use]
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    name: VolumeName,
    _ended: Canceller,
}

impl Turns {
    pub(super) fn take(&self, name: &VolumeName, cancel: &Cancel) -> Result<Turn<'_>, CsiError> {
        loop {
            let mut taken = lock(&self.0);
            let Some(other) = taken.get(name).cloned() else {
                let (_ended, token) = Cancel::new();
                taken.insert(name.clone(), token);
                return Ok(Turn { turns: self, name: name.clone(), _ended });
            };
            drop(taken);
            select! {
                recv(other.channel()) -> _ => {}
                recv(cancel.channel()) -> _ => return Err(CsiError::Cancelled),
            }
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.turns.0).remove(&self.name);
    }
}
