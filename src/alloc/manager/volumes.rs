//! Creates and deletes host volumes. Each change runs on the manager's thread, so that no
//! allocation is placed between the check that a volume is unused and the change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use crate::alloc::TaskError;
use crate::alloc::record::AllocRecord;
use crate::alloc::shared::Shared;
use crate::alloc::task_runner::env;
use crate::alloc::view::AllocEntry;
use crate::job::{VolumeAccessMode, constraint};
use crate::model::sort;
use crate::volumes::{CreatedVolume, Owner, VolumeSpec, source_name};

fn refused(name: &str, why: impl std::fmt::Display) -> TaskError {
    TaskError::Refused(format!("volume {name:?}: {why}"))
}

pub(crate) fn not_found(id: &str) -> TaskError {
    TaskError::Refused(format!(
        "no volume has the name or id {id:?}: list the volumes to see theirs"
    ))
}

fn by_id(shared: &Shared, id: &str) -> Result<CreatedVolume, TaskError> {
    let found = shared.volumes.created().into_iter().find(|volume| volume.id == id);
    found.map(Arc::unwrap_or_clone).ok_or_else(|| not_found(id))
}

/// The unfinished allocations that have the volume.
pub(crate) fn users(shared: &Shared, volume: &CreatedVolume) -> Vec<Arc<AllocEntry>> {
    let has_it =
        |record: &AllocRecord| record.volume_ids.get(&volume.spec.name) == Some(&volume.id);
    let mut users = shared.allocs();
    users.retain(|alloc| !alloc.record().is_finished() && has_it(&alloc.record()));
    sort::by_key(&mut users, |alloc| alloc.record().serial);
    users
}

fn save(shared: &Shared, volume: &CreatedVolume) -> Result<(), TaskError> {
    shared.writer.try_put(&volume.id, volume)?;
    shared.volumes.insert(volume.clone());
    Ok(())
}

pub(super) fn create(shared: &Shared, spec: VolumeSpec) -> Result<CreatedVolume, TaskError> {
    let name = &spec.name.clone();
    let properties = env::properties(shared, &shared.node());
    constraint::check_all(&spec.constraints, &properties).map_err(|why| refused(name, why))?;
    if let Some(id) = &spec.id {
        return update(shared, by_id(shared, id)?, spec);
    }
    add(shared, crate::sys::uuid(), spec, Owner::Host, None)
}

/// Creates a volume with the id that a cluster has given it, or registers `path` as that volume.
/// A repeat changes nothing but a registered path.
#[cfg(feature = "cluster")]
pub(super) fn add_for_cluster(
    shared: &Shared,
    id: String,
    spec: VolumeSpec,
    path: Option<PathBuf>,
) -> Result<CreatedVolume, TaskError> {
    let name = &spec.name.clone();
    spec.check().map_err(|why| refused(name, why))?;
    crate::model::check_name(&id).map_err(|why| refused(name, format!("id: {why}")))?;
    if let Some(path) = path.as_ref().filter(|path| !path.is_absolute() || !path.exists()) {
        return Err(refused(name, format!("the node has no {path:?}: give an absolute path")));
    }
    let Ok(old) = by_id(shared, &id) else {
        let owner = if path.is_some() { Owner::ClusterRegistered } else { Owner::Cluster };
        return add(shared, id, spec, owner, path);
    };
    if old.owner == Owner::Host || old.spec.name != *name || old.is_being_deleted {
        return Err(refused(name, "its id is that of another volume, or its deletion has begun"));
    }
    match path.filter(|path| *path != old.path) {
        None => old.make_dir().map(|()| old).map_err(|cause| refused(name, cause)),
        Some(_) if old.owner == Owner::Cluster || !users(shared, &old).is_empty() => {
            Err(refused(name, "its path cannot change, since it was created or is in use"))
        }
        Some(path) => {
            let volume = CreatedVolume { path, modified_at: SystemTime::now(), ..old };
            save(shared, &volume).map(|()| volume)
        }
    }
}

