//! Starts a plugin or a keeper as `spawn::start` would, without copying this process's memory.
//!
//! `std` forks as soon as a child has work to do before `exec`. In a host with a hundred threads that
//! takes milliseconds, and then each page that a thread writes to faults. Every task adds threads, so
//! with a fork for each, the time to start a job would grow with the square of its size.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsString, c_int, c_void};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, WaitOptions, getpid, waitpid};

use super::spawn::{self, Program};

/// The child needs about a page of its stack.
const STACK_BYTES: usize = 64 << 10;

/// What a child gets, besides its command.
pub(crate) struct Setup {
    pub(crate) stdout: File,
    pub(crate) stderr: File,
    /// The child appends its own `/proc/self/stat` to this file before it execs. So the program never
    /// runs without its identity on disk, whenever the parent dies.
    pub(crate) identity: Option<File>,
    /// Whether the kernel kills the child when the *thread* that starts it ends.
    pub(crate) is_tied: bool,
}

/// What the child reads and writes, in the parent's memory.
struct Job<'a> {
    program: &'a Program,
    setup: &'a Setup,
    stdin: &'a File,
    dir: Option<&'a CStr>,
    parent: Pid,
    signal_mask: libc::sigset_t,
    /// Why the child has not run the program, or 0.
    errno: c_int,
}

/// Runs the program, arguments and directory of `command`, with no input. Its environment is
/// `inherited` with the changes that `command` makes. Returns the pid of the child, which the caller
/// must reap.
pub(crate) fn start(
    mut command: Command,
    inherited: impl IntoIterator<Item = (OsString, OsString)>,
    setup: &Setup,
) -> io::Result<Pid> {
    let program = Program::of(&mut command, inherited)?;
    let dir = command.get_current_dir().map(|dir| CString::new(dir.as_os_str().as_bytes()));
    let (dir, stdin) = (dir.transpose()?, File::open("/dev/null")?);
    spawn::retry_while_busy(|| clone(&program, setup, &stdin, dir.as_deref()))
}

/// As [`start`], and waits until the child has exited and nothing holds its outputs open. Its stdout
/// is read last, so all of that must fit in a pipe.
#[cfg(feature = "tasks")]
pub(crate) fn output(
    command: Command,
    inherited: impl IntoIterator<Item = (OsString, OsString)>,
) -> io::Result<std::process::Output> {
    use std::io::Read;
    use std::os::fd::OwnedFd;
    use std::os::unix::process::ExitStatusExt;

    let pipe = || io::pipe().map(|(reader, writer)| (reader, File::from(OwnedFd::from(writer))));
    let ((mut from_stdout, stdout), (mut from_stderr, stderr)) = (pipe()?, pipe()?);
    let pid = start(command, inherited, &Setup { stdout, stderr, identity: None, is_tied: false })?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let read = from_stderr.read_to_end(&mut stderr).and(from_stdout.read_to_end(&mut stdout));
    let ended = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?;
    let (_, status) = ended.ok_or(rustix::io::Errno::CHILD)?;
    let status = std::process::ExitStatus::from_raw(status.as_raw());
    read.map(|_| std::process::Output { status, stdout, stderr })
}

fn clone(program: &Program, setup: &Setup, stdin: &File, dir: Option<&CStr>) -> io::Result<Pid> {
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
    let mut job = Job { program, setup, stdin, dir, parent: getpid(), signal_mask, errno: 0 };
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own. This thread is suspended until the child has called
    // `exec` or exited, so the stack and `job` outlive its use of them. It makes only system calls.
    let pid = unsafe { libc::clone(child_main, top.cast(), flags, (&raw mut job).cast()) };
    let cloned = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
    // SAFETY: the pointer is to a valid set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &signal_mask, std::ptr::null_mut()) };
    let pid = cloned?;
    if job.errno != 0 {
        reap(pid);
        return Err(io::Error::from_raw_os_error(job.errno));
    }
    Ok(pid)
}

/// Waits for a child that has exited or been killed.
pub(crate) fn reap(pid: Pid) {
    // This fails only if the embedder reaps every child itself.
    let _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
}

extern "C" fn child_main(job: *mut c_void) -> c_int {
    // SAFETY: `clone` passes its `Job`, and its thread does not run meanwhile.
    let job = unsafe { &mut *job.cast::<Job>() };
    let Err(error) = job.exec();
    job.errno = error.raw_os_error().unwrap_or(libc::EINVAL);
    127
}

impl Job<'_> {
    /// Runs in the child. It must not allocate, lock or panic.
    fn exec(&self) -> io::Result<Infallible> {
        if let Some(file) = &self.setup.identity {
            write_identity(file)?;
        }
        if let Some(dir) = self.dir {
            rustix::process::chdir(dir)?;
        }
        if self.setup.is_tied {
            spawn::die_with(self.parent)?;
        }
        for (number, file) in (0..).zip([self.stdin, &self.setup.stdout, &self.setup.stderr]) {
            // SAFETY: the call takes no pointer, and the child has its own table of descriptors.
            if unsafe { libc::dup2(file.as_raw_fd(), number) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        reset_signals(&self.signal_mask);
        self.program.exec()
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn setup(dir: &Path) -> Setup {
        let file = |name| File::create(dir.join(name)).unwrap();
        let identity = Some(file("id"));
        Setup { stdout: file("out"), stderr: file("err"), identity, is_tied: true }
    }

    fn signals(status: &str, key: &str) -> u64 {
        let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        u64::from_str_radix(line.trim(), 16).unwrap()
    }

    #[test]
    fn the_child_has_its_identity_on_disk_its_own_session_and_plain_signals() {
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new("/bin/cat");
        command.arg(dir.path().join("id")).args(["-", "/proc/self/status"]);
        let pid = start(command, [], &setup(dir.path())).unwrap();
        reap(pid);
        let printed = fs::read_to_string(dir.path().join("out")).unwrap();
        assert!(printed.starts_with(&format!("{pid} (")), "{printed}");
        assert!(printed.contains(&format!("NSsid:\t{pid}")), "{printed}");
        assert_eq!(signals(&printed, "SigIgn:") & 1 << (libc::SIGPIPE - 1), 0);
        let own = fs::read_to_string("/proc/thread-self/status").unwrap();
        assert_eq!([&printed, &own].map(|status| signals(status, "SigBlk:")), [0, 0]);
    }

    #[test]
    #[cfg(feature = "tasks")]
    fn output_has_the_status_and_all_that_a_child_and_its_own_children_print() {
        let mut command = Command::new("/bin/sh");
        let script = "{ while [ -e /proc/$$/cwd ]; do :; done; echo late >&2; } & \
                      echo $PWD $KEPT; exit 3";
        command.args(["-c", script]).current_dir("/proc");
        let ran = output(command, [("KEPT".into(), "it".into())]).unwrap();
        assert_eq!(ran.status.code(), Some(3));
        assert_eq!([ran.stdout, ran.stderr], [&b"/proc it\n"[..], b"late\n"]);
    }

    #[test]
    fn a_failed_exec_gives_its_cause_and_leaves_no_child() {
        let dir = tempfile::tempdir().unwrap();
        let absent = Command::new(dir.path().join("absent"));
        let error = start(absent, [], &setup(dir.path())).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::NotFound);
        let identity = fs::read_to_string(dir.path().join("id")).unwrap();
        assert!(!Path::new("/proc").join(identity.split(' ').next().unwrap()).exists());
    }
}
