//! State that ends with the process.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::{StateStore, StoreError};
use crate::sys::thread::lock;

/// A [`StateStore`] in memory.
#[derive(Debug, Default)]
pub struct MemoryStore {
    kinds: Mutex<BTreeMap<String, BTreeMap<String, Vec<u8>>>>,
}

impl StateStore for MemoryStore {
    fn put(&self, kind: &str, key: &str, value: &[u8]) -> Result<(), StoreError> {
        lock(&self.kinds)
            .entry(kind.to_owned())
            .or_default()
            .insert(key.to_owned(), value.to_vec());
        Ok(())
    }

    fn remove(&self, kind: &str, key: &str) -> Result<(), StoreError> {
        lock(&self.kinds).get_mut(kind).and_then(|records| records.remove(key));
        Ok(())
    }

    fn list(&self, kind: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        Ok(lock(&self.kinds).get(kind).cloned().into_iter().flatten().collect())
    }
}
