//! One run of a task: a container.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::container::{dropped_limit, limits, shared_cpuset};
use super::engine::{Container, EngineError, RETRY_PAUSE, found};
use super::exec;
use super::images::PulledImage;
use super::logs::Logs;
use super::shared::Shared;
use super::stats::Meter;
use crate::builtin::runtime::Pins;
use crate::model::{
    ExecResult, ExitResult, StoredHandle, TaskNetwork, TaskState, TaskStats, TaskStatus,
    TaskUpdate, printable,
};
use crate::plugin::{Cancel, ErrorKind, ExecSession, PluginError, TaskHandle};
use crate::sys::isolation::signal;
use crate::sys::thread::lock;

/// How often a wait checks that the container's log copier still runs.
const COPIER_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How long a container may outlast SIGKILL before that is an error.
const KILL_TIMEOUT: Duration = Duration::from_secs(120);
/// A memory limit, in bytes, that no machine reaches.
const UNLIMITED_MEMORY: i64 = 1 << 60;

/// The driver's part of a stored handle.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub container_id: String,
    pub started_at: SystemTime,
    pub network: TaskNetwork,
    pub image: Option<PulledImage>,
}

pub(super) struct Handle {
    shared: Arc<Shared>,
    stored: StoredHandle,
    record: Record,
    pub(super) logs: Logs,
    meter: Mutex<Meter>,
    /// Kept, since someone else may remove the container once it has ended.
    exit: OnceLock<ExitResult>,
}

fn exit_of(container: &Container) -> ExitResult {
    // The engine sets its flag for the kill of any process, which the task may have outlived.
    let oom_killed = container.state.oom_killed && container.state.exit_code != 0;
    let error = oom_killed.then(|| "OOM Killed".into());
    ExitResult { oom_killed, error, ..ExitResult::code(container.state.exit_code) }
}

fn signal_number(name: &str) -> Result<String, PluginError> {
    Ok(signal::parse(name).map_err(PluginError::invalid)?.as_raw().to_string())
}

impl Handle {
    pub(super) fn new(shared: Arc<Shared>, stored: StoredHandle, record: Record) -> Self {
        let logs = Logs::of(&shared, &stored.config, &record.container_id);
        let core_mhz = shared.context.topology().total_mhz() as f64 / shared.cores() as f64;
        let meter = Mutex::new(Meter::new(core_mhz, record.started_at));
        Self { shared, stored, record, logs, meter, exit: OnceLock::new() }
    }

    pub(super) fn id(&self) -> &str {
        &self.record.container_id
    }

    pub(super) fn not_found(&self) -> PluginError {
        // Nomad recognises this error by the start of its text.
        let message = format!("task not found for given id: container {:.12} is gone", self.id());
        PluginError::new(ErrorKind::TaskNotFound, message)
    }

    fn check_known(&self) -> Result<(), PluginError> {
        if self.shared.is_known(self.id()) { Ok(()) } else { Err(self.not_found()) }
    }

    /// `what` completes "cannot ... container".
    fn failed(&self, what: &str, error: EngineError) -> PluginError {
        match error.is_missing() {
            true => self.not_found(),
            false => error.doing(format_args!("{what} container {:.12}", self.id())),
        }
    }

    fn container(&self) -> Result<Container, PluginError> {
        self.check_known()?;
        self.shared.engine.container(self.id()).map_err(|error| self.failed("inspect", error))
    }

    pub(super) fn warn_of_logs(&self, cause: std::io::Error) {
        let (id, cause) = (self.id(), cause.to_string());
        log::warn!("cannot copy the output of container {id:.12}: {}", printable(&cause));
    }

