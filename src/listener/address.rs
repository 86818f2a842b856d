//! Where the HTTP listener binds, and the address by which other nodes reach it.

use std::net::TcpListener;
#[cfg(feature = "cluster")]
use std::net::{IpAddr, SocketAddr};

use crate::config::{ConfigError, Telemetry};

const DEFAULT_PORT: u16 = 4646;

/// `default` is the address to use if the files name none.
pub(super) fn bind(settings: &Telemetry, default: &str) -> Result<Vec<TcpListener>, ConfigError> {
    let named = settings.http_addresses.as_ref().or(settings.bind_addr.as_ref());
    let (text, place) = named.cloned().unwrap_or((default.into(), Default::default()));
    let no_address = |why: &str| place.error(format!("the HTTP listener has no address: {why}"));
    #[cfg(feature = "jobs")]
    let text = crate::template::render_sockaddr(&text).map_err(|why| no_address(&why))?;
    if text.trim().is_empty() {
        return Err(no_address("this names none").with_help("write one, such as 127.0.0.1"));
    }
    let port = settings.http_port.unwrap_or(DEFAULT_PORT);
    let bind = |address: &str| {
        TcpListener::bind((address.trim_matches(['[', ']']), port)).map_err(|cause| {
            let help =
                "set ports.http to a free port, and addresses.http to an address of this machine";
            let what = format!("HTTP cannot be served on port {port} of {address}: {cause}");
            place.error(what).with_help(help)
        })
    };
    text.split_whitespace().map(bind).collect()
}

/// `advertise.http`, or else the address that is bound, or else a private address of the machine.
#[cfg(feature = "cluster")]
pub(crate) fn advertised(
    settings: &Telemetry,
    bound: SocketAddr,
) -> Result<Option<String>, ConfigError> {
    let (text, place) = match settings.advertise_http.clone() {
        Some(named) => named,
        None if bound.ip().is_unspecified() => ("{{ GetPrivateIP }}".into(), Default::default()),
        None => return Ok(Some(bound.to_string())),
    };
    let invalid = |why: &str| {
        let error = place.error(format!("advertise.http: {why}"));
        error.with_help("write the one address by which other nodes reach this one")
    };
    let text = crate::template::render_sockaddr(&text).map_err(|why| invalid(&why))?;
    match Vec::from_iter(text.split_whitespace())[..] {
        [] if settings.advertise_http.is_none() => Ok(None),
        [address] => Ok(Some(match address.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => SocketAddr::new(ip, bound.port()).to_string(),
            Err(_) if address.contains(':') => address.to_owned(),
            Err(_) => format!("{address}:{}", bound.port()),
        })),
        _ => Err(invalid(&format!("{text:?} is not one address"))),
    }
}

#[cfg(all(test, feature = "cluster"))]
mod tests {
    use super::*;

    #[test]
    fn an_advertised_address_gets_the_bound_port_unless_it_has_one() {
        let of = |named: Option<&str>| {
            let advertise_http = named.map(|text| (text.to_owned(), Default::default()));
            let settings = Telemetry { advertise_http, ..Telemetry::default() };
            advertised(&settings, "127.0.0.2:81".parse().unwrap()).ok().flatten()
        };
        assert_eq!(of(None).unwrap(), "127.0.0.2:81");
        assert_eq!(of(Some("a b")), None);
        for (named, expected) in [
            ("node.example", "node.example:81"),
            ("node.example:9", "node.example:9"),
            ("fd00::1", "[fd00::1]:81"),
            ("[fd00::1]:9", "[fd00::1]:9"),
        ] {
            assert_eq!(of(Some(named)).unwrap(), expected);
        }
    }
}
