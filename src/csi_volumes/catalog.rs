//! The records, in memory and in the store, and the encryption of their secrets.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::error::CsiError;
use super::plugins::Plugins;
use super::record::{CsiVolume, MountedVolume, VolumeName};
use super::spec::CsiVolumeSpec;
use super::turns::Turns;
use crate::plugin::{Cancel, Canceller};
use crate::schema::nearest;
use crate::store::{Record, StateStore, StoreError};
use crate::sys::thread::lock;
use crate::variables::Variables;

/// The most bytes in one volume's record. The specification allows 4 KiB for each of its maps.
const LARGEST_RECORD: usize = 256 << 10;

/// A host's CSI volumes. A volume's records are changed only in its turn.
pub(crate) struct CsiCatalog {
    pub(crate) plugins: Plugins,
    /// Holds a directory for each node plugin.
    pub(super) root: PathBuf,
    pub(super) turns: Turns,
    volumes: Mutex<BTreeMap<VolumeName, Arc<CsiVolume>>>,
    pub(super) mounted: Mutex<BTreeMap<VolumeName, MountedVolume>>,
    /// Their key encrypts the secrets.
    variables: Variables,
    /// Taken when the host ends, because a new host may then open the store.
    store: Mutex<Option<(Arc<dyn StateStore>, Canceller)>>,
    /// Cancelled when the host ends.
    pub(super) closed: Cancel,
}

impl CsiCatalog {
    pub(crate) fn open(
        store: Arc<dyn StateStore>,
        variables: Variables,
        plugins: Plugins,
        root: PathBuf,
    ) -> Result<Self, StoreError> {
        let volumes = CsiVolume::load_all(&*store)?.into_iter();
        let mounted = MountedVolume::load_all(&*store)?.into_iter();
        let (canceller, closed) = Cancel::new();
        Ok(Self {
            plugins,
            root,
            turns: Turns::default(),
            volumes: Mutex::new(volumes.map(|(_, it)| (it.name(), Arc::new(it))).collect()),
            mounted: Mutex::new(mounted.map(|(_, it)| (it.name.clone(), it)).collect()),
            variables,
            store: Mutex::new(Some((store, canceller))),
            closed,
        })
    }

    /// Refuses every later change, and ends the calls of those who create or delete a volume.
    pub(crate) fn close(&self) {
        lock(&self.store).take();
    }

    /// The registered volumes, by namespace and id.
    pub(crate) fn list(&self) -> Vec<Arc<CsiVolume>> {
        lock(&self.volumes).values().cloned().collect()
    }

    pub(super) fn count(&self) -> usize {
        lock(&self.volumes).len()
    }

    pub(crate) fn get(&self, name: &VolumeName) -> Option<Arc<CsiVolume>> {
        lock(&self.volumes).get(name).cloned()
    }

    /// The same, or an error for one who has named the volume.
    pub(crate) fn find(&self, name: &VolumeName) -> Result<Arc<CsiVolume>, CsiError> {
        self.find_or(
            name,
            "list the volumes to see their ids, and for a host volume give -type host",
        )
    }

    /// The same, for a job that asks for it.
    pub(super) fn find_for_job(&self, name: &VolumeName) -> Result<Arc<CsiVolume>, CsiError> {
        let fix = "use `hostler volume create` or `register`, and run the job through the agent";
        self.find_or(name, fix)
    }

    fn find_or(&self, name: &VolumeName, fix: &str) -> Result<Arc<CsiVolume>, CsiError> {
        self.get(name).ok_or_else(|| {
            let volumes = lock(&self.volumes);
            let others = volumes.keys().filter(|it| it.namespace == name.namespace);
            let near = nearest(&name.id, others.map(|it| it.id.as_str()));
            let near = near.map(|near| format!(" (it has {near:?})")).unwrap_or_default();
            CsiError::Refused(format!(
                "the namespace {:?} has no such volume{near}: {fix}",
                name.namespace
            ))
        })
    }