    /// Gives the exit code, or `None` if it outlasts `time`.
    fn await_exit(&self, time: Duration, cancel: &Cancel) -> Result<Option<i32>, EngineError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Ended {
            status_code: i32,
        }
        let call = self.shared.engine.post(&["containers", self.id(), "wait"]);
        match call.timeout(Some(time)).cancel(cancel).parse::<Ended>() {
            Err(EngineError::TimedOut) => Ok(None),
            ended => Ok(Some(ended?.status_code)),
        }
    }

    /// Returns `None` if the container still runs after [`COPIER_CHECK_INTERVAL`].
    fn poll_exit(&self, cancel: &Cancel) -> Result<Option<ExitResult>, EngineError> {
        let Some(code) = self.await_exit(COPIER_CHECK_INTERVAL, cancel)? else { return Ok(None) };
        Ok(match found(self.shared.engine.container(self.id()))? {
            // An engine that shuts down ends its waits, and may leave its containers running.
            Some(container) if container.state.running => {
                cancel.wait(RETRY_PAUSE);
                None
            }
            Some(container) => Some(exit_of(&container)),
            None => Some(ExitResult::code(code)),
        })
    }

    /// Signals it, and says whether it ended within `time`.
    fn stop(&self, signal: &str, time: Duration, cancel: &Cancel) -> Result<bool, EngineError> {
        let (engine, since) = (&self.shared.engine, Instant::now());
        if let Err(error) = engine.signal(self.id(), signal) {
            // Engines differ in how they say that it has just ended.
            let ended =
                !error.is_transient() && self.await_exit(RETRY_PAUSE * 10, cancel)?.is_some();
            return if ended { Ok(true) } else { Err(error) };
        }
        Ok(self.await_exit(time.saturating_sub(since.elapsed()), cancel)?.is_some())
    }
}

impl TaskHandle for Handle {
    fn stored(&self) -> StoredHandle {
        self.stored.clone()
    }

