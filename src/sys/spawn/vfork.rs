//! Makes a child without copying this process's memory, and sets it up before it execs.
//!
//! `std` forks as soon as a child has work to do before `exec`. In a host with a hundred threads that
//! takes milliseconds, and then each page that a thread writes to faults. Every task adds threads, so
//! with a fork for each, the time to start a job would grow with the square of its size.

use std::convert::Infallible;
use std::ffi::{CStr, c_int, c_void};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Resource, Signal, getpid, getppid, getrlimit};

use super::Setup;
use crate::sys::descriptors;
use crate::sys::exec::Exec;

/// The child needs about a page of its stack.
const STACK_BYTES: usize = 64 << 10;

/// What the child reads and writes, in the parent's memory.
struct Child<'a> {
    exec: &'a Exec,
    dir: Option<&'a CStr>,
    stdio: [BorrowedFd<'a>; 3],
    setup: Setup<'a>,
    parent: Pid,
    signal_mask: libc::sigset_t,
    /// Why the child has not run the program, or 0.
    errno: c_int,
}

/// Returns when the child has called `exec`, or has failed and been reaped.
pub(super) fn clone(
    exec: &Exec,
    dir: Option<&CStr>,
    stdio: [BorrowedFd; 3],
    setup: Setup,
) -> io::Result<Pid> {
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::zeroed());
    // A handler of the parent's must not run in the child, on the parent's memory.
    // SAFETY: both pointers are to locals. `all` is filled first, and zeroes are a valid set.
    let signal_mask = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        before.assume_init()
    };
    let mut child = Child { exec, dir, stdio, setup, parent: getpid(), signal_mask, errno: 0 };
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own. This thread is suspended until the child has called
    // `exec` or exited, so the stack and `child` outlive its use of them. It makes only system calls.
    let pid = unsafe { libc::clone(child_main, top.cast(), flags, (&raw mut child).cast()) };
    let cloned = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
    // SAFETY: the pointer is to a valid set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &signal_mask, std::ptr::null_mut()) };
    let pid = cloned?;
    if child.errno != 0 {
        _ = super::wait(pid);
        return Err(io::Error::from_raw_os_error(child.errno));
    }
    Ok(pid)
}

extern "C" fn child_main(child: *mut c_void) -> c_int {
    // SAFETY: `clone` passes its `Child`, and its thread does not run meanwhile.
    let child = unsafe { &mut *child.cast::<Child>() };
    let Err(error) = child.run();
    child.errno = error.raw_os_error().unwrap_or(libc::EINVAL);
    127
}

impl Child<'_> {
    /// Runs in the child. It must not allocate, lock or panic.
    fn run(&self) -> io::Result<Infallible> {
        if let Some(file) = self.setup.identity {
            write_identity(file)?;
        }
        if let Some(dir) = self.dir {
            rustix::process::chdir(dir)?;
        }
        if self.setup.is_tied {
            die_with(self.parent)?;
        }
        for (number, file) in (0..).zip(self.stdio) {
            // SAFETY: the call takes no pointer, and the child has its own table of descriptors.
            if unsafe { libc::dup2(file.as_raw_fd(), number) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        if let Some(mask) = self.setup.umask {
            rustix::process::umask(mask);
        }
        #[cfg(feature = "jobs")]
        if let Some(ruleset) = self.setup.ruleset {
            ruleset.restrict_self()?;
        }
        reset_signals(&self.signal_mask);
        rustix::process::setsid()?;
        close_above_stderr_on_exec();
        descriptors::restore_limit()?;
        Err(self.exec.run())
    }
}

fn die_with(parent: Pid) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // The parent may have died just before the call.
    if getppid() == Some(parent) { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ESRCH)) }
}

/// gRPC sets close-on-exec only after it has opened a socket, so a child can be made in between.
/// Marking, and not closing, lets the program's path lead through a descriptor.
fn close_above_stderr_on_exec() {
    // SAFETY: the call takes no pointer, and only sets a flag on descriptors.
    let done =
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    if done != 0 {
        // Linux 5.10 has the call, but not the flag.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20);
        for descriptor in 3..limit as c_int {
            // SAFETY: as above; a number that is not open gives EBADF.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
}

fn write_identity(file: &File) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let stat = rustix::fs::open(c"/proc/self/stat", flags, Mode::empty())?;
    let mut text = [0; 1024];
    let length = rustix::io::read(&stat, &mut text)?;
    if rustix::io::write(file, &text[..length])? < length {
        return Err(io::Error::from_raw_os_error(libc::ENOSPC));
    }
    Ok(())
}

/// Removes the child's handlers, and then unblocks its signals. As under `std`, an ignored signal
/// stays ignored, unless it is `SIGPIPE`.
fn reset_signals(mask: &libc::sigset_t) {
    // SAFETY: each pointer is to a local or null, and zeroes are a valid `sigaction`. The child has
    // its own table of handlers.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        for signal in 1..=libc::SIGRTMAX() {
            let is_caught = libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
            if is_caught || signal == libc::SIGPIPE {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, mask, std::ptr::null_mut());
    }
}
