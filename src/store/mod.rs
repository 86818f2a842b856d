//! What a host keeps across its own restarts.

mod decode;
mod memory;
mod sqlite;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::path::PathBuf;

pub(crate) use decode::decode;
pub use memory::MemoryStore;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use sqlite::SqliteStore;

/// Records by kind and key. The host encodes them; a store keeps them as they are.
///
/// Records hold tasks' environments, secrets included. Only one host may use a store at a time.
///
/// ```
/// use std::sync::Arc;
///
/// use hostler::Host;
/// use hostler::store::{MemoryStore, StateStore};
///
/// let store = Arc::new(MemoryStore::default());
/// Host::builder().without_builtins().store(store.clone()).start()?.shutdown();
/// assert_eq!(store.list("host")?.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait StateStore: Send + Sync {
    /// Stores a record, in place of any with that kind and key. It is durable on return.
    fn put(&self, kind: &str, key: &str, value: &[u8]) -> Result<(), StoreError>;

    /// Stores a record that must outlast a crash of this process, but not one of the machine. A
    /// store need not wait for the disk.
    fn put_unsynced(&self, kind: &str, key: &str, value: &[u8]) -> Result<(), StoreError> {
        self.put(kind, key, value)
    }

    /// Removes a record. One that is not there is no error.
    fn remove(&self, kind: &str, key: &str) -> Result<(), StoreError>;

    /// The keys and values of one kind, in order of key.
    fn list(&self, kind: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError>;

    /// Called before the host rewrites records of an earlier release, and again if that was
    /// interrupted. A store may keep a backup, and make earlier releases refuse it.
    fn begin_migration(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Deletes any backup that [`begin_migration`](Self::begin_migration) made, since it holds
    /// secrets. The host calls this at every start, once its records are up to date.
    fn end_migration(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Erases every trace of removed and overwritten records, such as free pages and logs. The
    /// host calls this when a job is purged.
    fn erase_removed(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

impl std::fmt::Debug for dyn StateStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StateStore").finish_non_exhaustive()
    }
}

type Cause = Box<dyn Error + Send + Sync>;

/// Why state could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// A later release has written the file, which is left as it is.
    #[error(
        "the state in {path:?} has format {found}, and this hostler reads up to {supported}: upgrade hostler, or use another data directory"
    )]
    #[non_exhaustive]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its format.
        found: u32,
        /// The newest format that this release reads.
        supported: u32,
    },
    /// There is no space left, or no quota.
    #[error("the disk that holds {path:?} is full: free some space")]
    #[non_exhaustive]
    Full {
        /// The file or directory.
        path: PathBuf,
        /// The system's or the database's error.
        source: Cause,
    },
    /// The file or its file system cannot be written.
    #[error("{path:?} is read-only: make its disk and its directory writable")]
    #[non_exhaustive]
    ReadOnly {
        /// The file or directory.
        path: PathBuf,
        /// The system's or the database's error.
        source: Cause,
    },
    /// A file or directory has failed in another way.
    #[error("the state in {path:?} cannot be used: {source}")]
    #[non_exhaustive]
    File {
        /// The file or directory.
        path: PathBuf,
        /// The system's or the database's error.
        source: Cause,
    },

    /// For stores of an embedder's own.
    #[error("the state cannot be used: {0}")]
    Other(#[source] Cause),
}

impl StoreError {
    /// The error for a file of the host's that could not be written.
    pub(crate) fn io(path: impl Into<PathBuf>, cause: std::io::Error) -> Self {
        use std::io::ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let path = path.into();
        match cause.kind() {
            StorageFull | QuotaExceeded => Self::Full { path, source: cause.into() },
            ReadOnlyFilesystem => Self::ReadOnly { path, source: cause.into() },
            _ => Self::File { path, source: cause.into() },
        }
    }
}

/// A struct that is stored, as msgpack with named fields. A field that is added later needs
/// `#[serde(default)]`; any other change needs a migration.
pub(crate) trait Record: Serialize + DeserializeOwned {
    const KIND: &'static str;

    fn encode(&self) -> Result<Vec<u8>, StoreError> {
        rmp_serde::to_vec_named(self).map_err(|cause| StoreError::Other(cause.into()))
    }

    fn decode(value: &[u8]) -> Result<Self, serde::de::value::Error> {
        decode(value)
    }

    fn save(&self, store: &dyn StateStore, key: &str) -> Result<(), StoreError> {
        store.put(Self::KIND, key, &self.encode()?)
    }

    fn remove(store: &dyn StateStore, key: &str) -> Result<(), StoreError> {
        store.remove(Self::KIND, key)
    }

    /// Every record that can be decoded. Any other is moved to the kind `damaged`.
    fn load_all(store: &dyn StateStore) -> Result<Vec<(String, Self)>, StoreError> {
        let mut records = Vec::new();
        for (key, value) in store.list(Self::KIND)? {
            match Self::decode(&value) {
                Ok(record) => records.push((key, record)),
                Err(cause) => {
                    log::warn!(
                        "the {} record {key:?} cannot be decoded, and is set aside: {cause}",
                        Self::KIND
                    );
                    if let Err(error) = set_aside(store, Self::KIND, &key, &value) {
                        log::warn!("{error}");
                    }
                }
            }
        }
        Ok(records)
    }
}

/// Moves a record that cannot be decoded to the kind `damaged`.
pub(crate) fn set_aside(
    store: &dyn StateStore,
    kind: &str,
    key: &str,
    value: &[u8],
) -> Result<(), StoreError> {
    store.put("damaged", &format!("{kind}/{key}"), value)?;
    store.remove(kind, key)
}
