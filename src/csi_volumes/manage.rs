//! Creates, registers, updates, deregisters and deletes volumes.

use std::sync::Arc;
use std::time::SystemTime;

use super::catalog::CsiCatalog;
use super::error::CsiError;
use super::plugins::Plugin;
use super::record::{CsiVolume, VolumeName};
use super::spec::CsiVolumeSpec;
use crate::model::{CsiCapability, CsiKind};
use crate::wire::volume_calls::{Map, NewVolume, RemoteVolume};

/// The most volumes that may be registered.
const MAX_VOLUMES: usize = 10_000;

fn refuse<T>(why: impl Into<String>) -> Result<T, CsiError> {
    Err(CsiError::Refused(why.into()))
}

/// Refuses a call that the controller does not say it has.
fn require(controller: &Plugin, capability: CsiCapability, what: &str) -> Result<(), CsiError> {
    if controller.can(capability) { Ok(()) } else { refuse(format!("its plugin cannot {what}")) }
}

/// The volume with every one of its capabilities.
fn remote(spec: &CsiVolumeSpec) -> RemoteVolume {
    RemoteVolume {
        id: spec.remote_id().into(),
        capabilities: spec.capabilities.iter().map(|it| it.with(&spec.mount_options)).collect(),
        context: spec.context.clone(),
        parameters: spec.parameters.clone(),
        secrets: spec.secrets.clone(),
        ..Default::default()
    }
}

impl CsiCatalog {
    /// Has the controller create the volume, and registers it. One that is registered is updated.
    pub(crate) fn create(&self, spec: &CsiVolumeSpec) -> Result<Arc<CsiVolume>, CsiError> {
        let name = VolumeName::local(&spec.namespace, &spec.id);
        let _turn = self.turns.take(&name, &self.closed)?;
        if let Some(old) = self.get(&name) {
            return self.update(&old, spec);
        }
        if spec.external_id.is_some() || !spec.context.is_empty() {
            return refuse(
                "external_id and context are for a volume that exists: remove them, or register it",
            );
        }
        if spec.name.is_empty() {
            return refuse("it has no name: give it one that its plugin's other volumes lack");
        }
        // The plugin would answer with the volume that it has under that name.
        let is_namesake =
            |it: &CsiVolumeSpec| it.plugin_id == spec.plugin_id && it.name == spec.name;
        if let Some(other) = self.list().iter().find(|it| is_namesake(&it.spec)) {
            return refuse(format!(
                "the volume {:?} of the namespace {:?} has its name: choose another",
                other.spec.id, other.spec.namespace
            ));
        }
        let controller =
            self.plugins.get_soon(&spec.plugin_id, CsiKind::Controller, &self.closed)?;
        require(
            &controller,
            CsiCapability::CreateDeleteVolume,
            "create volumes: make one in the storage system, and register it",
        )?;
        if spec.clone_id.is_some() {
            require(&controller, CsiCapability::CloneVolume, "clone volumes: remove clone_id")?;
        }
        if spec.snapshot_id.is_some() {
            let what = "restore snapshots: remove snapshot_id";
            require(&controller, CsiCapability::CreateDeleteSnapshot, what)?;
        }
        let mut volume = self.new_record(spec, Some(&controller))?;
        let new = NewVolume {
            name: spec.name.clone(),
            capacity: spec.capacity(),
            snapshot_id: spec.snapshot_id.clone().unwrap_or_default(),
            clone_id: spec.clone_id.clone().unwrap_or_default(),
            required_topologies: spec.required_topologies.clone(),
            preferred_topologies: spec.preferred_topologies.clone(),
        };
        let created = controller.client(&self.closed).create(&remote(spec), &new)?;
        volume.spec.external_id = Some(created.id);
        volume.spec.context = created.context;
        volume.capacity = created.capacity.try_into().unwrap_or(0);
        volume.topologies = created.topologies;
        self.accept(&volume)
    }

