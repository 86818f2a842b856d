//! A running pod: the `rkt run-prepared` process, and the pod's UUID.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cli::{Cli, Status, Uuid};
use crate::builtin::process::ProcessHandle;
use crate::builtin::runtime::Pins;
use crate::model::{
    ExecResult, ExitResult, StoredHandle, TaskNetwork, TaskStats, TaskStatus, printable,
};
use crate::plugin::{Cancel, ErrorKind, ExecSession, PluginError, TaskHandle};

/// How long stage 1 may take to start the app.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STATUS_PERIOD: Duration = Duration::from_millis(50);

/// What the stored handle holds besides the process.
#[derive(Debug, PartialEq)]
pub(super) struct PodRecord {
    pub(super) uuid: Uuid,
    /// The image's id, if the driver has fetched it.
    pub(super) image: Option<String>,
    pub(super) port_map: BTreeMap<String, i32>,
}

impl PodRecord {
    pub(super) fn to_map(&self) -> BTreeMap<String, String> {
        let ports =
            self.port_map.iter().map(|(label, port)| (format!("port.{label}"), port.to_string()));
        let image = self.image.clone().map(|id| ("image".into(), id));
        ports.chain(image).chain([("uuid".into(), self.uuid.to_string())]).collect()
    }

    pub(super) fn from_map(notes: &BTreeMap<String, String>) -> Result<Self, PluginError> {
        let uuid = notes.get("uuid").and_then(|uuid| uuid.clone().try_into().ok());
        let port = |(key, port): (&String, &String)| {
            Some((key.strip_prefix("port.")?.into(), port.parse().ok()?))
        };
        Ok(Self {
            uuid: uuid.ok_or_else(|| {
                PluginError::invalid("the handle names no pod, so it is not rkt's")
            })?,
            image: notes.get("image").cloned(),
            port_map: notes.iter().filter_map(port).collect(),
        })
    }
}

pub(super) struct Pod {
    cli: Cli,
    process: Arc<ProcessHandle>,
    notes: PodRecord,
}

impl Pod {
    pub(super) fn new(cli: Cli, process: Arc<ProcessHandle>, notes: PodRecord) -> Self {
        Self { cli, process, notes }
    }

    /// Waits until the app runs or the pod has ended, and gives its network. Before that, a signal
    /// would reach rkt and not the app, and there would be nothing to enter.
    pub(super) fn await_start(&self, cancel: &Cancel) -> Result<Option<TaskNetwork>, PluginError> {
        let (began, uuid) = (Instant::now(), &self.notes.uuid);
        while !self.has_ended(cancel)? {
            // It can fail while the pod moves from one of rkt's directories to the next.
            match self.cli.status(uuid) {
                Ok(Status { running: true, pid: Some(pid), address }) if !is_setting_up(pid) => {
                    if address.is_some() || self.notes.port_map.is_empty() {
                        return Ok(address.map(|address| self.network(address)));
                    }
                    return Err(PluginError::invalid(
                        "port_map needs a pod with a network of its own, and rkt gave it none, as \
                         the fly stage 1 never does: leave port_map out, or use another stage 1",
                    ));
                }
                _ if began.elapsed() <= START_TIMEOUT => {}
                Ok(_) => {
                    let message = format!(
                        "pod {uuid} did not start within {START_TIMEOUT:?}: see its stderr"
                    );
                    return Err(PluginError::new(ErrorKind::TimedOut, message).recoverable());
                }
                Err(error) => {
                    let why = printable(error.message());
                    log::warn!(
                        "pod {uuid} is taken to have started, since its process runs: {why}"
                    );
                    break;
                }
            }
        }
        Ok(None)
    }

    /// Waits up to [`STATUS_PERIOD`] for the pod's end. An unreachable keeper counts as no.
    fn has_ended(&self, cancel: &Cancel) -> Result<bool, PluginError> {
        match self.process.wait_for(STATUS_PERIOD, cancel) {
            Err(error) if error.kind() == ErrorKind::Unavailable && !cancel.wait(STATUS_PERIOD) => {
                Ok(false)
            }
            waited => Ok(waited?.is_some()),
        }
    }

    fn network(&self, address: IpAddr) -> TaskNetwork {
        let (address, port_map) = (address.to_string(), self.notes.port_map.clone());
        TaskNetwork { address, port_map, ..TaskNetwork::default() }
    }

    fn enter(&self, command: &[String]) -> Result<Vec<String>, PluginError> {
        // rkt would run a shell for the one, and its stage 1 would take the other for an option.
        if command.first().is_none_or(|program| program.is_empty() || program.starts_with('-')) {
            return Err(PluginError::invalid("the command names no program: start it with one"));
        }
        Ok(self.cli.argv([&["enter".into(), self.notes.uuid.to_string()], command].concat()))
    }
}

/// The `fly` stage 1 reports its pid before it changes its root. `rkt enter` would then run its
/// command in the host's.
fn is_setting_up(pid: u32) -> bool {
    std::fs::read_link(format!("/proc/{pid}/exe"))
        .is_ok_and(|exe| exe.ends_with("stage1/rootfs/run"))
}

impl TaskHandle for Pod {
    fn stored(&self) -> StoredHandle {
        self.process.stored()
    }

    fn wait(&self, cancel: &Cancel) -> Result<ExitResult, PluginError> {
        self.process.wait(cancel)
    }

    fn signal(&self, signal: &str) -> Result<(), PluginError> {
        self.process.signal(signal)
    }

    fn kill(
        &self,
        signal: Option<&str>,
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<(), PluginError> {
        self.process.kill(signal, timeout, cancel)
    }

    fn destroy(&self, force: bool) -> Result<(), PluginError> {
        self.process.destroy(force)?;
        self.cli.remove_pod(&self.notes.uuid).map_err(PluginError::recoverable)?;
        Ok(Pins::remove(&self.stored().config)?)
    }

    fn inspect(&self) -> Result<TaskStatus, PluginError> {
        let mut status = self.process.inspect()?;
        status.attributes.insert("uuid".into(), self.notes.uuid.to_string());
        let address = self.cli.status(&self.notes.uuid).ok().and_then(|it| it.address);
        Ok(TaskStatus { network: address.map(|address| self.network(address)), ..status })
    }

    fn stats(&self) -> Result<TaskStats, PluginError> {
        self.process.stats()
    }

    fn exec(
        &self,
        command: &[String],
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<ExecResult, PluginError> {
        self.process.exec(&self.enter(command)?, timeout, cancel)
    }

    fn exec_streaming(
        &self,
        mut session: ExecSession,
        cancel: &Cancel,
    ) -> Result<ExitResult, PluginError> {
        session.command = self.enter(&session.command)?;
        self.process.exec_streaming(session, cancel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_notes_are_stable() {
        let uuid = "7acbad60-ffec-4578-b4f8-00f1bf88d8cc";
        let stored = [("uuid", uuid), ("image", "sha512-1"), ("port.http", "80")];
        let stored = stored.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let notes = PodRecord::from_map(&stored).unwrap();
        assert_eq!((notes.image.as_deref(), notes.port_map["http"]), (Some("sha512-1"), 80));
        assert_eq!(notes.to_map(), stored);
        assert!(PodRecord::from_map(&BTreeMap::new()).is_err());
    }
}
