//! The keeper's own process: one thread, and one loop.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use super::logs::Logs;
use super::protocol::{
    Call, KeeperDir, KeeperError, Request, RunState, Start, VERSION, send_reply,
};
use super::run::Run;
use crate::sys::files::private_dir;
use crate::sys::isolation::launch::Streams;
use crate::sys::isolation::signal::Signals;
use crate::sys::isolation::{Doing, fork, message, transient};

/// How often it checks that its directory is still there.
const DIRECTORY_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A keeper with neither logs nor a run exits after this, as when its host died during a start.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// Limit on reading or writing one message. No output is copied meanwhile.
const CALLER_TIMEOUT: Duration = Duration::from_secs(20);
/// The pause after a call that has failed for lack of descriptors or memory.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(20);

/// All of `hostler-keeper ALLOC_DIR TASK`. Returns the exit code.
///
/// # Safety
///
/// The process must have only one thread.
pub(crate) unsafe fn main(arguments: &[OsString]) -> i32 {
    let [alloc_dir, task] = arguments else {
        eprintln!(
            "hostler-keeper keeps a task's logs and exit status. hostler starts it by itself."
        );
        return 2;
    };
    let keeper_dir = KeeperDir { alloc_dir: alloc_dir.into(), task: task.to_string_lossy().into() };
    // SAFETY: passed on to the caller.
    let started = unsafe { fork() }.and_then(|child| match child {
        Some(_) => Ok(None),
        None => Server::start(keeper_dir),
    });
    match started {
        Ok(Some(server)) => server.serve(),
        Ok(None) => {}
        Err(error) => {
            eprintln!("{error}");
            if let Some(code) = transient::code_of(&error) {
                println!("{code}");
            }
            return 1;
        }
    }
    0
}

struct Server {
    keeper_dir: KeeperDir,
    /// Locked for as long as it lives.
    dir: File,
    listener: UnixListener,
    signals: Signals,
    logs: Logs,
    run: Option<Run>,
    /// The pidfd of a host that keeps no state, whose tasks no other host could find.
    host: Option<OwnedFd>,
    last_call: Instant,
    /// Set by SIGTERM. The keeper exits once the task has ended.
    shutting_down: bool,
    done: bool,
    /// The caller that has asked it to end, and waits for this connection to close.
    end_caller: Option<UnixStream>,
}

impl Server {
    /// Gives `None` if the task has a keeper already.
    fn start(keeper_dir: KeeperDir) -> io::Result<Option<Self>> {
        keeper_dir.check()?;
        // It fails only in a sandbox that forbids the call, and the old limit then serves.
        let _ = crate::sys::descriptors::raise_limit();
        let path = keeper_dir.dir();
        for dir in [path.parent().unwrap_or(&path), &path] {
            private_dir(dir).doing(format_args!("make {dir:?}"))?;
        }
        let dir = File::from(keeper_dir.open()?);
        if dir.try_lock().is_err() || dir.metadata()?.nlink() == 0 {
            return Ok(None);
        }
        let socket = KeeperDir::socket(&dir);
        let _ = std::fs::remove_file(&socket);
        let listener = UnixListener::bind(socket).doing(format_args!("listen in {path:?}"))?;
        listener.set_nonblocking(true)?;
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
            .doing("become a subreaper (PR_SET_CHILD_SUBREAPER)")?;
        let caught =
            [Signal::CHILD, Signal::TERM, Signal::INT, Signal::HUP, Signal::PIPE, Signal::XFSZ];
        let signals = Signals::catch(&caught)?;
        let dev_null = File::options().write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdout(&dev_null)?;
        rustix::stdio::dup2_stderr(&dev_null)?;
        let (logs, run, last_call) = (Logs::default(), None, Instant::now());
        Ok(Some(Self {
            keeper_dir,
            dir,
            listener,
            signals,
            logs,
            run,
            host: None,
            last_call,
            shutting_down: false,
            done: false,
            end_caller: None,
        }))
    }

