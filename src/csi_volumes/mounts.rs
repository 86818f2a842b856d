//! Has the node plugin stage a volume once, and publish it for each allocation.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::catalog::CsiCatalog;
use super::claims::{ClaimRequest, ClaimedVolume};
use super::dirs::{PluginDir, STAGING, VolumeDir};
use super::error::CsiError;
use super::plugins::Plugin;
use super::record::{CsiVolume, MountedVolume, VolumeName};
use crate::job::MountOptions;
use crate::model::{CsiCapability, CsiKind};
use crate::plugin::Cancel;
use crate::sys::thread::lock;
use crate::wire::volume_calls::{CapacityRange, Code, RemoteVolume, VolumeCallError};

/// One allocation's two paths, as the plugin sees them. A volume that is not staged has only one.
struct Paths {
    staging: String,
    target: String,
}

impl CsiCatalog {
    /// The volume's record, if the allocation is one of its users.
    fn used_by(&self, name: &VolumeName, alloc_id: &str) -> Option<MountedVolume> {
        lock(&self.mounted).get(name).filter(|it| it.users.contains(alloc_id)).cloned()
    }

    fn paths(&self, node: &Plugin, volume: &MountedVolume, alloc_id: &str) -> Paths {
        let (dir, base) = (VolumeDir::of(&self.root, volume), node.service.volumes_dir.as_deref());
        let staging = volume.is_staged.then(|| dir.plugins_path(base, STAGING));
        Paths { staging: staging.unwrap_or_default(), target: dir.plugins_path(base, alloc_id) }
    }

    /// Where the volume is mounted for the allocation, if it is. It needs no plugin.
    pub(crate) fn published(
        &self,
        name: &VolumeName,
        alloc_id: &str,
    ) -> io::Result<Option<PathBuf>> {
        let Some(volume) = self.used_by(name, alloc_id) else { return Ok(None) };
        let dir = VolumeDir::of(&self.root, &volume);
        Ok(dir.is_mounted(alloc_id)?.then(|| dir.path(alloc_id)))
    }

    /// Mounts a claimed volume, and returns where. The group's `options` override the volume's.
    pub(crate) fn publish(
        &self,
        request: &ClaimRequest,
        claimed: &ClaimedVolume,
        options: Option<&MountOptions>,
        cancel: &Cancel,
    ) -> Result<PathBuf, CsiError> {
        let ClaimRequest { name, alloc_id, capability, read_only } = request;
        let _turn = self.turns.take(name, cancel)?;
        let node = self.plugins.get(&claimed.plugin_id, CsiKind::Node)?;
        let volume =
            self.add_user(request, claimed, node.can(CsiCapability::StageUnstageVolume))?;
        let dir = VolumeDir::of(&self.root, &volume);
        dir.make(volume.is_staged)?;

        let mut merged = claimed.mount_options.clone();
        if let Some(options) = options {
            merged.fs_type = options.fs_type.clone().or(merged.fs_type);
            if !options.mount_flags.is_empty() {
                merged.mount_flags = options.mount_flags.clone();
            }
        }
        let remote =
            RemoteVolume { capabilities: vec![capability.with(&merged)], ..claimed.remote.clone() };
        let (client, paths) = (node.client(cancel), self.paths(&node, &volume, alloc_id));
        // A volume that another allocation has mounted is staged, perhaps with another capability.
        let is_in_use = dir.mounts()?.iter().any(|point| !point.starts_with(STAGING));
        if volume.is_staged && !is_in_use {
            client.stage(&remote, &paths.staging)?;
        }
        client.publish(&remote, &paths.staging, &paths.target, *read_only)?;
        if !dir.is_mounted(alloc_id)? {
            return Err(CsiError::Refused(format!(
                "its plugin has published it, but nothing is mounted at {:?}, so tasks would write to the local disk: run the plugin under raw_exec, or in a privileged container whose mounts there reach the host",
                dir.path(alloc_id)
            )));
        }
        if let Some(registered) = self.get(name).filter(|_| !read_only)
            && let Err(error) = self.finish_expansion(registered, cancel)
        {
            log::warn!("CSI volume {:?} is not expanded yet: {error}", name.id);
        }
        Ok(dir.path(alloc_id))
    }

