//! How an embedder reads the local catalog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::ServiceRegistration;
use crate::services::Catalog;
use crate::watch::Subscriber;

/// The services of the host's own jobs, in one namespace. Those that are registered with Consul, and
/// those of a cluster's allocations, are in that catalog instead.
///
/// ```
/// let host = hostler::Host::builder().without_builtins().start()?;
/// let copies = host.services().get("web");
/// let healthy = copies.iter().filter(|copy| copy.is_healthy());
/// let addresses: Vec<_> = healthy.map(|copy| (copy.address.as_str(), copy.port)).collect();
/// assert!(addresses.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Services {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) namespace: String,
}

impl Services {
    /// Those of another namespace, or with `*` of all.
    pub fn namespace(&self, namespace: impl Into<String>) -> Self {
        Self { catalog: self.catalog.clone(), namespace: namespace.into() }
    }

    /// Every copy of every service, in the order of their namespaces, names and ids.
    pub fn list(&self) -> Vec<ServiceRegistration> {
        self.catalog.find(&self.namespace, None)
    }

    /// The copies of one service, healthy or not.
    pub fn get(&self, name: &str) -> Vec<ServiceRegistration> {
        self.catalog.find(&self.namespace, Some(name))
    }

    /// The copies of one service as soon as `is_wanted` accepts them, if that is within `timeout`. It
    /// is asked again whenever a copy comes, goes or changes its status.
    pub fn wait_until(
        &self,
        name: &str,
        timeout: Duration,
        mut is_wanted: impl FnMut(&[ServiceRegistration]) -> bool,
    ) -> Option<Vec<ServiceRegistration>> {
        let (began, mut subscriber) = (Instant::now(), Subscriber::default());
        loop {
            self.catalog.watch(Some(name), &mut subscriber);
            let copies = self.get(name);
            if is_wanted(&copies) {
                return Some(copies);
            }
            subscriber.woken.recv_timeout(timeout.checked_sub(began.elapsed())?).ok()?;
        }
    }
}

impl std::fmt::Debug for Services {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Services").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
