//! A plugin's process: launched or reattached, watched, and stopped.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvError, Sender, after, bounded, never, select};
use rustix::process::Signal;

use super::candidate::FileStamp;
use super::output::{Listener, Output};
use super::{Executable, Failure, Fault, LaunchDir, Loader, PluginRecord, trust};
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::store::{Record, StoreError};
use crate::sys::process::{Process, Stat};
use crate::sys::shortage::is_shortage;
use crate::sys::thread::lock;
use crate::sys::watcher::Watch;
use crate::sys::{socket, spawn};
use crate::wire::client::{Connection, Pending, Printed, Received, Stream};
use crate::wire::driver_rpc::RemoteDriver;
use crate::wire::handshake::{self, Address};

/// A connection breaks a moment before its process is seen to have exited.
const EXIT_LAG: Duration = Duration::from_millis(250);

/// A plugin's process. Dropping this stops it and clears up after it, unless it was detached.
pub(crate) struct Child {
    loader: Arc<Loader>,
    pub(crate) process: Arc<Process>,
    pub(crate) dir: LaunchDir,
    output: Arc<Mutex<Output>>,
    watch: Watch,
    /// Set once the plugin serves, and cleared if it stops answering.
    connection: Option<Connection>,
    stdio: Option<Stream<Printed>>,
    /// Whether the plugin is a driver that still needs its `Shutdown` call.
    pub(super) initialised: bool,
    /// Whether the store has its record.
    pub(super) recorded: bool,
    /// How long it took to handshake, if this host launched it.
    pub(crate) handshake_time: Option<Duration>,
    takes_sigterm: bool,
    ended: bool,
}

impl Child {
    /// Runs the executable, and connects once it has handshaken.
    pub(crate) fn launch(
        loader: &Arc<Loader>,
        label: &str,
        executable: &Executable,
        stop: &Cancel,
    ) -> Result<(Self, Connection, Address, FileStamp), Failure> {
        let (start, (waiter, first_line)) = (Instant::now(), bounded(1));
        let (mut child, stamp) =
            Self::spawn(loader, label, executable, Some(waiter), handshake::prepare)?;
        loader.connector.start();
        match child.handshake(&first_line, stop) {
            Ok(address) => {
                child.handshake_time = Some(start.elapsed());
                let connection = child.connect(&address);
                Ok((child, connection, address, stamp))
            }
            Err(fault) => Err(child.explain(fault)),
        }
    }

    /// Runs the executable, with the command that `prepare` sets up for the launch directory.
    /// Without a `handshake` channel the program is not a go-plugin, and is stopped by a signal.
    pub(crate) fn spawn(
        loader: &Arc<Loader>,
        label: &str,
        executable: &Executable,
        handshake: Option<Sender<Result<String, Fault>>>,
        prepare: impl FnOnce(&mut Command, &Path),
    ) -> Result<(Self, FileStamp), Fault> {
        let stamp = trust::check(executable)?;
        let dir = loader.runtime.create()?;
        let mut command = Command::new(&executable.path);
        prepare(command.args(&executable.args), dir.path());
        let process = Arc::new(run(loader, command, &dir).inspect_err(|_| dir.remove())?);
        let takes_sigterm = handshake.is_none();
        let mut child = Self::watch(loader, label, &process, &dir, handshake).map_err(|cause| {
            // The plugin has no tasks or clients yet, so killing it is safe.
            dir.kill(&process);
            dir.remove();
            StoreError::io(dir.path(), cause)
        })?;
        child.takes_sigterm = takes_sigterm;
        Ok((child, stamp))
    }

    /// Takes over a recorded process, if it is still there. It gives the recorded address too, but
    /// only if what listens there is that process, or one that it started.
    ///
    /// After an error nothing is known of the process, and nothing has been done to it.
    pub(super) fn reattach(
        loader: &Arc<Loader>,
        record: &PluginRecord,
    ) -> io::Result<Option<(Self, Option<Address>)>> {
        let dir = record.dir();
        if let Some(process) = Process::find(&record.process)?.map(Arc::new) {
            let address = own_address(record)?;
            match Self::watch(loader, &record.name, &process, &dir, None) {
                Ok(mut child) => {
                    child.recorded = true;
                    child.initialised = record.driver;
                    child.takes_sigterm = record.handshake.is_empty();
                    return Ok(Some((child, address)));
                }
                Err(cause) if is_shortage(&cause) => return Err(cause),
                // The plugin's directory has been removed or damaged, so its output cannot be read.
                Err(_) => drop(dir.kill(&process)),
            }
        }
        remove_record(loader, &dir);
        dir.remove();
        Ok(None)
    }

