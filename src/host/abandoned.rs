//! Removes what a host with no state has left, after it was killed.

use super::{HostBuilder, HostError};
use crate::alloc::{AbandonedRoot, remove_abandoned};
use crate::loader::RuntimeDir;

impl HostBuilder {
    /// Ends the tasks of this user's killed hosts that had no state, and removes their files. It starts
    /// a host only if there are any. It returns why some stay.
    #[doc(hidden)] // For `hostler run`.
    pub fn remove_abandoned_tasks(self) -> Result<Vec<String>, HostError> {
        let roots = AbandonedRoot::all();
        if roots.is_empty() {
            return Ok(Vec::new());
        }
        let host = self.stateless().start()?;
        let (node, jobs) = (host.first_batch().node, host.jobs());
        let mut failures = Vec::new();
        for root in roots {
            // The plugins end first, so that none starts a task or writes to its directory.
            let plugins = remove_plugins(&root);
            let tasks = remove_abandoned(&jobs.0.manager.shared, &node, &root.path);
            if let Err(error) = tasks.and(plugins) {
                failures.push(format!("the killed run in {:?} is not removed: {error}", root.path));
            }
        }
        Ok(failures)
    }
}

fn remove_plugins(root: &AbandonedRoot) -> Result<(), Box<dyn std::error::Error>> {
    let name = RuntimeDir::name(root.host_id.as_ref());
    Ok(RuntimeDir::open(root.path.with_file_name(&name), &name)?.remove_all()?)
}
