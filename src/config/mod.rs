//! Reads agent and job files. It runs nothing.

mod agent;
mod apply;
pub(crate) mod csi;
mod cursor;
mod hcl1;
mod json;
mod keys;
mod section;
mod source;
#[cfg(test)]
mod tests;

pub use agent::AgentConfig;
pub(crate) use agent::PluginBlock;
pub use source::FileLimits;

pub use crate::schema::ConfigError;
