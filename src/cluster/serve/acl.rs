//! Finds what the user behind a call may do.
//!
//! The servers are asked at each call, so nothing outlasts a change of a token or a policy.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::member::Member;
use crate::config::AclRules;
use crate::plugin::Cancel;
use crate::rpc::{Call, CallError, Ignored, Message, RpcError};
use crate::task::{HostedAlloc, TaskError};

/// The user behind a call, and the allocation that the call names, if any.
pub(super) struct Caller<'a> {
    member: &'a Member,
    /// Cancelled when the user has gone.
    pub(super) cancel: &'a Cancel,
    /// For the log.
    pub(super) name: String,
    alloc_id: String,
    /// `None` for a management token, and in a cluster with no ACLs.
    rules: Option<AclRules>,
}

/// Nomad's HTTP API chooses its status by these words.
pub(super) fn denied(why: &str) -> CallError {
    CallError::new(403, format!("{why}: Permission denied"))
}

impl From<TaskError> for CallError {
    fn from(error: TaskError) -> Self {
        let code = match error {
            TaskError::NotRunning { .. } => 404,
            TaskError::Refused(_) | TaskError::Invalid(_) => 400,
            _ => 500,
        };
        Self::new(code, error)
    }
}

impl<'a> Caller<'a> {
    pub(super) fn of(
        member: &'a Member,
        request: &Message,
        cancel: &'a Cancel,
    ) -> Result<Self, CallError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Common {
            #[serde(rename = "AuthToken")]
            token: String,
            #[serde(rename = "AllocID")]
            alloc_id: String,
        }
        let Common { token, alloc_id } = request.decode()?;
        let (name, rules) = Lookup { member, token: &token, cancel }.resolve()?;
        Ok(Self { member, cancel, name, alloc_id, rules })
    }

    /// The node, if the user has `policy` for it, which is `read` or `write`.
    pub(super) fn node(&self, policy: &str) -> Result<&'a Member, CallError> {
        match self.rules.as_ref().is_none_or(|rules| rules.allows_node(policy)) {
            true => Ok(self.member),
            false => Err(denied(&format!("the token lacks node:{policy}"))),
        }
    }

    /// The call's allocation, if it is the cluster's and the user has one of `capabilities` in its
    /// namespace. That is the allocation's own, whatever the request says.
    pub(super) fn alloc(&self, capabilities: &[&str]) -> Result<HostedAlloc, CallError> {
        // Nomad's HTTP API knows this text.
        let unknown = || CallError::new(404, format!("Unknown allocation {:?}", self.alloc_id));
        let view = self.member.cluster_alloc(&self.alloc_id).ok_or_else(unknown)?;
        let namespace = view.record().spec.job.id.namespace.clone();
        let allows = |rules: &AclRules| capabilities.iter().any(|it| rules.allows(&namespace, it));
        if !self.rules.as_ref().is_none_or(allows) {
            return Err(denied(&format!("the token lacks {}", capabilities.join(" or "))));
        }
        self.member.jobs().allocation(&view.id).map_err(|_| unknown())
    }

    /// The node, for a handler that has got its allocation.
    pub(super) fn node_of(&self, _: &HostedAlloc) -> &'a Member {
        self.member
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct WhoAmI {
    identity: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity {
    #[serde(rename = "ACLToken")]
    token: Option<Token>,
    #[serde(rename = "Claims")]
    claims: Option<Ignored>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Token {
    #[serde(rename = "AccessorID")]
    accessor_id: String,
    r#type: String,
    policies: BTreeSet<String>,
    roles: Vec<Link>,
}

/// A token's link to a role has both fields, and a role's link to a policy has the name.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Link {
    #[serde(rename = "ID")]
    id: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Roles {
    #[serde(rename = "ACLRoles")]
    roles: BTreeMap<String, Role>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Role {
    policies: Vec<Link>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Policies {
    policies: BTreeMap<String, Policy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Policy {
    rules: String,
}

/// Asks with the user's own token. The servers refuse one that has expired.
struct Lookup<'a> {
    member: &'a Member,
    token: &'a str,
    cancel: &'a Cancel,
}

impl Lookup<'_> {
    fn ask<R: DeserializeOwned>(&self, method: &str, arguments: Value) -> Result<R, RpcError> {
        let call = Call::new(method, self.token).stale(true);
        self.member.client.call(call, &arguments, self.cancel)
    }

    /// The user's name, and the rules that limit the user.
    fn resolve(&self) -> Result<(String, Option<AclRules>), CallError> {
        // An agent file that lacks `acl` must not turn the checks off where the servers have ACLs.
        if !self.member.settings.file.acl_enabled
            && let Err(RpcError::Refused(why)) = self.ask::<Ignored>("ACL.GetPolicies", json!({}))
            && why.trim_start_matches("RPC Error:: 400,") == "ACL support disabled"
        {
            return Ok(("a user".into(), None));
        }
        let (name, policies) = self.policies().map_err(|error| match error {
            RpcError::Refused(ref why) if !error.is_transient() => {
                denied(&format!("the servers do not accept the token ({why})"))
            }
            error => CallError::new(500, format!("the token cannot be checked: {error}")),
        })?;
        let Some(Policies { policies }) = policies else { return Ok((name, None)) };
        let mut rules = AclRules::default();
        for (policy, Policy { rules: text }) in policies {
            let unreadable = |why| denied(&format!("the node cannot read a policy ({why})"));
            rules.add(&policy, &text).map_err(unreadable)?;
        }
        Ok((name, Some(rules)))
    }

    /// There are none for a management token.
    fn policies(&self) -> Result<(String, Option<Policies>), RpcError> {
        let WhoAmI { identity } = self.ask("ACL.WhoAmI", json!({}))?;
        let Some(mut token) = identity.token.filter(|_| identity.claims.is_none()) else {
            // This is refused for any other identity, such as a node's.
            return Ok(("a workload".into(), Some(self.ask("ACL.GetClaimPolicies", json!({}))?)));
        };
        let name = format!("the token {:?}", crate::model::shorten(&token.accessor_id, 40));
        if token.r#type == "management" {
            return Ok((name, None));
        }
        if !token.roles.is_empty() {
            let ids = Vec::from_iter(token.roles.into_iter().map(|role| role.id));
            let Roles { roles } = self.ask("ACL.GetRolesByID", json!({ "ACLRoleIDs": ids }))?;
            let links = roles.into_values().flat_map(|role| role.policies);
            token.policies.extend(links.map(|link| link.name));
        }
        Ok((name, Some(self.ask("ACL.GetPolicies", json!({ "Names": token.policies }))?)))
    }
}
