//! The agent's side of each request about volumes.

use super::call::{RequestError, call_with_keepalive};
use super::protocol::{ALL_NAMESPACES, Reply, VolumeRequest};
use crate::Host;
use crate::control::connection::Connection;
use crate::task::VolumeInfo;

/// A shorter word may be a mistyped name, which must not delete a volume whose id begins so.
const SHORTEST_ID_TO_DELETE: usize = 8;

pub(super) fn answer(
    host: &Host,
    request: VolumeRequest,
    connection: &Connection,
) -> Result<Reply, RequestError> {
    let volumes = host.volumes();
    let is_in = |volume: &VolumeInfo, namespace: &str| {
        [ALL_NAMESPACES, &volume.spec.namespace].contains(&namespace)
    };
    let find = |name: &str, namespace: &str| match volumes.find(name)? {
        volume if is_in(&volume, namespace) => Ok(volume),
        VolumeInfo { spec, .. } => Err(RequestError::refused(format!(
            "volume {:?} is in the namespace {:?}: give that as -namespace",
            spec.name, spec.namespace
        ))),
    };
    let found = match request {
        #[cfg(all(feature = "csi", feature = "jobs"))]
        VolumeRequest::Csi(request) => {
            let volumes = host.csi_volumes();
            let answer = move || super::csi_volumes::answer(&volumes, request);
            return Ok(Reply::CsiVolumes(call_with_keepalive(connection, answer)?));
        }
        VolumeRequest::Create(spec) => {
            vec![call_with_keepalive(connection, move || volumes.create(&spec))?]
        }
        VolumeRequest::Status { namespace, volume: Some(name) } => vec![find(&name, &namespace)?],
        VolumeRequest::Status { namespace, volume: None } => {
            volumes.list().into_iter().filter(|volume| is_in(volume, &namespace)).collect()
        }
        VolumeRequest::Delete { namespace, volume: name } => {
            let volume = find(&name, &namespace)?;
            if volume.spec.name != name && name.len() < SHORTEST_ID_TO_DELETE {
                return Err(RequestError::refused(format!(
                    "no volume has the name {name:?}: give a name, or at least {SHORTEST_ID_TO_DELETE} characters of an id"
                )));
            }
            vec![call_with_keepalive(connection, move || {
                volumes.delete(&volume.id).map(|()| volume)
            })?]
        }
    };
    Ok(Reply::Volumes(found.into_iter().map(Into::into).collect()))
}
