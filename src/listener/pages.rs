//! The route of the metrics. Another thread makes the page.

use std::io;
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Sender, bounded};

use super::exchange::Exchange;
use crate::sys::thread::lock;

/// A client's request for the page, as the way to answer it.
pub(crate) type PageRequest = Sender<Arc<str>>;

/// The way to the thread that makes the page, while there is one.
#[derive(Default)]
pub(crate) struct Pages(Mutex<Option<Sender<PageRequest>>>);

impl Pages {
    pub(crate) fn set_source(&self, source: Option<Sender<PageRequest>>) {
        *lock(&self.0) = source;
    }

    /// Any other request than that for the metrics is refused.
    pub(crate) fn answer(&self, exchange: &mut Exchange<'_>) -> io::Result<()> {
        let refusal = if exchange.path != "/v1/metrics" {
            "404 Not Found"
        } else if !matches!(&*exchange.method, "GET" | "HEAD") {
            "405 Method Not Allowed"
        } else if !exchange.query.split('&').any(|pair| pair == "format=prometheus") {
            "415 Unsupported Media Type"
        } else if let Some(page) = self.page() {
            return exchange.respond("200 OK", &page);
        } else {
            let why = "there are no metrics: set telemetry.prometheus_metrics\n";
            return exchange.respond("415 Unsupported Media Type", why);
        };
        let what =
            "hostler has no HTTP API, and its metrics are at /v1/metrics?format=prometheus\n";
        exchange.respond(refusal, what)
    }

    fn page(&self) -> Option<Arc<str>> {
        let (reply, page) = bounded(1);
        // The channel has no bound, so this does not wait.
        lock(&self.0).as_ref()?.send(reply).ok()?;
        page.recv().ok()
    }
}
