//! Resolves names and makes connections for ureq, so that a cancellation ends either at once.

use std::io;
use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

use crossbeam_channel::{at, bounded, never, select};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, NextTimeout, Transport,
};

use super::socket::{HttpTransport, Socket, WaitLimits};
use crate::sys::isolation::Doing;
use crate::sys::thread::Thread;

/// How long each address of a server has to accept a connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub(super) struct Tcp(pub(super) WaitLimits);

impl Resolver for Tcp {
    fn resolve(
        &self,
        uri: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let parts = uri.scheme().zip(uri.authority());
        let name = parts.and_then(|(scheme, host)| DefaultResolver::host_and_port(scheme, host));
        let name = name.ok_or(ureq::Error::HostNotFound)?;
        let mut addresses = self.empty();
        if let Ok(address) = name.parse() {
            addresses.push(address);
            return Ok(addresses);
        }
        let (sender, answer) = bounded(1);
        // The C library's resolver cannot be interrupted. It ends at its own timeout.
        Thread::spawn("hostler-resolve", move || drop(sender.send(name.to_socket_addrs())))?;
        let found = select! {
            recv(answer) -> found => found.map_err(|_| ureq::Error::HostNotFound)?,
            recv(self.0.cancel.channel()) -> _ => Err(io::ErrorKind::ConnectionAborted.into()),
            recv(self.0.end(Instant::now()).map_or_else(never, at)) -> _ => {
                Err(io::ErrorKind::TimedOut.into())
            }
        };
        // ureq has room for 16.
        for address in found.doing(format_args!("resolve {}", uri.host().unwrap_or("")))?.take(16) {
            addresses.push(address);
        }
        Ok(addresses)
    }
}

impl<In: Transport> Connector<In> for Tcp {
    type Out = Either<In, HttpTransport>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        tunnel: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        if let Some(tunnel) = tunnel {
            return Ok(Some(Either::A(tunnel)));
        }
        let mut tried = Err(io::Error::other("its name has no address"));
        for address in details.addrs.iter() {
            tried = tried.or_else(|_| {
                self.0.check(Instant::now())?;
                Socket::connect_to(address, CONNECT_TIMEOUT, self.0.clone())
                    .doing(format_args!("connect to {address}"))
            });
        }
        Ok(Some(Either::B(HttpTransport::new(tried?))))
    }
}

/// Puts an origin, if there is one, before the path in the request line.
///
/// That is how a proxy is asked for plain HTTP. ureq knows only `CONNECT`, which most proxies
/// allow for port 443 alone.
#[derive(Debug)]
pub(super) struct AbsoluteTarget(pub(super) Option<String>);

#[derive(Debug)]
pub(super) struct Forwarded<T> {
    origin: Option<String>,
    inner: T,
}

impl<In: Transport> Connector<In> for AbsoluteTarget {
    type Out = Forwarded<In>;

    fn connect(
        &self,
        _: &ConnectionDetails,
        inner: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        Ok(inner.map(|inner| Forwarded { origin: self.0.clone(), inner }))
    }
}

impl<T: Transport> Transport for Forwarded<T> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        let Some(origin) = self.origin.take() else {
            return self.inner.transmit_output(amount, timeout);
        };
        let head = self.inner.buffers().output()[..amount].to_vec();
        let (method, rest) = head.split_at(head.iter().position(|&it| it == b'/').unwrap_or(0));
        for part in [&[method, origin.as_bytes()].concat(), rest] {
            let room = self.inner.buffers().output().get_mut(..part.len());
            room.ok_or(ureq::Error::HostNotFound)?.copy_from_slice(part);
            self.inner.transmit_output(part.len(), timeout)?;
        }
        Ok(())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.inner.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.inner.is_open()
    }

    fn is_tls(&self) -> bool {
        self.inner.is_tls()
    }
}
