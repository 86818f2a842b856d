//! The tokens that Consul has given for workload identities, from their login to their logout.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::client::{Client, ConsulError};
use crate::plugin::Cancel;
use crate::store::{Record, StateStore, StoreError};
use crate::sys::thread::lock;
use crate::variables::{KeyFile, VariableError};

/// Gives a workload identity that is valid now, or none if the workload has no such identity.
pub(crate) type Login = Arc<dyn Fn() -> Result<Option<String>, String> + Send + Sync>;

/// Consul renews no token, so one that expires is replaced by another login, halfway through its life.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Term {
    replace_at: SystemTime,
    expires_at: SystemTime,
}

impl Term {
    /// Both times in the answer are by Consul's clock, which may differ from the host's.
    fn of(answer: &Json) -> Option<Self> {
        let time = |name: &str| answer[name].as_str()?.parse::<jiff::Timestamp>().ok();
        let life = time("ExpirationTime")?.duration_since(time("CreateTime")?);
        let (life, now) = (Duration::try_from(life).ok()?, SystemTime::now());
        Some(Self { replace_at: now.checked_add(life / 2)?, expires_at: now.checked_add(life)? })
    }
}

/// It is stored, because a registration and a running task go on using it after the host's end.
#[derive(Clone, Serialize, Deserialize)]
struct Token<Secret = String> {
    /// A service's id or a task's. With none, it waits for its logout.
    owner: Option<String>,
    /// It is higher than that of the token which it replaces.
    serial: u64,
    term: Option<Term>,
    secret: Secret,
}

impl<Secret> Token<Secret> {
    fn with_secret<New>(&self, secret: New) -> Token<New> {
        Token { owner: self.owner.clone(), serial: self.serial, term: self.term, secret }
    }
}

/// Its secret is encrypted under the record's key.
type StoredToken = Token<Vec<u8>>;

impl Record for StoredToken {
    const KIND: &'static str = "consul_token";
}

pub(super) struct Tokens {
    store: Arc<dyn StateStore>,
    key: Arc<KeyFile>,
    /// By the keys of their records.
    all: Mutex<BTreeMap<String, Token>>,
}

impl Tokens {
    /// One that cannot be decrypted stays in the store, since its key file may be restored.
    pub(super) fn load(store: Arc<dyn StateStore>, key: Arc<KeyFile>) -> Result<Self, StoreError> {
        let mut all = BTreeMap::new();
        for (name, stored) in StoredToken::load_all(&*store)? {
            match key.open_token(&name, &stored.secret) {
                Ok(secret) => _ = all.insert(name, stored.with_secret(secret)),
                Err(error) => log::warn!("a Consul token cannot be logged out: {error}"),
            }
        }
        Ok(Self { store, key, all: Mutex::new(all) })
    }

    /// With the keys of their records, oldest first.
    fn owned_by(&self, owner: Option<&str>) -> Vec<(String, Token)> {
        let all = lock(&self.all);
        let owned = all.iter().filter(|(_, token)| token.owner.as_deref() == owner);
        let mut owned = Vec::from_iter(owned.map(|(key, token)| (key.clone(), token.clone())));
        owned.sort_by_key(|(_, token)| token.serial);
        owned
    }

    fn newest(&self, owner: &str) -> Option<Token> {
        self.owned_by(Some(owner)).pop().map(|(_, token)| token)
    }

    pub(super) fn get(&self, owner: &str) -> Option<String> {
        Some(self.newest(owner)?.secret)
    }

    /// The time until the owner's token is to be replaced, if it has one that expires.
    pub(super) fn time_to_replacement(&self, owner: &str) -> Option<Duration> {
        let due = self.newest(owner)?.term?.replace_at;
        Some(due.duration_since(SystemTime::now()).unwrap_or_default())
    }

    /// A token whose record cannot be written still serves this host.
    fn put(&self, name: String, token: Token) {
        let save = || -> Result<(), VariableError> {
            let stored = token.with_secret(self.key.seal_token(&name, &token.secret)?);
            Ok(stored.save(&*self.store, &name)?)
        };
        if let Err(error) = save() {
            log::warn!("a Consul token may outlast its workload: {error}");
        }
        lock(&self.all).insert(name, token);
    }

    /// The owner's token, from a login unless it has one that is not yet to be replaced. If that
    /// login fails, the old token serves until it expires.
    pub(super) fn log_in(
        &self,
        client: &Client,
        owner: &str,
        method: &str,
        identity: &Login,
        cancel: &Cancel,
    ) -> Result<Option<String>, String> {
        let held = self.newest(owner);
        let held_before = |time: fn(Term) -> SystemTime| {
            let is_before = |it: &&Token| it.term.is_none_or(|term| SystemTime::now() < time(term));
            held.as_ref().filter(is_before).map(|token| token.secret.clone())
        };
        if let Some(secret) = held_before(|term| term.replace_at) {
            return Ok(Some(secret));
        }
        self.log_in_anew(client, owner, method, identity, cancel)
            .or_else(|why| held_before(|term| term.expires_at).map(Some).ok_or(why))
    }

    fn log_in_anew(
        &self,
        client: &Client,
        owner: &str,
        method: &str,
        identity: &Login,
        cancel: &Cancel,
    ) -> Result<Option<String>, String> {
        let Some(jwt) = identity()? else { return Ok(None) };
        let body = json!({ "AuthMethod": method, "BearerToken": jwt });
        let answer = client.send("POST", "/v1/acl/login", None, Some(&body), cancel);
        let answer = answer.map_err(|why| format!("the login by {method:?} has failed: {why}"))?;
        let secret = answer["SecretID"].as_str().filter(|it| (1..=4096).contains(&it.len()));
        let secret = secret.ok_or("Consul's answer to a login has no token")?.to_owned();
        // The workload may still be using the last one. Those before it have expired.
        let mut earlier = self.owned_by(Some(owner));
        let serial = earlier.pop().map_or(0, |(_, last)| last.serial + 1);
        self.disown(earlier);
        let (owner, term) = (Some(owner.into()), Term::of(&answer));
        self.put(crate::sys::uuid(), Token { owner, serial, term, secret: secret.clone() });
        Ok(Some(secret))
    }

    fn disown(&self, tokens: Vec<(String, Token)>) {
        for (name, token) in tokens {
            self.put(name, Token { owner: None, ..token });
        }
    }

    /// Marks the owner's tokens for a logout, and says whether it had any.
    pub(super) fn release(&self, owner: &str) -> bool {
        let owned = self.owned_by(Some(owner));
        let had_any = !owned.is_empty();
        self.disown(owned);
        had_any
    }

    /// Logs out of each token that has been released.
    pub(super) fn log_out(&self, client: &Client, cancel: &Cancel) -> Result<(), ConsulError> {
        for (key, token) in self.owned_by(None) {
            match client.send("POST", "/v1/acl/logout", Some(&token.secret), None, cancel) {
                // Consul no longer knows the token.
                Ok(_) | Err(ConsulError { status: Some(401 | 403), .. }) => {}
                Err(failure) => return Err(failure),
            }
            lock(&self.all).remove(&key);
            // A record that stays makes the next host repeat the logout.
            let _ = StoredToken::remove(&*self.store, &key);
        }
        Ok(())
    }
}
