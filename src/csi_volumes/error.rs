//! Why a step with a CSI volume has failed, and whether it is worth taking again.

use crate::store::StoreError;
use crate::wire::volume_calls::{Code, VolumeCallError};

/// No message holds a secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CsiError {
    /// Its plugin is not running, or is not healthy.
    #[error("{0}")]
    NoPlugin(String),
    /// It may succeed later.
    #[error("{0}")]
    Transient(String),
    /// It fails until the volume or the job is changed.
    #[error("{0}")]
    Refused(String),
    #[error("the call was cancelled")]
    Cancelled,
}

impl From<VolumeCallError> for CsiError {
    fn from(VolumeCallError { code, message }: VolumeCallError) -> Self {
        match code {
            Code::Transient => Self::Transient(message),
            Code::Cancelled => Self::Cancelled,
            _ => Self::Refused(message),
        }
    }
}

impl From<StoreError> for CsiError {
    fn from(error: StoreError) -> Self {
        Self::Transient(error.to_string())
    }
}

impl From<std::io::Error> for CsiError {
    fn from(error: std::io::Error) -> Self {
        Self::Transient(error.to_string())
    }
}
