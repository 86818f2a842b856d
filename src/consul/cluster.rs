//! What a cluster node asks of Consul for itself: Nomad's servers, and a place in the catalog.

use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::handle::Consul;
use super::registration::{Notice, Registration, without_defaults};
use crate::http::encode;
use crate::plugin::Cancel;
use crate::services::Endpoint;

/// How many datacenters are asked for servers, nearest first, and how many servers are taken.
const MAX_DATACENTERS: usize = 9;
const MAX_SERVERS: usize = 64;

impl Consul {
    /// Whether the node is to look for its servers in Consul.
    pub(crate) fn finds_servers(&self) -> bool {
        self.settings.client_auto_join != Some(false)
    }

    /// The RPC addresses of Nomad's servers in the nearest datacenter that has any, as `HOST:PORT`.
    /// They may belong to another region, and then forward calls to the node's.
    pub(crate) fn nomad_servers(&self, cancel: &Cancel) -> Result<Vec<String>, String> {
        let name = self.settings.server_service_name.as_deref().unwrap_or("nomad");
        let list = |target: &str| match self.client.get(target, cancel)? {
            Json::Array(items) => Ok(items),
            _ => Ok::<_, String>(Vec::new()),
        };
        let address = |server: &Json| {
            let hosts = ["ServiceAddress", "Address"].map(|field| server[field].as_str());
            let host = hosts.into_iter().flatten().find(|host| !host.is_empty())?.into();
            let port = server["ServicePort"].as_u64()?.try_into().ok()?;
            Some(Endpoint { host, port }.to_string())
        };
        let mut why = format!("Consul has no service {name:?} with the tag rpc");
        for datacenter in list("/v1/catalog/datacenters")?.iter().take(MAX_DATACENTERS) {
            let (name, dc) = (encode(name), encode(datacenter.as_str().unwrap_or_default()));
            match list(&format!("/v1/catalog/service/{name}?tag=rpc&near=_agent&stale=1&dc={dc}")) {
                Ok(servers) if servers.is_empty() => {}
                Ok(servers) => {
                    return Ok(servers.iter().filter_map(address).take(MAX_SERVERS).collect());
                }
                Err(failure) => why = failure,
            }
        }
        Err(why)
    }

    /// Registers the node's HTTP listener, unless `auto_advertise` is off. The listener has no health
    /// route, so the check is a connection.
    pub(crate) fn advertise_node(&self, node_id: &str, advertised: &str, bound: SocketAddr) {
        let settings = &self.settings;
        let Some((host, port)) = advertised.rsplit_once(':') else { return };
        if settings.auto_advertise == Some(false) {
            return;
        }
        let uses_advertised = settings.checks_use_advertise == Some(true);
        let (id, check_id) =
            (format!("_nomad-client-{node_id}"), format!("_nomad-check-{node_id}"));
        let check = without_defaults(json!({
            "CheckID": check_id, "Interval": "10s", "Timeout": "5s",
            "Name": settings.client_http_check_name.as_deref().unwrap_or("Nomad Client HTTP Check"),
            "TCP": if uses_advertised { advertised.into() } else { bound.to_string() },
            "FailuresBeforeWarning": settings.client_failures_before_warning,
            "FailuresBeforeCritical": settings.client_failures_before_critical,
        }));
        let tags = settings.tags.iter().flatten().map(String::as_str);
        let body = json!({
            "ID": id, "Name": settings.client_service_name.as_deref().unwrap_or("nomad-client"),
            "Tags": Json::from_iter(["http"].into_iter().chain(tags)), "Checks": [check],
            "Address": host.trim_matches(['[', ']']), "Port": port.parse().unwrap_or(bound.port()),
            "Meta": { "external-source": "nomad" },
        });
        let listener = Arc::new(|notice: Notice<'_>| {
            if let Notice::Unregistered(why) = notice {
                log::warn!("the node is not registered in Consul yet: {why}");
            }
        });
        let check_ids = vec![check_id];
        self.set_services(
            "node",
            vec![Registration { id, body, check_ids, login: None, listener }],
        );
    }
}
