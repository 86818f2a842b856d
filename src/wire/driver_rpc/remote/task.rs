//! A task of a driver in another process.

use std::sync::Mutex;
use std::time::Duration;

use crossbeam_channel::select;

use crate::model::{ExecResult, ExitResult, StoredHandle, TaskStats, TaskStatus};
use crate::plugin::{Cancel, ErrorKind, ExecSession, PluginError, TaskHandle};
use crate::sys::thread::lock;
use crate::wire::client::{Connection, FOR_EVER, Pending, cancelled};
use crate::wire::convert::write_duration;
use crate::wire::driver_rpc::{self as method, messages};
use crate::wire::proto::driver as pb;

/// With an interval of zero, Go drivers either spin or panic.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// The interval to request for a single sample. Some drivers wait one interval before the first.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// What a destroy by force gets beyond the usual deadline. Podman's driver first gives the
/// container a minute to stop.
const FORCE_STOP_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct RemoteTask {
    connection: Connection,
    stored: StoredHandle,
    /// A `WaitTask` whose caller has stopped waiting. It stays open for the next caller, because
    /// a driver may work only while it is: Podman's copies a task's journal.
    open_wait: Mutex<Option<Pending<ExitResult>>>,
}

impl RemoteTask {
    pub(super) fn new(connection: Connection, stored: StoredHandle) -> Self {
        Self { connection, stored, open_wait: Mutex::default() }
    }

    fn id(&self) -> String {
        self.stored.config.id.clone()
    }

    fn stats_request(&self, interval: Duration) -> pb::TaskStatsRequest {
        let collection_interval = write_duration(interval.max(SHORTEST_INTERVAL));
        pb::TaskStatsRequest { task_id: self.id(), collection_interval, ..Default::default() }
    }
}

pub(super) fn destroy(connection: &Connection, id: &str, force: bool) -> Result<(), PluginError> {
    let request = pb::DestroyTaskRequest { task_id: id.into(), force, ..Default::default() };
    let deadline =
        connection.deadline_after(if force { FORCE_STOP_TIMEOUT } else { Duration::ZERO });
    connection.call_within(deadline, method::DESTROY_TASK, &request, |_| Ok(())).wait()
}

impl TaskHandle for RemoteTask {
    fn stored(&self) -> StoredHandle {
        self.stored.clone()
    }

    fn wait(&self, cancel: &Cancel) -> Result<ExitResult, PluginError> {
        let request = pb::WaitTaskRequest { task_id: self.id(), ..Default::default() };
        let open = lock(&self.open_wait).take();
        let call = open.unwrap_or_else(|| {
            self.connection.call_within(None, method::WAIT_TASK, &request, messages::read_wait)
        });
        select! {
            recv(call.channel()) -> received => return call.read(received),
            recv(cancel.channel()) -> _ => {}
        }
        *lock(&self.open_wait) = Some(call);
        Err(cancelled())
    }

    fn kill(
        &self,
        signal: Option<&str>,
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<(), PluginError> {
        let request = pb::StopTaskRequest {
            task_id: self.id(),
            timeout: write_duration(timeout.min(FOR_EVER)),
            signal: signal.unwrap_or_default().into(),
            ..Default::default()
        };
        let deadline = self.connection.deadline_after(timeout);
        let call = self.connection.call_within(deadline, method::STOP_TASK, &request, |_| Ok(()));
        call.wait_unless(cancel)
    }

    fn destroy(&self, force: bool) -> Result<(), PluginError> {
        destroy(&self.connection, &self.stored.config.id, force)
    }

    fn inspect(&self) -> Result<TaskStatus, PluginError> {
        let request = pb::InspectTaskRequest { task_id: self.id(), ..Default::default() };
        self.connection.call(method::INSPECT_TASK, &request, messages::read_status).wait()
    }

    fn stats(&self) -> Result<TaskStats, PluginError> {
        let request = self.stats_request(SAMPLE_INTERVAL);
        self.connection.first(method::TASK_STATS, &request, messages::read_stats)
    }

    fn watch_stats(
        &self,
        interval: Duration,
        cancel: &Cancel,
        each: &mut dyn FnMut(TaskStats),
    ) -> Result<(), PluginError> {
        let request = self.stats_request(interval);
        let samples = self.connection.stream(method::TASK_STATS, &request, messages::read_stats);
        while !cancel.is_cancelled() {
            match samples.next(cancel) {
                Ok(Some(sample)) => each(sample),
                Ok(None) => {
                    return Err(PluginError::other("the driver has ended the task's stats"));
                }
                Err(_) if cancel.is_cancelled() => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn signal(&self, signal: &str) -> Result<(), PluginError> {
        let signal = signal.into();
        let request = pb::SignalTaskRequest { task_id: self.id(), signal, ..Default::default() };
        self.connection.call(method::SIGNAL_TASK, &request, |_| Ok(())).wait()
    }

    fn exec(
        &self,
        command: &[String],
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<ExecResult, PluginError> {
        messages::check_command(command)?;
        // To a Go driver, zero is a deadline that has passed.
        let timeout = if timeout.is_zero() { FOR_EVER } else { timeout.min(FOR_EVER) };
        let request = pb::ExecTaskRequest {
            task_id: self.id(),
            command: command.to_vec(),
            timeout: write_duration(timeout),
            ..Default::default()
        };
        let deadline = self.connection.deadline_after(timeout);
        let call =
            self.connection.call_within(deadline, method::EXEC_TASK, &request, messages::read_exec);
        call.wait_unless(cancel).map_err(|error| match error.message() {
            text if text.contains("context deadline exceeded") => {
                PluginError::new(ErrorKind::TimedOut, text)
            }
            _ => error,
        })
    }

    fn exec_streaming(
        &self,
        session: ExecSession,
        cancel: &Cancel,
    ) -> Result<ExitResult, PluginError> {
        messages::check_command(&session.command)?;
        super::exec::run(&self.connection, self.id(), session, cancel)
    }
}
