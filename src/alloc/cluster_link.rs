//! What allocations know of the cluster that their host has joined.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use super::backend::Backend;
use crate::plugin::Cancel;
use crate::sys::thread::lock;

/// The way to the data of an allocation that ran on another node.
pub(crate) trait EarlierData: Send + Sync {
    /// A tar archive. An error of the kind `NotConnected` says that no server could be asked, and
    /// `HostUnreachable` that the node could not be, or cannot answer for now.
    fn open(&self, alloc_id: &str, token: &str, cancel: &Cancel) -> io::Result<Box<dyn Read>>;
}

pub(crate) struct ClusterLink {
    pub(crate) earlier_data: Arc<dyn EarlierData>,
    /// For the cluster's allocations. Local ones keep the local backend.
    pub(crate) backend: Arc<dyn Backend>,
    /// What `${...}` gives in place of the host's own properties: the node's id, the attributes that
    /// only a cluster's node has, and its dynamic meta. `None` removes one.
    pub(crate) properties: Mutex<BTreeMap<String, Option<String>>>,
    /// Cancelled once the servers have said which of the stored allocations they still want.
    pub(crate) first_listing: Cancel,
}

impl ClusterLink {
    pub(crate) fn set_meta(&self, dynamic: &BTreeMap<String, Option<String>>) {
        let mut properties = lock(&self.properties);
        properties.retain(|name, _| !name.starts_with("meta."));
        properties
            .extend(dynamic.iter().map(|(key, value)| (format!("meta.{key}"), value.clone())));
    }

    pub(super) fn override_properties(&self, all: &mut BTreeMap<String, String>) {
        for (name, value) in lock(&self.properties).clone() {
            match value {
                Some(value) => all.insert(name, value),
                None => all.remove(&name),
            };
        }
    }
}
