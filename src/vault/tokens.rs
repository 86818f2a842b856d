//! Gets, renews and revokes a task's token.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::client::{Caller, Failure, encode_path};
use super::term::{MAX_TERM, Term, seconds};
use crate::model::{VaultSettings, glob};

/// Nomad's `task_token_ttl`.
const DEFAULT_TTL: Duration = Duration::from_hours(72);
const LONGEST_TOKEN: usize = 8192;

/// Gives a workload identity that is valid now.
type SignIdentity = Box<dyn Fn() -> Result<String, Failure> + Send>;

/// What entitles a task to a token.
pub(crate) enum Grant {
    /// Its workload identity, with which it logs in.
    Identity(SignIdentity),
    /// The agent file, which lets it have a child of the agent's token. Vault's audit log shows `meta`.
    Agent { policies: Vec<String>, meta: BTreeMap<&'static str, String> },
}

pub(crate) struct TokenRequest {
    pub(crate) grant: Grant,
    pub(crate) role: Option<String>,
    pub(crate) namespace: Option<String>,
    /// Whether the token is neither renewed nor replaced while the task runs.
    pub(crate) may_expire: bool,
}

/// It has no `Debug`, to keep it out of logs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Token {
    pub(super) secret: String,
    pub(super) term: Term,
}

/// Refuses a child of the agent's token that the agent file does not allow.
pub(super) fn check_child(
    settings: &VaultSettings,
    role: Option<&str>,
    policies: &[String],
) -> Result<(), String> {
    let allows =
        |patterns: &[String], name: &str| patterns.iter().any(|it| glob::matches(it, name));
    let own_role = settings.create_from_role.as_deref();
    if settings.token.is_none() {
        return Err("the agent has no token to make one from: set token in the agent file's vault block, or VAULT_TOKEN".into());
    }
    if let Some(role) = role.filter(|role| Some(*role) != own_role) {
        let is_name = role.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_name || role.starts_with('.') || !allows(&settings.allowed_roles, role) {
            return Err(format!(
                "the role {role:?} is not allowed: add it to allowed_roles in the agent file's vault block"
            ));
        }
    }
    // Vault drops a blank name, and gives a child with no policies all of its parent's.
    let is_refused = |it: &&String| it.trim().is_empty() || !allows(&settings.allowed_policies, it);
    if let Some(policy) = policies.iter().find(is_refused) {
        return Err(format!(
            "the policy {policy:?} is not allowed: add it to allowed_policies in the agent file's vault block"
        ));
    }
    if role.or(own_role).is_none() && policies.is_empty() {
        return Err("nothing limits its token: name a role or policies, or set create_from_role in the agent file's vault block".into());
    }
    Ok(())
}

/// A new token. `vault` calls with none, in the task's namespace.
pub(super) fn obtain(vault: Caller<'_>, request: &TokenRequest) -> Result<Token, Failure> {
    let settings = &vault.client.settings;
    let role = request.role.as_deref().or(settings.create_from_role.as_deref());
    let token = match &request.grant {
        Grant::Identity(sign) => {
            let method = settings.jwt_auth_backend_path.as_deref().unwrap_or("jwt-nomad");
            let target = format!("auth/{}/login", encode_path(method.trim_matches('/')));
            let body = json!({ "role": role.unwrap_or_default(), "jwt": sign()? });
            token_in(&vault.put(&target, &body)?, request)?
        }
        Grant::Agent { policies, meta } => {
            check_child(settings, role, policies).map_err(Failure::refusal)?;
            let ttl = settings.task_token_ttl.unwrap_or(DEFAULT_TTL).as_secs().max(1);
            let body = json!({
                "policies": policies, "meta": meta, "ttl": format!("{ttl}s"),
                "display_name": "hostler", "renewable": true,
            });
            child(vault, role, &body, request)?
        }
    };
    // Otherwise each renewal would find it revoked, and restart the task.
    if token.term.is_renewable
        && vault
            .with_token(&token.secret)
            .put("auth/token/renew-self", &json!({}))
            .is_err_and(|it| it.status == Some(403))
    {
        return Err(Failure::refusal(
            "its token may not renew itself: let its role keep Vault's default policy",
        ));
    }
    Ok(token)
}

fn child(
    vault: Caller<'_>,
    role: Option<&str>,
    body: &Json,
    request: &TokenRequest,
) -> Result<Token, Failure> {
    let settings = &vault.client.settings;
    let names = |list: &Json| -> BTreeSet<String> {
        let names = list.as_array().into_iter().flatten().filter_map(Json::as_str);
        names.filter(|name| *name != "default").map(String::from).collect()
    };
    let (Some(agent), Some(parent)) = (vault.as_agent(), settings.token.as_deref()) else {
        return Err(Failure::refusal("the agent has no token"));
    };
    let agents = names(&agent.get("auth/token/lookup-self")?["data"]["policies"]);
    let target = role.map_or(String::new(), |role| format!("/{}", encode_path(role)));
    let answer = vault.with_token(parent).put(&format!("auth/token/create{target}"), body)?;
    let token = token_in(&answer, request)?;
    if token.secret == parent {
        return Err(Failure::refusal("Vault has answered with the agent's own token"));
    }
    // A role with no allowed_policies passes on all of the parent's.
    let granted = names(&answer["auth"]["policies"]);
    if granted.contains("root") || (!agents.is_empty() && granted.is_superset(&agents)) {
        // No task has it, so it does no harm if this fails.
        let _ = revoke(vault.with_token(&token.secret));
        return Err(Failure::refusal(
            "its token would have all the agent's policies: give its role allowed_policies in Vault, or name fewer policies",
        ));
    }
    Ok(token)
}

fn token_in(answer: &Json, request: &TokenRequest) -> Result<Token, Failure> {
    let auth = &answer["auth"];
    let is_token = |text: &&str| {
        (1..=LONGEST_TOKEN).contains(&text.len())
            && text.chars().all(|c| c.is_ascii_graphic() && c != '$')
    };
    let secret = auth["client_token"].as_str().filter(is_token);
    let secret = secret.ok_or_else(|| Failure::outage("Vault's answer has no token"))?;
    let length = seconds(&auth["lease_duration"]);
    // As in Nomad, a token that cannot be renewed is left to expire.
    let is_renewable = auth["renewable"] == true && length.is_some() && !request.may_expire;
    Ok(Token { secret: secret.into(), term: Term::new(length.unwrap_or(MAX_TERM), is_renewable) })
}

/// The token's term from now on, after a renewal if it has those. There is none if it has been
/// revoked, or is about to end.
pub(super) fn extend(vault: Caller<'_>, token: &Token) -> Result<Option<Term>, Failure> {
    let (vault, term) = (vault.with_token(&token.secret), token.term);
    let extended = match term.is_renewable {
        true => vault
            .put("auth/token/renew-self", &json!({ "increment": term.length.as_secs() }))
            .map(|answer| term.extended(&answer["auth"]["lease_duration"])),
        false => vault.get("auth/token/lookup-self").map(|it| term.extended(&it["data"]["ttl"])),
    };
    extended.or_else(|failure| if failure.is_refusal() { Ok(None) } else { Err(failure) })
}

/// Revokes the caller's token, and with it its leases. One that has gone already is no failure.
pub(super) fn revoke(vault: Caller<'_>) -> Result<(), Failure> {
    match vault.put("auth/token/revoke-self", &json!({})) {
        Err(failure) if !failure.is_refusal() => Err(failure),
        _ => Ok(()),
    }
}
