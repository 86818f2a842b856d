//! The settings of one CSI plugin.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::model::{CsiInfo, CsiKind, printable};

/// A storage plugin of a host: what a `csi_plugin` block says.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct CsiPlugin {
    pub(crate) id: String,
    pub(crate) kind: CsiKind,
    pub(crate) endpoint: Endpoint,
    pub(crate) health_timeout: Duration,
    /// Set if the plugin runs as a task.
    pub(crate) alloc_id: Option<String>,
    /// Where a task that has files of its own sees the directory in which it mounts volumes.
    pub(crate) volumes_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Endpoint {
    Socket(PathBuf),
    Command { program: PathBuf, args: Vec<String> },
}

impl CsiPlugin {
    /// A plugin that something else runs, and that listens at `socket`.
    pub fn socket(id: impl Into<String>, kind: CsiKind, socket: impl Into<PathBuf>) -> Self {
        Self::new(id.into(), kind, Endpoint::Socket(socket.into()))
    }

    /// A plugin that the host runs and supervises. It is told where to listen in the variable
    /// `CSI_ENDPOINT`, whose value also replaces `${CSI_ENDPOINT}` in `args`.
    pub fn command(
        id: impl Into<String>,
        kind: CsiKind,
        program: impl Into<PathBuf>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self::new(id.into(), kind, Endpoint::Command { program: program.into(), args })
    }

    fn new(id: String, kind: CsiKind, endpoint: Endpoint) -> Self {
        let health_timeout = Duration::from_secs(30);
        Self { id, kind, endpoint, health_timeout, alloc_id: None, volumes_dir: None }
    }

    /// How long its socket is waited for, and how long a supervised plugin may be unhealthy
    /// before it is restarted. The default is 30 seconds.
    pub fn health_timeout(mut self, timeout: Duration) -> Self {
        self.health_timeout = timeout;
        self
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        let id = &self.id;
        if id.is_empty() || id.len() > 128 || printable(id) != *id {
            Err(format!("the id of a CSI plugin is {id:?}: give it 1 to 128 printable bytes"))
        } else if !super::super::settings::DURATIONS.contains(&self.health_timeout) {
            Err(format!(
                "the health_timeout of CSI plugin {id:?} is {:?}: set it from 1ms to 8760h",
                self.health_timeout
            ))
        } else {
            Ok(())
        }
    }

    /// Whether the two would write the same record of the node.
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        self.id == other.id
            && (self.kind == other.kind || [self.kind, other.kind].contains(&CsiKind::Monolith))
    }

    /// The plugin's empty records: the controller's, the node's, or both.
    pub(crate) fn placeholder_records(&self) -> Vec<CsiInfo> {
        let record = |part| CsiInfo {
            alloc_id: self.alloc_id.clone(),
            healthy: false,
            health_description: String::new(),
            update_time: SystemTime::now(),
            provider: String::new(),
            provider_version: String::new(),
            requires_controller_plugin: false,
            requires_topologies: false,
            controller: (part == CsiKind::Controller).then(Default::default),
            node: (part == CsiKind::Node).then(Default::default),
        };
        let parts = [CsiKind::Controller, CsiKind::Node].into_iter();
        parts.filter(|part| [*part, CsiKind::Monolith].contains(&self.kind)).map(record).collect()
    }
}