/// Without a `path`, the volume gets a new directory.
fn add(
    shared: &Shared,
    id: String,
    spec: VolumeSpec,
    owner: Owner,
    path: Option<PathBuf>,
) -> Result<CreatedVolume, TaskError> {
    let name = &spec.name.clone();
    if shared.volumes.is_configured(name) {
        return Err(refused(name, "the agent file has a host_volume of that name: choose another"));
    }
    if let Some(other) = shared.volumes.by_name(name) {
        let why = format!("it exists: to change it, give its id, which is {}", other.id);
        return Err(refused(name, why));
    }
    let in_data_dir = || Some(shared.host.context.data_dir()?.join("host_volumes"));
    let dir = shared.host.client.host_volumes_dir.clone().or_else(in_data_dir);
    let dir = dir.filter(|_| shared.host.durable).ok_or_else(|| {
        refused(
            name,
            "this host keeps no state, so the volume would be lost: give it a data directory",
        )
    })?;
    let (path, now) = (path.unwrap_or_else(|| dir.join(&id)), SystemTime::now());
    let volume = CreatedVolume {
        path: std::path::absolute(path).map_err(|cause| refused(name, cause))?,
        id,
        spec,
        created_at: now,
        modified_at: now,
        is_being_deleted: false,
        owner,
    };
    // A cluster's volume may have its directory from the client that this node replaces.
    let is_new = !volume.path.exists();
    volume.make_dir().map_err(|cause| refused(name, cause))?;
    let saved = save(shared, &volume);
    if saved.is_err() && is_new {
        let _ = volume.remove_dir();
    }
    saved.map(|()| volume)
}

fn update(
    shared: &Shared,
    old: CreatedVolume,
    spec: VolumeSpec,
) -> Result<CreatedVolume, TaskError> {
    let fixed = |it: &VolumeSpec| (it.name.clone(), it.namespace.clone(), it.mode, it.uid, it.gid);
    let name = &old.spec.name;
    if old.owner != Owner::Host {
        return Err(refused(name, "it is a cluster's: change it with `nomad volume create`"));
    }
    if old.is_being_deleted {
        return Err(refused(name, "it is being deleted: delete it again, and create a new one"));
    }
    if fixed(&old.spec) != fixed(&spec) {
        return Err(refused(
            name,
            "its name, namespace and parameters cannot change: leave them as they were",
        ));
    }
    for user in users(shared, &old).iter().map(|alloc| alloc.record()) {
        let requests = user.spec.group.volumes.iter();
        let requests = requests.filter(|it| source_name(it, user.spec.index) == *name);
        let mut modes = requests.map(VolumeAccessMode::of);
        if let Some(mode) = modes.find(|mode| !spec.access_modes.contains(mode)) {
            let why = format!("{:?} uses it as {mode}: keep that capability", user.spec.name());
            return Err(refused(name, why));
        }
    }
    old.make_dir().map_err(|cause| refused(name, cause))?;
    let volume = CreatedVolume { spec, modified_at: SystemTime::now(), ..old };
    save(shared, &volume)?;
    Ok(volume)
}

/// Takes a volume that nothing uses out of service.
pub(super) fn begin_deletion(shared: &Shared, id: &str) -> Result<CreatedVolume, TaskError> {
    let volume = CreatedVolume { is_being_deleted: true, ..by_id(shared, id)? };
    let name = &volume.spec.name;
    if let Some(user) = users(shared, &volume).first() {
        let why = format!(
            "allocation {:.8} of {:?} uses it: stop that first",
            user.id,
            user.record().spec.name()
        );
        return Err(refused(name, why));
    }
    if let Some(unreadable) = shared.unreadable.first() {
        return Err(refused(
            name,
            format!(
                "the tasks in {:?} may use it, and their record cannot be decoded: end them, remove that directory, and restart the host",
                unreadable.dir
            ),
        ));
    }
    save(shared, &volume)?;
    Ok(volume)
}

/// It runs on the caller's thread, since a volume may be large.
pub(super) fn remove_files(volume: &CreatedVolume) -> Result<(), TaskError> {
    let failed =
        |cause| refused(&volume.spec.name, format!("{cause}: mend that, and delete it again"));
    volume.remove_dir().map_err(failed)
}

pub(super) fn finish_deletion(shared: &Shared, id: &str) -> Result<(), TaskError> {
    shared.writer.try_remove::<CreatedVolume>(id)?;
    shared.volumes.remove(id);
    Ok(())
}
