//! Finds the volume that a group asks for, and says whether it may have it so.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::created::{CreatedVolume, Owner};
use crate::job::{Volume, VolumeAccessMode, VolumeAttachmentMode};
use crate::model::StaticVolume;
use crate::schema::nearest;
use crate::store::{Record, StateStore, StoreError};
use crate::sys::thread::lock;

/// The name of the host volume that the allocation with that index asks for.
pub(crate) fn source_name(request: &Volume, index: u32) -> String {
    if request.per_alloc { format!("{}[{index}]", request.source) } else { request.source.clone() }
}

/// A volume that a group may have.
pub(crate) struct Granted {
    pub(crate) path: PathBuf,
    /// One of the agent file has none.
    pub(crate) id: Option<String>,
}

/// The volumes, by name. One thread changes those that were created.
pub(crate) struct VolumeCatalog {
    configured: BTreeMap<String, StaticVolume>,
    created: Mutex<BTreeMap<String, Arc<CreatedVolume>>>,
}

impl VolumeCatalog {
    /// Unlike Nomad, it does not make a directory again that has gone. Its disk may not be mounted
    /// yet, and a task would then start with no data.
    pub(crate) fn load(
        configured: BTreeMap<String, StaticVolume>,
        store: &dyn StateStore,
    ) -> Result<Self, StoreError> {
        let catalog = Self { configured, created: Mutex::default() };
        for (_, volume) in CreatedVolume::load_all(store)? {
            catalog.insert(volume);
        }
        Ok(catalog)
    }

    pub(crate) fn insert(&self, volume: CreatedVolume) {
        lock(&self.created).insert(volume.spec.name.clone(), Arc::new(volume));
    }

    pub(crate) fn remove(&self, id: &str) {
        lock(&self.created).retain(|_, volume| volume.id != id);
    }

    /// The created volumes, in order of name.
    pub(crate) fn created(&self) -> Vec<Arc<CreatedVolume>> {
        lock(&self.created).values().cloned().collect()
    }

    pub(crate) fn by_name(&self, name: &str) -> Option<Arc<CreatedVolume>> {
        lock(&self.created).get(name).cloned()
    }

    pub(crate) fn is_configured(&self, name: &str) -> bool {
        self.configured.contains_key(name)
    }

    /// The volume for one allocation's request. Whether others write to it is not judged here.
    pub(crate) fn grant(
        &self,
        request: &Volume,
        index: u32,
        namespace: &str,
    ) -> Result<Granted, String> {
        let name = source_name(request, index);
        let granted = match (self.configured.get(&name), self.by_name(&name)) {
            (None, None) => return Err(self.explain_missing(&name)),
            (Some(_), Some(_)) => {
                Err("is both in the agent file and created: remove one of the two".into())
            }
            (Some(volume), None) if volume.read_only && !request.read_only => {
                Err("is read-only: set read_only = true in the group's volume".into())
            }
            (Some(volume), None) => Ok(Granted { path: volume.path.clone(), id: None }),
            (None, Some(volume)) => check_created(&volume, request, namespace)
                .map(|()| Granted { path: volume.path.clone(), id: Some(volume.id.clone()) }),
        };
        let found = granted.and_then(|granted| match granted.path.metadata() {
            Ok(_) => Ok(granted),
            Err(cause) => {
                Err(format!("has the path {:?}, which cannot be used: {cause}", granted.path))
            }
        });
        found.map_err(|why| format!("the host volume {name:?} {why}"))
    }

    fn explain_missing(&self, name: &str) -> String {
        let created = lock(&self.created);
        let known = self.configured.keys().chain(created.keys()).map(String::as_str);
        let near =
            nearest(name, known).map(|near| format!(" (it has {near:?})")).unwrap_or_default();
        format!(
            "the node has no host volume {name:?}{near}: add a host_volume block to the agent file, \
             or use `hostler volume create` and run the job through the agent"
        )
    }
}

fn check_created(volume: &CreatedVolume, request: &Volume, namespace: &str) -> Result<(), String> {
    let mode = VolumeAccessMode::of(request);
    if !volume.is_being_deleted && !volume.path.exists() {
        Err(format!(
            "has lost its directory {:?}: mount or restore it, or create the volume again with \
             `-id {}` to start with an empty one",
            volume.path, volume.id
        ))
    } else if volume.owner != Owner::Host && !volume.is_being_deleted {
        // The servers know its capabilities, and have judged the request.
        Ok(())
    } else if volume.spec.namespace != namespace {
        Err(format!("is in the namespace {:?}: run the job there", volume.spec.namespace))
    } else if volume.is_being_deleted {
        Err("is being deleted: finish that with `hostler volume delete`, and create it again"
            .into())
    } else if request.attachment_mode == Some(VolumeAttachmentMode::BlockDevice) {
        Err("is no block device: use the attachment_mode \"file-system\"".into())
    } else if !volume.spec.access_modes.contains(&mode) {
        let has = Vec::from_iter(volume.spec.access_modes.iter().map(ToString::to_string));
        Err(format!(
            "has no capability for {mode}, but for {}: set access_mode, or add the capability",
            has.join(" and ")
        ))
    } else if mode == VolumeAccessMode::SingleNodeWriter && request.read_only {
        Err(format!("cannot be read_only with the access_mode {mode}: change one of the two"))
    } else {
        Ok(())
    }
}
