//! Gives an allocation its volumes, unless their access modes keep them to other allocations.

use std::collections::BTreeMap;

use crate::alloc::record::{AllocSpec, Origin};
use crate::alloc::shared::Shared;
#[cfg(all(feature = "csi", feature = "jobs"))]
use crate::csi_volumes::VolumeName;
use crate::job::VolumeAccessMode::SingleNodeSingleWriter;
use crate::job::{Volume, VolumeKind};
use crate::volumes::{Owner, source_name};

#[derive(Default)]
pub(super) struct Writers {
    /// Each host volume that is written to, by name: who writes, and whether it must be the only one.
    host: BTreeMap<String, (String, bool)>,
    /// The requests for each CSI volume, those that only read too, with their allocations' names.
    #[cfg(all(feature = "csi", feature = "jobs"))]
    csi: BTreeMap<VolumeName, Vec<(String, Volume)>>,
}

impl Writers {
    pub(super) fn add(&mut self, spec: &AllocSpec) {
        for request in &spec.group.volumes {
            if request.kind == VolumeKind::Host && !request.read_only {
                let name = source_name(request, spec.index);
                let writer = self.host.entry(name).or_insert((spec.name(), false));
                writer.1 |= request.access_mode == Some(SingleNodeSingleWriter);
            }
            #[cfg(all(feature = "csi", feature = "jobs"))]
            if request.kind == VolumeKind::Csi {
                let others = self.csi.entry(csi_volume_name(spec, request)).or_default();
                others.push((spec.name(), request.clone()));
            }
        }
    }
}

#[cfg(all(feature = "csi", feature = "jobs"))]
pub(in crate::alloc) fn csi_volume_name(spec: &AllocSpec, request: &Volume) -> VolumeName {
    let (namespace, id) = (spec.job.id.namespace.clone(), source_name(request, spec.index));
    VolumeName { is_in_cluster: spec.cluster.is_some(), namespace, id }
}

/// A plugin that is not healthy refuses nothing, since the allocation waits for it.
#[cfg(all(feature = "csi", feature = "jobs"))]
fn check_csi(
    shared: &Shared,
    spec: &AllocSpec,
    request: &Volume,
    writers: &Writers,
) -> Result<(), String> {
    let name = csi_volume_name(spec, request);
    if name.is_in_cluster {
        // The servers have judged it.
        return Ok(());
    }
    let others = writers.csi.get(&name).map_or(&[][..], Vec::as_slice);
    shared.host.csi.check_request(&name, request, others)
}

#[cfg(not(all(feature = "csi", feature = "jobs")))]
fn check_csi(_: &Shared, _: &AllocSpec, _: &Volume, _: &Writers) -> Result<(), String> {
    Err("it needs a build of hostler with the features csi and jobs".into())
}

/// The id of each created volume that `spec` gets, by name.
pub(super) fn assign(
    shared: &Shared,
    spec: &AllocSpec,
    writers: &Writers,
) -> Result<BTreeMap<String, String>, String> {
    let mut ids = BTreeMap::new();
    for request in &spec.group.volumes {
        let name = source_name(request, spec.index);
        if request.kind == VolumeKind::Csi {
            check_csi(shared, spec, request, writers)
                .map_err(|why| format!("CSI volume {name:?}: {why}"))?;
            continue;
        }
        let owner = shared.volumes.by_name(&name).map(|volume| volume.owner);
        if owner.is_some_and(|owner| (owner == Owner::Host) == spec.cluster.is_some()) {
            let whose = if spec.cluster.is_some() { "this machine's own" } else { "a cluster's" };
            return Err(format!(
                "the host volume {name:?} was created for {whose} jobs: create one with another name"
            ));
        }
        let granted = shared.volumes.grant(request, spec.index, &spec.job.id.namespace)?;
        if let Some((writer, is_sole)) = writers.host.get(&name).filter(|_| !request.read_only)
            && (*is_sole || request.access_mode == Some(SingleNodeSingleWriter))
        {
            return Err(format!(
                "the host volume {name:?} may have a single writer, and {writer:?} writes to it: stop that, lower count, or change access_mode"
            ));
        }
        if request.sticky && has_had_another(shared, spec, &name, granted.id.as_ref()) {
            return Err(format!(
                "the host volume {name:?} is sticky, and is not the one that the group had: `hostler job stop -purge` lets it take this one"
            ));
        }
        ids.extend(granted.id.map(|id| (name, id)));
    }
    Ok(ids)
}

/// Whether the group's last allocation with a created volume of that name had one with another id.
fn has_had_another(shared: &Shared, spec: &AllocSpec, name: &str, id: Option<&String>) -> bool {
    let records = shared.allocs_of(&spec.job.id).into_iter().rev().map(|alloc| alloc.record());
    let mut earlier = records.filter(|record| record.spec.group.name == spec.group.name);
    let had = earlier.find_map(|record| record.volume_ids.get(name).cloned());
    spec.origin != Origin::OneOff && had.is_some_and(|had| Some(&had) != id)
}
