//! The questions that a template asks of a server. Each answer is JSON, as that server's API has it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What [`Sources::query`](super::Sources::query) is asked.
#[derive(Clone, Debug)]
pub(crate) enum Request {
    /// The registrations of one of Nomad's services, or with no name those of all.
    NomadServices(Option<String>),
    /// With parameters such as `dc` and `near`. What Consul does not have is `null`.
    Consul(ConsulResource, Vec<(&'static str, String)>),
    /// With what a message may call it, unless it may have been made from a secret.
    Vault(VaultQuery, Option<String>),
}

/// It is stored with the lease that it has got.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct VaultQuery {
    /// That of a read may end in parameters, such as `?version=1`.
    pub(crate) path: String,
    pub(crate) operation: VaultOperation,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum VaultOperation {
    Read,
    List,
    Write(BTreeMap<String, String>),
}

#[derive(Clone, Debug)]
pub(crate) enum ConsulResource {
    /// The copies of a service, with their health.
    Service(String),
    Services,
    Key(String),
    /// The keys with that prefix.
    Tree(String),
    /// With no name, it is the node of the local agent.
    Node(Option<String>),
    Nodes,
    /// Whether those that do not answer are left out.
    Datacenters(bool),
    Peerings,
}
