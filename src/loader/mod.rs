//! Finds plugins, and takes one from a file or a Rust value to a configured instance.

mod candidate;
mod catalog;
mod child;
#[cfg(feature = "csi")]
mod csi;
mod fault;
mod link;
mod load;
mod output;
mod record;
mod runtime;
mod scan;
mod settings;
mod trust;
mod version;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use candidate::{Candidate, Executable, Source};
pub use catalog::{Catalog, CatalogEntry, Standing};
pub(crate) use child::Child;
#[cfg(feature = "csi")]
pub use csi::CsiPlugin;
#[cfg(feature = "csi")]
pub(crate) use csi::{CsiLink, CsiService};
pub(crate) use fault::{Failure, Fault};
pub(crate) use link::{InProcessPlugin, Link};
pub(crate) use record::PluginRecord;
pub(crate) use runtime::{LaunchDir, RuntimeDir};
pub(crate) use scan::{scan, single};
pub use settings::{Limits, Timing};
pub(crate) use version::Version;

use crate::model::PluginKind;
use crate::plugin::Context;
use crate::store::StateStore;
use crate::sys::watcher::Watcher;
use crate::wire::client::Connector;

/// What all launches of one host share.
pub(crate) struct Loader {
    pub(crate) limits: Limits,
    pub(crate) timing: Timing,
    /// The API versions that the host speaks, where they are not the default.
    pub(crate) api_versions: BTreeMap<PluginKind, Vec<String>>,
    pub(crate) context: Context,
    pub(crate) store: Arc<dyn StateStore>,
    /// Whether a later host can read the store. If not, plugins die with this one.
    pub(crate) durable: bool,
    pub(crate) runtime: RuntimeDir,
    pub(crate) watcher: Arc<Watcher>,
    pub(crate) outputs: output::Outputs,
    pub(crate) connector: Connector,
}