    /// Starts to read the process's output.
    fn watch(
        loader: &Arc<Loader>,
        name: &str,
        process: &Arc<Process>,
        dir: &LaunchDir,
        handshake: Option<Sender<Result<String, Fault>>>,
    ) -> io::Result<Self> {
        let output = Arc::new(Mutex::new(Output::open(dir, name, &loader.limits, handshake)?));
        loader.outputs.add(&output);
        let shared = output.clone();
        let drain = Arc::new(move || lock(&shared).drain());
        let watch = loader.watcher.watch(process.clone(), dir.output_files().into(), drain)?;
        Ok(Self {
            loader: loader.clone(),
            process: process.clone(),
            dir: dir.clone(),
            output,
            watch,
            connection: None,
            stdio: None,
            initialised: false,
            recorded: false,
            handshake_time: None,
            takes_sigterm: false,
            ended: false,
        })
    }

    fn handshake(
        &mut self,
        first_line: &Receiver<Result<String, Fault>>,
        stop: &Cancel,
    ) -> Result<Address, Fault> {
        let limit = self.loader.timing.handshake;
        let cut_short = select! {
            recv(first_line) -> line => return Ok(line.unwrap_or(Err(Fault::Exited(None)))?.parse()?),
            recv(stop.channel()) -> _ => return Err(Fault::Interrupted),
            recv(self.watch.exited) -> _ => Fault::Exited(None),
            recv(after(limit)) -> _ => Fault::NoHandshake(limit),
        };
        // A malformed first line is a more useful error than the exit or timeout that followed it.
        lock(&self.output).flush();
        if let Ok(line) = first_line.try_recv() {
            line?.parse::<Address>()?;
        }
        Err(cut_short)
    }

    pub(crate) fn connect(&mut self, address: &Address) -> Connection {
        let connection = self.loader.connector.connect(address);
        self.stdio = Some(connection.stdio());
        self.connection.insert(connection).clone()
    }

    /// Closes the connection. Until the next one, the plugin can only be stopped by a signal.
    pub(crate) fn disconnect(&mut self) {
        self.connection = None;
        self.stdio = None;
    }

    /// Gives `listener` each line of its output from now on.
    pub(crate) fn listen(&self, listener: Listener) {
        lock(&self.output).listen(listener);
    }

    /// Reads all of the plugin's output, and returns the last lines.
    pub(crate) fn last_lines(&self) -> Vec<String> {
        lock(&self.output).flush()
    }

    /// Sets the name under which the plugin's output is logged.
    pub(super) fn rename(&self, name: &str) {
        lock(&self.output).rename(name);
    }

    /// Disconnects when the process has exited.
    pub(crate) fn exited(&self) -> Receiver<()> {
        self.watch.exited.clone()
    }

    /// The output that the plugin sends over gRPC. A thread that waits on the plugin must pass each
    /// message to [`print`](Self::print).
    pub(crate) fn printed(&self) -> Receiver<crate::wire::client::Item> {
        self.stdio.as_ref().map_or_else(never, |stream| stream.channel().clone())
    }

    pub(crate) fn print(&mut self, received: Received) {
        match self.stdio.as_ref().map(|stream| stream.read(received)) {
            Some(Ok(Some(printed))) => lock(&self.output).print(&printed),
            // An old plugin lacks the service, and a dead one is noticed elsewhere.
            _ => self.stdio = None,
        }
    }

    /// Waits for `channel`, and keeps the plugin's prints flowing meanwhile.
    pub(crate) fn wait<T>(
        &mut self,
        channel: &Receiver<T>,
        stop: &Cancel,
    ) -> Result<Result<T, RecvError>, Fault> {
        loop {
            select! {
                recv(channel) -> received => return Ok(received),
                recv(stop.channel()) -> _ => return Err(Fault::Interrupted),
                recv(self.printed()) -> printed => self.print(printed),
            }
        }
    }

    /// Waits for the reply to a call.
    pub(super) fn reply<T>(
        &mut self,
        call: &Pending<T>,
        stop: &Cancel,
    ) -> Result<Result<T, PluginError>, Fault> {
        Ok(call.read(self.wait(call.channel(), stop)?))
    }