    fn serve(mut self) {
        while !self.done {
            let mut ready = self.wait();
            if self.host.is_some() && ready.pop() == Some(true) {
                self.end();
                break;
            }
            let (logs, callers) = ready[2..].split_at(self.logs.poll_fds().len());
            if logs.contains(&true) {
                self.logs.copy();
            }
            self.logs.report_errors();
            if let Some(run) = &mut self.run {
                // A waiting caller sends nothing, so a readable socket means that it disconnected.
                for index in (0..callers.len()).rev().filter(|&index| callers[index]) {
                    run.drop_caller(index);
                }
            }
            if ready[0] {
                self.handle_signals();
            }
            if ready[1] {
                self.handle_request();
            }
            if self.shutting_down && !self.run.as_ref().is_some_and(Run::is_running) {
                // The exit status stays on disk, for the host that comes next.
                if let Some(run) = &self.run {
                    let _ = self.keeper_dir.save(&run.state);
                }
                self.logs.drain();
                if self.run.is_none() {
                    // The task is another driver's, and may go on writing.
                    self.logs.report_loss("its hostler-keeper was sent SIGTERM");
                }
                break;
            }
            if !ready.contains(&true) && self.is_abandoned() {
                self.end();
            }
        }
        // A follower may take any time, and neither a caller nor the next keeper waits for it.
        drop((self.listener, self.dir, self.run));
        match self.logs.has_follower() {
            true => drop(self.end_caller),
            // The caller learns of the exit when the kernel closes this.
            false => std::mem::forget(self.end_caller),
        }
        self.logs.finish();
    }

    /// Which are ready: signals, the listener, those of the logs, each caller that waits, and the host.
    fn wait(&self) -> Vec<bool> {
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let mut fds = vec![readable(self.signals.0.as_fd()), readable(self.listener.as_fd())];
        fds.extend(self.logs.poll_fds());
        fds.extend(self.run.iter().flat_map(Run::callers).map(readable));
        fds.extend(self.host.iter().map(|host| readable(host.as_fd())));
        if poll(&mut fds, Timespec::try_from(DIRECTORY_CHECK_INTERVAL).ok().as_ref()).is_err() {
            sleep(SHORTAGE_PAUSE);
        }
        fds.iter().map(|fd| !fd.revents().is_empty()).collect()
    }

    /// Whether its directory has been removed, or it has been idle for too long.
    fn is_abandoned(&self) -> bool {
        let idle = !self.logs.is_collecting()
            && self.run.is_none()
            && self.last_call.elapsed() > IDLE_TIMEOUT;
        idle || self.dir.metadata().is_ok_and(|dir| dir.nlink() == 0)
    }

    fn handle_signals(&mut self) {
        while let Some(signal) = self.signals.take() {
            self.shutting_down |= signal == Signal::TERM;
            match (signal, &mut self.run) {
                (Signal::CHILD, Some(run)) => run.reap(),
                (Signal::TERM, Some(run)) => drop(run.signal(Signal::TERM)),
                _ => {}
            }
        }
    }

    fn handle_request(&mut self) {
        // The caller waits in the backlog, which keeps the listener readable.
        let Ok((caller, _)) = self.listener.accept() else { return sleep(SHORTAGE_PAUSE) };
        self.last_call = Instant::now();
        let _ = caller.set_read_timeout(Some(CALLER_TIMEOUT));
        let _ = caller.set_write_timeout(Some(CALLER_TIMEOUT));
        let reply = match message::receive(&caller) {
            Ok((Request::Ping, _)) => Ok(()),
            Ok((Request::Version, _)) => return send_reply(&caller, Ok(VERSION)),
            Ok((Request::CollectLogs(limits), _)) => self.logs.collect(&self.keeper_dir, limits),
            Ok((Request::Follow, mut fds)) => {
                let socket = fds.pop().ok_or_else(|| no_descriptors().into());
                return send_reply(&caller, socket.map(|socket| self.logs.follow(socket)));
            }
            Ok((Request::WatchLogErrors(known), mut fds)) => {
                self.logs.watch_errors(known, fds.pop());
                return send_reply(&caller, Ok(self.logs.errors()));
            }
            Ok((Request::LogErrors, _)) => return send_reply(&caller, Ok(self.logs.errors())),
            Ok((Request::IsFollowed, _)) => {
                return send_reply(&caller, Ok(self.logs.has_follower()));
            }
            Ok((Request::ReportLoss(why), _)) => {
                self.logs.report_loss(&why);
                Ok(())
            }
            Ok((Request::EndWithHost, mut fds)) => {
                self.host = fds.pop();
                self.host.as_ref().map(drop).ok_or_else(no_descriptors)
            }
            Ok((Request::Drain, _)) => {
                self.logs.drain();
                Ok(())
            }
            Ok((Request::End, _)) => {
                self.end_caller = Some(caller);
                return self.end();
            }
            Ok((Request::Run(id, call), fds)) => {
                return self.handle_run_call(caller, id, call, fds);
            }
            Err(error) => Err(error).doing("read the request (is the keeper older than its host?)"),
        };
        send_reply(&caller, reply.map_err(KeeperError::from));
    }

