//! The requests about CSI volumes, and the agent's side of each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::task::{CsiVolumeSpec, CsiVolumes, TaskError};
use crate::view::csi_volume::CsiVolumeView;

/// Each is answered with a list of volumes. Its `Debug` form has no secret.
#[derive(Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum CsiVolumeRequest {
    Create(Box<CsiVolumeSpec>),
    Register(Box<CsiVolumeSpec>),
    /// Those of every namespace.
    List,
    Deregister {
        namespace: String,
        id: String,
        force: bool,
    },
    Delete {
        namespace: String,
        id: String,
        secrets: BTreeMap<String, String>,
    },
}

impl std::fmt::Debug for CsiVolumeRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CsiVolumeRequest").finish_non_exhaustive()
    }
}

/// It may wait for a plugin.
pub(super) fn answer(
    volumes: &CsiVolumes,
    request: CsiVolumeRequest,
) -> Result<Vec<CsiVolumeView>, TaskError> {
    let one = match request {
        CsiVolumeRequest::List => return Ok(volumes.list().into_iter().map(Into::into).collect()),
        CsiVolumeRequest::Create(spec) => volumes.create(&spec),
        CsiVolumeRequest::Register(spec) => volumes.register(&spec),
        CsiVolumeRequest::Deregister { namespace, id, force } => {
            volumes.deregister(&namespace, &id, force)
        }
        CsiVolumeRequest::Delete { namespace, id, secrets } => {
            volumes.delete(&namespace, &id, &secrets)
        }
    };
    Ok(vec![one?.into()])
}
