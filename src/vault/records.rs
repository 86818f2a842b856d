//! What is stored of a session, so that its token and leases outlast the host. It is encrypted.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::secrets::Secret;
use super::tokens::Token;
use crate::store::{Record, StateStore};
use crate::template::VaultQuery;
use crate::variables::Variables;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Saved {
    pub(super) namespace: Option<String>,
    pub(super) token: Option<Token>,
    /// Those that it has replaced, until they end.
    pub(super) earlier: Vec<Token>,
    /// Whether the task has been given `token`.
    pub(super) is_given: bool,
    pub(super) issued: Vec<(VaultQuery, Secret)>,
}

/// Its key is the task's id, or a random one once the task has ended.
#[derive(Serialize, Deserialize)]
struct StoredSession {
    /// Whether it only waits for its tokens to be revoked.
    is_released: bool,
    sealed: Vec<u8>,
}

impl Record for StoredSession {
    const KIND: &'static str = "vault_session";
}

/// The store, and the variables whose key encrypts. A host whose state ends with it has neither.
pub(crate) struct Records(pub(crate) Option<(Arc<dyn StateStore>, Variables)>);

/// A session that an earlier host has stored.
pub(super) struct Found {
    pub(super) key: String,
    pub(super) is_released: bool,
    pub(super) saved: Saved,
}

impl Records {
    pub(super) fn is_durable(&self) -> bool {
        self.0.is_some()
    }

    /// One that cannot be decrypted stays as it is, since its key file may be restored.
    pub(super) fn load(&self) -> Result<Vec<Found>, String> {
        let Some((store, variables)) = &self.0 else { return Ok(Vec::new()) };
        let open = |(key, StoredSession { is_released, sealed }): (String, _)| {
            let text = variables.key().open(&key, &sealed).map_err(|error| error.to_string());
            let saved = text.and_then(|text| {
                serde_json::from_slice(&text).map_err(|_| "it cannot be decoded".into())
            });
            let saved = saved.inspect_err(|why| {
                log::warn!("the Vault token of {key:?} is left to expire: {why}")
            });
            Some(Found { saved: saved.ok()?, key, is_released })
        };
        let all = StoredSession::load_all(&**store).map_err(|error| error.to_string())?;
        Ok(all.into_iter().filter_map(open).collect())
    }

    pub(super) fn save(&self, key: &str, saved: &Saved, is_released: bool) -> Result<(), String> {
        let Some((store, variables)) = &self.0 else { return Ok(()) };
        let text = serde_json::to_vec(saved).map_err(|error| error.to_string())?;
        let sealed = variables.seal(key, text).map_err(|error| error.to_string())?;
        StoredSession { is_released, sealed }.save(&**store, key).map_err(|it| it.to_string())
    }

    pub(super) fn remove(&self, key: &str) -> Result<(), String> {
        let Some((store, _)) = &self.0 else { return Ok(()) };
        StoredSession::remove(&**store, key).map_err(|error| error.to_string())
    }
}