    /// It retries while the engine is unreachable, since after an error Nomad starts a second copy.
    fn wait(&self, cancel: &Cancel) -> Result<ExitResult, PluginError> {
        self.check_known()?;
        let mut has_warned = false;
        while self.exit.get().is_none() {
            // Its successor must be told of the task, or would take the container for dangling.
            if self.shared.stopped.load(Ordering::Relaxed) {
                return Err(PluginError::new(
                    ErrorKind::Unavailable,
                    "the driver has been stopped",
                ));
            }
            match self.poll_exit(cancel) {
                Ok(Some(exit)) => drop(self.exit.set(exit)),
                Ok(None) => {
                    has_warned = false;
                    if let Err(cause) = self.logs.ensure_copier() {
                        self.warn_of_logs(cause);
                    }
                }
                Err(error) if error.is_missing() || cancel.is_cancelled() => {
                    let error = if error.is_missing() { error } else { EngineError::Cancelled };
                    return Err(self.failed("wait for", error));
                }
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        log::warn!("{}; trying on", self.failed("wait for", error));
                    }
                    cancel.wait(RETRY_PAUSE);
                }
            }
        }
        self.logs.finish(cancel).unwrap_or_else(|cause| self.warn_of_logs(cause));
        let exit = self.exit.get().filter(|_| !cancel.is_cancelled()).cloned();
        exit.ok_or_else(|| self.failed("wait for", EngineError::Cancelled))
    }

    fn kill(
        &self,
        signal: Option<&str>,
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<(), PluginError> {
        self.check_known()?;
        let signal = signal.filter(|name| !name.is_empty()).map(signal_number).transpose()?;
        let stopped = self.shared.engine.container(self.id()).and_then(|container| {
            let images = container.config.stop_signal.as_str().filter(|name| !name.is_empty());
            let signal = signal.as_deref().or(images).unwrap_or("SIGTERM");
            let ended = !container.state.running
                || !timeout.is_zero() && self.stop(signal, timeout, cancel)?
                || self.stop("SIGKILL", KILL_TIMEOUT, cancel)?;
            if ended { Ok(()) } else { Err(EngineError::TimedOut) }
        });
        found(stopped).map(drop).map_err(|error| self.failed("stop", error))
    }

    fn destroy(&self, force: bool) -> Result<(), PluginError> {
        let (engine, never) = (&self.shared.engine, Cancel::never());
        let container =
            found(engine.container(self.id())).map_err(|it| self.failed("inspect", it))?;
        if container.is_some_and(|container| container.state.running) {
            if !force {
                return Err(PluginError::invalid("the task still runs: stop it, or use force"));
            }
            found(self.stop("SIGKILL", KILL_TIMEOUT, &never))
                .map_err(|it| self.failed("stop", it))?;
        }
        self.logs.finish(&never).unwrap_or_else(|cause| self.warn_of_logs(cause));
        if self.shared.settings.gc.container {
            engine.remove(self.id()).map_err(|error| self.failed("remove", error))?;
        }
        self.logs.end();
        Pins::remove(&self.stored.config)?;
        self.shared.forget(self.id());
        Ok(())
    }

    fn inspect(&self) -> Result<TaskStatus, PluginError> {
        let container = self.container()?;
        let ended = !container.state.running;
        Ok(TaskStatus {
            id: self.stored.config.id.clone(),
            name: self.stored.config.name.clone(),
            state: if ended { TaskState::Exited } else { TaskState::Running },
            started_at: container.state.started_at,
            completed_at: container.state.finished_at.filter(|_| ended),
            exit: ended.then(|| exit_of(&container)),
            attributes: [("container_id".into(), container.id)].into(),
            network: Some(self.record.network.clone()),
        })
    }

    fn update(&self, update: &TaskUpdate) -> Result<(), PluginError> {
        let Some(resources) = &update.resources else { return Ok(()) };
        let options = self.stored.config.decode()?;
        let mut limits = limits(&options, resources, self.shared.cores());
        // The engine ignores a zero, so a limit is removed by setting it very high.
        let before = self.container()?.host_config;
        let was_set = |field: &str| before[field].as_i64() > Some(0);
        if was_set("Memory") && resources.memory_max_mb < 0 && limits["Memory"] == 0 {
            limits["Memory"] = UNLIMITED_MEMORY.into();
            limits["MemorySwap"] = UNLIMITED_MEMORY.into();
        }
        if was_set("MemoryReservation") && limits["MemoryReservation"] == 0 {
            limits["MemoryReservation"] = limits["Memory"].clone();
        }
        let has_set = before["CpusetCpus"].as_str().is_some_and(|cores| !cores.is_empty());
        if let Some(cores) = shared_cpuset(&options, resources, has_set)? {
            limits["CpusetCpus"] = cores.into();
        }
        let updated = self.shared.engine.update(self.id(), &limits);
        let warnings = updated.map_err(|error| self.failed("change the limits of", error))?;
        if let Some(why) = dropped_limit(&limits, &self.container()?.host_config, &warnings) {
            return Err(PluginError::other(why));
        }
        for warning in warnings {
            let id = self.id();
            log::warn!("the Docker engine warns of container {id:.12}: {}", printable(&warning));
        }
        Ok(())
    }

    fn stats(&self) -> Result<TaskStats, PluginError> {
        self.check_known()?;
        // Locked throughout, so that samples are taken in order.
        let mut meter = lock(&self.meter);
        let call = self.shared.engine.get(&["containers", self.id(), "stats"]);
        let stats = call.query("stream", "0").query("one-shot", "1").parse::<Value>();
        Ok(meter.sample(&stats.map_err(|error| self.failed("measure", error))?))
    }

    fn signal(&self, signal: &str) -> Result<(), PluginError> {
        self.check_known()?;
        let sent = self.shared.engine.signal(self.id(), &signal_number(signal)?);
        sent.map_err(|error| self.failed("signal", error))
    }

    fn exec(
        &self,
        command: &[String],
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<ExecResult, PluginError> {
        self.check_known()?;
        exec::run(&self.shared.engine, self.id(), command, timeout, cancel)
    }

    fn exec_streaming(
        &self,
        session: ExecSession,
        cancel: &Cancel,
    ) -> Result<ExitResult, PluginError> {
        self.check_known()?;
        exec::stream(&self.shared.engine, self.id(), session, cancel)
    }
}
