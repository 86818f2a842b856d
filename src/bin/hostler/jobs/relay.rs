//! Lets a foreground run stop its tasks after SIGKILL.
//!
//! The process that the user has started only relays signals and the exit status. Its child runs the
//! host, and stops the tasks when the parent has gone. If the child is killed, the parent cleans up.

use std::io;
use std::process::ExitCode;

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal as Caught, raise, signal};
use rustix::process::{self, Pid, Signal, WaitOptions, kill_process};

use crate::failure::{Failure, Outcome};
use crate::{background, signals};

const RELAYED: [Caught; 4] = [Caught::SIGINT, Caught::SIGTERM, Caught::SIGQUIT, Caught::SIGHUP];

/// Calls `run` in a child process, which gets SIGTERM if this process dies. It returns in both.
/// This process calls `clean_up` once the child has ended.
///
/// # Safety
///
/// The process must have only one thread.
pub unsafe fn in_child(run: impl FnOnce() -> Outcome, clean_up: impl FnOnce()) -> Outcome {
    let failed = |cause: io::Error| Failure::failed(format!("the host cannot be started: {cause}"));
    let awaited = SigSet::from_iter(RELAYED.into_iter().chain([Caught::SIGCHLD, Caught::SIGTSTP]));
    let parent = process::getpid();
    // SAFETY: no handler is installed. If SIGCHLD stayed ignored, the exit status would be lost.
    unsafe { signal(Caught::SIGCHLD, SigHandler::SigDfl) }.map_err(|it| failed(it.into()))?;
    let mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK).map_err(|it| failed(it.into()))?;
    // SAFETY: passed on to the caller.
    let relayed =
        unsafe { background::fork() }.map_err(failed)?.map(|child| relay(child, &awaited));
    mask.thread_set_mask().map_err(|it| failed(it.into()))?;
    if let Some(outcome) = relayed {
        clean_up();
        return outcome.map_err(failed)?;
    }
    let stop_if_orphaned = move |_| {
        if process::getppid() != Some(parent) {
            let _ = raise(Caught::SIGTERM);
        }
    };
    signals::catch(&[libc::SIGCONT], stop_if_orphaned)?;
    leave_parent().map_err(failed)?;
    stop_if_orphaned(0);
    run()
}

/// Keeps what kills the parent's process group, or all processes of its name, from this process.
fn leave_parent() -> io::Result<()> {
    process::setsid()?;
    rustix::thread::set_name(c"hostler-run")?;
    // No other signal would wake this process after Ctrl-Z.
    Ok(process::set_parent_process_death_signal(Some(Signal::CONT))?)
}

/// Returns when the child has ended, with its outcome.
fn relay(child: Pid, awaited: &SigSet) -> io::Result<Outcome> {
    loop {
        match awaited.wait()? {
            Caught::SIGCHLD => {
                let Some((_, status)) = process::waitpid(Some(child), WaitOptions::NOHANG)? else {
                    continue;
                };
                return Ok(match status.terminating_signal() {
                    Some(signal) => Err(Failure::Interrupted(signal)),
                    None => {
                        Ok(status.exit_status().map_or(ExitCode::FAILURE, super::output::exit_code))
                    }
                });
            }
            Caught::SIGTSTP => suspend_both(child)?,
            other => nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.as_raw_pid()), other)?,
        }
    }
}

/// Returns when this process has been continued.
fn suspend_both(child: Pid) -> io::Result<()> {
    let suspend = SigSet::from(Caught::SIGTSTP);
    kill_process(child, Signal::STOP)?;
    raise(Caught::SIGTSTP)?;
    suspend.thread_unblock()?;
    suspend.thread_block()?;
    Ok(kill_process(child, Signal::CONT)?)
}