    /// Stores a record, or with no `value` removes it.
    fn write(&self, kind: &str, name: &VolumeName, value: Option<Vec<u8>>) -> Result<(), CsiError> {
        let open = lock(&self.store);
        let (store, _) = open.as_ref().ok_or(CsiError::Cancelled)?;
        match value {
            Some(value) => Ok(store.put(kind, &name.key(), &value)?),
            None => Ok(store.remove(kind, &name.key())?),
        }
    }

    /// Stores a volume whose settings are new, unless they are too large.
    pub(super) fn accept(&self, volume: &CsiVolume) -> Result<Arc<CsiVolume>, CsiError> {
        Self::check_size(volume)?;
        self.save(volume)
    }

    pub(super) fn check_size(volume: &CsiVolume) -> Result<(), CsiError> {
        let bytes = CsiVolume { usage: None, ..volume.clone() }.encode()?.len();
        if bytes > LARGEST_RECORD {
            return Err(CsiError::Refused(format!(
                "it has {bytes} bytes of settings, and the limit is {LARGEST_RECORD}: shorten them"
            )));
        }
        Ok(())
    }

    pub(super) fn save(&self, volume: &CsiVolume) -> Result<Arc<CsiVolume>, CsiError> {
        self.write(CsiVolume::KIND, &volume.name(), Some(volume.encode()?))?;
        let saved = Arc::new(volume.clone());
        lock(&self.volumes).insert(volume.name(), saved.clone());
        Ok(saved)
    }

    pub(super) fn remove(&self, name: &VolumeName) -> Result<(), CsiError> {
        self.write(CsiVolume::KIND, name, None)?;
        lock(&self.volumes).remove(name);
        Ok(())
    }

    /// A volume with no user has no record.
    pub(super) fn save_mounted(&self, volume: &MountedVolume) -> Result<(), CsiError> {
        if volume.users.is_empty() {
            self.write(MountedVolume::KIND, &volume.name, None)?;
            lock(&self.mounted).remove(&volume.name);
        } else {
            self.write(MountedVolume::KIND, &volume.name, Some(volume.encode()?))?;
            lock(&self.mounted).insert(volume.name.clone(), volume.clone());
        }
        Ok(())
    }

    /// Moves the secrets and the mount flags of a volume's spec into its encrypted part.
    pub(super) fn seal(&self, volume: &mut CsiVolume) -> Result<(), CsiError> {
        let secrets = std::mem::take(&mut volume.spec.secrets);
        let flags = std::mem::take(&mut volume.spec.mount_options.mount_flags);
        volume.has_mount_flags = !flags.is_empty();
        volume.sealed = None;
        if !secrets.is_empty() || !flags.is_empty() {
            let text = rmp_serde::to_vec(&(secrets, flags));
            let text = text.map_err(|cause| StoreError::Other(cause.into()))?;
            let sealed = self.variables.seal(&sealed_name(volume), text);
            volume.sealed = Some(sealed.map_err(|cause| {
                CsiError::Refused(format!("its secrets cannot be encrypted: {cause}"))
            })?);
        }
        Ok(())
    }

    /// The volume's spec, with its secrets and mount flags.
    pub(super) fn unseal(&self, volume: &CsiVolume) -> Result<CsiVolumeSpec, CsiError> {
        let mut spec = volume.spec.clone();
        if let Some(sealed) = &volume.sealed {
            let text = self.variables.key().open(&sealed_name(volume), sealed).ok();
            let opened = text.and_then(|text| crate::store::decode(&text).ok());
            (spec.secrets, spec.mount_options.mount_flags) = opened.ok_or_else(|| {
                CsiError::Transient(
                    "its secrets cannot be decrypted: restore the variables' key file, or register the volume again".into(),
                )
            })?;
        }
        Ok(spec)
    }
}

fn sealed_name(volume: &CsiVolume) -> String {
    format!("{} {}", CsiVolume::KIND, volume.name().key())
}
