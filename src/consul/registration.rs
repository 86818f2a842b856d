//! A service as Consul is told it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::tokens::Login;
use crate::job::{CheckKind, ServiceCheck};
use crate::model::format_duration;
use crate::services::{Endpoint, Observation, Resolved, consul_check_id};

/// How much longer than its interval Consul waits for the result of a script, as in Nomad.
const TTL_MARGIN: Duration = Duration::from_secs(31);

/// What the owner of a registration is told, on Consul's thread.
pub(crate) enum Notice<'a> {
    /// Consul's verdict on the check at that place in the service. It comes every second.
    Check(usize, Observation),
    /// Why the service is not registered yet. It comes when the reason changes.
    Unregistered(&'a str),
}

pub(crate) struct Registration {
    pub(super) id: String,
    pub(super) body: Json,
    pub(super) check_ids: Vec<String>,
    pub(super) login: Option<Login>,
    pub(super) listener: Arc<dyn Fn(Notice<'_>) + Send + Sync>,
}

impl Registration {
    pub(crate) fn new(
        service: &Resolved,
        login: Option<Login>,
        listener: Arc<dyn Fn(Notice<'_>) + Send + Sync>,
    ) -> Self {
        let Resolved { id, spec, endpoint, .. } = service;
        let check_ids = Vec::from_iter(spec.checks.iter().map(|check| consul_check_id(id, check)));
        let checks = spec.checks.iter().zip(&check_ids).zip(&service.check_endpoints);
        let checks = checks.map(|((check, id), endpoint)| check_body(id, check, endpoint));
        let mut meta = json!(spec.meta);
        meta["external-source"] = "nomad".into();
        let tagged = service.tagged_addresses.iter();
        let tagged =
            tagged.map(|(name, it)| (name, json!({ "Address": it.host, "Port": it.port })));
        let weights =
            spec.weights.map(|it| json!({ "Passing": it.passing, "Warning": it.warning }));
        let body = without_defaults(json!({
            "ID": id, "Name": spec.name, "Kind": spec.kind, "Tags": spec.tags, "Meta": meta,
            "Address": endpoint.host, "Port": endpoint.port, "Weights": weights,
            "TaggedAddresses": Json::from_iter(tagged), "Checks": Json::from_iter(checks),
            "EnableTagOverride": spec.enable_tag_override,
        }));
        Self { id: id.clone(), body, check_ids, login, listener }
    }

    /// Whether Consul's copy, from `/v1/agent/services`, has been changed by someone else.
    pub(super) fn differs_from(&self, copy: &Json) -> bool {
        let differs = |own: &str, theirs: &str| {
            let (own, theirs) = (&self.body[own], &copy[theirs]);
            own != theirs && !(is_default(own) && is_default(theirs))
        };
        differs("Name", "Service")
            || ["Address", "Port", "Meta"].iter().any(|name| differs(name, name))
            || differs("Tags", "Tags") && self.body["EnableTagOverride"] != true
    }
}

fn is_default(value: &Json) -> bool {
    match value {
        Json::Array(items) => items.is_empty(),
        Json::Object(entries) => entries.is_empty(),
        other => other.is_null() || other == false || other == 0 || other == "",
    }
}

/// An older Consul refuses a field that it does not know, even an empty one.
pub(super) fn without_defaults(mut object: Json) -> Json {
    if let Some(entries) = object.as_object_mut() {
        entries.retain(|_, value| !is_default(value));
    }
    object
}

fn check_body(id: &str, check: &ServiceCheck, endpoint: &Endpoint) -> Json {
    let mut body = json!({
        "CheckID": id, "Name": check.name, "Notes": check.notes,
        "Status": check.initial_status.map(|status| status.to_string()),
        "Interval": format_duration(check.interval), "Timeout": format_duration(check.timeout),
        "SuccessBeforePassing": check.success_before_passing,
        "FailuresBeforeWarning": check.failures_before_warning,
        "FailuresBeforeCritical": check.failures_before_critical,
    });
    match check.kind {
        CheckKind::Http => {
            let scheme = if check.https { "https" } else { "http" };
            let slash = if check.path.starts_with('/') { "" } else { "/" };
            body["HTTP"] = format!("{scheme}://{endpoint}{slash}{}", check.path).into();
            body["Method"] = json!(check.method);
            body["Header"] = json!(check.headers);
            body["Body"] = json!(check.body);
        }
        CheckKind::Grpc => {
            body["GRPC"] = format!("{endpoint}/{}", check.grpc_service).into();
            body["GRPCUseTLS"] = check.grpc_use_tls.into();
        }
        CheckKind::Tcp => body["TCP"] = endpoint.to_string().into(),
        CheckKind::Script => {
            body["TTL"] = format_duration(check.interval.saturating_add(TTL_MARGIN)).into();
            body["Interval"] = Json::Null;
        }
    }
    if matches!(check.kind, CheckKind::Http | CheckKind::Grpc) {
        body["TLSSkipVerify"] = check.tls_skip_verify.into();
        body["TLSServerName"] = json!(check.tls_server_name);
    }
    without_defaults(body)
}
