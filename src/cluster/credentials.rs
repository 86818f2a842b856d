//! Who the node is to its servers: its id, its secret, and the identity that they sign for it.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::alloc::jwt;
use crate::host::{HostError, HostIdentity};
use crate::schema::ConfigError;
use crate::store::{Record, StateStore, StoreError};
use crate::sys::files::read_text;
use crate::sys::thread::lock;
use crate::variables::{VariableError, Variables};

const KEY: &str = "self";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct NodeRecord {
    id: String,
    secret: String,
    identity: Option<String>,
    /// Whether servers have accepted the node, under this program or under Nomad's client.
    is_known: bool,
}

/// A [`NodeRecord`] in msgpack, encrypted with the variables' key.
#[derive(Serialize, Deserialize)]
struct StoredNode {
    sealed: Vec<u8>,
}

impl Record for StoredNode {
    const KIND: &'static str = "cluster_node";
}

impl NodeRecord {
    fn load(store: &dyn StateStore, variables: &Variables) -> Result<Option<Self>, VariableError> {
        let Some((_, stored)) = StoredNode::load_all(store)?.pop() else { return Ok(None) };
        let bytes = variables.key().open(StoredNode::KIND, &stored.sealed)?;
        variables.key().pin(&stored.sealed);
        crate::store::decode(&bytes).map_err(|_| VariableError::Damaged)
    }

    fn save(&self, store: &dyn StateStore, variables: &Variables) -> Result<(), VariableError> {
        let bytes = rmp_serde::to_vec_named(self).map_err(|it| StoreError::Other(it.into()))?;
        let stored = StoredNode { sealed: variables.seal(StoredNode::KIND, bytes)? };
        variables.key().pin(&stored.sealed);
        Ok(stored.save(store, KEY)?)
    }
}

/// Without its secret, the servers would not take the node for the one that has its allocations.
fn unusable_secret(error: VariableError) -> HostError {
    let why = match error {
        VariableError::Store(cause) => return cause.into(),
        VariableError::WrongKey { path, problem } => format!(
            "its key file {path:?} {problem}: restore it. If the key is lost, remove the data \
             directory's state, which stops the tasks and makes a new node"
        ),
        other => other.to_string(),
    };
    HostError::Setting(ConfigError::new(format!(
        "the node's secret is stored encrypted, and {why}"
    )))
}

pub(super) struct Credentials {
    pub(super) id: String,
    pub(super) secret: String,
    /// Whether an earlier host has registered the node.
    pub(super) was_registered: bool,
    record: Mutex<NodeRecord>,
    store: Arc<dyn StateStore>,
    variables: Variables,
    intro_token: Option<String>,
    intro_token_file: Option<PathBuf>,
}

impl Credentials {
    /// At the first start, it takes over the id of a Nomad client that had the data directory.
    pub(super) fn load(place: &HostIdentity<'_>, settings: &Cluster) -> Result<Self, HostError> {
        let nomads_dir =
            settings.file.state_dir.clone().or_else(|| Some(place.data_dir?.join("client")));
        let stored = NodeRecord::load(&*place.store, place.variables).map_err(unusable_secret)?;
        let was_registered = stored.as_ref().is_some_and(|record| record.is_known);
        let record = match stored {
            Some(record) => record,
            None => {
                let inherited = nomads_dir.as_deref().map(|dir| inherit(dir, place.alloc_dir));
                let record = inherited.transpose()?.flatten().unwrap_or_else(|| {
                    let wants_machines = place.settings.no_host_uuid == Some(false);
                    let machines = wants_machines.then(crate::sys::machine::uuid).flatten();
                    let id = machines.unwrap_or_else(|| place.host_id.to_owned());
                    NodeRecord { id, secret: crate::sys::uuid(), ..NodeRecord::default() }
                });
                record.save(&*place.store, place.variables).map_err(unusable_secret)?;
                record
            }
        };
        Ok(Self {
            id: record.id.clone(),
            secret: record.secret.clone(),
            was_registered,
            record: Mutex::new(record),
            store: place.store.clone(),
            variables: place.variables.clone(),
            intro_token: settings.intro_token.clone(),
            intro_token_file: nomads_dir.map(|dir| dir.join("intro_token.jwt")),
        })
    }

