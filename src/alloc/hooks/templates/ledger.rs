//! What each of a task's templates was last rendered from.
//!
//! With it, a restart of the task or of the host leaves a file alone while its inputs are the same,
//! even if the template prints the time or the task has edited the file. It is kept in the task's
//! `private` directory, since a digest of a weak secret is itself a secret. The task can remove it
//! from there, which only has its own templates rendered again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};

use super::files::read_all;
use crate::alloc::scope::TaskScope;
use crate::sys::beneath::{Access, Beneath};

const NAME: &str = ".hostler-templates";

/// A digest of a template's text, and of all that a render has read.
pub(super) type Digest = [u8; 32];

/// A template is named by its place in its task.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Ledger {
    /// A host that may not mount has `private` on disk, where it outlasts a boot.
    boot_id: Option<String>,
    pub(super) rendered: BTreeMap<usize, Digest>,
    /// Those whose files have changed under a running task that is yet to be told.
    pub(super) unannounced: BTreeSet<usize>,
}

fn directory(scope: &TaskScope) -> io::Result<Beneath> {
    Beneath::open(&scope.snapshot().dir())?.child("private")
}

impl Ledger {
    pub(super) fn load(scope: &TaskScope) -> Self {
        let bytes = directory(scope).and_then(|dir| read_all(dir.open_file(NAME.as_ref())?));
        let found: Option<Self> = bytes.ok().and_then(|bytes| crate::store::decode(&bytes).ok());
        let boot_id = scope.shared.boot_id.clone();
        found
            .filter(|found| found.boot_id == boot_id)
            .unwrap_or(Self { boot_id, ..Self::default() })
    }

    pub(super) fn clear(&mut self) {
        self.rendered.clear();
        self.unannounced.clear();
    }

    /// After a failure, a later start or host compares what it renders with the files.
    pub(super) fn save(&self, scope: &TaskScope) {
        let saved = rmp_serde::to_vec_named(self).map_err(io::Error::other).and_then(|bytes| {
            directory(scope)?.write(NAME.as_ref(), &bytes[..], Access::mode(0o600))
        });
        if let Err(error) = saved {
            log::warn!("task {:?}: its renders cannot be noted: {error}", scope.view().name);
            Self::remove(scope);
        }
    }

    pub(super) fn remove(scope: &TaskScope) {
        // The task may have taken its directory apart, which must not keep it from finishing.
        let _ = directory(scope).and_then(|dir| dir.remove(NAME.as_ref()));
    }
}
