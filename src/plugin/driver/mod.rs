//! The task driver's traits.

mod context;
mod guarded;
mod handle;

use std::path::Path;
use std::sync::Arc;

pub use context::TaskContext;
pub(crate) use guarded::GuardedDriver;
use handle::not_supported;
pub use handle::{ExecSession, Started, TaskHandle};

#[cfg(doc)]
use super::ErrorKind;
use super::{Cancel, PluginError, Refresh};
use crate::model::{
    Capabilities, CreatedResources, DriverFingerprint, NetworkIsolation, StoredHandle, TaskConfig,
    TaskNetwork,
};
use crate::schema::Spec;

/// Runs tasks: in this process, or as the client of a plugin in another.
///
/// A useful driver has [`fingerprint`](Self::fingerprint), [`task_schema`](Self::task_schema),
/// [`start`](Self::start) and [`open`](Self::open). What it leaves out does nothing, or fails
/// with [`ErrorKind::NotSupported`]. Any method may be called from several threads at once.
///
/// ```
/// use hostler::model::{DriverFingerprint, TaskConfig};
/// use hostler::plugin::{Cancel, Driver, ErrorKind, PluginError, TaskContext};
///
/// struct Idle;
///
/// impl Driver for Idle {
///     fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
///         Ok(DriverFingerprint::healthy().attribute("driver.idle.version", "1"))
///     }
/// }
///
/// // A driver is tested by calling it. `examples/timer-driver.rs` is one that runs tasks.
/// let refusal = Idle.start(&TaskContext::new(TaskConfig::default()), &Cancel::never());
/// assert_eq!(refusal.unwrap_err().kind(), ErrorKind::NotSupported);
/// ```
///
/// # One run of a task
///
/// [`validate`](Self::validate), [`prestart`](Self::prestart), [`start`](Self::start); the host
/// stores the handle and [waits](TaskHandle::wait); it stores the exit result and
/// [destroys](TaskHandle::destroy) the run. A restart does it all again under a new id. When the
/// task is gone for good, [`cleanup`](Self::cleanup).
///
/// Nomad's protocol has only some of these calls. A driver that is served validates, prestarts
/// and starts within `StartTask`, and cleans up within `DestroyTask`. A driver in another process
/// is validated by its schema alone, and cannot update limits.
///
/// When a driver is served:
///
/// - `init` runs before the first call that needs the driver, since Nomad 1.11.3 never calls `Init`.
/// - The ports of `prestart`'s network become `NOMAD_PORT_LABEL`. What it has created travels in the
///   handle, and so outlives the plugin. A failed or cancelled start is destroyed and cleaned up.
/// - A `wait` that fails as unavailable is made again every 500 ms, after `open`, since Nomad takes
///   any failed wait for the task's end.
/// - `DestroyTask` calls `destroy`, or `abandon` if `open` has failed. It then calls `cleanup`, up to
///   four times while the error is recoverable. What remains waits for another `DestroyTask`.
///
/// # Who makes what
///
/// - **Directories** are the host's: `alloc/{logs,tmp,data}` and `NAME/{local,secrets,private,tmp}`
///   under [`TaskConfig::alloc_dir`]. They exist before `prestart`, and outlast `destroy`. For
///   [`Chroot`](crate::model::FsIsolation::Chroot), Nomad also fills the task's directory with
///   system files; the built-in drivers mount their own, and need none.
/// - **FIFOs** at [`TaskConfig::stdout_path`] and [`TaskConfig::stderr_path`] are the host's. A
///   process that outlives the host reads them from before `start`. The driver opens them for
///   writing, and closes them when the task has ended.
/// - **Cgroups** are the driver's, except that a host that can makes one first and names it in
///   [`cpuset_cgroup`](crate::model::LinuxResources::cpuset_cgroup). The host removes that one.
///
/// # What survives
///
/// A task outlives its handle, its driver and its host: dropping them stops nothing. The host
/// keeps the [`StoredHandle`] and the [`CreatedResources`], and nothing else of the driver's. A
/// call that fails with [`ErrorKind::Unavailable`] says nothing about the task: get the driver
/// again, [`open`](Self::open) the task, and go on.
pub trait Driver: Send + Sync {
    /// Whether it can run tasks now, and its attributes. Only a change is reported.
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError>;