    /// Adds the process's exit status and last lines of output to a fault.
    pub(crate) fn explain(&mut self, fault: Fault) -> Failure {
        let kind = match &fault {
            Fault::Call { source, .. } => Some(source.kind()),
            _ => None,
        };
        let broken = matches!(kind, Some(ErrorKind::Unavailable | ErrorKind::Cancelled));
        let exited = matches!(fault, Fault::Exited(_)) || broken && self.process.wait(EXIT_LAG);
        if exited || kind == Some(ErrorKind::TimedOut) || matches!(fault, Fault::Unresponsive(_)) {
            self.connection = None;
        }
        let output = lock(&self.output).flush();
        Failure { fault: if exited { Fault::Exited(self.end()) } else { fault }, output }
    }

    /// Stores the plugin's reattach record. It names a process, so it need not outlast the machine.
    pub(super) fn save(&mut self, record: &PluginRecord) -> Result<(), StoreError> {
        self.loader.store.put_unsynced(PluginRecord::KIND, &self.dir.key(), &record.encode()?)?;
        self.recorded = true;
        Ok(())
    }

    /// Leaves the plugin running for a later host, if a durable store has its record.
    pub(crate) fn detach(mut self) {
        self.ended |= self.recorded && self.loader.durable;
    }

    /// Asks the plugin to shut down, kills it after the grace period, and removes its files.
    fn end(&mut self) -> Option<ExitStatus> {
        if std::mem::replace(&mut self.ended, true) {
            return None;
        }
        // Remove the record first, so that no later host reattaches to a half-stopped plugin.
        if self.recorded {
            remove_record(&self.loader, &self.dir);
        }
        let grace = self.loader.timing.stop_grace;
        let call = self.connection.take().map(|connection| {
            if self.initialised {
                let _ = self.reply(
                    &RemoteDriver::new(connection.clone()).begin_shutdown(grace),
                    &Cancel::never(),
                );
            }
            connection.shutdown(grace)
        });
        let asked =
            call.is_some() || self.takes_sigterm && self.process.signal(Signal::TERM).is_ok();
        if asked && !self.process.wait(grace) {
            log::warn!(
                "process {} has not shut down within {grace:?}, and is killed",
                self.process.id().pid
            );
        }
        let status = self.dir.kill(&self.process);
        lock(&self.output).flush();
        self.dir.remove();
        status
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}

/// The recorded address, if the recorded process or one that it started listens there.
fn own_address(record: &PluginRecord) -> io::Result<Option<Address>> {
    let (Ok(address), pid) = (record.handshake.parse(), record.process.pid) else {
        return Ok(None);
    };
    let is_its_own = match &address {
        Address::Unix(path) => socket::listener(path)
            .and_then(Stat::of)
            .map(|peer| peer.is_some_and(|peer| peer.session == pid || peer.pid == pid)),
        Address::Tcp(address) => socket::holds_tcp_listener(pid, address.port()),
    };
    match is_its_own {
        Ok(true) => Ok(Some(address)),
        Err(cause) if is_shortage(&cause) => Err(cause),
        _ => Ok(None),
    }
}

fn run(loader: &Loader, command: Command, dir: &LaunchDir) -> Result<Process, Fault> {
    let [stdout, stderr, identity] =
        dir.files_for_child().map_err(|cause| StoreError::io(dir.path(), cause))?;
    // If no later host could find the plugin, it must die with this one. The instance thread
    // outlives its plugin.
    let setup = spawn::Setup {
        stdio: [None, Some(stdout.as_fd()), Some(stderr.as_fd())],
        identity: Some(&identity),
        is_tied: !loader.durable,
        ..Default::default()
    };
    let path = Path::new(command.get_program()).to_owned();
    let cannot = |source| Fault::Spawn { path: path.clone(), source };
    let pid = spawn::start(command, std::env::vars_os(), setup).map_err(cannot)?;
    Process::of_child(pid.as_raw_pid().cast_unsigned()).map_err(|cause| {
        if rustix::process::kill_process(pid, Signal::KILL).is_ok() {
            _ = spawn::wait(pid);
        }
        cannot(cause)
    })
}

fn remove_record(loader: &Loader, dir: &LaunchDir) {
    // A leftover record is harmless: it names a dead process, so a later host drops it.
    if let Err(error) = PluginRecord::remove(&*loader.store, &dir.key()) {
        log::warn!("{error}");
    }
}
