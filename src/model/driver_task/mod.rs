//! Tasks, as drivers see them.
//!
//! The types that derive serde's traits are stored as they are. Their field names never change,
//! and a field that an older record lacks reads as its default.

mod capabilities;
mod config;
mod created;
mod exec;
mod network;
mod resources;
mod status;
mod usage;

pub use capabilities::{Capabilities, FsIsolation};
pub use config::{TaskConfig, TaskMount};
pub use created::CreatedResources;
pub use exec::{ExecInput, ExecOutput, ExecResult};
pub use network::{
    AllocNetwork, DnsConfig, HostsEntry, NetworkIsolation, NetworkMode, TaskNetwork,
};
pub use resources::{LinuxResources, NetworkResource, PortMapping, Resources, TaskUpdate};
pub use status::{ExitResult, StoredHandle, TaskState, TaskStatus};
pub use usage::{CpuUsage, MemoryUsage, ResourceUsage, TaskStats};
