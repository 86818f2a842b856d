//! `hostler agent --background`: the command returns when the agent, its grandchild, is ready.
//!
//! systemd counts a process as a service's main one only if it is systemd's own child. A grandchild
//! whose parent has exited is.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use rustix::process::{Pid, WaitOptions};
use sd_notify::NotifyState;

/// The two processes that [`split`] returns in.
pub enum Side {
    /// The one that was started. The agent is ready, or has printed its error and exited.
    Launcher(ExitCode),
    Agent(Launcher),
}

/// The agent's connection to the process that waits for it.
pub struct Launcher(UnixStream);

impl Launcher {
    pub fn report_ready(mut self) {
        // A launcher that has been killed is no reason for the agent to stop.
        let _ = self.0.write_all(&[1]);
    }
}

/// # Safety
///
/// The process must have only one thread.
pub unsafe fn split() -> io::Result<Side> {
    let (to_agent, mut to_launcher) = UnixStream::pair()?;
    // SAFETY: passed on to the caller.
    if let Some(child) = unsafe { fork() }? {
        drop(to_launcher);
        rustix::process::waitpid(Some(child), WaitOptions::empty())?;
        return wait_for_agent(to_agent).map(Side::Launcher);
    }
    drop(to_agent);
    // SAFETY: a child has one thread.
    if unsafe { fork() }?.is_some() {
        std::process::exit(0);
    }
    rustix::process::setsid()?;
    to_launcher.write_all(&std::process::id().to_ne_bytes())?;
    // systemd must know the agent before it can fail, or it would not see the exit status.
    to_launcher.read_exact(&mut [0])?;
    Ok(Side::Agent(Launcher(to_launcher)))
}

fn wait_for_agent(mut agent: UnixStream) -> io::Result<ExitCode> {
    let mut pid = [0; 4];
    agent.read_exact(&mut pid)?;
    sd_notify::notify(&[NotifyState::MainPid(u32::from_ne_bytes(pid))])?;
    // systemd closes the pipe when it has handled the messages before this one.
    let (mut handled, barrier) = io::pipe()?;
    sd_notify::notify_with_fds(&[NotifyState::Custom("BARRIER=1")], &[barrier.as_fd()])?;
    drop(barrier);
    handled.read_to_end(&mut Vec::new())?;
    agent.write_all(&[1])?;
    Ok(if agent.read(&mut [0])? == 1 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// # Safety
///
/// The process must have only one thread.
pub unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, the child inherits no lock that is held.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}