    pub(super) fn identity(&self) -> Option<String> {
        lock(&self.record).identity.clone()
    }

    /// What the node's own calls carry: its identity while that is valid, and else its secret.
    pub(super) fn token(&self) -> String {
        let is_valid = |identity: &String| {
            let expires = jwt::claims(identity).and_then(|claims| jwt::time(&claims, "exp"));
            expires.is_some_and(|time| time > SystemTime::now())
        };
        self.identity().filter(is_valid).unwrap_or_else(|| self.secret.clone())
    }

    /// The tokens to register with, best first. Servers that do not know the node refuse its secret.
    pub(super) fn registration_tokens(&self) -> Vec<String> {
        // The file is read each time, so that a token can be put there while the node is refused.
        let from_file = || read_text(self.intro_token_file.as_ref()?).ok();
        let intro = self.intro_token.clone().or_else(from_file).unwrap_or_default();
        let (own, intro) = ([self.token(), self.secret.clone()], intro.trim().to_owned());
        let mut tokens = match lock(&self.record).is_known {
            true => Vec::from_iter(own.into_iter().chain([intro])),
            // A host may have been killed between its first registration and the answer.
            false => vec![intro, self.secret.clone()],
        };
        tokens.dedup();
        tokens
    }

    /// Notes that servers have accepted a call, and keeps the identity that came with the answer.
    pub(super) fn accepted(&self, identity: Option<String>) {
        let identity = identity.filter(|identity| !identity.is_empty());
        self.change(|record| {
            let is_new = !record.is_known || identity.is_some();
            record.is_known = true;
            record.identity = identity.or(record.identity.take());
            is_new
        });
    }

    /// Drops an identity that the servers refuse, and says whether there was one.
    pub(super) fn drop_identity(&self) -> bool {
        self.change(|record| record.identity.take().is_some())
    }

    /// The secret gets another identity, so a failed write loses nothing.
    fn change(&self, change: impl FnOnce(&mut NodeRecord) -> bool) -> bool {
        let mut record = lock(&self.record);
        let changed = change(&mut record).then(|| record.clone());
        drop(record);
        if let Some(Err(error)) = changed.as_ref().map(|it| it.save(&*self.store, &self.variables))
        {
            log::warn!("the node's identity is not stored: {error}");
        }
        changed.is_some()
    }
}

/// The id and secret in the state directory of Nomad's client, once that has let go of the machine.
fn inherit(dir: &Path, alloc_dir: Option<&Path>) -> Result<Option<NodeRecord>, HostError> {
    let read = |name| match read_text(&dir.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(StoreError::io(dir.join(name), cause)),
        Ok(text) => Ok(Some(text.trim().to_lowercase())),
    };
    let Some((id, secret)) = read("client-id")?.zip(read("secret-id")?) else { return Ok(None) };
    let refuse = |why: String, fix| Err(HostError::Setting(ConfigError::new(why).with_help(fix)));
    let is_locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    if File::open(dir.join("state.db")).is_ok_and(is_locked) {
        return refuse(format!("Nomad's client is using {dir:?}"), "drain its node, and stop it");
    }
    if let Some(fifo) = alloc_dir.and_then(live_log_pipe) {
        return refuse(
            format!("a task of Nomad's client still runs, and writes to {fifo:?}"),
            "start that client again, drain its node, and stop it",
        );
    }
    log::info!("the node keeps the id {id}, which Nomad's client had");
    Ok(Some(NodeRecord { id, secret, identity: None, is_known: true }))
}

/// A FIFO that has a reader. Nomad has one for each task that it has not seen end.
fn live_log_pipe(alloc_dir: &Path) -> Option<PathBuf> {
    let entries = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten();
    let logs = entries(alloc_dir.into()).flat_map(|alloc| entries(alloc.path().join("alloc/logs")));
    let is_pipe = |entry: &fs::DirEntry| {
        entry.file_type().is_ok_and(|kind| std::os::unix::fs::FileTypeExt::is_fifo(&kind))
    };
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let has_reader =
        |path: &PathBuf| File::options().write(true).custom_flags(flags).open(path).is_ok();
    logs.filter(is_pipe).map(|entry| entry.path()).find(has_reader)
}
