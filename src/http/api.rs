//! Calls to one server's JSON API, with the TLS settings that an agent file gives it.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use ureq::Agent;
use ureq::config::Config;
use ureq::http::{HeaderMap, Request, Uri};
use ureq::tls::{Certificate, ClientCert, PrivateKey, TlsConfig};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{Connector, NextTimeout, RustlsConnector};

use super::client::Headers;
use super::connector::Tcp;
use super::socket::{Socket, WaitLimits};
use super::tls;
use super::url::Url;
use crate::plugin::Cancel;

/// The largest answer.
const MAX_BODY_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct ApiSettings {
    /// `http://HOST:PORT`, `https://HOST:PORT` or `unix:///PATH`. A URL may end in a path.
    pub(crate) address: String,
    /// With neither this nor `ca_path`, the system's roots are trusted.
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) ca_path: Option<PathBuf>,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
    /// The name that the server's certificate must have, in place of the address's host.
    pub(crate) server_name: Option<String>,
    pub(crate) skip_verify: bool,
}

enum Server {
    Tcp(Uri),
    Unix(PathBuf),
}

/// Each call has a connection of its own, through no proxy, and follows no redirect.
pub(crate) struct Api {
    server: Server,
    /// What comes before a call's path.
    base: String,
    config: Config,
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) body: Vec<u8>,
    headers: HeaderMap,
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl Api {
    /// Reads the files, and makes no connection.
    pub(crate) fn new(settings: &ApiSettings) -> Result<Self, String> {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(super::USER_AGENT);
        if let Some(path) = settings.address.strip_prefix("unix://") {
            let (server, base) = (Server::Unix(path.into()), "http://localhost".into());
            return Ok(Self { server, base, config: config.build() });
        }
        let invalid = |why: &str| format!("the address cannot be used, since {why}");
        let mut url = Url::parse(&settings.address).map_err(invalid)?;
        let server = url.origin().parse().map_err(|_| invalid("it is no URL"))?;
        let config = match &*url.scheme {
            "http" => config,
            "https" => {
                url.host = settings.server_name.clone().unwrap_or(url.host);
                config.tls_config(tls_config(settings)?)
            }
            _ => return Err(invalid("its scheme is none of http, https and unix")),
        };
        let base = url.origin() + url.path.trim_end_matches('/');
        Ok(Self { server: Server::Tcp(server), base, config: config.build() })
    }

    /// `target` is an encoded path, with any query. No error holds a header or the body.
    pub(crate) fn call(
        &self,
        method: &str,
        target: &str,
        headers: &Headers,
        body: Option<&serde_json::Value>,
        timeout: Duration,
        cancel: &Cancel,
    ) -> io::Result<Reply> {
        let deadline = Instant::now().checked_add(timeout);
        let limits = WaitLimits { cancel: cancel.clone(), deadline, idle_timeout: None };
        let (head, content) = self.send(method, target, headers, body, limits)?.into_parts();
        let mut body = Vec::new();
        if content.into_reader().take(MAX_BODY_BYTES + 1).read_to_end(&mut body)? as u64
            > MAX_BODY_BYTES
        {
            let limit = MAX_BODY_BYTES >> 20;
            return Err(io::Error::other(format!("its answer passes the limit of {limit} MiB")));
        }
        Ok(Reply { status: head.status.as_u16(), body, headers: head.headers })
    }

    /// Gives the status, and a body of any size. One that is cut short gives an error.
    #[cfg(feature = "cluster")]
    pub(crate) fn download(
        &self,
        target: &str,
        headers: &Headers,
        idle_timeout: Duration,
        cancel: &Cancel,
    ) -> io::Result<(u16, Box<dyn Read>)> {
        let idle_timeout = Some(idle_timeout);
        let limits = WaitLimits { cancel: cancel.clone(), deadline: None, idle_timeout };
        let (head, content) = self.send("GET", target, headers, None, limits)?.into_parts();
        Ok((head.status.as_u16(), Box::new(content.into_reader())))
    }

    fn send(
        &self,
        method: &str,
        target: &str,
        headers: &Headers,
        body: Option<&serde_json::Value>,
        limits: WaitLimits,
    ) -> io::Result<ureq::http::Response<ureq::Body>> {
        let agent = match &self.server {
            Server::Tcp(address) => {
                let tcp = Tcp(limits);
                let connector = Connector::<()>::chain(tcp.clone(), RustlsConnector::default());
                Agent::with_parts(
                    self.config.clone(),
                    connector,
                    FixedResolver(tcp, address.clone()),
                )
            }
            Server::Unix(path) => {
                let socket = Socket::new(crate::sys::socket::connect(path)?, limits)?;
                Agent::with_parts(self.config.clone(), socket.clone(), socket)
            }
        };
        let request = Request::builder().method(method).uri(format!("{}{target}", self.base));
        let mut request = request.body(()).map_err(io::Error::other)?;
        *request.headers_mut() = headers.0.clone();
        let response = match body.map(ToString::to_string) {
            None if !matches!(method, "PUT" | "POST") => agent.run(request),
            body => agent.run(request.map(|()| body.unwrap_or_default())),
        };
        response.map_err(ureq::Error::into_io)
    }
}

/// Resolves the server's address, whatever name the request has for TLS.
#[derive(Debug)]
struct FixedResolver(Tcp, Uri);

impl Resolver for FixedResolver {
    fn resolve(
        &self,
        _: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        self.0.resolve(&self.1, config, timeout)
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    crate::sys::files::read_text(path)
        .map(String::into_bytes)
        .map_err(|cause| format!("{path:?} cannot be read: {cause}"))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| format!("{path:?} holds no certificate: give a PEM file"))
}

fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|it| Certificate::from_der(it).to_owned()).collect()
}

fn tls_config(settings: &ApiSettings) -> Result<TlsConfig, String> {
    let roots = match (&settings.ca_file, &settings.ca_path) {
        (Some(file), _) => certificates(file)?,
        (None, Some(dir)) => {
            let files = dir.read_dir().map_err(|cause| format!("{dir:?} cannot be read: {cause}"));
            files?.flatten().flat_map(|it| certificates(&it.path()).unwrap_or_default()).collect()
        }
        (None, None) => tls::system_roots(),
    };
    let identity = match (&settings.cert_file, &settings.key_file) {
        (Some(cert_file), Some(key_file)) => Some(client_certificate(cert_file, key_file)?),
        (None, None) => None,
        _ => return Err("only one of cert_file and key_file is set: give both, or none".into()),
    };
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(tls::provider())
        .root_certs(for_ureq(&roots).into())
        .client_cert(identity)
        .disable_verification(settings.skip_verify)
        .build())
}

fn client_certificate(cert_file: &Path, key_file: &Path) -> Result<ClientCert, String> {
    let (chain, pem) = (certificates(cert_file)?, read(key_file)?);
    let (Ok(der), Ok(key)) = (PrivateKeyDer::from_pem_slice(&pem), PrivateKey::from_pem(&pem))
    else {
        return Err(format!("{key_file:?} holds no private key: give a PEM file"));
    };
    // ureq would panic on a pair that rustls refuses.
    rustls::sign::CertifiedKey::from_der(chain.clone(), der, &tls::provider())
        .map_err(|cause| format!("{key_file:?} cannot be used with {cert_file:?}: {cause}"))?;
    Ok(ClientCert::new_with_certs(&for_ureq(&chain), key))
}
