//! How an embedder creates, registers, lists and deletes CSI volumes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use super::{AllocInfo, HostedAlloc, TaskError};
use crate::csi_volumes::{
    CsiCatalog, CsiError, CsiVolume, CsiVolumeCapability, CsiVolumeSpec, VolumeName,
};
use crate::local::LocalJobs;
use crate::model::CsiInfo;
use crate::schema::ConfigError;

/// The CSI volumes that are registered on a host. It may be cloned and sent to other threads.
///
/// A call that needs a plugin waits for it on the caller's thread. Each may be repeated.
///
/// ```no_run
/// use hostler::model::CsiKind;
/// use hostler::task::CsiVolumeSpec;
/// use hostler::{CsiPlugin, Host};
///
/// let plugin = CsiPlugin::socket("disks", CsiKind::Monolith, "/run/csi/disks.sock");
/// let host = Host::builder().data_dir("/var/lib/app").csi_plugin(plugin).start()?;
/// let mut spec = CsiVolumeSpec::new("database", "disks");
/// spec.capacity_min = Some(10 << 30);
/// let volume = host.csi_volumes().create(&spec)?;
/// println!("{} has {} bytes", volume.external_id, volume.capacity);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct CsiVolumes(pub(crate) Arc<LocalJobs>);

/// A CSI volume at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CsiVolumeInfo {
    /// What it was created or last updated from, without the secrets and the mount flags.
    pub spec: CsiVolumeSpec,
    /// Whether it has mount flags.
    pub has_mount_flags: bool,
    /// The storage system's id of it.
    pub external_id: String,
    /// Its size in bytes, or zero if its plugin has not said.
    pub capacity: u64,
    /// The places from which it can be reached. With none, that is everywhere.
    pub topologies: Vec<BTreeMap<String, String>>,
    /// Whether a controller attaches it.
    pub requires_controller: bool,
    /// Its plugin's controller service, if the node has that.
    pub controller_plugin: Option<CsiInfo>,
    /// Its plugin's node service, if the node has that.
    pub node_plugin: Option<CsiInfo>,
    /// How it is used, while it has a claim.
    pub in_use_as: Option<CsiVolumeCapability>,
    /// Whether each allocation that has a claim only reads, by the allocation's id.
    pub claims: BTreeMap<String, bool>,
    /// Those allocations.
    pub allocations: Vec<AllocInfo>,
    /// When it was created or registered.
    pub created_at: SystemTime,
    /// When it was created, registered or last updated.
    pub modified_at: SystemTime,
}

impl CsiVolumeInfo {
    /// Whether the plugins that mount it are healthy.
    pub fn is_schedulable(&self) -> bool {
        let is_healthy = |it: &Option<CsiInfo>| it.as_ref().is_some_and(|it| it.healthy);
        is_healthy(&self.node_plugin)
            && (!self.requires_controller || is_healthy(&self.controller_plugin))
    }
}

impl CsiVolumes {
    /// Has the plugin create a volume, and registers that. A volume that exists is updated, and
    /// expanded if its `capacity_min` has grown.
    pub fn create(&self, spec: &CsiVolumeSpec) -> Result<CsiVolumeInfo, TaskError> {
        check(spec)?;
        self.answer(&spec.id, self.catalog().create(spec))
    }

    /// Registers a volume that the storage system has. One that exists is updated, as by
    /// [`create`](Self::create).
    pub fn register(&self, spec: &CsiVolumeSpec) -> Result<CsiVolumeInfo, TaskError> {
        check(spec)?;
        self.answer(&spec.id, self.catalog().register(spec))
    }

    /// The volumes of every namespace, in order of namespace and id.
    pub fn list(&self) -> Vec<CsiVolumeInfo> {
        self.catalog().list().iter().map(|volume| self.info(volume)).collect()
    }

    /// The volume with this whole id.
    pub fn find(&self, namespace: &str, id: &str) -> Result<CsiVolumeInfo, TaskError> {
        self.answer(id, self.catalog().find(&VolumeName::local(namespace, id)))
    }

    /// Forgets a volume, and leaves it in the storage system. It is refused while an allocation has
    /// a claim. With `force`, those whose tasks have all ended lose their claims and their mounts,
    /// and the plugin is not told.
    pub fn deregister(
        &self,
        namespace: &str,
        id: &str,
        force: bool,
    ) -> Result<CsiVolumeInfo, TaskError> {
        let may_drop = |alloc_id: &str| {
            let alloc = self.0.manager.shared.alloc(alloc_id);
            force && alloc.iter().flat_map(|it| &it.tasks).all(|it| it.record().outcome().is_some())
        };
        self.answer(id, self.catalog().deregister(&VolumeName::local(namespace, id), &may_drop))
    }

    /// Has the plugin delete a volume with all its data, and forgets it. It is refused while an
    /// allocation has a claim. `secrets` are added to the volume's own.
    pub fn delete(
        &self,
        namespace: &str,
        id: &str,
        secrets: &BTreeMap<String, String>,
    ) -> Result<CsiVolumeInfo, TaskError> {
        self.answer(id, self.catalog().delete(&VolumeName::local(namespace, id), secrets))
    }

    fn catalog(&self) -> &CsiCatalog {
        &self.0.manager.shared.host.csi
    }

    fn answer(
        &self,
        id: &str,
        result: Result<Arc<CsiVolume>, CsiError>,
    ) -> Result<CsiVolumeInfo, TaskError> {
        match result {
            Ok(volume) => Ok(self.info(&volume)),
            Err(CsiError::Cancelled) => Err(TaskError::HostEnded),
            Err(error) => Err(TaskError::Refused(format!("CSI volume {id:?}: {error}"))),
        }
    }

    fn info(&self, volume: &CsiVolume) -> CsiVolumeInfo {
        let shared = &self.0.manager.shared;
        let (node, plugin_id) = (shared.node(), volume.spec.plugin_id.as_str());
        let claims = volume.usage.as_ref().map(|it| it.claims.clone()).unwrap_or_default();
        let allocations = claims.keys().filter_map(|id| shared.alloc(id));
        CsiVolumeInfo {
            spec: volume.spec.clone(),
            has_mount_flags: volume.has_mount_flags,
            external_id: volume.spec.remote_id().into(),
            capacity: volume.capacity,
            topologies: volume.topologies.clone(),
            requires_controller: volume.needs_controller,
            controller_plugin: node.csi_controller_plugins().remove(plugin_id).cloned(),
            node_plugin: node.csi_node_plugins().remove(plugin_id).cloned(),
            in_use_as: volume.usage.as_ref().map(|usage| usage.capability),
            allocations: allocations.map(|view| HostedAlloc::new(&self.0, view).info()).collect(),
            claims,
            created_at: volume.created_at,
            modified_at: volume.modified_at,
        }
    }
}

fn check(spec: &CsiVolumeSpec) -> Result<(), ConfigError> {
    spec.check().map_err(|why| ConfigError::new(format!("CSI volume {:?}: {why}", spec.id)))
}

impl std::fmt::Debug for CsiVolumes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CsiVolumes").finish_non_exhaustive()
    }
}
