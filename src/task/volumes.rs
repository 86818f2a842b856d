//! How an embedder creates, lists and deletes host volumes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::{AllocInfo, HostedAlloc, TaskError, VolumeSpec};
use crate::alloc;
use crate::local::LocalJobs;
use crate::schema::ConfigError;
use crate::volumes::{CreatedVolume, Owner};

/// The host volumes that were created on a host. Those of the agent file are not among them. It
/// may be cloned and sent to other threads.
///
/// ```
/// use hostler::Host;
/// use hostler::task::VolumeSpec;
///
/// # let dir = tempfile::tempdir()?;
/// let host = Host::builder().without_builtins().data_dir(dir.path()).start()?;
/// let volume = host.volumes().create(&VolumeSpec::new("database"))?;
/// assert!(volume.path.is_dir());
/// host.volumes().delete(&volume.id)?;
/// assert!(!volume.path.exists());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Volumes(pub(crate) Arc<LocalJobs>);

/// A created host volume at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VolumeInfo {
    /// A UUID.
    pub id: String,
    /// What it was created or last updated from.
    pub spec: VolumeSpec,
    /// The id of this node.
    pub node_id: String,
    /// The pool of this node.
    pub node_pool: String,
    /// Its directory on the host.
    pub path: PathBuf,
    /// False if its directory is missing, or its deletion has begun.
    pub is_ready: bool,
    /// When it was created.
    pub created_at: SystemTime,
    /// When it was created or last updated.
    pub modified_at: SystemTime,
    /// The unfinished allocations that have it, oldest first.
    pub allocations: Vec<AllocInfo>,
}

impl Volumes {
    /// Makes a volume's directory and stores the volume. With an `id`, it updates that volume.
    ///
    /// The host needs a data directory.
    pub fn create(&self, spec: &VolumeSpec) -> Result<VolumeInfo, TaskError> {
        spec.check().map_err(|why| ConfigError::new(format!("volume {:?}: {why}", spec.name)))?;
        Ok(self.info(&self.0.manager.create_volume(spec.clone())?))
    }

    /// The volumes of every namespace, in order of name.
    pub fn list(&self) -> Vec<VolumeInfo> {
        self.0.manager.shared.volumes.created().iter().map(|volume| self.info(volume)).collect()
    }

    /// The volume with this name, or else with an id that begins so.
    pub fn find(&self, name: &str) -> Result<VolumeInfo, TaskError> {
        let catalog = &self.0.manager.shared.volumes;
        let mut found = Vec::from_iter(catalog.by_name(name));
        if found.is_empty() && !name.is_empty() {
            found.extend(catalog.created().into_iter().filter(|it| it.id.starts_with(name)));
        }
        match &found[..] {
            [] => Err(alloc::volume_not_found(name)),
            [only] => Ok(self.info(only)),
            _ => Err(TaskError::Refused(format!(
                "{name:?} fits several volumes: give more of the id"
            ))),
        }
    }

    /// Removes the volume with this whole id, and all its files. It is refused while an allocation
    /// has the volume. One that fails half way can be repeated.
    pub fn delete(&self, id: &str) -> Result<(), TaskError> {
        let shared = &self.0.manager.shared;
        let is_clusters = |it: &Arc<CreatedVolume>| it.id == id && it.owner != Owner::Host;
        if shared.host.is_in_cluster() && shared.volumes.created().iter().any(is_clusters) {
            let why = format!("volume {id:?} is the cluster's: use `nomad volume delete`");
            return Err(TaskError::Refused(why));
        }
        self.0.manager.delete_volume(id)
    }

    fn info(&self, volume: &CreatedVolume) -> VolumeInfo {
        let shared = &self.0.manager.shared;
        let users = alloc::volume_users(shared, volume);
        let mut node = alloc::node_properties(shared, &shared.node());
        VolumeInfo {
            node_id: node.remove("node.unique.id").unwrap_or_default(),
            node_pool: node.remove("node.pool").unwrap_or_default(),
            id: volume.id.clone(),
            spec: volume.spec.clone(),
            path: volume.path.clone(),
            is_ready: !volume.is_being_deleted && volume.path.is_dir(),
            created_at: volume.created_at,
            modified_at: volume.modified_at,
            allocations: users
                .into_iter()
                .map(|view| HostedAlloc::new(&self.0, view).info())
                .collect(),
        }
    }
}

impl std::fmt::Debug for Volumes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Volumes").finish_non_exhaustive()
    }
}
