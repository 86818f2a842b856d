//! Blocking HTTP whose every wait can be cancelled. It never knows what a request is for.

#[cfg(feature = "jobs")]
mod api;
#[cfg(feature = "jobs")]
mod client;
#[cfg(feature = "jobs")]
mod connector;
#[cfg(feature = "jobs")]
mod proxy;
mod socket;
#[cfg(feature = "jobs")]
mod tls;
#[cfg(feature = "jobs")]
mod url;

pub(crate) use socket::{Socket, WaitLimits};
#[cfg(feature = "jobs")]
pub(crate) use {
    api::{Api, ApiSettings},
    client::{Client, Headers},
    proxy::PROXY_VARIABLES,
    tls::tls_client,
    url::{Url, UrlCredentials, decode, encode},
};

pub(crate) const USER_AGENT: &str = concat!("hostler/", env!("CARGO_PKG_VERSION"));