    fn add_user(
        &self,
        request: &ClaimRequest,
        claimed: &ClaimedVolume,
        is_staged: bool,
    ) -> Result<MountedVolume, CsiError> {
        let earlier = lock(&self.mounted).get(&request.name).cloned();
        let mut volume = earlier.clone().unwrap_or_else(|| MountedVolume {
            name: request.name.clone(),
            plugin_id: claimed.plugin_id.clone(),
            external_id: claimed.remote.id.clone(),
            is_staged,
            users: Default::default(),
        });
        if (&volume.plugin_id, &volume.external_id) != (&claimed.plugin_id, &claimed.remote.id) {
            let why = "an earlier volume with its id is yet to be unmounted";
            return Err(CsiError::Transient(why.into()));
        }
        volume.is_staged |= is_staged;
        volume.users.insert(request.alloc_id.clone());
        if earlier.as_ref() != Some(&volume) {
            self.save_mounted(&volume)?;
        }
        Ok(volume)
    }

    /// Undoes as much of [`publish`](Self::publish) as was begun. The last user unstages.
    pub(crate) fn unpublish(
        &self,
        name: &VolumeName,
        alloc_id: &str,
        cancel: &Cancel,
    ) -> Result<(), CsiError> {
        let _turn = self.turns.take(name, cancel)?;
        let Some(mut volume) = self.used_by(name, alloc_id) else { return Ok(()) };
        let node = self.plugins.get(&volume.plugin_id, CsiKind::Node)?;
        let (client, paths) = (node.client(cancel), self.paths(&node, &volume, alloc_id));
        let dir = VolumeDir::of(&self.root, &volume);
        let undone = |result: Result<(), VolumeCallError>| match result {
            // The specification forbids a repeat of these.
            Err(VolumeCallError {
                code: Code::NotFound | Code::InvalidArgument | Code::Unimplemented,
                message,
            }) => {
                log::warn!("CSI volume {:?}: {message}", name.id);
                Ok(())
            }
            other => other,
        };
        match client.unpublish(&volume.external_id, &paths.target) {
            // Some plugins fail for a path that they never published, though they should not.
            Err(error) if error.code == Code::Other && !dir.is_mounted(alloc_id)? => {
                log::warn!("CSI volume {:?}: {}", name.id, error.message);
            }
            other => undone(other)?,
        }
        dir.clear(alloc_id)?;
        volume.users.remove(alloc_id);
        if volume.users.is_empty() {
            if volume.is_staged {
                undone(client.unstage(&volume.external_id, &paths.staging))?;
            }
            dir.remove()?;
        }
        self.save_mounted(&volume)
    }

    /// Unmounts a volume with no word to its plugin. No other thread may be working on it.
    pub(super) fn abandon_mounts(&self, name: &VolumeName) -> Result<(), CsiError> {
        let Some(mut volume) = lock(&self.mounted).get(name).cloned() else { return Ok(()) };
        let dir = VolumeDir::of(&self.root, &volume);
        std::mem::take(&mut volume.users).iter().try_for_each(|user| dir.clear(user))?;
        dir.remove()?;
        self.save_mounted(&volume)
    }

    /// Has the node plugin grow a volume that its controller has expanded. Returns the new capacity.
    pub(crate) fn expand_mounted(
        &self,
        name: &VolumeName,
        alloc_id: &str,
        remote: &RemoteVolume,
        capacity: CapacityRange,
        cancel: &Cancel,
    ) -> Result<i64, CsiError> {
        let _turn = self.turns.take(name, cancel)?;
        self.expand_in_turn(name, alloc_id, remote, capacity, cancel)
    }

    fn expand_in_turn(
        &self,
        name: &VolumeName,
        alloc_id: &str,
        remote: &RemoteVolume,
        capacity: CapacityRange,
        cancel: &Cancel,
    ) -> Result<i64, CsiError> {
        let volume = self.used_by(name, alloc_id).ok_or_else(|| {
            CsiError::Transient(format!("allocation {alloc_id:.8} has not mounted it"))
        })?;
        let node = self.plugins.get(&volume.plugin_id, CsiKind::Node)?;
        let Paths { staging, target } = self.paths(&node, &volume, alloc_id);
        Ok(node.client(cancel).expand_on_node(remote, &staging, &target, capacity)?)
    }

