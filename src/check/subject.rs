//! The plugin under test: launches it or attaches to it, waits for it, and relaunches it if it
//! dies.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvError, at, bounded, never, select};
use rustix::process::Signal;

use super::observer::Observer;
use super::report::{Problem, fail, skip};
use super::{Check, CheckError, Target, processes};
use crate::loader::{Child, Failure, Fault, Limits, Loader, Timing};
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::sys::process::Process;
use crate::sys::socket;
use crate::sys::thread::Thread;
use crate::wire::client::{Connection, Pending, Printed, Stream};
use crate::wire::driver_rpc::RemoteDriver;
use crate::wire::handshake::Address;

/// Why a check that needs a launch is skipped.
pub(super) const ATTACHED: &str = "the plugin was started by hand";

/// The time that a plugin gets to act on what has no reply, such as a cancellation.
const SETTLE_TIME: Duration = Duration::from_millis(100);

/// Dropping it ends every process that it has launched, and those that they have started.
pub(super) struct Subject {
    pub(super) label: String,
    pub(super) target: Target,
    pub(super) loader: Arc<Loader>,
    pub(super) observer: Arc<Observer>,
    pub(super) timeout: Duration,
    pub(super) grace: Duration,
    pub(super) interrupt: Cancel,
    /// The config for a relaunch. It is set once the plugin has accepted it.
    pub(super) setup: Option<Setup>,
    pub(super) child: Option<Child>,
    pub(super) address: Option<Address>,
    connection: Option<Connection>,
    /// An attached plugin's prints, which block it unless they are read.
    prints: Option<Stream<Printed>>,
    /// The processes that the plugin's launches have started.
    pub(super) descendants: Vec<Process>,
    /// How the last launch ended, if it has.
    last_exit: Option<String>,
    /// Whether a launch after the first has failed.
    relaunch_failed: bool,
}

#[derive(Clone)]
pub(super) struct Setup {
    pub(super) msgpack: Vec<u8>,
    pub(super) api_version: String,
    pub(super) is_driver: bool,
}

impl Subject {
    pub(super) fn new(check: &Check, label: String, target: Target) -> Result<Self, CheckError> {
        let Check { timeout, grace, .. } = *check;
        // Nomad has almost no such limits, so the check's are generous.
        let limits = Limits { message: 64 << 20, schema_depth: 48, ..Limits::default() };
        let timing =
            Timing { handshake: timeout, call: timeout, stop_grace: grace, ..Timing::default() };
        let mut loader =
            check.host.clone().stateless().limits(limits).timing(timing).loader(None)?;
        let observer = Arc::new(Observer::new(check.trace.clone()));
        let tapping = observer.clone();
        loader.connector.tap = Some(Arc::new(move |path, step| tapping.call(path, step)));
        Ok(Self {
            label,
            target,
            loader: Arc::new(loader),
            observer,
            timeout,
            grace,
            interrupt: check.interrupt.clone(),
            setup: None,
            child: None,
            address: None,
            connection: None,
            prints: None,
            descendants: Vec::new(),
            last_exit: None,
            relaunch_failed: false,
        })
    }

    pub(super) fn is_attached(&self) -> bool {
        matches!(self.target, Target::Attached(_))
    }

    /// The plugin's pid, if it is known.
    pub(super) fn pid(&self) -> Option<u32> {
        match (&self.child, &self.target) {
            (Some(child), _) => Some(child.process.id().pid),
            (None, Target::Attached(Address::Unix(path))) => socket::listener(path).ok(),
            (None, _) => None,
        }
    }

    /// Launches the plugin in place of any earlier launch, or connects to an attached one.
    pub(super) fn open(&mut self) -> Result<Connection, Failure> {
        self.stop_gracefully();
        let (connection, address) = match &self.target {
            Target::Attached(address) => {
                let connection = self.loader.connector.connect(address);
                self.prints = Some(connection.stdio());
                (connection, address.clone())
            }
            Target::Launched(executable) => {
                self.observer
                    .trace_line(|| format!("* launch {:?} {:?}", executable.path, executable.args));
                let (child, connection, address, _) =
                    Child::launch(&self.loader, &self.label, executable, &self.interrupt)?;
                let observer = self.observer.clone();
                child.last_lines().iter().for_each(|line| observer.output(line));
                child.listen(Box::new(move |line| observer.output(line)));
                self.observer.trace_line(|| format!("* handshake {address}"));
                self.child = Some(child);
                (connection, address)
            }
        };
        self.address = Some(address);
        self.last_exit = None;
        Ok(self.connection.insert(connection).clone())
    }

