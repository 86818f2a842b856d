//! A host's CSI volumes.

use std::sync::Arc;

use super::Host;
use crate::csi_volumes::{CsiCatalog, Plugins};
use crate::store::StoreError;
use crate::task::CsiVolumes;
use crate::variables::Variables;

impl Host {
    /// The CSI volumes that were registered on it, or on a host before it.
    pub fn csi_volumes(&self) -> CsiVolumes {
        CsiVolumes(self.jobs().0)
    }

    pub(super) fn open_csi_volumes(
        &self,
        variables: Variables,
    ) -> Result<Arc<CsiCatalog>, StoreError> {
        let context = &self.loader.context;
        let root = match context.data_dir() {
            Some(dir) => dir.join("csi"),
            None => {
                let id = context.host_id().unwrap_or_default();
                std::env::temp_dir().join(format!("hostler-volumes-{id:.13}"))
            }
        };
        let root = std::path::absolute(&root).map_err(|cause| StoreError::io(root, cause))?;
        let plugins = Plugins::new(self.registry.clone(), self.loader.timing.clone());
        CsiCatalog::open(self.loader.store.clone(), variables, plugins, root).map(Arc::new)
    }

    pub(super) fn close_csi_volumes(&self) {
        let Some(jobs) = self.tasks.jobs.get() else { return };
        let csi = &jobs.manager.shared.host.csi;
        if !self.loader.durable {
            csi.abandon_all();
        }
        csi.close();
    }
}