    /// Takes the node's part in an expansion, if that is due and a writer has the volume mounted.
    /// The caller has its turn.
    pub(super) fn finish_expansion(
        &self,
        volume: Arc<CsiVolume>,
        cancel: &Cancel,
    ) -> Result<Arc<CsiVolume>, CsiError> {
        let Some(usage) = volume.usage.as_ref().filter(|_| volume.needs_node_expansion) else {
            return Ok(volume);
        };
        let name = volume.name();
        let is_mounted = |id: &str| matches!(self.published(&name, id), Ok(Some(_)));
        let Some((writer, _)) = usage.claims.iter().find(|(id, reads)| !**reads && is_mounted(id))
        else {
            return Ok(volume);
        };
        let spec = self.unseal(&volume)?;
        let remote = RemoteVolume {
            id: spec.remote_id().into(),
            capabilities: vec![usage.capability.with(&spec.mount_options)],
            secrets: spec.secrets.clone(),
            ..Default::default()
        };
        self.expand_in_turn(&name, writer, &remote, spec.capacity(), cancel)?;
        self.save(&CsiVolume { needs_node_expansion: false, ..CsiVolume::clone(&volume) })
    }

    /// The name of the cluster's volume with that id, if the allocation may have it mounted.
    pub(crate) fn cluster_volume_of(&self, alloc_id: &str, id: &str) -> Option<VolumeName> {
        let mounted = lock(&self.mounted);
        let mut used = mounted.values().filter(|it| it.users.contains(alloc_id)).map(|it| &it.name);
        used.find(|name| name.is_in_cluster && name.id == id).cloned()
    }

    /// Whether that plugin may have staged or published the volume here.
    pub(crate) fn has_mounted(&self, plugin_id: &str, external_id: &str) -> bool {
        let mounted = lock(&self.mounted);
        mounted.values().any(|it| it.plugin_id == plugin_id && it.external_id == external_id)
    }

    /// The ids of the allocations for which that plugin may have mounted a volume.
    pub(crate) fn users_of_plugin(&self, id: &str) -> Vec<String> {
        let mounted = lock(&self.mounted);
        let of_plugin = mounted.values().filter(|it| it.plugin_id == id);
        of_plugin.flat_map(|it| it.users.iter().cloned()).collect()
    }

    /// The directory in which that node plugin stages and publishes.
    pub(crate) fn plugin_dir(&self, id: &str) -> PathBuf {
        PluginDir::of(&self.root, id).0
    }

    /// Makes it, for a task. With `is_shared`, a container's mounts in it can reach the host.
    pub(crate) fn make_plugin_dir(&self, id: &str, is_shared: bool) -> io::Result<()> {
        let (_no_removal, dir) = (lock(&self.mounted), PluginDir::of(&self.root, id));
        dir.make()?;
        if is_shared { dir.share() } else { Ok(()) }
    }

    /// Removes it, unless a volume is in use there, or `is_needed` by another task.
    pub(crate) fn remove_plugin_dir(
        &self,
        id: &str,
        is_needed: &dyn Fn() -> bool,
    ) -> io::Result<()> {
        // While it is held no volume gets a record, and so none is mounted.
        let mounted = lock(&self.mounted);
        if !mounted.values().any(|it| it.plugin_id == id) && !is_needed() {
            PluginDir::of(&self.root, id).remove()?;
            let _ = std::fs::remove_dir(&self.root);
        }
        Ok(())
    }

    /// Removes the mounts and directories that are left, when a host ends that keeps no state.
    pub(crate) fn abandon_all(&self) {
        let names = Vec::from_iter(lock(&self.mounted).keys().cloned());
        for name in names {
            if let Err(error) = self.abandon_mounts(&name) {
                log::warn!("CSI volume {:?} stays mounted: {error}", name.id);
            }
        }
        for entry in std::fs::read_dir(&self.root).into_iter().flatten().flatten() {
            let _ = std::fs::remove_dir(entry.path());
        }
        let _ = std::fs::remove_dir(&self.root);
    }
}
