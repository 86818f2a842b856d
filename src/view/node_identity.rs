//! The JSON form of a node's identity, with the names of Nomad's API.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Host;

/// What Nomad lists of a node, beside what its plugins report.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NodeIdentityView {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub datacenter: String,
    pub node_class: String,
    pub node_pool: String,
    pub status: String,
    pub meta: BTreeMap<String, String>,
}

impl NodeIdentityView {
    pub(crate) fn of(host: &Host) -> Self {
        let properties = host.jobs().node_properties();
        let get = |name: &str| properties.get(name).cloned().unwrap_or_default();
        let meta = properties.iter().filter_map(|(name, value)| {
            Some((name.strip_prefix("meta.")?.to_owned(), value.clone()))
        });
        Self {
            id: get("node.unique.id"),
            name: get("node.unique.name"),
            datacenter: get("node.datacenter"),
            node_class: get("node.class"),
            node_pool: get("node.pool"),
            status: "ready".into(),
            meta: meta.collect(),
        }
    }
}
