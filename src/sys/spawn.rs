//! Starts a child that owes nothing to the state of the thread that started it.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Signal, getpid, getppid, getrlimit};

/// Makes `command` start in a session of its own, away from the terminal's signals, holding no
/// descriptor but its standard three, and not speaking for us to systemd.
pub(crate) fn detach(command: &mut Command) -> &mut Command {
    let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as i32;
    command.env_remove("NOTIFY_SOCKET");
    // SAFETY: between fork and exec the closure makes only system calls: no allocation, no lock.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            close_on_exec_above_stderr(most);
            Ok(())
        })
    }
}

/// gRPC sets close-on-exec only after it has opened a socket, so a fork can fall in between.
/// Marking, and not closing, spares the pipe on which `std` reports a failed exec.
fn close_on_exec_above_stderr(most: i32) {
    // SAFETY: the call takes no pointer, and only sets a flag on descriptors.
    let done =
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    if done != 0 {
        // Before Linux 5.11.
        for descriptor in 3..most {
            // SAFETY: as above; a number that is not open gives EBADF.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
}

/// Makes the child append its own `/proc/self/stat` to `file` before it becomes the program.
///
/// So there is no moment at which the program runs and nothing on disk says who it is, however
/// the parent dies.
pub(crate) fn sign(command: &mut Command, file: File) -> &mut Command {
    // SAFETY: between fork and exec the closure makes only system calls, on a stack buffer.
    unsafe {
        command.pre_exec(move || {
            let stat = rustix::fs::open(
                c"/proc/self/stat",
                OFlags::RDONLY | OFlags::CLOEXEC,
                Mode::empty(),
            )?;
            let mut text = [0; 1024];
            let length = rustix::io::read(&stat, &mut text)?;
            if rustix::io::write(&file, &text[..length])? < length {
                return Err(io::Error::from_raw_os_error(libc::ENOSPC));
            }
            Ok(())
        })
    }
}

/// Makes the kernel kill the child when the *thread* that starts it ends.
pub(crate) fn tie_to_this_thread(command: &mut Command) -> &mut Command {
    let parent = getpid();
    // SAFETY: between fork and exec the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            // The parent may have died just before the call.
            if getppid() == Some(parent) {
                Ok(())
            } else {
                Err(io::Error::from_raw_os_error(libc::ESRCH))
            }
        })
    }
}
