//! Calls to Consul's HTTP API.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use crate::http::{Api, ApiSettings, Headers};
use crate::model::{ConsulSettings, printable, shorten};
use crate::plugin::Cancel;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a call has failed. It holds no token.
#[derive(Debug)]
pub(super) struct ConsulError {
    /// There is none if Consul has not answered.
    pub(super) status: Option<u16>,
    message: String,
}

impl fmt::Display for ConsulError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<ConsulError> for String {
    fn from(failure: ConsulError) -> Self {
        failure.message
    }
}

pub(super) struct Request<'a> {
    pub(super) method: &'static str,
    pub(super) target: &'a str,
    pub(super) token: Option<&'a str>,
    pub(super) body: Option<&'a Json>,
    /// How much longer than usual Consul may take.
    pub(super) wait: Duration,
}

pub(super) struct Answer {
    /// It is `null` for what Consul does not have.
    pub(super) json: Json,
    /// It is 0 if the endpoint has no blocking queries.
    pub(super) index: u64,
    /// The time since the server that has answered last heard from its leader.
    pub(super) staleness: Duration,
}

pub(super) struct Client {
    api: Api,
    address: String,
    /// The agent file's.
    pub(super) token: Option<String>,
    headers: Headers,
    timeout: Duration,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("CONSUL_{name}")).ok().filter(|value| !value.is_empty())
}

fn switch(name: &str) -> Result<Option<bool>, String> {
    let read = |value: String| match &*value.to_lowercase() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err(format!("CONSUL_{name} is {value:?}: set it to true or false")),
    };
    variable(name).map(read).transpose()
}

fn agent_token(settings: &ConsulSettings) -> Result<Option<String>, String> {
    let read = |path: String| match crate::sys::files::read_text(path.as_ref()) {
        Ok(text) => Ok(text.trim().to_owned()),
        Err(cause) => Err(format!("CONSUL_HTTP_TOKEN_FILE, {path:?}, cannot be read: {cause}")),
    };
    match &settings.token {
        Some(token) => Ok(Some(token.clone())),
        None => Ok(variable("HTTP_TOKEN_FILE").map(read).transpose()?.or(variable("HTTP_TOKEN"))),
    }
}

impl Client {
    pub(super) fn new(settings: &ConsulSettings) -> Result<Self, String> {
        let address = settings.address.clone().or(variable("HTTP_ADDR"));
        let mut address = address.unwrap_or_else(|| "127.0.0.1:8500".into());
        if address.contains("{{") {
            address = crate::template::render_sockaddr(&address)?;
        }
        if settings.ssl.or(switch("HTTP_SSL")?) == Some(true) && !address.starts_with("unix://") {
            address = format!("https://{}", address.split_once("://").map_or(&*address, |it| it.1));
        } else if !address.contains("://") {
            address.insert_str(0, "http://");
        }
        let path = |given: &Option<_>, name| given.clone().or(variable(name).map(Into::into));
        let api = Api::new(&ApiSettings {
            address: address.clone(),
            ca_file: path(&settings.ca_file, "CACERT"),
            ca_path: path(&None, "CAPATH"),
            cert_file: path(&settings.cert_file, "CLIENT_CERT"),
            key_file: path(&settings.key_file, "CLIENT_KEY"),
            server_name: variable("TLS_SERVER_NAME"),
            skip_verify: settings.verify_ssl.or(switch("HTTP_SSL_VERIFY")?) == Some(false),
        })?;
        if address.contains('@') && !address.starts_with("unix://") {
            return Err("the address holds a login: give that as auth".into());
        }
        let mut headers = Headers::default();
        if let Some(auth) = settings.auth.clone().or(variable("HTTP_AUTH")) {
            let login = if auth.contains(':') { auth } else { auth + ":" };
            headers.set("Authorization", &format!("Basic {}", BASE64_STANDARD.encode(login)))?;
        }
        let timeout = settings.timeout.unwrap_or(DEFAULT_TIMEOUT);
        Ok(Self { api, address, token: agent_token(settings)?, headers, timeout })
    }

    /// A `GET` with the agent's token.
    pub(super) fn get(&self, target: &str, cancel: &Cancel) -> Result<Json, ConsulError> {
        let (token, wait) = (self.token.as_deref(), Duration::ZERO);
        Ok(self.call(&Request { method: "GET", target, token, body: None, wait }, cancel)?.json)
    }

    pub(super) fn send(
        &self,
        method: &'static str,
        target: &str,
        token: Option<&str>,
        body: Option<&Json>,
        cancel: &Cancel,
    ) -> Result<Json, ConsulError> {
        Ok(self.call(&Request { method, target, token, body, wait: Duration::ZERO }, cancel)?.json)
    }

    pub(super) fn call(
        &self,
        request: &Request<'_>,
        cancel: &Cancel,
    ) -> Result<Answer, ConsulError> {
        let Request { method, target, token, body, wait } = *request;
        let failure = |status, what: String| ConsulError {
            status,
            message: format!("Consul at {} {what}", self.address),
        };
        let mut headers = self.headers.clone();
        if let Some(token) = token {
            let set = headers.set("X-Consul-Token", token);
            set.map_err(|why| failure(Some(400), format!("cannot be sent the token: {why}")))?;
        }
        let timeout = self.timeout.saturating_add(wait);
        let reply = self.api.call(method, target, &headers, body, timeout, cancel);
        let reply = reply.map_err(|cause| failure(None, format!("cannot be reached: {cause}")))?;
        let index = reply.header("X-Consul-Index").and_then(|it| it.parse().ok());
        let json = match reply.status {
            200 if reply.body.is_empty() => Json::Null,
            200 => serde_json::from_slice(&reply.body)
                .map_err(|_| failure(None, "has answered with what is not JSON".into()))?,
            // Only Consul sends the index. A 404 from a proxy must not read as a deleted key.
            404 if index.is_some() => Json::Null,
            status => {
                let bearer = body.and_then(|body| body.get("BearerToken")?.as_str());
                let secrets = token.into_iter().chain(bearer).filter(|it| !it.is_empty());
                let text = String::from_utf8_lossy(&reply.body).into_owned();
                let text = secrets.fold(text, |text, secret| text.replace(secret, "[redacted]"));
                let text = printable(&shorten(text.trim(), 300)).into_owned();
                return Err(failure(Some(status), format!("has answered {status}: {text}")));
            }
        };
        let millis = reply.header("X-Consul-LastContact").and_then(|it| it.parse().ok());
        let staleness = Duration::from_millis(millis.unwrap_or(0));
        Ok(Answer { json, index: index.unwrap_or(0), staleness })
    }
}
