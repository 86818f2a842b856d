//! Starts a process under the task's keeper, and finds it again.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::cgroup::{self, Overrides};
use super::denied_ids::DeniedIds;
use super::handle::{ProcessHandle, Record};
use super::wait::cancelled;
use crate::keeper::{Call, Executable, Keeper, KeeperError, RunState};
use crate::model::{DriverFingerprint, StoredHandle, TaskConfig};
use crate::plugin::{Cancel, Context, ErrorKind, PluginError, TaskHandle};
use crate::sys::isolation::Doing;
use crate::sys::isolation::launch::{Isolation, Launch};
use crate::sys::isolation::privileges::User;
use crate::sys::untrusted;

/// The version that `raw_exec`, `exec` and `java` report.
pub(super) const VERSION: &str = "0.1.0";
/// How long a host may take to open its end of a FIFO.
const FIFO_READER_TIMEOUT: Duration = Duration::from_secs(30);

/// What to run. Its output goes to the task's FIFOs, and it joins the task's network namespace.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    /// A name with no slash is looked for on the `PATH` of `env`.
    pub(crate) argv: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) dir: PathBuf,
    /// A name or a number. Empty is the host's own user.
    pub(crate) user: String,
    /// The driver's own, kept in the stored handle: see [`ProcessHandle::notes`].
    pub(crate) notes: BTreeMap<String, String>,
    pub(super) prefer_local: bool,
    pub(super) work_dir: Option<PathBuf>,
    pub(super) oom_score_adj: i64,
    pub(super) denied_ids: DeniedIds,
    pub(super) resolv_conf: Option<String>,
    pub(super) isolation: Option<Isolation>,
    /// Whether the task's `memory` is its limit. An emulator or a runtime needs more than it gives.
    pub(super) limits_memory: bool,
    pub(super) cgroup_overrides: Overrides,
}

impl Program {
    /// `argv`, on the host, with the task's environment, directory and user.
    pub(crate) fn new(task: &TaskConfig, argv: Vec<String>) -> Self {
        Self {
            argv,
            env: task.device_env.clone().into_iter().chain(task.env.clone()).collect(),
            dir: task.task_dir(),
            user: task.user.clone(),
            notes: BTreeMap::new(),
            prefer_local: false,
            work_dir: None,
            oom_score_adj: task.resources.linux.oom_score_adj,
            denied_ids: DeniedIds::default(),
            resolv_conf: None,
            isolation: None,
            limits_memory: false,
            cgroup_overrides: Overrides::default(),
        }
    }
}

/// Runs a driver's tasks as processes. It starts nothing until it is asked to.
pub(crate) struct Supervisor {
    pub(super) context: Context,
    core_mhz: f64,
    is_served: bool,
}

impl Supervisor {
    pub(crate) fn new(context: &Context) -> Self {
        let topology = match context.topology() {
            told if told.cores.is_empty() => &crate::sys::machine::topology(),
            told => told,
        };
        let core_mhz = topology.total_mhz() as f64 / topology.cores.len() as f64;
        Self { context: context.clone(), core_mhz, is_served: context.host_id().is_none() }
    }

    /// Returns `healthy`, or an unhealthy fingerprint if no executable can be a keeper.
    pub(crate) fn require_keeper(&self, healthy: DriverFingerprint) -> DriverFingerprint {
        let found = Executable::find(self.context.keeper.as_deref());
        found.map_or_else(|why| DriverFingerprint::unhealthy(why.to_string()), |_| healthy)
    }

    /// Returns once the program runs. An earlier run of the task that is still there is killed.
    pub(crate) fn start(
        &self,
        task: &TaskConfig,
        program: Program,
        cancel: &Cancel,
    ) -> Result<Arc<ProcessHandle>, PluginError> {
        let Program { argv, mut env, dir, notes, prefer_local, isolation, .. } = program;
        let user = other_user(&program.user)?;
        program.denied_ids.check(user.as_ref())?;
        if let Some(user) = user.as_ref().filter(|_| isolation.is_some()) {
            describe_user(user, &mut env, self.is_served);
        }
        let membership = match isolation {
            Some(_) => cgroup::isolated_membership(task)?,
            None => cgroup::membership(task, &program.cgroup_overrides, &self.context)?,
        };
        let mut resources = task.resources.clone();
        if isolation.is_none() && !program.limits_memory {
            resources.memory_max_mb = -1;
        }
        let network = task.network_isolation.as_ref().filter(|network| !network.path.is_empty());
        let launch = Launch {
            argv,
            env,
            dir: std::path::absolute(dir)?,
            prefer_local,
            work_dir: program.work_dir,
            oom_score_adj: program.oom_score_adj,
            user,
            network_namespace: network.map(|network| PathBuf::from(&network.path)),
            resolv_conf: program.resolv_conf,
            isolation,
            membership,
        };
        let stdin = File::open("/dev/null")?;
        let stdout = open_output(&task.stdout_path, cancel)?;
        let stderr = open_output(&task.stderr_path, cancel)?;
        if cancel.is_cancelled() {
            return Err(cancelled());
        }
        let keeper = Keeper::of(&task.alloc_dir, &task.name);
        keeper.ensure(self.context.keeper.as_deref())?;
        let call = Call::Start(Box::new((launch, resources)));
        let connection =
            keeper.begin(&task.id, call, &[stdin.as_fd(), stdout.as_fd(), stderr.as_fd()]);
        let run =
            connection.and_then(|connection| Keeper::reply(&connection)).map_err(start_failure)?;
        self.adopt(task, run, notes)
    }

