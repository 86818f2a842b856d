//! Calls to Vault's HTTP API.

use std::time::Duration;

use serde_json::Value as Json;

use crate::http::{Api, ApiSettings, Headers, encode};
use crate::model::{VaultSettings, printable, shorten};
use crate::plugin::Cancel;

const DEFAULT_ADDRESS: &str = "https://vault.service.consul:8200";
const TIMEOUT: Duration = Duration::from_secs(15);
/// The largest answer. It is the default limit of an entry in Vault's own storage.
const MAX_BYTES: usize = 1 << 20;

/// Why Vault has not given something. It holds no token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    /// There is none if Vault has not answered.
    pub(super) status: Option<u16>,
    summary: String,
    /// Vault's own words, which may quote the request.
    detail: String,
}

impl Failure {
    /// A failure that may pass by itself.
    pub(crate) fn outage(why: impl Into<String>) -> Self {
        Self { status: None, summary: why.into(), detail: String::new() }
    }

    /// A failure that lasts until someone changes a setting.
    pub(crate) fn refusal(why: impl Into<String>) -> Self {
        Self { status: Some(400), ..Self::outage(why) }
    }

    pub(crate) fn is_refusal(&self) -> bool {
        // 408, 412 and 429 ask for the request again.
        self.status.is_some_and(|status| matches!(status, 400..=407 | 413..=422))
    }

    /// The cause, in words that quote nothing of the request.
    pub(super) fn summary(&self) -> &str {
        &self.summary
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.detail.as_str() {
            "" => f.write_str(&self.summary),
            detail => write!(f, "{}: {detail}", self.summary),
        }
    }
}

pub(super) struct Client {
    api: Api,
    /// The agent file's, with what Vault's usual variables add.
    pub(super) settings: VaultSettings,
}

impl Client {
    pub(super) fn new(settings: &VaultSettings) -> Result<Self, String> {
        fn fill<T: From<String>>(setting: &mut Option<T>, variable: &str) {
            let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
            *setting = setting.take().or(value.map(T::from));
        }
        let mut settings = settings.clone();
        fill(&mut settings.address, "VAULT_ADDR");
        fill(&mut settings.token, "VAULT_TOKEN");
        fill(&mut settings.namespace, "VAULT_NAMESPACE");
        fill(&mut settings.ca_file, "VAULT_CACERT");
        fill(&mut settings.ca_path, "VAULT_CAPATH");
        fill(&mut settings.cert_file, "VAULT_CLIENT_CERT");
        fill(&mut settings.key_file, "VAULT_CLIENT_KEY");
        fill(&mut settings.tls_server_name, "VAULT_TLS_SERVER_NAME");
        let api = Api::new(&ApiSettings {
            address: settings.address.as_deref().unwrap_or(DEFAULT_ADDRESS).into(),
            ca_file: settings.ca_file.clone(),
            ca_path: settings.ca_path.clone(),
            cert_file: settings.cert_file.clone(),
            key_file: settings.key_file.clone(),
            server_name: settings.tls_server_name.clone(),
            skip_verify: settings.tls_skip_verify,
        })?;
        Ok(Self { api, settings })
    }

    /// Calls with no token, in `namespace`.
    pub(super) fn caller<'a>(
        &'a self,
        namespace: Option<&'a str>,
        cancel: &'a Cancel,
    ) -> Caller<'a> {
        Caller { client: self, token: None, namespace, cancel }
    }
}

/// Makes calls with one token.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    pub(super) client: &'a Client,
    token: Option<&'a str>,
    namespace: Option<&'a str>,
    cancel: &'a Cancel,
}

impl<'a> Caller<'a> {
    pub(super) fn with_token(self, token: &'a str) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Calls with the agent's own token and namespace, if it has a token.
    pub(super) fn as_agent(self) -> Option<Self> {
        let settings = &self.client.settings;
        let namespace = settings.namespace.as_deref();
        Some(Self { namespace, ..self.with_token(settings.token.as_deref()?) })
    }

    /// `target` is what follows `/v1/`, encoded.
    pub(super) fn get(self, target: &str) -> Result<Json, Failure> {
        self.call("GET", target, None)
    }

    pub(super) fn put(self, target: &str, body: &Json) -> Result<Json, Failure> {
        self.call("PUT", target, Some(body))
    }

    fn call(self, method: &str, target: &str, body: Option<&Json>) -> Result<Json, Failure> {
        let mut headers = Headers::default();
        for (name, value) in [
            ("X-Vault-Request", Some("true")),
            ("X-Vault-Token", self.token),
            ("X-Vault-Namespace", self.namespace),
        ] {
            value.map(|value| headers.set(name, value)).transpose().map_err(Failure::refusal)?;
        }
        let target = format!("/v1/{target}");
        let reply = self.client.api.call(method, &target, &headers, body, TIMEOUT, self.cancel);
        let reply =
            reply.map_err(|cause| Failure::outage(format!("Vault cannot be reached: {cause}")))?;
        if reply.body.len() > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return Err(Failure::refusal(format!(
                "Vault's answer passes the limit of {limit} MiB"
            )));
        }
        let json = serde_json::from_slice::<Json>(&reply.body).ok().filter(Json::is_object);
        match (reply.status, json) {
            (204, _) => Ok(Json::Null),
            (200, Some(json)) => Ok(json),
            (status, Some(json)) => Err(Failure {
                status: Some(status),
                summary: format!("Vault has answered {status}"),
                detail: self.detail(&json, body),
            }),
            // A proxy's 403 or 404 must not read as a revoked token, or as a deleted secret.
            (status, None) => {
                Err(Failure::outage(format!("Vault's address has answered {status}, with no JSON")))
            }
        }
    }

    /// The errors in an answer, on one line, without the credentials of the request.
    fn detail(self, answer: &Json, request: Option<&Json>) -> String {
        let errors = answer["errors"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let text = Vec::from_iter(errors.flat_map(str::split_whitespace)).join(" ");
        let jwt = request.and_then(|body| body["jwt"].as_str());
        let secrets = self.token.into_iter().chain(jwt).filter(|secret| !secret.is_empty());
        let text = secrets.fold(text, |text, secret| text.replace(secret, "[redacted]"));
        printable(&shorten(text.trim_start_matches("1 error occurred: * "), 300)).into_owned()
    }
}

/// A path as it stands in a URL.
pub(super) fn encode_path(path: &str) -> String {
    Vec::from_iter(path.split('/').map(encode)).join("/")
}