    /// Registers a volume that the storage system has. One that is registered is updated.
    pub(crate) fn register(&self, spec: &CsiVolumeSpec) -> Result<Arc<CsiVolume>, CsiError> {
        let name = VolumeName::local(&spec.namespace, &spec.id);
        let _turn = self.turns.take(&name, &self.closed)?;
        if let Some(old) = self.get(&name) {
            return self.update(&old, spec);
        }
        if spec.snapshot_id.is_some() || spec.clone_id.is_some() {
            return refuse(
                "snapshot_id and clone_id are for a new volume: remove them, or create it",
            );
        }
        let controller = self.plugins.controller_if_any(&spec.plugin_id, &self.closed)?;
        let volume = self.new_record(spec, controller.as_ref())?;
        if let Some(controller) = &controller {
            controller.client(&self.closed).validate(&remote(spec))?;
        }
        self.accept(&volume)
    }

    fn new_record(
        &self,
        spec: &CsiVolumeSpec,
        controller: Option<&Plugin>,
    ) -> Result<CsiVolume, CsiError> {
        if self.count() >= MAX_VOLUMES {
            return refuse(format!("there are {MAX_VOLUMES}, which is the limit: deregister some"));
        }
        let now = SystemTime::now();
        let mut volume = CsiVolume {
            spec: spec.clone(),
            sealed: None,
            has_mount_flags: false,
            capacity: 0,
            topologies: spec.required_topologies.clone(),
            needs_controller: controller
                .is_some_and(|it| it.can(CsiCapability::PublishUnpublishVolume)),
            needs_node_expansion: false,
            created_at: now,
            modified_at: now,
            usage: None,
        };
        self.seal(&mut volume)?;
        // A refusal after its creation would leave it in the storage system.
        Self::check_size(&volume)?;
        Ok(volume)
    }

    fn update(&self, old: &CsiVolume, wanted: &CsiVolumeSpec) -> Result<Arc<CsiVolume>, CsiError> {
        let spec = merge(&old.spec, wanted)?;
        if let Some(usage) = &old.usage {
            if !spec.capabilities.contains(&usage.capability) {
                return refuse(format!(
                    "it is in use as {}: keep that capability",
                    usage.capability
                ));
            }
            if self.unseal(old).is_ok_and(|old| old.mount_options != spec.mount_options) {
                return refuse("its mount_options cannot change while it is in use: stop its jobs");
            }
        }
        if spec.capacity_max.is_some_and(|most| (1..old.capacity).contains(&most)) {
            let has = old.capacity;
            return refuse(format!("it has {has} bytes, and cannot shrink: raise capacity_max"));
        }
        let mut volume =
            CsiVolume { spec: spec.clone(), modified_at: SystemTime::now(), ..old.clone() };
        self.seal(&mut volume)?;
        if spec.capabilities != old.spec.capabilities
            && let Some(controller) =
                self.plugins.controller_if_any(&spec.plugin_id, &self.closed)?
        {
            controller.client(&self.closed).validate(&remote(&spec))?;
        }
        if spec.capacity_min > old.spec.capacity_min && spec.capacity_min > Some(old.capacity) {
            let controller =
                self.plugins.get_soon(&spec.plugin_id, CsiKind::Controller, &self.closed)?;
            let what = "expand volumes: leave capacity_min as it was";
            require(&controller, CsiCapability::ExpandVolume, what)?;
            let in_use = old.usage.iter().map(|it| it.capability.with(&spec.mount_options));
            let remote = RemoteVolume { capabilities: in_use.collect(), ..remote(&spec) };
            let (capacity, on_node) =
                controller.client(&self.closed).expand(&remote, spec.capacity())?;
            volume.capacity = capacity.try_into().unwrap_or(0);
            volume.needs_node_expansion |= on_node;
        }
        self.finish_expansion(self.accept(&volume)?, &self.closed)
    }