    /// A connection to the plugin. If it has died, it is launched and configured again, as Nomad
    /// would.
    pub(super) fn connection(&mut self) -> Result<Connection, Problem> {
        let dead = self.child.as_ref().is_some_and(|child| child.process.has_exited());
        if let Some(connection) = self.connection.clone().filter(|_| !dead) {
            return Ok(connection);
        }
        if self.relaunch_failed {
            return Err(skip("the plugin could not be launched again"));
        }
        self.relaunch().map_err(|why| {
            self.relaunch_failed = !self.interrupt.is_cancelled();
            let advice = [
                "it launches a plugin up to three times at a start, and again after a crash",
                "let nothing that an earlier launch has left, such as a lock, stop the next",
            ];
            fail(format!("it could not be launched again: {why}"), advice)
        })
    }

    fn relaunch(&mut self) -> Result<Connection, String> {
        let connection = self.open().map_err(|failure| failure.to_string())?;
        if let Some(Setup { msgpack, api_version, is_driver }) = self.setup.clone() {
            let call = connection.set_config(msgpack, &self.loader.context, &api_version);
            if let Err(error) = self.reply(call) {
                let why = self.seen("SetConfig", &error);
                self.stop_gracefully();
                return Err(why);
            }
            if is_driver {
                // The reply to `Init` has a check of its own.
                let _ = self.reply(RemoteDriver::new(connection.clone()).begin_init());
            }
        }
        Ok(connection)
    }

    /// Closes the connection, whose clones must be gone, and makes another.
    pub(super) fn reconnect(&mut self) -> Result<Connection, Problem> {
        self.connection()?;
        self.observer.trace_line(|| "* the first client goes".into());
        self.connection = None;
        self.prints = None;
        self.child.iter_mut().for_each(Child::disconnect);
        self.pause();
        match (&mut self.child, &self.address) {
            (Some(child), Some(address)) => {
                Ok(self.connection.insert(child.connect(address)).clone())
            }
            _ => self.connection(),
        }
    }

    /// Asks the current launch to shut down, and kills it after the grace period.
    pub(super) fn stop_gracefully(&mut self) {
        self.record_descendants();
        self.connection = None;
        self.prints = None;
        self.child = None;
    }

    /// Kills the current launch, to simulate a crash.
    pub(super) fn kill(&mut self) {
        self.record_descendants();
        if let Some(child) = &mut self.child {
            self.observer.trace_line(|| "* kill the plugin".into());
            child.disconnect();
        }
        self.stop_gracefully();
    }

    pub(super) fn record_descendants(&mut self) {
        let Some(child) = &self.child else { return };
        let mut found = processes::descendants(child.process.id(), child.dir.path());
        found.retain(|new| self.descendants.iter().all(|known| known.id() != new.id()));
        self.descendants.extend(found);
    }

    /// Waits for `channel`, and keeps the plugin's prints flowing meanwhile.
    pub(super) fn wait<T>(
        &mut self,
        channel: &Receiver<T>,
        limit: Duration,
    ) -> Result<Result<T, RecvError>, PluginError> {
        let deadline = Instant::now() + limit;
        loop {
            // A message that has arrived counts, even after the deadline.
            if let Ok(message) = channel.try_recv() {
                return Ok(Ok(message));
            } else if Instant::now() >= deadline {
                return Err(PluginError::new(
                    ErrorKind::TimedOut,
                    format!("nothing came within {limit:?}"),
                ));
            }
            let printed = match (&self.child, &self.prints) {
                (Some(child), _) => child.printed(),
                (None, prints) => prints.as_ref().map_or_else(never, |it| it.channel().clone()),
            };
            select! {
                recv(channel) -> received => return Ok(received),
                recv(at(deadline)) -> _ => {}
                recv(self.interrupt.channel()) -> _ => {
                    return Err(PluginError::new(ErrorKind::Cancelled, "it was interrupted"));
                }
                recv(printed) -> printed => match &mut self.child {
                    Some(child) => child.print(printed),
                    None if matches!(printed, Ok(Ok(_))) => {}
                    None => self.prints = None,
                },
            }
        }
    }

