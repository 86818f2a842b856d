//! Finds the controller or the node service of a plugin.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::select;

use super::error::CsiError;
use crate::loader::{CsiService, Timing};
use crate::model::{CsiCapability, CsiInfo, CsiKind, PluginKind};
use crate::plugin::Cancel;
use crate::plugin_manager::Registry;
use crate::wire::volume_calls::VolumeClient;

pub(crate) struct Plugins {
    registry: Arc<Registry>,
    timing: Timing,
}

/// One service of a plugin that is healthy.
pub(crate) struct Plugin {
    pub(super) service: CsiService,
    pub(crate) info: CsiInfo,
    timeout: Duration,
}

impl Plugins {
    pub(crate) fn new(registry: Arc<Registry>, timing: Timing) -> Self {
        Self { registry, timing }
    }

    /// `kind` is that of one service, and so not a monolith.
    pub(crate) fn get(&self, id: &str, kind: CsiKind) -> Result<Plugin, CsiError> {
        let why = match self.registry.csi(id, kind) {
            Some((service, info)) if info.healthy => {
                // Attaching a cloud's disk, or formatting one, takes minutes.
                return Ok(Plugin { service, info, timeout: 4 * self.timing.call });
            }
            Some((_, info)) => format!("is not healthy ({})", info.health_description),
            None if let Some(why) = self.last_error(id) => format!("has failed: {why}"),
            None => {
                "is not running: start its job, or add a csi_plugin block to the agent file".into()
            }
        };
        Err(CsiError::NoPlugin(format!("the CSI {kind} plugin {id:?} {why}")))
    }

    /// The first line of the last error of a plugin that is down. The rest is its output.
    fn last_error(&self, id: &str) -> Option<String> {
        let mut failed = self.registry.catalog().1.into_iter();
        let status = failed.find(|it| it.name == id && it.kind == Some(PluginKind::Csi))?;
        Some(status.last_error?.lines().next()?.into())
    }

    /// Repeats `step` at each change of a plugin, for as long as it lacks its own. Without a
    /// `timeout` that is until `cancel`. `on_wait` is told why, once.
    pub(crate) fn wait_for<T>(
        &self,
        timeout: Option<Duration>,
        cancel: &Cancel,
        on_wait: &dyn Fn(&str),
        step: &dyn Fn() -> Result<T, CsiError>,
    ) -> Result<T, CsiError> {
        let (began, mut has_reported) = (Instant::now(), false);
        loop {
            let change = self.registry.next_change();
            let why = match step() {
                Err(CsiError::NoPlugin(why)) => why,
                other => return other,
            };
            if !std::mem::replace(&mut has_reported, true) {
                on_wait(&why);
            }
            let left = timeout.map_or(Duration::MAX, |it| it.saturating_sub(began.elapsed()));
            select! {
                recv(change.channel()) -> _ => {}
                recv(cancel.channel()) -> _ => return Err(CsiError::Cancelled),
                default(left) => return Err(CsiError::NoPlugin(why)),
            }
        }
    }

    /// Has each step that waits for a plugin taken again, since it may now need none.
    pub(super) fn wake_waiting(&self) {
        self.registry.notify();
    }

    /// As [`get`](Self::get), for a caller that has only a little time for a plugin that is starting.
    pub(crate) fn get_soon(
        &self,
        id: &str,
        kind: CsiKind,
        cancel: &Cancel,
    ) -> Result<Plugin, CsiError> {
        self.wait_for(Some(self.timing.health_timeout), cancel, &|_| (), &|| self.get(id, kind))
    }

    /// The plugin's controller, or `None` once it is seen to have only a node service here.
    pub(super) fn controller_if_any(
        &self,
        id: &str,
        cancel: &Cancel,
    ) -> Result<Option<Plugin>, CsiError> {
        self.wait_for(Some(self.timing.health_timeout), cancel, &|_| (), &|| match self
            .registry
            .csi(id, CsiKind::Controller)
        {
            Some(_) => self.get(id, CsiKind::Controller).map(Some),
            None => self.get(id, CsiKind::Node).map(|_| None),
        })
    }
}

impl Plugin {
    pub(crate) fn client<'a>(&'a self, cancel: &'a Cancel) -> VolumeClient<'a> {
        VolumeClient { connection: &self.service.connection, timeout: self.timeout, cancel }
    }

    pub(crate) fn can(&self, capability: CsiCapability) -> bool {
        let of_node = self.info.node.as_ref().map(|it| &it.capabilities);
        let all = of_node.or(self.info.controller.as_ref().map(|it| &it.capabilities));
        all.is_some_and(|all| all.contains(&capability))
    }
}
