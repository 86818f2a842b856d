//! Requests over HTTP and HTTPS, with the system's roots and the environment's proxies.

use std::cell::OnceCell;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::header::{ACCEPT, AUTHORIZATION, HOST, LOCATION, PROXY_AUTHORIZATION, USER_AGENT};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, RustlsConnector};
use ureq::{Agent, Body, Proxy};

use super::connector::{AbsoluteTarget, Tcp};
use super::socket::WaitLimits;
use super::url::{Url, UrlCredentials, encode};
use super::{proxy, tls};

const MAX_REDIRECTS: usize = 10;

/// A request's own headers. Their values may be credentials.
#[derive(Clone, Default)]
pub(crate) struct Headers(pub(super) HeaderMap);

impl Headers {
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let key = HeaderName::try_from(name)
            .map_err(|_| format!("{name:?} cannot be a header's name: use letters and dashes"))?;
        let value = HeaderValue::from_bytes(value.trim().as_bytes())
            .map_err(|_| format!("the header {name:?} has a control character: remove that"))?;
        self.0.insert(key, value);
        Ok(())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, String)> {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        self.0.iter().map(move |(name, value)| (name.as_str(), text(value)))
    }

    /// Those that are known to be no credentials.
    pub(crate) fn public(&self) -> Self {
        let public = self.0.iter().filter(|(name, _)| [ACCEPT, USER_AGENT].contains(name));
        Self(public.map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    /// Adds Basic authentication, unless the header `name` is set.
    fn add_login(&mut self, name: HeaderName, login: Option<&UrlCredentials>) -> io::Result<()> {
        if let Some(UrlCredentials { user, password }) = login {
            let value = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
            self.0.entry(name).or_insert(value.try_into().map_err(io::Error::other)?);
        }
        Ok(())
    }
}

/// An answer whose head has come.
pub(crate) struct Response(ureq::http::Response<Body>);

impl Response {
    pub(crate) fn status(&self) -> u16 {
        self.0.status().as_u16()
    }

    /// The status with its usual words, such as `404 Not Found`.
    pub(crate) fn status_text(&self) -> String {
        self.0.status().to_string()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.0.headers().get(name)?.as_bytes()).ok()
    }

    /// The body, with no limit on its size. One that is cut short gives an error.
    pub(crate) fn into_body(self) -> impl io::Read + use<> {
        self.0.into_body().into_reader()
    }
}

/// Each request has a connection of its own. No error holds a login, a query or a header's value.
pub(crate) struct Client {
    wait_limits: WaitLimits,
    checks_certificates: bool,
    /// Read when the first connection needs them.
    roots: OnceCell<RootCerts>,
}

impl Client {
    pub(crate) fn new(wait_limits: WaitLimits, checks_certificates: bool) -> Self {
        Self { wait_limits, checks_certificates, roots: OnceCell::new() }
    }

    /// Follows redirects. The login and the headers go to no other server than that of `url`.
    pub(crate) fn get(&self, url: &Url, headers: &Headers) -> io::Result<Response> {
        let (mut url, mut headers) = (url.clone(), headers.clone());
        for _ in 0..=MAX_REDIRECTS {
            headers.add_login(AUTHORIZATION, url.login.as_ref())?;
            let response = self.get_once(&url, headers.clone())?;
            let is_redirect = matches!(response.status(), 301..=303 | 307 | 308);
            let Some(location) = response.header(LOCATION.as_str()).filter(|_| is_redirect) else {
                return Ok(response);
            };
            let refused = |why| io::Error::other(format!("a redirect is refused, since {why}"));
            let next = url.join(location).map_err(refused)?;
            if !matches!(&*next.scheme, "http" | "https") {
                return Err(refused("its scheme is neither http nor https"));
            }
            if !url.shares_credentials_with(&next) {
                headers = headers.public();
            }
            url = next;
        }
        Err(io::Error::other(format!("the server redirects more than {MAX_REDIRECTS} times")))
    }

    fn get_once(&self, url: &Url, mut headers: Headers) -> io::Result<Response> {
        let (mut server, mut tunnel, mut forwarded) = (url.origin(), None, None);
        let proxy = proxy::from_env(url)?;
        match &proxy {
            None => {}
            Some(proxy) if url.scheme == "https" => tunnel = Some(tunnel_through(proxy)?),
            Some(proxy) => {
                headers.add_login(PROXY_AUTHORIZATION, proxy.login.as_ref())?;
                headers
                    .0
                    .entry(HOST)
                    .or_insert(url.address().try_into().map_err(io::Error::other)?);
                forwarded = Some(url.origin());
                server = proxy.origin();
            }
        }
        let mut config = Agent::config_builder()
            .proxy(tunnel)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(super::USER_AGENT);
        if server.starts_with("https:") {
            config = config.tls_config(self.tls());
        }
        let tcp = Tcp(self.wait_limits.clone());
        let connector = Connector::<()>::chain(ConnectProxyConnector::default(), tcp.clone())
            .chain(RustlsConnector::default())
            .chain(AbsoluteTarget(forwarded));
        let mark = if url.query.is_empty() { "" } else { "?" };
        let request = Request::get(format!("{server}{}{mark}{}", url.path, url.query)).body(());
        let mut request = request.map_err(io::Error::other)?;
        *request.headers_mut() = headers.0;
        let sent = Agent::with_parts(config.build(), connector, tcp).run(request);
        sent.map(Response).map_err(ureq::Error::into_io)
    }

    fn tls(&self) -> TlsConfig {
        let roots = self.roots.get_or_init(|| {
            tls::system_roots().iter().map(|it| Certificate::from_der(it).to_owned()).into()
        });
        TlsConfig::builder()
            .unversioned_rustls_crypto_provider(tls::provider())
            .root_certs(roots.clone())
            .disable_verification(!self.checks_certificates)
            .build()
    }
}

fn tunnel_through(proxy: &Url) -> io::Result<Proxy> {
    let login = |it: &UrlCredentials| format!("{}:{}@", encode(&it.user), encode(&it.password));
    let login = proxy.login.as_ref().map(login).unwrap_or_default();
    Proxy::new(&format!("{}://{login}{}", proxy.scheme, proxy.address()))
        .map_err(ureq::Error::into_io)
}