    /// When to fingerprint again. By default, every 30 seconds.
    fn refresh(&self) -> Refresh {
        Refresh::default()
    }

    /// Starts its background work, once the host has chosen to use it.
    ///
    /// The host calls this, before the first fingerprint.
    fn init(&self) -> Result<(), PluginError> {
        Ok(())
    }

    /// Ends its background work. Its tasks go on.
    ///
    /// The host calls this when it stops the driver.
    fn shutdown(&self) -> Result<(), PluginError> {
        Ok(())
    }

    /// The schema of a task's `config` block. By default a task takes none.
    fn task_schema(&self) -> Result<Option<Spec>, PluginError> {
        Ok(None)
    }

    /// What it can do.
    fn capabilities(&self) -> Result<Capabilities, PluginError> {
        Ok(Capabilities::default())
    }

    /// Refuses a task for what its schema cannot say. It changes nothing, and the task's
    /// directories need not exist.
    fn validate(&self, _task: &TaskConfig) -> Result<(), PluginError> {
        Ok(())
    }

    /// Does the slow preparation, such as pulling an image.
    ///
    /// It adds what it makes to `created` as it goes, so the host has that even when it fails.
    /// The network that it returns is provisional: the host puts it in the task's environment.
    fn prestart(
        &self,
        _task: &TaskContext,
        _created: &mut CreatedResources,
        _cancel: &Cancel,
    ) -> Result<Option<TaskNetwork>, PluginError> {
        Ok(None)
    }

    /// Starts the task. If it fails, nothing runs; only a
    /// [recoverable](PluginError::recoverable) failure is tried again.
    fn start(&self, _task: &TaskContext, _cancel: &Cancel) -> Result<Started, PluginError> {
        Err(not_supported("starting tasks"))
    }

    /// Finds a task again, be it running or ended, until it is destroyed. Opening a task twice
    /// is harmless. An error other than [`ErrorKind::Unavailable`] means that the task is lost.
    fn open(&self, _stored: &StoredHandle) -> Result<Arc<dyn TaskHandle>, PluginError> {
        Err(not_supported("recovering tasks"))
    }

    /// Finds the run that has `task.id`, running or ended, when a host died between
    /// [`start`](Self::start) and storing the handle.
    ///
    /// `None` means that the run never started, or that the driver has no way to look, which is
    /// the default. The host then starts the task, so a driver that looked and cannot tell must
    /// return an error. Nomad's protocol has no such call.
    fn find(&self, _task: &TaskConfig) -> Result<Option<Started>, PluginError> {
        Ok(None)
    }

    /// Destroys by force what is left of a task that [`open`](Self::open) could not recover.
    /// Success does not mean that the task was found.
    fn abandon(&self, _stored: &StoredHandle) -> Result<(), PluginError> {
        Ok(())
    }

    /// Destroys by force what the driver has for an allocation of which the host has found the
    /// directory and no record, as after the loss of its state. The host's id may have changed
    /// since, and the allocation may have used another driver.
    ///
    /// The host has ended the allocation's keepers. It calls this once the driver is healthy, again
    /// after an error, and at each start for as long as the directory is there. Nomad's protocol
    /// has no such call.
    fn destroy_orphans(&self, _alloc_id: &str, _alloc_dir: &Path) -> Result<(), PluginError> {
        Ok(())
    }

    /// Removes what [`prestart`](Self::prestart) made, and takes each thing out of `created`.
    ///
    /// What is gone already is no error. The host skips the call when `created` is empty, and
    /// after a [recoverable](PluginError::recoverable) error calls again with what remains.
    fn cleanup(
        &self,
        _task: &TaskConfig,
        _created: &mut CreatedResources,
    ) -> Result<(), PluginError> {
        Ok(())
    }

    /// Makes the network that an allocation's tasks share, if the driver
    /// [must](Capabilities::must_create_network). The flag is false if it was there already.
    fn create_network(
        &self,
        _alloc_id: &str,
        _hostname: &str,
    ) -> Result<(NetworkIsolation, bool), PluginError> {
        Err(not_supported("creating networks"))
    }

    /// Removes what [`create_network`](Self::create_network) made.
    fn destroy_network(
        &self,
        _alloc_id: &str,
        _network: &NetworkIsolation,
    ) -> Result<(), PluginError> {
        Err(not_supported("destroying networks"))
    }
}

impl std::fmt::Debug for dyn Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
