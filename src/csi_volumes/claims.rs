//! Who may have a volume, and its attachment to this machine from the first claim to the last.

use std::sync::Arc;

use super::catalog::CsiCatalog;
use super::error::CsiError;
use super::record::{CsiVolume, VolumeName, VolumeUsage};
use super::spec::CsiVolumeCapability;
use crate::job::{MountOptions, Volume, VolumeAccessMode};
use crate::model::{CsiCapability, CsiKind, CsiNodeInfo};
use crate::plugin::Cancel;
use crate::wire::volume_calls::{Code, Map, RemoteVolume};

/// One allocation's wish for one volume.
#[derive(Debug)]
pub(crate) struct ClaimRequest {
    pub(crate) name: VolumeName,
    pub(crate) alloc_id: String,
    pub(crate) capability: CsiVolumeCapability,
    pub(crate) read_only: bool,
}

/// What the node plugin needs to mount a volume that an allocation may have.
pub(crate) struct ClaimedVolume {
    pub(crate) plugin_id: String,
    /// It has no capabilities.
    pub(crate) remote: RemoteVolume,
    pub(crate) mount_options: MountOptions,
}

/// Where volumes are registered: on this host, or at a cluster's servers. Both calls may be repeated.
pub(crate) trait Claims: Send + Sync {
    /// Reserves the volume by its access mode, and has its controller attach it to this machine.
    fn claim(&self, request: &ClaimRequest, cancel: &Cancel) -> Result<ClaimedVolume, CsiError>;

    /// Undoes that, once the volume is unmounted. A claim that was never made is no error.
    fn release(&self, request: &ClaimRequest, cancel: &Cancel) -> Result<(), CsiError>;
}

impl Claims for CsiCatalog {
    fn claim(&self, request: &ClaimRequest, cancel: &Cancel) -> Result<ClaimedVolume, CsiError> {
        let _turn = self.turns.take(&request.name, cancel)?;
        let mut volume = Arc::unwrap_or_clone(self.find_for_job(&request.name)?);
        let plugin_id = &volume.spec.plugin_id.clone();
        let node = self.plugins.get(plugin_id, CsiKind::Node)?.info.node.unwrap_or_default();
        self.admit(&volume, request, &node)?;
        let controller = match self.plugins.get(plugin_id, CsiKind::Controller) {
            Err(absent) if volume.needs_controller => return Err(absent),
            found => found.ok().filter(|it| it.can(CsiCapability::PublishUnpublishVolume)),
        };
        let spec = self.unseal(&volume)?;

        volume.needs_controller = controller.is_some();
        let usage = volume.usage.get_or_insert_with(|| VolumeUsage {
            capability: request.capability,
            claims: Default::default(),
            attached_to: Default::default(),
        });
        usage.claims.insert(request.alloc_id.clone(), request.read_only);
        let is_first = controller.is_some() && usage.attached_to.insert(node.id.clone());
        let capability = usage.capability;
        self.save(&volume)?;

        let mut remote = RemoteVolume {
            id: spec.remote_id().into(),
            capabilities: vec![capability.with(&spec.mount_options)],
            context: spec.context,
            secrets: spec.secrets,
            ..Default::default()
        };
        if let Some(controller) = controller {
            // A repeated call must be the same as the first, whoever makes it.
            let read_only = is_for_readers(capability.access_mode)
                && controller.can(CsiCapability::PublishReadonly);
            remote.publish_context =
                match controller.client(cancel).attach(&remote, &node.id, read_only) {
                    Ok(context) => context,
                    // It is still attached to another machine.
                    Err(error) if error.code == Code::FailedPrecondition => {
                        return Err(CsiError::Transient(error.message));
                    }
                    // With those secrets, no call to detach it could ever succeed.
                    Err(error) if error.code == Code::Denied && is_first => {
                        volume.usage.as_mut().map(|usage| usage.attached_to.remove(&node.id));
                        self.save(&volume)?;
                        return Err(error.into());
                    }
                    Err(error) => return Err(error.into()),
                };
        }
        remote.capabilities.clear();
        Ok(ClaimedVolume { plugin_id: spec.plugin_id, remote, mount_options: spec.mount_options })
    }

    fn release(&self, request: &ClaimRequest, cancel: &Cancel) -> Result<(), CsiError> {
        let _turn = self.turns.take(&request.name, cancel)?;
        let Some(mut volume) = self.get(&request.name).map(Arc::unwrap_or_clone) else {
            return Ok(());
        };
        let Some(mut usage) = volume.usage.take() else { return Ok(()) };
        if usage.claims.remove(&request.alloc_id).is_none() {
            return Ok(());
        }
        if !usage.claims.is_empty() {
            volume.usage = Some(usage);
            return self.save(&volume).map(drop);
        }
        for node_id in &usage.attached_to {
            let controller = self.plugins.get(&volume.spec.plugin_id, CsiKind::Controller)?;
            let spec = self.unseal(&volume)?;
            let remote = RemoteVolume {
                id: spec.remote_id().into(),
                secrets: spec.secrets,
                ..Default::default()
            };
            match controller.client(cancel).detach(&remote, node_id) {
                // The specification forbids a repeat of these two.
                Err(error) if matches!(error.code, Code::InvalidArgument | Code::Unimplemented) => {
                    log::warn!("CSI volume {:?}: {}", spec.id, error.message);
                }
                other => other?,
            }
        }
        self.save(&volume).map(drop)
    }
}

