//! Gives a group a network of its own: a namespace, and the CNI plugins that configure it.
//!
//! What the plugins have made for an allocation is noted in a file under `/var/run`. A reboot clears
//! that file together with the links, the rules and the bridge's leases that it describes.

mod attachment;
mod config;
mod fingerprint;
mod firewall;
pub(crate) mod namespace;
#[cfg(feature = "cluster")]
mod node;
mod owner;
mod plugin;
mod result;

pub(crate) use attachment::Attachment;
pub(crate) use config::NetworkConfig;
pub(crate) use fingerprint::attributes;
#[cfg(feature = "cluster")]
pub(crate) use node::node_networks;
pub(crate) use owner::{Owner, remove_abandoned, remove_unrecorded};