    /// Forgets a volume, and leaves it in the storage system. The claims of the allocations for
    /// which `may_drop` holds are dropped, and their mounts removed, with no word to the plugin.
    pub(crate) fn deregister(
        &self,
        name: &VolumeName,
        may_drop: &dyn Fn(&str) -> bool,
    ) -> Result<Arc<CsiVolume>, CsiError> {
        let _turn = self.turns.take(name, &self.closed)?;
        let volume = self.find(name)?;
        check_unused(&volume, may_drop)?;
        self.abandon_mounts(name)?;
        self.remove(name)?;
        self.plugins.wake_waiting();
        Ok(volume)
    }

    /// Has the controller delete the volume, and forgets it. `secrets` override the volume's own.
    pub(crate) fn delete(
        &self,
        name: &VolumeName,
        secrets: &Map,
    ) -> Result<Arc<CsiVolume>, CsiError> {
        let _turn = self.turns.take(name, &self.closed)?;
        let volume = self.find(name)?;
        check_unused(&volume, &|_| false)?;
        let is_same = |it: &CsiVolumeSpec| {
            it.plugin_id == volume.spec.plugin_id && it.remote_id() == volume.spec.remote_id()
        };
        if let Some(other) = self.list().iter().find(|it| it.name() != *name && is_same(&it.spec)) {
            return refuse(format!(
                "it is also registered as {:?} in the namespace {:?}: deregister that first",
                other.spec.id, other.spec.namespace
            ));
        }
        let controller =
            self.plugins.get_soon(&volume.spec.plugin_id, CsiKind::Controller, &self.closed)?;
        require(&controller, CsiCapability::CreateDeleteVolume, "delete volumes: deregister it")?;
        let mut remote = remote(&self.unseal(&volume)?);
        remote.secrets.extend(secrets.clone());
        controller.client(&self.closed).delete(&remote)?;
        self.remove(name)?;
        Ok(volume)
    }
}

fn check_unused(volume: &CsiVolume, may_drop: &dyn Fn(&str) -> bool) -> Result<(), CsiError> {
    let mut users = volume.usage.iter().flat_map(|usage| usage.claims.keys());
    match users.find(|id| !may_drop(id)) {
        Some(id) => refuse(format!("allocation {id:.8} has it: stop that first")),
        None => Ok(()),
    }
}

/// The spec after an update. A setting that cannot change may be left out.
fn merge(old: &CsiVolumeSpec, wanted: &CsiVolumeSpec) -> Result<CsiVolumeSpec, CsiError> {
    let differs = |new: &Option<String>, old: Option<&str>| new.is_some() && new.as_deref() != old;
    let changed = [
        ("plugin_id", wanted.plugin_id != old.plugin_id),
        ("name", !wanted.name.is_empty() && wanted.name != old.name),
        ("external_id", differs(&wanted.external_id, Some(old.remote_id()))),
        ("snapshot_id", differs(&wanted.snapshot_id, old.snapshot_id.as_deref())),
        ("clone_id", differs(&wanted.clone_id, old.clone_id.as_deref())),
        ("parameters", !wanted.parameters.is_empty() && wanted.parameters != old.parameters),
        (
            "topology_request",
            (&wanted.required_topologies, &wanted.preferred_topologies)
                != (&old.required_topologies, &old.preferred_topologies),
        ),
    ];
    if let Some((key, _)) = changed.iter().find(|(_, has_changed)| *has_changed) {
        return refuse(format!(
            "it exists, and its {key} cannot change: leave that as it was, or deregister the volume first"
        ));
    }
    Ok(CsiVolumeSpec {
        capabilities: wanted.capabilities.clone(),
        capacity_min: wanted.capacity_min.or(old.capacity_min),
        capacity_max: wanted.capacity_max,
        mount_options: wanted.mount_options.clone(),
        secrets: wanted.secrets.clone(),
        // The file that created a volume lacks the context that its plugin gave it.
        context: if wanted.context.is_empty() { &old.context } else { &wanted.context }.clone(),
        ..old.clone()
    })
}