impl CsiCatalog {
    /// Refuses a new claim that the volume, its other claims or the node plugin rule out.
    fn admit(
        &self,
        volume: &CsiVolume,
        request: &ClaimRequest,
        node: &CsiNodeInfo,
    ) -> Result<(), CsiError> {
        let usage = volume.usage.as_ref();
        if usage.is_some_and(|usage| usage.claims.contains_key(&request.alloc_id)) {
            return Ok(());
        }
        check_fit(volume, request.capability, Some(node)).map_err(CsiError::Refused)?;
        if let Some(VolumeUsage { capability, claims, .. }) = usage {
            let others = claims.iter().map(|(id, reads)| (format!("allocation {id:.8}"), *reads));
            return check_free(*capability, others, request.capability, request.read_only)
                .map_err(CsiError::Transient);
        }
        let is_in_use =
            |it: &&Arc<CsiVolume>| it.usage.is_some() && it.spec.plugin_id == volume.spec.plugin_id;
        match node.max_volumes {
            Some(most) if self.list().iter().filter(is_in_use).count() as u64 >= most => {
                Err(CsiError::Transient(format!(
                    "its plugin allows this machine {most} volumes at a time: stop a job that has one"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a group's request before its allocation is placed. `others` are the requests of the
    /// unfinished allocations for the same volume, oldest first, each with its allocation's name.
    pub(crate) fn check_request(
        &self,
        name: &VolumeName,
        request: &Volume,
        others: &[(String, Volume)],
    ) -> Result<(), String> {
        let volume = self.find_for_job(name).map_err(|error| error.to_string())?;
        let node = self.plugins.get(&volume.spec.plugin_id, CsiKind::Node).ok();
        let wanted = CsiVolumeCapability::of(request);
        check_fit(&volume, wanted, node.and_then(|it| it.info.node).as_ref())?;
        let Some((_, first)) = others.first() else { return Ok(()) };
        let others = others.iter().map(|(name, it)| (format!("{name:?}"), it.read_only));
        check_free(CsiVolumeCapability::of(first), others, wanted, request.read_only)
    }
}

fn is_for_readers(mode: VolumeAccessMode) -> bool {
    matches!(mode, VolumeAccessMode::SingleNodeReaderOnly | VolumeAccessMode::MultiNodeReaderOnly)
}

/// Refuses a use that the volume has no capability for, or a node that cannot reach it.
fn check_fit(
    volume: &CsiVolume,
    wanted: CsiVolumeCapability,
    node: Option<&CsiNodeInfo>,
) -> Result<(), String> {
    if !volume.spec.capabilities.contains(&wanted) {
        let has = Vec::from_iter(volume.spec.capabilities.iter().map(ToString::to_string));
        return Err(format!(
            "it has no capability for {wanted}, but for {}: change the group's volume, or add the capability",
            has.join(" and ")
        ));
    }
    let Some(node) = node.filter(|_| !volume.topologies.is_empty()) else { return Ok(()) };
    let here = node.topology.clone().unwrap_or_default();
    let is_here = |place: &Map| place.iter().all(|(key, value)| here.get(key) == Some(value));
    match volume.topologies.iter().any(is_here) {
        true => Ok(()),
        false => Err(format!(
            "it can be reached from {:?}, and this machine is in {here:?}: create a volume with this machine's topology",
            volume.topologies
        )),
    }
}

/// Refuses one more user of a volume that is used as `current`, by Nomad's rules. Each of the
/// `others` has whether it only reads.
fn check_free(
    current: CsiVolumeCapability,
    mut others: impl Iterator<Item = (String, bool)>,
    wanted: CsiVolumeCapability,
    read_only: bool,
) -> Result<(), String> {
    use VolumeAccessMode::*;
    let is_in_the_way = |other_reads: bool| match current.access_mode {
        _ if current.attachment_mode != wanted.attachment_mode => true,
        SingleNodeReaderOnly => true,
        SingleNodeWriter => read_only || !other_reads,
        MultiNodeReaderOnly => !read_only,
        MultiNodeSingleWriter => !read_only && !other_reads,
        _ => false,
    };
    match others.find(|(_, reads)| is_in_the_way(*reads)) {
        None => Ok(()),
        Some((other, _)) => Err(format!(
            "{other} has it as {current}: stop that, lower count, or use another access_mode"
        )),
    }
}