    /// Implements [`Driver::find`](crate::plugin::Driver::find) for a program with no notes.
    pub(crate) fn find(
        &self,
        task: &TaskConfig,
    ) -> Result<Option<Arc<ProcessHandle>>, PluginError> {
        Self::find_run(task)?.map(|run| self.adopt(task, run, BTreeMap::new())).transpose()
    }

    /// What the task's keeper knows of the run that has `task.id`.
    pub(crate) fn find_run(task: &TaskConfig) -> Result<Option<RunState>, PluginError> {
        Keeper::of(&task.alloc_dir, &task.name).find(&task.id).map_err(|cause| {
            let message = format!("cannot ask the keeper whether the task has started: {cause}");
            PluginError::new(ErrorKind::Unavailable, message).recoverable().caused_by(cause)
        })
    }

    /// The handle of a run that has started.
    pub(crate) fn adopt(
        &self,
        task: &TaskConfig,
        run: RunState,
        notes: BTreeMap<String, String>,
    ) -> Result<Arc<ProcessHandle>, PluginError> {
        let RunState { keeper, process, cgroup, is_isolated, .. } = run;
        let record = Record { keeper, process, cgroup, measure_processes: !is_isolated, notes };
        self.handle(&StoredHandle::new(task, &record)?)
    }

    /// A task that is lost is ended, so that its host can safely start another. One of which
    /// nothing is known just now is opened, since a host may destroy a task that it cannot recover.
    pub(crate) fn open(&self, stored: &StoredHandle) -> Result<Arc<ProcessHandle>, PluginError> {
        let handle = self.handle(stored)?;
        match handle.state() {
            Err(error) if error.kind() == ErrorKind::TaskNotFound => Err(error),
            _ => Ok(handle),
        }
    }

    pub(crate) fn abandon(&self, stored: &StoredHandle) -> Result<(), PluginError> {
        self.handle(stored)?.destroy(true)
    }

    fn handle(&self, stored: &StoredHandle) -> Result<Arc<ProcessHandle>, PluginError> {
        ProcessHandle::new(stored.clone(), self.context.readiness.clone(), self.core_mhz)
            .map(Arc::new)
    }
}

fn start_failure(cause: KeeperError) -> PluginError {
    let error = PluginError::other(cause.to_string());
    let is_transient = matches!(cause, KeeperError::Transient { .. });
    if is_transient { error.recoverable() } else { error }.caused_by(cause)
}

/// The user to become, unless it is the one that this process is.
fn other_user(name: &str) -> Result<Option<User>, PluginError> {
    if name.is_empty() {
        return Ok(None);
    }
    let unknown = || {
        PluginError::invalid(format!(
            "there is no user {name:?}: add it, or change the task's user"
        ))
    };
    let (user, us) = (User::find(name)?.ok_or_else(unknown)?, rustix::process::geteuid());
    if us.is_root() {
        Ok(Some(user))
    } else if user.uid == us.as_raw() {
        Ok(None)
    } else {
        Err(PluginError::invalid(format!(
            "only root can run a task as {name:?}: run the host as root, or leave out the task's user"
        )))
    }
}

/// Sets `HOME`, `USER` and `LOGNAME` for `user`, unless the job has set them.
///
/// A hostler in this process has set them itself. Nomad does not say where a variable came from.
/// Its plugins have its environment, though, so a value that they have too is an inherited one.
fn describe_user(user: &User, env: &mut BTreeMap<String, String>, is_served: bool) {
    for (variable, value) in user.variables() {
        let given = env.get(variable);
        if given.is_none() || is_served && given == std::env::var(variable).ok().as_ref() {
            env.insert(variable.into(), value);
        }
    }
}

/// The task key `work_dir`, which is empty if it is not set.
pub(super) fn work_dir(given: &str) -> Result<Option<PathBuf>, PluginError> {
    match given {
        "" => Ok(None),
        path if path.starts_with('/') => Ok(Some(path.into())),
        path => Err(PluginError::invalid(format!(
            "work_dir is {path:?}: use an absolute path, such as \"${{NOMAD_TASK_DIR}}\""
        ))),
    }
}

/// Opens a FIFO for writing. A plain open would block for ever if no reader came.
fn open_output(path: &Path, cancel: &Cancel) -> Result<OwnedFd, PluginError> {
    let deadline = Instant::now() + FIFO_READER_TIMEOUT;
    loop {
        let opened = untrusted::open_task_output(path);
        if opened.as_ref().err().and_then(Errno::from_io_error) != Some(Errno::NXIO) {
            return Ok(opened.doing(format_args!("open {path:?} for the task's output"))?.into());
        } else if Instant::now() > deadline {
            let message = format!("nothing reads the task's output at {path:?}");
            return Err(PluginError::other(message).recoverable());
        } else if cancel.wait(Duration::from_millis(5)) {
            return Err(cancelled());
        }
    }
}
