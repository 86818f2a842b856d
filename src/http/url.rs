//! URLs as people write them, which may hold credentials. No error here quotes one.

use std::fmt;
use std::net::Ipv6Addr;

use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode,
};

/// What a request line cannot hold.
const UNSENDABLE: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `text` as one name or value of a query.
pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub(crate) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The user and password of a URL, decoded.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct UrlCredentials {
    pub(crate) user: String,
    pub(crate) password: String,
}

/// It is displayed without its login and its query.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Url {
    /// In lower case, as the host is.
    pub(crate) scheme: String,
    pub(crate) login: Option<UrlCredentials>,
    /// A name, or an address. One of IPv6 has its brackets.
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
    /// Encoded. It begins with a slash.
    pub(crate) path: String,
    /// Encoded, and without the question mark.
    pub(crate) query: String,
}

impl Url {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains(char::is_control) {
            return Err("it has a control character: remove that");
        }
        let (scheme, rest) = split_scheme(text).ok_or("it has no scheme: begin it with one")?;
        let rest = rest.split('#').next().unwrap_or_default();
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) =
            address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, ""));
        if !is_host(host) {
            return Err("it has no valid host: write a name in ASCII, or an address");
        }
        let port = (!port.is_empty()).then(|| port.parse()).transpose().map_err(
            |_| "its port is not a number up to 65535: in a password, write / as %2F and # as %23",
        )?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Ok(Self {
            scheme: scheme.to_ascii_lowercase(),
            login: (!login.is_empty())
                .then(|| UrlCredentials { user: decode(user), password: decode(password) }),
            host: host.to_ascii_lowercase(),
            port,
            path: format!("/{}", utf8_percent_encode(path, UNSENDABLE)),
            query: utf8_percent_encode(query, UNSENDABLE).to_string(),
        })
    }

    /// Where a `Location` header in the answer for this URL leads. The login is not carried over.
    pub(crate) fn join(&self, location: &str) -> Result<Self, &'static str> {
        let mut joined = Self::parse(&match location.as_bytes() {
            _ if split_scheme(location).is_some() => location.to_owned(),
            [b'/', b'/', ..] => format!("{}:{location}", self.scheme),
            [b'/', ..] => format!("{}{location}", self.origin()),
            [] | [b'?' | b'#', ..] => format!("{self}{location}"),
            _ => format!("{}{}/{location}", self.origin(), self.split_path().0),
        })?;
        let mut segments = Vec::new();
        for segment in joined.path.split('/').skip(1) {
            match segment {
                "." => {}
                ".." => _ = segments.pop(),
                name => segments.push(name),
            }
        }
        joined.path = format!("/{}", segments.join("/"));
        Ok(joined)
    }

    /// The path before its last slash and after it.
    pub(crate) fn split_path(&self) -> (&str, &str) {
        self.path.rsplit_once('/').unwrap_or_default()
    }

    /// Its scheme, host and port.
    pub(crate) fn origin(&self) -> String {
        format!("{}://{}", self.scheme, self.address())
    }

    /// Its host, and its port if it names one.
    pub(crate) fn address(&self) -> String {
        self.port.map_or(self.host.clone(), |port| format!("{}:{port}", self.host))
    }

    pub(crate) fn http_port(&self) -> u16 {
        self.port.unwrap_or(if self.scheme == "https" { 443 } else { 80 })
    }

    /// Whether credentials for this URL may go to `other`: it is the same server, or the same
    /// host with TLS added.
    pub(super) fn shares_credentials_with(&self, other: &Self) -> bool {
        let ends = [self, other].map(|url| (url.scheme.as_str(), url.http_port()));
        self.host == other.host && (ends[0] == ends[1] || ends == [("http", 80), ("https", 443)])
    }
}

fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let is_letter = |it: u8| it.is_ascii_alphanumeric() || b"+-.".contains(&it);
    text.split_once("://").filter(|(scheme, _)| !scheme.is_empty() && scheme.bytes().all(is_letter))
}

/// A name does not begin with a dash, so no program takes it for an option.
fn is_host(text: &str) -> bool {
    match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => {
            text.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '_')
                && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it))
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.path)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_resolved_against_the_request() {
        let base = Url::parse("http://me:pw@a:81/b/c/d?q").unwrap();
        for (location, expected, query) in [
            ("g", "http://a:81/b/c/g", ""),
            ("../g?to=https://x", "http://a:81/b/g", "to=https://x"),
            ("../../../g/", "http://a:81/g/", ""),
            ("/g h#part", "http://a:81/g%20h", ""),
            ("//[::1]/g", "http://[::1]/g", ""),
            ("?y", "http://a:81/b/c/d", "y"),
            ("HTTPS://Other", "https://other/", ""),
        ] {
            let joined = base.join(location).unwrap();
            assert_eq!((&*joined.to_string(), &*joined.query), (expected, query));
            assert!(joined.login.is_none());
        }
    }

    #[test]
    fn credentials_stay_with_their_server() {
        for (from, to, expected) in [
            ("https://a/x", "https://A:443/y", true),
            ("http://a", "https://a", true),
            ("https://a", "http://a", false),
            ("https://a", "https://a:8443", false),
            ("https://a", "https://cdn.a", false),
        ] {
            let [from, to] = [from, to].map(|url| Url::parse(url).unwrap());
            assert_eq!(from.shares_credentials_with(&to), expected, "{from} {to}");
        }
    }
}