    fn handle_run_call(&mut self, caller: UnixStream, id: String, call: Call, fds: Vec<OwnedFd>) {
        let known = self.run.as_mut().filter(|run| run.state.id == id);
        let reply = match (call, known) {
            (Call::Start(_), Some(_)) => {
                Err(KeeperError::Failed(format!("task {id:?} has been started already")))
            }
            (Call::Start(start), None) => {
                self.start_run(id, *start, fds).map_err(KeeperError::from)
            }
            (_, None) => Err(KeeperError::NoSuchRun),
            (Call::Wait, Some(run)) if run.is_running() => return run.add_waiter(caller, None),
            (Call::Wait | Call::State, Some(run)) => Ok(run.state.clone()),
            (Call::Signal(number), Some(run)) => {
                let signal =
                    Signal::from_named_raw(number).ok_or(io::ErrorKind::InvalidInput.into());
                signal
                    .and_then(|it| run.signal(it))
                    .map(|()| run.state.clone())
                    .map_err(KeeperError::from)
            }
            (Call::Kill, Some(run)) => {
                run.kill();
                Ok(run.state.clone())
            }
            (Call::Destroy, Some(run)) => {
                let destroyed = run.destroy().map(|()| run.state.clone());
                if destroyed.is_ok() {
                    self.run = None;
                }
                destroyed.map_err(KeeperError::from)
            }
            (Call::Exec { argv, terminal }, Some(run)) => {
                match streams(fds, terminal).and_then(|streams| run.exec(&argv, streams)) {
                    Ok(command) => {
                        send_reply(&caller, Ok(&run.state));
                        return run.add_waiter(caller, Some(command));
                    }
                    Err(error) => Err(error.into()),
                }
            }
        };
        // Before the reply, so that the next start finds no keeper that is about to go.
        if self.run.is_none()
            && !self.logs.is_collecting()
            && !matches!(reply, Err(KeeperError::NoSuchRun))
        {
            self.end();
        }
        send_reply(&caller, reply);
    }

    fn start_run(
        &mut self,
        id: String,
        (launch, resources): Start,
        fds: Vec<OwnedFd>,
    ) -> io::Result<RunState> {
        // Its host died before it had stored the handle. Two copies must not run.
        self.run.as_mut().map_or(Ok(()), Run::destroy)?;
        self.run = None;
        let run = Run::start(&self.keeper_dir, id, launch, &resources, streams(fds, None)?)?;
        Ok(self.run.insert(run).state.clone())
    }

    fn end(&mut self) {
        if let Some(mut run) = self.run.take() {
            let _ = run.destroy();
        }
        self.logs.drain();
        // If it has been removed, the path may be a newer keeper's.
        if self.dir.metadata().is_ok_and(|dir| dir.nlink() > 0) {
            self.keeper_dir.remove();
        }
        self.done = true;
    }
}

fn streams(mut fds: Vec<OwnedFd>, terminal: Option<(u16, u16)>) -> io::Result<Streams> {
    let streams = match terminal {
        Some(size) => fds.pop().map(|socket| Streams::Terminal(socket.into(), size)),
        None => fds.try_into().ok().map(Streams::Given),
    };
    streams.ok_or_else(no_descriptors)
}

fn no_descriptors() -> io::Error {
    io::Error::other("the keeper has run out of descriptors")
}
