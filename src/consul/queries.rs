//! The blocking queries behind the functions of templates.

use std::time::Duration;

use serde_json::Value as Json;

use super::client::{Client, ConsulError, Request};
use crate::http::encode;
use crate::model::ClientSettings;
use crate::plugin::Cancel;
use crate::template::ConsulResource;

const DEFAULT_WAIT: Duration = Duration::from_mins(5);
/// Consul holds no query for longer.
const LONGEST_WAIT: Duration = Duration::from_mins(10);
/// How often an endpoint with no blocking queries is asked.
const POLL_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub(super) struct QueryOptions {
    /// How long Consul holds a query. It adds up to a sixteenth.
    wait: Duration,
    /// With none, only the leader answers.
    max_stale: Option<Duration>,
}

impl QueryOptions {
    pub(super) fn new(node: &ClientSettings) -> Self {
        let wait = node.block_query_wait.unwrap_or(DEFAULT_WAIT);
        Self {
            wait: wait.clamp(Duration::from_millis(1), LONGEST_WAIT),
            max_stale: node.max_stale.filter(|bound| !bound.is_zero()),
        }
    }
}

pub(super) struct Query {
    pub(super) resource: ConsulResource,
    pub(super) parameters: Vec<(&'static str, String)>,
    pub(super) token: Option<String>,
    pub(super) options: QueryOptions,
}

/// Consul would redirect a path with an empty or a dotted segment to this one. No `..` leads out of
/// the keys, since the request has a token.
fn key_path(key: &str) -> String {
    let mut segments = Vec::new();
    for segment in key.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            name => segments.push(encode(name)),
        }
    }
    if key.ends_with('/') && !segments.is_empty() {
        segments.push(String::new());
    }
    segments.join("/")
}

impl Query {
    /// Queries with the same key have the same answers.
    pub(super) fn key(&self) -> String {
        format!("{:?} {:?} {:?}", self.resource, self.parameters, self.token)
    }

    /// Returns when Consul has an answer that is later than `index`, or has waited its time for one.
    pub(super) fn fetch(
        &self,
        client: &Client,
        index: u64,
        cancel: &Cancel,
    ) -> Result<(u64, Json), ConsulError> {
        let get = |target: &str, wait| {
            let token = self.token.as_deref();
            client.call(&Request { method: "GET", target, token, body: None, wait }, cancel)
        };
        let mut target = match &self.resource {
            ConsulResource::Service(name) => format!("/v1/health/service/{}?", encode(name)),
            ConsulResource::Services => "/v1/catalog/services?".into(),
            ConsulResource::Key(key) => format!("/v1/kv/{}?", key_path(key)),
            ConsulResource::Tree(prefix) => format!("/v1/kv/{}?recurse=1&", key_path(prefix)),
            ConsulResource::Node(Some(name)) => format!("/v1/catalog/node/{}?", encode(name)),
            ConsulResource::Node(None) => {
                let agent = client.get("/v1/agent/self", cancel)?;
                let name = agent["Config"]["NodeName"].as_str().unwrap_or_default();
                format!("/v1/catalog/node/{}?", encode(name))
            }
            ConsulResource::Nodes => "/v1/catalog/nodes?".into(),
            ConsulResource::Peerings => "/v1/peerings?".into(),
            ConsulResource::Datacenters(only_reachable) => {
                cancel.wait(POLL_INTERVAL * u32::from(index > 0));
                let mut all = get("/v1/catalog/datacenters", Duration::ZERO)?.json;
                if let Some(names) = all.as_array_mut().filter(|_| *only_reachable) {
                    names.retain(|name| {
                        let name = encode(name.as_str().unwrap_or_default());
                        get(&format!("/v1/catalog/services?consistent=1&dc={name}"), Duration::ZERO)
                            .is_ok()
                    });
                }
                return Ok((1, all));
            }
        };
        for (name, value) in &self.parameters {
            target += &format!("{name}={}&", encode(value));
        }
        let QueryOptions { wait, max_stale } = self.options;
        let stale = if max_stale.is_some() { "&stale=" } else { "" };
        let blocking = format!("{target}index={index}&wait={}ms{stale}", wait.as_millis());
        let mut answer = get(&blocking, if index > 0 { wait + wait / 16 } else { Duration::ZERO })?;
        if max_stale.is_some_and(|bound| answer.staleness > bound) {
            answer = get(&format!("{target}index=0"), Duration::ZERO)?;
        }
        Ok((answer.index.max(1), answer.json))
    }
}
