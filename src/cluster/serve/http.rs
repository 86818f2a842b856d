//! A node's HTTP listener, which serves allocations' data and the metrics.

use std::io;
use std::sync::Arc;

use super::migrate_token;
use crate::cluster::Cluster;
use crate::cluster::member::Member;
use crate::config::ConfigError;
use crate::listener::{self, Bound, Exchange, HttpServer};

/// The listener's sockets, which are bound before any allocation is touched.
pub(in crate::cluster) struct BoundHttp {
    bound: Bound,
    /// The node's `HTTPAddr`. It is empty if other nodes cannot reach it.
    pub(in crate::cluster) address: String,
}

impl BoundHttp {
    pub(in crate::cluster) fn new(settings: &Cluster) -> Result<Self, ConfigError> {
        let bound = Bound::new(&settings.telemetry, &settings.tls, "0.0.0.0")?;
        let address = match bound.addresses().first() {
            Some(first) => listener::advertised(&settings.telemetry, *first)?,
            None => None,
        };
        if address.is_none() {
            log::warn!(
                "the machine has no private address, so no data can migrate from it: \
                 set advertise.http"
            );
        }
        Ok(Self { bound, address: address.unwrap_or_default() })
    }

    pub(in crate::cluster) fn serve(self, member: &Arc<Member>) -> io::Result<HttpServer> {
        let (member, first) = (member.clone(), self.bound.addresses().first().copied());
        if let Some((consul, bound)) = member.shared().host.consul.as_ref().zip(first) {
            consul.advertise_node(member.node_id(), &self.address, bound);
        }
        self.bound.serve(Box::new(move |exchange| answer(&member, exchange)))
    }
}

fn answer(member: &Member, exchange: &mut Exchange<'_>) -> io::Result<()> {
    let path = exchange.path.clone();
    match Vec::from_iter(path.split('/'))[..] {
        ["", "v1", "client", "allocation", id, "snapshot"] => snapshot(member, id, exchange),
        // The `nomad` command and the web page try these here first. They turn to a server only
        // if they get no answer at all.
        ["", "v1", "client", ..] | ["", "v1", "job", _, "action"] => Ok(()),
        _ => member.pages.answer(exchange),
    }
}

/// The token is needed in a cluster with no ACLs too, and the servers give it out there as well.
fn snapshot(member: &Member, id: &str, exchange: &mut Exchange<'_>) -> io::Result<()> {
    if !migrate_token::is_valid(&exchange.token, id, member.secret()) {
        return exchange.respond("403 Forbidden", "Permission denied\n");
    }
    if exchange.method != "GET" {
        return exchange.respond("405 Method Not Allowed", "a snapshot takes only GET\n");
    }
    // It is not collected while it is held.
    let alloc = member.cluster_alloc(id).and_then(|_| member.jobs().allocation(id).ok());
    let Some(alloc) = alloc else {
        return exchange.respond("404 Not Found", "the allocation has been collected\n");
    };
    log::info!("sending the data of allocation {id} to another node");
    let record = alloc.view().record();
    exchange.stream("application/x-tar", &mut |out| crate::alloc::write_data_archive(&record, out))
}
