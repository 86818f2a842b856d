//! How an embedder acts on one task.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{HostedAlloc, LogStream, Logs, Phase, TaskChange, TaskError, TaskInfo};
use crate::alloc::{
    AllocCommand, EventKind, Interest, Listener, LiveRun, Shared, Stage, TaskEntry, TaskSnapshot,
};
use crate::job::check;
use crate::model::{ExecResult, ExitResult, TaskStats};
use crate::plugin::{Cancel, ErrorKind, ExecSession, PluginError};
use crate::schema::ConfigError;

/// A task of a host's, across its restarts. It may be cloned and sent to other threads, and
/// dropping it stops nothing.
///
/// A call that needs it running waits for its first start or its recovery, for at most
/// [`Timing::call`](crate::Timing::call).
#[derive(Clone)]
pub struct HostedTask {
    alloc: HostedAlloc,
    /// Its place in its group.
    index: usize,
}

impl HostedAlloc {
    #[cfg(feature = "cluster")]
    pub(crate) fn view(&self) -> &crate::alloc::AllocEntry {
        &self.view
    }

    /// Its tasks, in the order written.
    pub fn tasks(&self) -> Vec<HostedTask> {
        (0..self.view.tasks.len()).map(|index| HostedTask::new(self.clone(), index)).collect()
    }

    /// The task of that name. With no name, it is the only main task.
    pub fn task(&self, name: Option<&str>) -> Result<HostedTask, TaskError> {
        let record = self.view.record();
        let tasks = &record.spec.group.tasks;
        let main =
            Vec::from_iter((0..tasks.len()).filter(|&index| tasks[index].lifecycle.is_none()));
        let index = match (name, &main[..]) {
            (Some(name), _) => self.index_of(name)?,
            (None, &[only]) => only,
            (None, _) => {
                let names = Vec::from_iter(tasks.iter().take(20).map(|task| &task.name));
                return Err(TaskError::Refused(format!(
                    "the allocation has several tasks: name one of {names:?}"
                )));
            }
        };
        Ok(HostedTask::new(self.clone(), index))
    }

    /// Sends a signal, such as `SIGHUP` or `hup`, to each of its tasks that runs.
    pub fn signal(&self, signal: &str) -> Result<(), TaskError> {
        let running =
            Vec::from_iter(self.tasks().into_iter().filter(|it| it.info().phase == Phase::Running));
        if running.is_empty() {
            return Err(TaskError::Refused("none of the allocation's tasks is running".into()));
        }
        let results: Vec<_> = running.iter().map(|task| task.signal(signal)).collect();
        results.into_iter().collect()
    }
}

impl HostedTask {
    pub(super) fn new(alloc: HostedAlloc, index: usize) -> Self {
        Self { alloc, index }
    }

    fn shared(&self) -> &Shared {
        self.alloc.shared()
    }

    fn view(&self) -> &TaskEntry {
        &self.alloc.view.tasks[self.index]
    }

    pub(crate) fn snapshot(&self) -> TaskSnapshot {
        self.alloc.view.snapshot(self.index)
    }

    pub(super) fn listen(&self) -> Arc<Listener> {
        self.alloc.view.changes.listen(Interest::Task(self.index))
    }

    /// Its allocation.
    pub fn alloc(&self) -> HostedAlloc {
        self.alloc.clone()
    }

    /// How it is now.
    pub fn info(&self) -> TaskInfo {
        TaskInfo::of(&self.alloc.view, self.index)
    }

    /// Waits until it has [finished](super::Phase::is_finished), or its host has ended.
    pub fn wait(&self) -> TaskInfo {
        self.wait_within(Duration::MAX).unwrap_or_else(|| self.info())
    }

    /// The same, if that is within `timeout`.
    pub fn wait_within(&self, timeout: Duration) -> Option<TaskInfo> {
        let alloc = &self.alloc.view;
        let is_finished = |task: &TaskEntry| task.record().outcome().is_some();
        // If it is the last, its allocation's ports are to be free by the time that this returns.
        let is_done = || {
            is_finished(self.view())
                && (alloc.record().is_finished() || !alloc.tasks.iter().all(is_finished))
        };
        alloc
            .changes
            .wait_until(timeout, || is_done() || self.shared().has_ended())
            .then(|| self.info())
    }

    /// Its output so far. [`follow_logs`](Self::follow_logs) waits for more.
    pub fn logs(&self, stream: LogStream) -> Logs {
        Logs::new(&self.alloc.view.record().dir, &self.view().name, stream)
    }

    /// How many bytes of its output could not be written to its log files.
    pub(crate) fn unlogged_bytes(&self) -> u64 {
        self.view().unlogged_bytes()
    }

    /// Asks it to stop: by its `kill_signal`, and by force after its `kill_timeout`. It stays
    /// stopped, unless its job is declared and is then changed or restarted.
    ///
    /// This does not [wait](Self::wait). A finished task is no error.
    pub fn stop(&self) -> Result<(), TaskError> {
        self.alloc.ask(|reply| AllocCommand::StopTask { index: self.index, force: false, reply })
    }

    /// [Stops](Self::stop) it by force, even if it is already stopping.
    pub fn kill(&self) -> Result<(), TaskError> {
        self.alloc.ask(|reply| AllocCommand::StopTask { index: self.index, force: true, reply })
    }

