//! Reads the claims of a token that servers have signed. Only they verify one.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

use super::backend::SignedIdentity;

pub(crate) fn claims(jwt: &str) -> Option<Value> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()
}

/// A claim that is a time, such as `exp`.
pub(crate) fn time(claims: &Value, name: &str) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(claims[name].as_u64()?))
}

impl SignedIdentity {
    /// As in Nomad, a token that expires is renewed halfway through its life.
    pub(crate) fn of(jwt: String) -> Self {
        let halfway = |claims: Value| {
            let (issued, expires) = (time(&claims, "iat")?, time(&claims, "exp")?);
            Some(issued + expires.duration_since(issued).ok()? / 2)
        };
        Self { renew_at: claims(&jwt).and_then(halfway), jwt }
    }
}
