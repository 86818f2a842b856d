//! What a check does, and what one run of it finds.

use std::sync::Arc;
use std::time::Duration;

use crate::job::{ServiceCheck, ServiceProvider};
use crate::model::CheckStatus;
use crate::plugin::Cancel;
use crate::services::address::Endpoint;

/// The most output that is kept of a run, as in Nomad.
pub(super) const MAX_OUTPUT_BYTES: usize = 3 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Observation {
    pub(crate) status: CheckStatus,
    pub(crate) status_code: Option<u16>,
    pub(crate) output: String,
}

impl Observation {
    pub(crate) fn new(status: CheckStatus, output: impl AsRef<[u8]>) -> Self {
        let output = output.as_ref();
        let output = String::from_utf8_lossy(&output[..output.len().min(MAX_OUTPUT_BYTES)]).into();
        Self { status, status_code: None, output }
    }

    pub(crate) fn failure(why: impl AsRef<[u8]>) -> Self {
        Self::new(CheckStatus::Critical, why)
    }
}

/// An HTTP, TCP or gRPC check.
pub(crate) struct Target {
    pub(crate) check: ServiceCheck,
    pub(crate) endpoint: Endpoint,
    /// The two judge an HTTP status differently.
    pub(crate) provider: ServiceProvider,
}

/// With no result, the run says nothing of the service.
type Script = dyn Fn(&Cancel) -> Option<Observation> + Send + Sync;

pub(crate) enum Probe {
    Network(Arc<Target>),
    /// It is cancelled at the timeout.
    Script(Arc<Script>),
}

pub(crate) struct Schedule {
    pub(crate) probe: Probe,
    /// From the end of one run to the start of the next.
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
    /// It runs on the checker's thread, and must not block.
    pub(crate) report: Box<dyn Fn(Observation) + Send>,
}

impl Target {
    pub(super) fn host(&self) -> &str {
        if self.endpoint.host.is_empty() { "127.0.0.1" } else { &self.endpoint.host }
    }

    /// The host and the port, as a URL has them.
    pub(super) fn authority(&self) -> String {
        Endpoint { host: self.host().into(), port: self.endpoint.port }.to_string()
    }
}