    /// The command of one of its `action` blocks, for [`exec`](Self::exec).
    pub fn action(&self, name: &str) -> Result<Vec<String>, TaskError> {
        let task = self.snapshot();
        let actions = &task.spec().actions;
        let action = actions.iter().find(|action| action.name == name);
        let action = action.ok_or_else(|| {
            super::allocation::no_such("action", name, actions.iter().map(|it| &it.name))
        })?;
        Ok([&action.command].into_iter().chain(&action.args).cloned().collect())
    }

    /// Sends it a signal, such as `SIGHUP` or `hup`.
    pub fn signal(&self, signal: &str) -> Result<(), TaskError> {
        let signal = check::signal_name(signal).map_err(ConfigError::new)?;
        self.call(|live| {
            self.require(live.capabilities.signals, "signals")?;
            self.alloc.view.add_event(
                self.index,
                EventKind::Signaling,
                &format!("it is sent {signal}"),
            );
            live.handle.signal(&signal)
        })
    }

    /// What it is using.
    pub fn stats(&self) -> Result<TaskStats, TaskError> {
        self.call(|live| live.handle.stats())
    }

    /// How the driver of its current run keeps it from the machine's files.
    #[cfg(feature = "cluster")]
    pub(crate) fn fs_isolation(&self) -> Result<crate::model::FsIsolation, TaskError> {
        self.call(|live| Ok(live.capabilities.fs_isolation))
    }

    /// Runs a command in it, with no input, until that ends or is cancelled. One that outlasts
    /// `timeout` is killed, unless that is zero.
    pub fn exec(
        &self,
        command: &[String],
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<ExecResult, TaskError> {
        self.call(|live| {
            self.check_command(live, command)?;
            live.handle.exec(command, timeout, cancel)
        })
    }

    /// Runs a command in it until that ends or is cancelled. Another thread must read the
    /// session's output meanwhile.
    pub fn exec_streaming(
        &self,
        session: ExecSession,
        cancel: &Cancel,
    ) -> Result<ExitResult, TaskError> {
        self.call(|live| {
            self.check_command(live, &session.command)?;
            live.handle.exec_streaming(session, cancel)
        })
    }

    /// Changes its kill timeout, or its limits if it runs and its driver can. After an error of
    /// the driver's, nothing has changed.
    pub fn update(&self, change: &TaskChange) -> Result<(), TaskError> {
        self.shared().check_not_ended()?;
        let (is_live, record) = (self.live().is_some(), self.view().record());
        let is_between_runs = match record.stage {
            Stage::Due(time) => time > SystemTime::UNIX_EPOCH,
            stage => stage == Stage::Waiting,
        };
        // At any other time its runner is inside a call that may take long.
        if record.halt.is_some() || !(is_live || is_between_runs) {
            return Err(TaskError::NotRunning { task: self.view().name.clone() });
        }
        let change =
            |reply| AllocCommand::ChangeTask { index: self.index, change: change.clone(), reply };
        self.alloc.view.ask(change).unwrap_or_else(|| {
            self.shared().check_not_ended()?;
            Err(TaskError::NotRunning { task: self.view().name.clone() })
        })
    }

    /// The current run. One that is being started or recovered is waited for.
    fn live(&self) -> Option<LiveRun> {
        let (host, mut live) = (&self.shared().host, None);
        let driver = self.snapshot().spec().driver.clone();
        // A reload has replaced the instance of the driver that the handle belongs to.
        let is_stale = |live: &LiveRun| {
            !host
                .registry
                .driver(&driver, host.timing.call)
                .ok()
                .is_none_or(|now| Arc::ptr_eq(&now, &live.driver))
        };
        self.alloc.view.changes.wait_until(host.timing.call, || {
            let task = self.snapshot();
            live = self.view().live().filter(|_| task.record.stage == Stage::Running);
            if live.take_if(|live| is_stale(live)).is_some() {
                self.view().request_reopen();
            }
            let is_on_its_way = match task.record.stage {
                Stage::Waiting => {
                    task.alloc.spec.group.tasks.iter().all(|it| it.lifecycle.is_none())
                }
                Stage::Due(time) => time == SystemTime::UNIX_EPOCH,
                Stage::Starting | Stage::Running => true,
                Stage::Exited | Stage::Ending(_) | Stage::Finished(_) => false,
            };
            live.is_some() || !is_on_its_way || self.shared().has_ended()
        });
        live
    }

    fn call<T>(
        &self,
        call: impl FnOnce(&LiveRun) -> Result<T, PluginError>,
    ) -> Result<T, TaskError> {
        let (live, task) = (self.live(), self.view().name.clone());
        self.shared().check_not_ended()?;
        match live {
            Some(live) => call(&live).map_err(|source| TaskError::Driver { task, source }),
            None => Err(TaskError::NotRunning { task }),
        }
    }

    fn check_command(&self, live: &LiveRun, command: &[String]) -> Result<(), PluginError> {
        if self.shared().host.client.disable_remote_exec == Some(true) {
            let message = "the agent file sets disable_remote_exec: remove that to run commands";
            return Err(PluginError::new(ErrorKind::NotSupported, message));
        }
        if command.is_empty() {
            return Err(PluginError::invalid("the command is empty: name a program to run"));
        }
        self.require(live.capabilities.exec, "exec")
    }

    fn require(&self, able: bool, what: &str) -> Result<(), PluginError> {
        if able {
            return Ok(());
        }
        let message =
            format!("the driver {:?} does not support {what}", self.snapshot().spec().driver);
        Err(PluginError::new(ErrorKind::NotSupported, message))
    }
}

impl std::fmt::Debug for HostedTask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostedTask").field("name", &self.view().name).finish_non_exhaustive()
    }
}
