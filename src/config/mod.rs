//! Reads agent and job files. It runs nothing.

#[cfg(feature = "cluster")]
mod acl_policy;
mod agent;
mod apply;
mod artifact;
mod client;
#[cfg(feature = "cluster")]
pub(crate) mod cluster;
mod consul;
pub(crate) mod csi;
#[cfg(all(feature = "csi", feature = "jobs"))]
mod csi_volume_file;
mod cursor;
mod hcl1;
#[cfg(feature = "tasks")]
mod job_file;
mod json;
mod keys;
mod options;
mod section;
mod source;
mod telemetry;
#[cfg(test)]
mod tests;
mod tls;
#[cfg(feature = "jobs")]
mod variable_file;
mod variables;
mod vault;
#[cfg(feature = "tasks")]
mod volume_file;

#[cfg(feature = "cluster")]
pub(crate) use acl_policy::AclRules;
pub use agent::AgentConfig;
#[cfg(feature = "cluster")]
pub(crate) use job_file::from_server as job_from_server;
#[cfg(feature = "tasks")]
pub use job_file::{JobFile, JobVariables};
pub use source::FileLimits;
pub(crate) use telemetry::Telemetry;
#[cfg(feature = "jobs")]
pub use variable_file::VariableFile;
#[cfg(feature = "tasks")]
pub use volume_file::{VolumeDefinition, VolumeFile};

pub use crate::schema::ConfigError;
