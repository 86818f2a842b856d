//! The Consul that a group or a task uses.

use serde::{Deserialize, Serialize};

/// The `consul` of a group or of a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Consul {
    /// The name of the agent's `consul` block. The default is `default`.
    pub cluster: String,
    /// The Consul namespace. Without it, the agent's.
    pub namespace: Option<String>,
    /// The admin partition that the node's Consul agent must be in.
    pub partition: Option<String>,
}

impl Default for Consul {
    fn default() -> Self {
        Self { cluster: "default".into(), namespace: None, partition: None }
    }
}