    pub(super) fn pause(&mut self) {
        let _ = self.wait(&never::<()>(), SETTLE_TIME);
    }

    /// Polls until `holds` is true, and returns whether that happened within `limit`.
    pub(super) fn until(
        &mut self,
        limit: Duration,
        mut holds: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        let start = Instant::now();
        while !holds(self) {
            if start.elapsed() >= limit || self.interrupt.is_cancelled() {
                return false;
            }
            let _ = self.wait(&never::<()>(), SETTLE_TIME / 5);
        }
        true
    }

    pub(super) fn reply<T>(&mut self, call: Pending<T>) -> Result<T, PluginError> {
        call.read(self.wait(call.channel(), self.timeout)?)
    }

    /// The next message of a stream. `None` is its clean end.
    pub(super) fn next<T>(
        &mut self,
        stream: &Stream<T>,
        limit: Duration,
    ) -> Result<Option<T>, PluginError> {
        stream.read(self.wait(stream.channel(), limit)?)
    }

    /// Reads a stream briefly, and returns its end if it has ended. The inner `None` is a clean
    /// end.
    pub(super) fn end_of<T>(&mut self, stream: &Stream<T>) -> Option<Option<PluginError>> {
        // Once the plugin answers this call, it has handled all earlier ones.
        if let Some(connection) = self.connection.clone() {
            let _ = self.reply(connection.info());
        }
        self.pause();
        // Read one more item than is queued: that finds a clean end, and does not follow a flood.
        for _ in 0..=stream.channel().len() {
            let received = select! {
                recv(stream.channel()) -> received => received,
                default => return None,
            };
            match stream.read(received) {
                Ok(Some(_)) => {}
                ended => return Some(ended.err()),
            }
        }
        None
    }

    /// Makes a call that blocks, on a thread of its own. It is cancelled after `limit`.
    pub(super) fn call_on_thread<T: Send + 'static>(
        &mut self,
        limit: Duration,
        call: impl FnOnce(&Cancel) -> Result<T, PluginError> + Send + 'static,
    ) -> Result<T, PluginError> {
        let ((sender, done), (_canceller, cancel)) = (bounded(1), Cancel::new());
        let thread = Thread::spawn("check-call", move || drop(sender.send(call(&cancel))))?;
        let result = self.wait(&done, limit)?;
        thread.join(Instant::now() + self.grace);
        result.unwrap_or_else(|_| Err(PluginError::other("the call has panicked")))
    }

    /// Whether the process's exit caused `error`. Call it before the next connection.
    pub(super) fn died(&mut self, error: &PluginError) -> bool {
        let broken = error.kind() == ErrorKind::Unavailable;
        // A connection breaks a moment before its process is seen to have exited.
        let lag = if broken { self.grace } else { Duration::ZERO };
        if self.child.as_ref().is_some_and(|child| child.process.wait(lag)) {
            self.record_descendants();
            let failure = self.child.as_mut().map(|child| child.explain(Fault::Exited(None)));
            self.last_exit = failure.map(|failure| failure.to_string());
            self.connection = None;
            self.child = None;
        }
        self.last_exit.is_some()
    }

    /// Describes a failed `call`, with the plugin's last output if it has died.
    pub(super) fn seen(&mut self, call: &str, error: &PluginError) -> String {
        self.died(error);
        match &self.last_exit {
            Some(last_exit) => format!("at {call}, {last_exit}"),
            None if error.message().starts_with(call) => error.to_string(),
            None => format!("{call}: {error}"),
        }
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        self.stop_gracefully();
        for process in &self.descendants {
            if process.signal(Signal::KILL).is_ok() {
                process.wait(self.grace);
            }
        }
        let _ = self.loader.runtime.remove_all();
    }
}

/// The plugin as a driver.
pub(super) fn remote(subject: &mut Subject) -> Result<RemoteDriver, Problem> {
    subject.connection().map(RemoteDriver::new)
}
