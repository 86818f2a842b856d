//! The variables of one host: in its store, and in memory as they are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use crossbeam_channel::{Receiver, Sender, bounded};
use serde::{Deserialize, Serialize};

use super::key::Key;
use super::model::{check_items, check_namespace, check_path};
use super::{KeyFile, Variable, VariableError, VariableMetadata};
use crate::store::{Record, StateStore, StoreError};
use crate::sys::thread::lock;

const MAX_VARIABLES: usize = 10_000;
const ALL_NAMESPACES: &str = "*";

/// A namespace and a path.
type Name = (String, String);

#[derive(Serialize, Deserialize)]
struct StoredVariable {
    namespace: String,
    path: String,
    create_index: u64,
    modify_index: u64,
    create_time: SystemTime,
    modify_time: SystemTime,
    /// The items in msgpack, encrypted under the record's key as their name.
    sealed: Vec<u8>,
}

impl Record for StoredVariable {
    const KIND: &'static str = "variable";
}

impl StoredVariable {
    fn metadata(&self) -> VariableMetadata {
        VariableMetadata {
            namespace: self.namespace.clone(),
            path: self.path.clone(),
            create_index: self.create_index,
            modify_index: self.modify_index,
            create_time: self.create_time,
            modify_time: self.modify_time,
        }
    }
}

/// The index at the last purge, so that none is given twice.
#[derive(Serialize, Deserialize)]
struct LastIndex {
    index: u64,
}

impl Record for LastIndex {
    const KIND: &'static str = "variable_index";
}

fn record_key((namespace, path): &Name) -> String {
    format!("{namespace}/{path}")
}

struct Writer {
    store: Arc<dyn StateStore>,
    index: u64,
}

struct Table {
    key: Arc<KeyFile>,
    /// Held for the whole of a change. It is empty once the host has ended.
    writer: Mutex<Option<Writer>>,
    stored: Mutex<BTreeMap<Name, Arc<StoredVariable>>>,
    watches: Mutex<Vec<Weak<Watch>>>,
}

/// A host's variables, in one namespace. It may be cloned and sent to other threads.
///
/// A `check_index` makes a change only if the variable has that `modify_index`. Zero stands for a
/// variable that does not exist.
#[derive(Clone)]
pub struct Variables {
    table: Arc<Table>,
    namespace: String,
}

impl Variables {
    /// Reads the stored variables. A key that is missing or wrong is no error here.
    pub(crate) fn open(store: Arc<dyn StateStore>, key: KeyFile) -> Result<Self, StoreError> {
        let records = StoredVariable::load_all(&*store)?.into_iter();
        let stored: BTreeMap<_, _> = records
            .map(|(_, it)| ((it.namespace.clone(), it.path.clone()), Arc::new(it)))
            .collect();
        let purged = LastIndex::load_all(&*store)?.into_iter().map(|(_, last)| last.index);
        let index = stored.values().map(|it| it.modify_index).chain(purged).max().unwrap_or(0);
        if let Some(Err(error)) = stored.values().next().map(|any| key.key_of(&any.sealed)) {
            log::error!("{error}");
        }
        let table = Table {
            key: Arc::new(key),
            writer: Mutex::new(Some(Writer { store, index })),
            stored: Mutex::new(stored),
            watches: Mutex::default(),
        };
        Ok(Self { table: Arc::new(table), namespace: "default".into() })
    }

    /// The same variables in another namespace than `default`. For a list, `*` is every one.
    #[must_use]
    pub fn namespace(&self, namespace: impl Into<String>) -> Self {
        Self { table: self.table.clone(), namespace: namespace.into() }
    }

    /// Stores a variable, in place of all the items that it had. It is durable on return, and the
    /// templates that read it are rendered again.
    ///
    /// A path has at most 128 letters, digits and any of `-_~/`. The items have at most 64 KiB.
    pub fn put(
        &self,
        path: &str,
        items: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        check_index: Option<u64>,
    ) -> Result<VariableMetadata, VariableError> {
        let items = items.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let name = self.name(path)?;
        check_path(path)?;
        check_items(&items)?;
        let mut writer = lock(&self.table.writer);
        let writer = writer.as_mut().ok_or(VariableError::HostEnded)?;
        let earlier = self.checked(&name, check_index)?;
        if earlier.is_none() && lock(&self.table.stored).len() >= MAX_VARIABLES {
            let why =
                format!("there are {MAX_VARIABLES} variables, which is the limit: purge some");
            return Err(VariableError::Invalid(why));
        }
        let key = self.key_to_write()?;
        let text = rmp_serde::to_vec(&items).map_err(|cause| StoreError::Other(cause.into()))?;
        writer.index += 1;
        let now = SystemTime::now();
        let stored = StoredVariable {
            namespace: name.0.clone(),
            path: name.1.clone(),
            create_index: earlier.as_ref().map_or(writer.index, |it| it.create_index),
            modify_index: writer.index,
            create_time: earlier.as_ref().map_or(now, |it| it.create_time),
            modify_time: now,
            sealed: key.seal(&record_key(&name), text)?,
        };
        stored.save(&*writer.store, &record_key(&name))?;
        let metadata = stored.metadata();
        lock(&self.table.stored).insert(name.clone(), Arc::new(stored));
        self.notify(&name);
        Ok(metadata)
    }

