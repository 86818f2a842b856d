//! The node's attributes that describe its Consul agent.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::model::shorten;

/// Each attribute, and where `/v1/agent/self` has it. Those of Consul Connect are left out, so that
/// Nomad's servers place no such job here.
const ATTRIBUTES: [(&str, &str); 8] = [
    ("consul.datacenter", "/Config/Datacenter"),
    ("consul.partition", "/Config/Partition"),
    ("consul.revision", "/Config/Revision"),
    ("consul.segment", "/Member/Tags/segment"),
    ("consul.server", "/Config/Server"),
    ("consul.version", "/Config/Version"),
    ("consul.dns.port", "/DebugConfig/DNSPort"),
    ("unique.consul.name", "/Config/NodeName"),
];

pub(super) fn attributes(agent: &Json) -> BTreeMap<String, String> {
    let read = |(name, pointer): (&str, &str)| {
        let value = match agent.pointer(pointer)? {
            Json::String(text) => shorten(text, 256).into_owned(),
            scalar @ (Json::Bool(_) | Json::Number(_)) => scalar.to_string(),
            _ => return None,
        };
        Some((name.to_owned(), value))
    };
    let mut all = BTreeMap::from_iter(ATTRIBUTES.into_iter().filter_map(read));
    if let Some(version) = all.get("consul.version") {
        let sku = if version.contains("+ent") { "ent" } else { "oss" };
        all.insert("consul.sku".into(), sku.into());
        all.insert("consul.ft.namespaces".into(), "false".into());
    }
    all
}
