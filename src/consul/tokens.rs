//! The tokens that Consul has given for workload identities, from their login to their logout.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::{Client, Failure};
use crate::plugin::Cancel;
use crate::store::{Record, StateStore, StoreError};
use crate::sys::thread::lock;

/// Gives a workload identity that is valid now, or none if the workload has no such identity.
pub(crate) type Login = Arc<dyn Fn() -> Result<Option<String>, String> + Send + Sync>;

/// It is stored, because a registration and a running task go on using it after the host's end.
#[derive(Clone, Serialize, Deserialize)]
struct StoredToken {
    /// A service's id or a task's. With none, it waits for its logout.
    owner: Option<String>,
    secret: String,
}

impl Record for StoredToken {
    const KIND: &'static str = "consul_token";
}

pub(super) struct Tokens {
    store: Arc<dyn StateStore>,
    /// By the keys of their records.
    all: Mutex<BTreeMap<String, StoredToken>>,
}

impl Tokens {
    pub(super) fn load(store: Arc<dyn StateStore>) -> Result<Self, StoreError> {
        Ok(Self { all: Mutex::new(StoredToken::load_all(&*store)?.into_iter().collect()), store })
    }

    fn find(&self, owner: Option<&str>) -> Option<(String, StoredToken)> {
        let all = lock(&self.all);
        let (key, token) = all.iter().find(|(_, token)| token.owner.as_deref() == owner)?;
        Some((key.clone(), token.clone()))
    }

    pub(super) fn get(&self, owner: &str) -> Option<String> {
        self.find(Some(owner)).map(|(_, token)| token.secret)
    }

    /// A token whose record cannot be written still serves this host.
    fn put(&self, key: String, token: StoredToken) {
        if let Err(error) = token.save(&*self.store, &key) {
            log::warn!("a Consul token may outlast its workload: {error}");
        }
        lock(&self.all).insert(key, token);
    }

    /// The owner's token, from a login unless it has one.
    pub(super) fn log_in(
        &self,
        client: &Client,
        owner: &str,
        method: &str,
        identity: &Login,
        cancel: &Cancel,
    ) -> Result<Option<String>, String> {
        if let Some(secret) = self.get(owner) {
            return Ok(Some(secret));
        }
        let Some(jwt) = identity()? else { return Ok(None) };
        let body = json!({ "AuthMethod": method, "BearerToken": jwt });
        let answer = client.send("POST", "/v1/acl/login", None, Some(&body), cancel);
        let answer = answer.map_err(|why| format!("the login by {method:?} has failed: {why}"))?;
        let secret = answer["SecretID"].as_str().filter(|it| (1..=4096).contains(&it.len()));
        let secret = secret.ok_or("Consul's answer to a login has no token")?.to_owned();
        self.put(
            crate::sys::uuid(),
            StoredToken { owner: Some(owner.into()), secret: secret.clone() },
        );
        Ok(Some(secret))
    }

    /// Marks the owner's token for a logout, and says whether it had one.
    pub(super) fn release(&self, owner: &str) -> bool {
        let Some((key, token)) = self.find(Some(owner)) else { return false };
        self.put(key, StoredToken { owner: None, ..token });
        true
    }

    /// Logs out of each token that has been released.
    pub(super) fn log_out(&self, client: &Client, cancel: &Cancel) -> Result<(), Failure> {
        while let Some((key, token)) = self.find(None) {
            match client.send("POST", "/v1/acl/logout", Some(&token.secret), None, cancel) {
                // Consul no longer knows the token.
                Ok(_) | Err(Failure { status: Some(401 | 403), .. }) => {}
                Err(failure) => return Err(failure),
            }
            lock(&self.all).remove(&key);
            // A record that stays makes the next host repeat the logout.
            let _ = StoredToken::remove(&*self.store, &key);
        }
        Ok(())
    }
}