    /// The variable at `path`, if there is one.
    pub fn get(&self, path: &str) -> Result<Option<Variable>, VariableError> {
        let name = self.name(path)?;
        let Some(stored) = self.checked(&name, None)? else { return Ok(None) };
        let text = self.table.key.open(&record_key(&name), &stored.sealed)?;
        let items = crate::store::decode(&text).map_err(|_| VariableError::Damaged)?;
        Ok(Some(Variable { metadata: stored.metadata(), items }))
    }

    /// The variables whose paths begin with `prefix`, by namespace and path. It needs no key.
    pub fn list(&self, prefix: &str) -> Vec<VariableMetadata> {
        let (stored, query) = (lock(&self.table.stored), (self.namespace.clone(), prefix.into()));
        let listed = stored.iter().filter(|(name, _)| is_listed(name, &query));
        listed.map(|(_, variable)| variable.metadata()).collect()
    }

    /// Removes a variable, and every trace of it in the store. It needs no key. Returns whether
    /// there was one. Files that templates have rendered stay as they are.
    pub fn purge(&self, path: &str, check_index: Option<u64>) -> Result<bool, VariableError> {
        let name = self.name(path)?;
        let mut writer = lock(&self.table.writer);
        let Writer { store, index } = writer.as_mut().ok_or(VariableError::HostEnded)?;
        let existed = self.checked(&name, check_index)?.is_some();
        if existed {
            LastIndex { index: *index }.save(&**store, "last")?;
            StoredVariable::remove(&**store, &record_key(&name))?;
            lock(&self.table.stored).remove(&name);
            self.notify(&name);
        }
        // This may be the second try of a purge that failed here.
        store.erase_removed()?;
        Ok(existed)
    }

    fn name(&self, path: &str) -> Result<Name, VariableError> {
        check_namespace(&self.namespace).map(|()| (self.namespace.clone(), path.into()))
    }

    fn checked(
        &self,
        name: &Name,
        check_index: Option<u64>,
    ) -> Result<Option<Arc<StoredVariable>>, VariableError> {
        let stored = lock(&self.table.stored).get(name).cloned();
        let found = stored.as_ref().map_or(0, |it| it.modify_index);
        match check_index.filter(|&expected| expected != found) {
            Some(expected) => {
                Err(VariableError::Conflict { path: name.1.clone(), expected, found })
            }
            None => Ok(stored),
        }
    }

    fn key_to_write(&self) -> Result<Arc<Key>, VariableError> {
        let any = lock(&self.table.stored).values().next().cloned();
        self.table.key.key_to_write(any.as_ref().map(|it| &it.sealed[..]))
    }

    /// Encrypts a secret that is no variable, with the variables' key.
    pub(crate) fn seal(&self, name: &str, text: Vec<u8>) -> Result<Vec<u8>, VariableError> {
        // Two writers must not both make the key file.
        let _writer = lock(&self.table.writer);
        self.key_to_write()?.seal(name, text)
    }

    /// Loads the key, or makes it, before a secret arrives that is to be stored with it.
    pub(crate) fn load_key(&self) -> Result<(), VariableError> {
        let _writer = lock(&self.table.writer);
        self.key_to_write().map(drop)
    }

    pub(crate) fn key(&self) -> Arc<KeyFile> {
        self.table.key.clone()
    }

    /// Lets go of the store, which a new host may open. The variables can still be read.
    pub(crate) fn close(&self) {
        *lock(&self.table.writer) = None;
    }

    pub(crate) fn is_closed(&self) -> bool {
        lock(&self.table.writer).is_none()
    }

    /// A watch that nothing has been added to. Dropping it ends it.
    pub(crate) fn watch(&self) -> Arc<Watch> {
        let (wake, changed) = bounded(1);
        let watch = Arc::new(Watch { watched: Mutex::default(), wake, changed });
        let mut watches = lock(&self.table.watches);
        watches.retain(|known| known.strong_count() > 0);
        watches.push(Arc::downgrade(&watch));
        watch
    }

    fn notify(&self, name: &Name) {
        for watch in lock(&self.table.watches).iter().filter_map(Weak::upgrade) {
            let Watched { paths, prefixes } = &*lock(&watch.watched);
            if paths.contains(name) || prefixes.iter().any(|query| is_listed(name, query)) {
                let _ = watch.wake.try_send(());
            }
        }
    }
}

fn is_listed((namespace, path): &Name, (wanted, prefix): &Name) -> bool {
    (wanted == ALL_NAMESPACES || wanted == namespace) && path.starts_with(prefix)
}

impl std::fmt::Debug for Variables {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Variables").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Watched {
    paths: BTreeSet<Name>,
    prefixes: BTreeSet<Name>,
}

/// Tells one thread of changes to some variables. Add each before reading it, so that none is missed.
pub(crate) struct Watch {
    watched: Mutex<Watched>,
    wake: Sender<()>,
    /// Has a message after a change.
    pub(crate) changed: Receiver<()>,
}

impl Watch {
    pub(crate) fn add_path(&self, namespace: &str, path: &str) {
        lock(&self.watched).paths.insert((namespace.into(), path.into()));
    }

    pub(crate) fn add_prefix(&self, namespace: &str, prefix: &str) {
        lock(&self.watched).prefixes.insert((namespace.into(), prefix.into()));
    }

    pub(crate) fn clear(&self) {
        *lock(&self.watched) = Watched::default();
        let _ = self.changed.try_recv();
    }
}
