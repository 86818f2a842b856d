//! Turns a task's `volume_mount` blocks into mounts for its driver.

use std::os::unix::fs::FileTypeExt;

use super::{HookOutput, Start, TaskHook};
use crate::job::{Group, Task, Volume, VolumeAttachmentMode, VolumeKind, VolumeMount};
use crate::model::{Capabilities, DeviceNode, FsIsolation, TaskMount};
use crate::plugin::PluginError;

pub(super) struct Volumes;

impl TaskHook for Volumes {
    fn set_up(&mut self, start: &Start<'_>) -> Result<HookOutput, PluginError> {
        let (task, mut output) = (start.scope.snapshot(), HookOutput::default());
        if task.spec().volume_mounts.is_empty() {
            return Ok(output);
        }
        let (spec, env, volumes) = (&task.alloc.spec, start.env()?, &start.scope.shared.volumes);
        for (request, mut mount) in
            requested(&spec.group, task.spec(), start.capabilities, |text| env.fill(text))?
        {
            let path = match start.earlier.alloc.volumes.get(&request.name) {
                Some(published) => published.clone(),
                None if request.kind == VolumeKind::Csi => {
                    let why = format!("the CSI volume {:?} is not mounted", request.source);
                    return Err(PluginError::other(why));
                }
                // The agent file, or the path, may have changed since the allocation was placed.
                None => {
                    let granted = volumes.grant(request, spec.index, &spec.job.id.namespace);
                    granted.map_err(|why| PluginError::other(why).recoverable())?.path
                }
            };
            let is_device = request.kind == VolumeKind::Csi
                && request.attachment_mode == Some(VolumeAttachmentMode::BlockDevice)
                && path.metadata()?.file_type().is_block_device();
            mount.host_path = path.into_os_string().into_string().map_err(|path| {
                PluginError::invalid(format!("{path:?} cannot be mounted, since it is not UTF-8"))
            })?;
            // A task may not open a device that is only mounted.
            if is_device {
                let TaskMount { host_path, task_path, read_only, .. } = mount.clone();
                let permissions = if read_only { "r" } else { "rw" }.into();
                output.device_nodes.push(DeviceNode { host_path, task_path, permissions });
            }
            // An engine makes the device's node in the container's root, which may be `nodev`.
            if !is_device || start.capabilities.fs_isolation == FsIsolation::Image {
                output.mounts.push(mount);
            }
        }
        Ok(output)
    }
}

/// The task's mounts, each with its group's request. A mount's host path only stands in for the
/// real one. `fill` fills in the variables of a destination.
pub(in crate::alloc) fn requested<'a>(
    group: &'a Group,
    task: &Task,
    capabilities: &Capabilities,
    fill: impl Fn(&str) -> Result<String, PluginError>,
) -> Result<Vec<(&'a Volume, TaskMount)>, PluginError> {
    let with_request = |mount: &VolumeMount| {
        if !capabilities.mounts {
            return Err(PluginError::invalid(format!(
                "volume_mount: the driver {:?} cannot mount volumes: use one that can, such as exec or docker",
                task.driver
            )));
        }
        let request = group.volumes.iter().find(|volume| volume.name == mount.volume);
        let request = request.ok_or_else(|| {
            PluginError::invalid(format!("the group has no volume {:?}", mount.volume))
        })?;
        let mut task_path = fill(&mount.destination)?;
        // Nomad's exec driver starts a relative path at the task's root. Docker and rkt take none.
        if capabilities.fs_isolation == FsIsolation::Image && !task_path.starts_with('/') {
            task_path.insert(0, '/');
        }
        let mount = TaskMount {
            host_path: "/volume".into(),
            task_path,
            read_only: request.read_only || mount.read_only,
            propagation_mode: mount.propagation_mode.to_string(),
            selinux_label: mount.selinux_label.clone().unwrap_or_default(),
            request_name: request.name.clone(),
        };
        Ok((request, mount))
    };
    task.volume_mounts.iter().map(with_request).collect()
}
