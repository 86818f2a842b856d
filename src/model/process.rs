//! The identity of a process.

use serde::{Deserialize, Serialize};

/// Names one process for ever, where a pid alone is reused. Stored records hold it as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProcessId {
    pub(crate) pid: u32,
    /// Clock ticks from boot to its start.
    pub(crate) start_time: u64,
    pub(crate) boot_id: String,
}
