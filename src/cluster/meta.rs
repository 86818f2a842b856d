//! The node's meta: the agent file's, under what `nomad node meta apply` has set or removed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::store::{Record, StateStore, StoreError};

const KEY: &str = "self";
/// The most bytes in the keys and values of the dynamic meta. Each registration carries them.
const MAX_BYTES: usize = 1 << 20;

/// `None` hides a key of the agent file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct DynamicMeta {
    pub(super) values: BTreeMap<String, Option<String>>,
}

impl Record for DynamicMeta {
    const KIND: &'static str = "cluster_meta";
}

impl DynamicMeta {
    pub(super) fn load(store: &dyn StateStore) -> Result<Self, StoreError> {
        Ok(Self::load_all(store)?.pop().map(|(_, meta)| meta).unwrap_or_default())
    }

    /// Stores the changes, and only then takes them.
    pub(super) fn apply(
        &mut self,
        changes: BTreeMap<String, Option<String>>,
        of_file: &BTreeMap<String, String>,
        store: &dyn StateStore,
    ) -> Result<(), String> {
        if changes.is_empty() {
            return Err("no meta was given: name a key to set or to remove".into());
        }
        if let Some(key) = changes.keys().find(|key| !is_key(key)) {
            return Err(format!(
                "the key {:?} is no identifier: use letters, digits, - and _, with dots between parts",
                crate::model::shorten(key, 200)
            ));
        }
        let mut changed = self.clone();
        changed.values.extend(changes);
        changed.values.retain(|key, value| value.is_some() || of_file.contains_key(key));
        let size = |(key, value): (&String, &Option<String>)| {
            key.len() + value.as_ref().map_or(0, String::len)
        };
        if changed.values.iter().map(size).sum::<usize>() > MAX_BYTES {
            return Err(format!("the meta would be over its limit of {MAX_BYTES} bytes"));
        }
        changed.save(store, KEY).map_err(|error| error.to_string())?;
        *self = changed;
        Ok(())
    }

    pub(super) fn over(&self, of_file: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut all = of_file.clone();
        for (key, value) in &self.values {
            match value {
                Some(value) => all.insert(key.clone(), value.clone()),
                None => all.remove(key),
            };
        }
        all
    }
}

/// Whether a job can name it as `${meta.KEY}`.
fn is_key(key: &str) -> bool {
    key.split('.').all(|part| {
        part.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && part.chars().all(|letter| letter.is_alphanumeric() || "-_".contains(letter))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_keys_and_values_have_at_most_a_mebibyte() {
        let (mut meta, store) = (DynamicMeta::default(), crate::store::MemoryStore::default());
        let mut set = |key: &str, bytes| {
            meta.apply([(key.into(), Some("x".repeat(bytes)))].into(), &BTreeMap::new(), &store)
        };
        set("a", (1 << 20) - 1).unwrap();
        assert!(set("b", 0).unwrap_err().contains("limit of 1048576 bytes"));
        assert!(DynamicMeta::load(&store).unwrap().values.keys().eq(["a"]));
    }
}
