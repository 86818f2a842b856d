//! Claims and mounts a group's CSI volumes, and keeps a plugin's task until they are unmounted.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{AllocHook, Step};
use crate::alloc::event::EventKind;
use crate::alloc::hook_state::AllocOutput;
use crate::alloc::record::{AllocRecord, Halt, Stage};
use crate::alloc::resources::csi_volume_name;
use crate::alloc::shared::Shared;
use crate::alloc::view::AllocEntry;
use crate::csi_volumes::{ClaimRequest, CsiError, CsiVolumeCapability};
use crate::job::{Volume, VolumeKind};
use crate::model::sort;
use crate::plugin::{ErrorKind, PluginError};

/// How often a plugin that is to stop looks at the users of its volumes.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct CsiVolumes;

impl AllocHook for CsiVolumes {
    fn name(&self) -> &'static str {
        "csi_volumes"
    }

    fn is_needed(&self, _: &Shared, alloc: &AllocRecord) -> bool {
        let group = &alloc.spec.group;
        group.volumes.iter().any(|volume| volume.kind == VolumeKind::Csi)
            || group.tasks.iter().any(|task| task.csi_plugin.is_some())
    }

    fn set_up(&mut self, step: &Step<'_>) -> Result<AllocOutput, PluginError> {
        let (alloc, mut output) = (step.alloc.record(), AllocOutput::default());
        for (volume, request) in requests(&alloc) {
            let path = mount(step, &alloc, volume, &request).map_err(|it| explain(&request, it))?;
            output.volumes.insert(volume.name.clone(), path);
        }
        Ok(output)
    }

    /// When a plugin stops together with the users of its volumes, it is needed to unmount those.
    fn before_stop(&mut self, step: &Step<'_>) {
        let (shared, alloc) = (step.shared, step.alloc.record());
        let users = || {
            let plugins = alloc.spec.group.tasks.iter().filter_map(|it| it.csi_plugin.as_ref());
            let ids = plugins.flat_map(|plugin| shared.host.csi.users_of_plugin(&plugin.id));
            Vec::from_iter(ids.filter(|id| *id != alloc.id).filter_map(|id| shared.alloc(&id)))
        };
        let is_stopping = |user: &Arc<AllocEntry>| {
            let tasks = || user.tasks.iter().map(|task| task.record());
            user.record().stop.is_some()
                || tasks().all(|task| task.outcome().is_some() || task.halt == Some(Halt::Stop))
                // The plugin may itself serve the mount that a task is still writing to.
                || tasks().any(|it| it.halt == Some(Halt::Shutdown) && it.stage == Stage::Running)
        };
        let deadline = Instant::now() + 4 * shared.host.timing.call;
        // The first pause gives the users the time to be told of their own stop.
        while !users().is_empty()
            && !step.cancel.wait(POLL_INTERVAL)
            && users().iter().any(is_stopping)
            && Instant::now() < deadline
        {}
    }

    fn tear_down(&mut self, step: &Step<'_>) -> Result<(), PluginError> {
        let (alloc, csi) = (step.alloc.record(), &step.shared.host.csi);
        let claims = step.shared.backend(&alloc).csi_claims();
        // No plugin returns to a host that has ended.
        let timeout = step.shared.has_ended().then_some(Duration::ZERO);
        let undo = |request: &ClaimRequest, call: &dyn Fn() -> Result<(), CsiError>| {
            let on_wait = |why: &str| {
                let text = format!("it waits to release volume {:?}: {why}", request.name.id);
                step.alloc.add_warning(0, &text);
            };
            let undone = csi.plugins.wait_for(timeout, step.cancel, &on_wait, call);
            undone.map_err(|error| explain(request, error))
        };
        // All are unmounted first, since a release may wait for servers that cannot be reached.
        let mut unmounted = Vec::new();
        for (_, request) in requests(&alloc).into_iter().rev() {
            let result = undo(&request, &|| csi.unpublish(&request.name, &alloc.id, step.cancel));
            unmounted.push(result.map(|()| request));
        }
        let mut result = Ok(());
        for request in unmounted {
            let released = request.and_then(|it| undo(&it, &|| claims.release(&it, step.cancel)));
            result = result.and(released);
        }
        result
    }
}

/// The group's CSI volumes. Those that write come first, since a volume that the group has under
/// two names is mounted once, as the first asks.
fn requests(alloc: &AllocRecord) -> Vec<(&Volume, ClaimRequest)> {
    let mut volumes = Vec::from_iter(&alloc.spec.group.volumes);
    volumes.retain(|volume| volume.kind == VolumeKind::Csi);
    sort::by_key(&mut volumes, |volume| volume.read_only);
    let request = |volume: &Volume| ClaimRequest {
        name: csi_volume_name(&alloc.spec, volume),
        alloc_id: alloc.id.clone(),
        capability: CsiVolumeCapability::of(volume),
        read_only: volume.read_only,
    };
    volumes.into_iter().map(|volume| (volume, request(volume))).collect()
}

fn mount(
    step: &Step<'_>,
    alloc: &AllocRecord,
    volume: &Volume,
    request: &ClaimRequest,
) -> Result<PathBuf, CsiError> {
    let (csi, cancel) = (&step.shared.host.csi, step.cancel);
    // So a restart of the host needs neither the plugin nor the servers.
    if let Some(path) = csi.published(&request.name, &alloc.id)? {
        return Ok(path);
    }
    let on_wait = |why: &str| {
        let text = format!("it waits for volume {:?}: {why}", request.name.id);
        step.add_event(EventKind::Message, &text);
    };
    let claims = step.shared.backend(alloc).csi_claims();
    let claimed =
        csi.plugins.wait_for(None, cancel, &on_wait, &|| claims.claim(request, cancel))?;
    let publish = || csi.publish(request, &claimed, volume.mount_options.as_ref(), cancel);
    csi.plugins.wait_for(None, cancel, &on_wait, &publish)
}

fn explain(request: &ClaimRequest, error: CsiError) -> PluginError {
    let text = format!("CSI volume {:?}: {error}", request.name.id);
    match error {
        CsiError::Refused(_) => PluginError::other(text),
        CsiError::Cancelled => PluginError::new(ErrorKind::Cancelled, text).recoverable(),
        CsiError::NoPlugin(_) | CsiError::Transient(_) => PluginError::other(text).recoverable(),
    }
}
