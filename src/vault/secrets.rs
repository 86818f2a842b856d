//! Reads, lists and writes what a template asks for, and renews its lease.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::client::{Caller, Failure, encode_path};
use super::term::{MAX_TERM, Term, seconds};
use crate::http::encode;
use crate::template::{VaultOperation, VaultQuery};

/// How long an answer with no lease is used, at most. It is consul-template's default.
const REFRESH_INTERVAL: Duration = Duration::from_mins(5);

/// It has no `Debug`, to keep it out of logs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Secret {
    /// As Vault's API has it.
    pub(super) answer: Arc<Json>,
    pub(super) term: Term,
    /// Whether Vault has made it for this request, so that another request would give another.
    pub(super) is_issued: bool,
    pub(super) bytes: usize,
}

impl Secret {
    /// The id of a lease, which ends with the token that has got it.
    pub(super) fn lease(&self) -> Option<&str> {
        self.answer["lease_id"].as_str().filter(|id| !id.is_empty())
    }

    fn new(mut answer: Json, operation: &VaultOperation) -> Self {
        let has_lease = answer["lease_id"].as_str().is_some_and(|id| !id.is_empty());
        let is_issued = has_lease || matches!(operation, VaultOperation::Write(_));
        if !is_issued {
            // It differs at each read, and would make an unchanged secret look changed.
            answer.as_object_mut().map(|fields| fields.remove("request_id"));
        }
        let term = match has_lease {
            true => Term::new(
                seconds(&answer["lease_duration"]).unwrap_or(MAX_TERM),
                answer["renewable"] == true,
            ),
            false => Term::new(lifetime(&answer, is_issued), false),
        };
        Self { bytes: answer.to_string().len(), answer: Arc::new(answer), term, is_issued }
    }
}

/// How long an answer with no lease is good for.
fn lifetime(answer: &Json, is_issued: bool) -> Duration {
    let data = &answer["data"];
    if !is_issued {
        // A static role's password is to be read just after its rotation, and a term is cut by a fifth.
        let rotates = data.get("rotation_period").or(data.get("rotation_schedule")).is_some();
        let rotation = data["ttl"].as_u64().filter(|_| rotates);
        let rotation = rotation.map(|left| Duration::from_secs(left.min(3600) + 1) * 5 / 4);
        let hint = rotation.or(seconds(&answer["lease_duration"]));
        return hint.map_or(REFRESH_INTERVAL, |hint| hint.min(REFRESH_INTERVAL));
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let certificate = data["expiration"].as_u64().filter(|_| data["certificate"].is_string());
    let certificate = json!(certificate.map(|end| end.saturating_sub(now)));
    [
        &certificate,
        &answer["auth"]["lease_duration"],
        &data["secret_id_ttl"],
        &answer["lease_duration"],
    ]
    .into_iter()
    .find_map(seconds)
    .unwrap_or(REFRESH_INTERVAL)
}

/// There is no secret if Vault has none at that path.
pub(super) fn fetch(vault: Caller<'_>, query: &VaultQuery) -> Result<Option<Secret>, Failure> {
    let (path, parameters) = query.path.split_once('?').unwrap_or((&query.path, ""));
    let mount = kv2_mount(vault, path)?;
    let target =
        |part| encode_path(&mount.as_ref().map_or(path.into(), |it| in_kv2(path, it, part)));
    let pair = |pair: &str| Vec::from_iter(pair.splitn(2, '=').map(encode)).join("=");
    let parameters = Vec::from_iter(parameters.split('&').map(pair)).join("&");
    let answer = match &query.operation {
        VaultOperation::Read => vault.get(&format!("{}?{parameters}", target("data"))),
        VaultOperation::List => vault.get(&format!("{}?list=true", target("metadata"))),
        VaultOperation::Write(data) => {
            let body = if mount.is_some() { json!({ "data": data }) } else { json!(data) };
            vault.put(&target("data"), &body)
        }
    };
    let answer = match (answer, &query.operation) {
        (Err(Failure { status: Some(404), .. }), VaultOperation::Read) => return Ok(None),
        (Err(Failure { status: Some(404), .. }), VaultOperation::List) => json!({}),
        (answer, _) => answer?,
    };
    Ok(Some(Secret::new(answer, &query.operation)))
}

/// The path of the KV 2 engine that `path` is in, with a slash at its end.
fn kv2_mount(vault: Caller<'_>, path: &str) -> Result<Option<String>, Failure> {
    match vault.get(&format!("sys/internal/ui/mounts/{}", encode_path(path))) {
        Ok(Json::Object(mut answer)) => {
            let mount = answer.remove("data").unwrap_or_default();
            let is_kv2 = mount["type"] == "kv" && mount["options"]["version"] == "2";
            Ok(mount["path"].as_str().filter(|_| is_kv2).map(String::from))
        }
        Err(failure) if !failure.is_refusal() => Err(failure),
        _ => Ok(None),
    }
}

/// As in consul-template, a path in KV 2 may leave out the `data` or `metadata` after its mount.
fn in_kv2(path: &str, mount: &str, part: &str) -> String {
    let whole = format!("{path}/");
    let Some(inside) = whole.strip_prefix(mount) else { return path.into() };
    match ["data/", "metadata/", "subkeys/"].iter().any(|it| inside.starts_with(it)) {
        true => path.into(),
        false => format!("{mount}{part}/{inside}").trim_end_matches('/').into(),
    }
}

/// The lease's term from now on. There is none if it has been revoked, or is about to end.
pub(super) fn renew(vault: Caller<'_>, secret: &Secret) -> Result<Option<Term>, Failure> {
    let body = json!({ "lease_id": secret.lease(), "increment": secret.term.length.as_secs() });
    match vault.put("sys/leases/renew", &body) {
        Ok(answer) => Ok(secret.term.extended(&answer["lease_duration"])),
        Err(failure) if failure.is_refusal() || secret.term.has_ended() => Ok(None),
        Err(failure) => Err(failure),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_in_kv2_gets_its_part_once() {
        for (path, part, expected) in [
            ("a/kv/app", "data", "a/kv/data/app"),
            ("a/kv/data/app", "data", "a/kv/data/app"),
            ("a/kv/database", "data", "a/kv/data/database"),
            ("a/kv/metadata/app", "data", "a/kv/metadata/app"),
            ("a/kv", "metadata", "a/kv/metadata"),
        ] {
            assert_eq!(in_kv2(path, "a/kv/", part), expected);
        }
    }

    #[test]
    fn any_number_from_vault_gives_a_term() {
        for number in [json!(0), json!(-1), json!(u64::MAX), json!(1e300), json!("x")] {
            let data = json!({"ttl": number, "rotation_period": 1, "certificate": "", "expiration": number});
            for lease in ["", "id"] {
                let answer = json!({"lease_id": lease, "lease_duration": number, "data": data});
                for operation in [VaultOperation::Read, VaultOperation::Write(Default::default())] {
                    let pause = Secret::new(answer.clone(), &operation).term.pause();
                    assert!((Duration::from_millis(500)..=MAX_TERM).contains(&pause));
                }
            }
        }
    }
}
