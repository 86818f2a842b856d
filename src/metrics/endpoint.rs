//! Joins the thread that makes the page to an HTTP listener: its own, or a cluster node's.

use std::io;
use std::sync::Arc;
use std::thread::Builder;

use crossbeam_channel::{Receiver, unbounded};

use super::collector;
use crate::Host;
use crate::config::{AgentConfig, ConfigError, Telemetry};
use crate::listener::{Bound, HttpServer, PageRequest, Pages};

/// Without `prometheus_metrics` it does nothing.
pub struct Endpoint<'host> {
    host: &'host Host,
    source: Option<(Arc<Pages>, Receiver<PageRequest>)>,
    own_listener: Option<HttpServer>,
    settings: Telemetry,
    node_name: Option<String>,
}

/// Ends the thread that makes the page, after a panic too.
struct Disconnect<'a>(&'a Pages);

impl Drop for Disconnect<'_> {
    fn drop(&mut self) {
        self.0.set_source(None);
    }
}

impl<'host> Endpoint<'host> {
    /// Listens where the agent files say, unless the host does so already as a cluster's node.
    pub fn bind(host: &'host Host, config: &AgentConfig) -> Result<Self, ConfigError> {
        let (settings, node_name) = (config.telemetry.clone(), config.client.name.clone());
        let mut endpoint = Self { host, source: None, own_listener: None, settings, node_name };
        if !endpoint.settings.prometheus {
            return Ok(endpoint);
        }
        #[cfg(feature = "cluster")]
        let of_node = host.cluster().map(|node| node.pages());
        #[cfg(not(feature = "cluster"))]
        let of_node: Option<Arc<Pages>> = None;
        let (pages, (ask, asked)) = (of_node.clone().unwrap_or_default(), unbounded());
        pages.set_source(Some(ask));
        if of_node.is_none() {
            endpoint.own_listener = Some(listen(config, pages.clone())?);
        }
        endpoint.source = Some((pages, asked));
        Ok(endpoint)
    }

    /// Takes the TLS settings and files anew. The other settings stay as they were at the start.
    pub fn reload(&self, config: &AgentConfig) -> Result<(), ConfigError> {
        self.own_listener.as_ref().map_or(Ok(()), |it| it.reload(&config.telemetry, &config.tls))
    }

    /// Makes pages for clients while `work` runs.
    pub fn serve_during<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let Some((pages, asked)) = &self.source else { return Ok(work()) };
        std::thread::scope(|scope| {
            let _disconnect = Disconnect(pages);
            Builder::new().name("metrics".into()).spawn_scoped(scope, || {
                collector::serve(self.host, &self.settings, self.node_name.as_deref(), asked);
            })?;
            Ok(work())
        })
    }
}

fn listen(config: &AgentConfig, pages: Arc<Pages>) -> Result<HttpServer, ConfigError> {
    let bound = Bound::new(&config.telemetry, &config.tls, "127.0.0.1")?;
    let scheme = if config.tls.http { "https" } else { "http" };
    for address in bound.addresses() {
        log::info!("metrics are at {scheme}://{address}/v1/metrics?format=prometheus");
    }
    let served = bound.serve(Box::new(move |exchange| pages.answer(exchange)));
    served.map_err(|why| ConfigError::new(format!("the metrics cannot be served: {why}")))
}
