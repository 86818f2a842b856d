//! Starts a task's process, or another process in the task's environment.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use serde::{Deserialize, Serialize};

use super::cgroup::{Cgroup, Membership};
use super::privileges::{Privileges, User};
use super::root::Root;
use super::{Doing, fork, message, resolver, signal, transient};
use crate::sys::exec::{Exec, explained};
use crate::sys::{descriptors, files};

/// Searched after the task's own `PATH`.
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A program, and the settings of the process that runs it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) argv: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    /// The task's directory, as the task sees it.
    pub(crate) dir: PathBuf,
    /// Its working directory, if that is not `dir`.
    #[serde(default)]
    pub(crate) work_dir: Option<PathBuf>,
    #[serde(default)]
    pub(crate) oom_score_adj: i64,
    /// Whether the program is looked for in `dir/local` and `dir` first.
    pub(crate) prefer_local: bool,
    pub(crate) user: Option<User>,
    pub(crate) network_namespace: Option<PathBuf>,
    /// What it reads in `/etc/resolv.conf`, if it has no isolation.
    #[serde(default)]
    pub(crate) resolv_conf: Option<String>,
    pub(crate) isolation: Option<Isolation>,
    /// Its cgroups and cores, apart from those of its isolation.
    #[serde(default)]
    pub(crate) membership: Membership,
}

/// The settings that isolate a task from the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Isolation {
    pub(crate) root: Root,
    pub(crate) cgroup: Cgroup,
    pub(crate) privileges: Privileges,
    pub(crate) own_pids: bool,
    pub(crate) own_ipc: bool,
}

/// A new process's standard streams.
pub(crate) enum Streams {
    Given([OwnedFd; 3]),
    /// A terminal with these rows and columns. Its master is sent on the socket.
    Terminal(UnixStream, (u16, u16)),
}

impl Launch {
    /// The cgroup that has its limits.
    pub(crate) fn cgroup(&self) -> Option<&Cgroup> {
        self.isolation.as_ref().map(|it| &it.cgroup).or(self.membership.limited.as_ref())
    }

    /// Starts the task, and returns when it is running its program.
    ///
    /// # Safety
    ///
    /// The process must have only one thread.
    pub(crate) unsafe fn start(&self, streams: Streams) -> io::Result<Pid> {
        // SAFETY: passed on to the caller.
        unsafe { self.spawn(&self.argv, None, streams) }
    }

    /// Starts `argv` in the namespaces and cgroups of `task`, a child that has not been reaped.
    ///
    /// # Safety
    ///
    /// The process must have only one thread.
    pub(crate) unsafe fn start_beside(
        &self,
        task: Pid,
        argv: &[String],
        streams: Streams,
    ) -> io::Result<Pid> {
        // SAFETY: passed on to the caller.
        unsafe { self.spawn(argv, Some(task), streams) }
    }

    /// # Safety
    ///
    /// The process must have only one thread: the child allocates before it execs.
    unsafe fn spawn(
        &self,
        argv: &[String],
        beside: Option<Pid>,
        streams: Streams,
    ) -> io::Result<Pid> {
        let (mut error_reader, mut error_writer) = io::pipe()?;
        // A pid namespace is chosen for a process's children, before they are forked.
        let mut our_pids = None;
        if self.isolation.as_ref().is_some_and(|it| it.own_pids) {
            our_pids = Some(File::open("/proc/self/ns/pid")?);
            match beside {
                Some(task) => join(&namespace(task, "pid")?)?,
                None => unshare(UnshareFlags::NEWPID)?,
            }
        }
        // SAFETY: passed on to the caller.
        let forked = unsafe { fork() }.map(|child| {
            child.unwrap_or_else(|| {
                let Err(error) = self.exec_child(argv, beside, streams, error_writer.as_fd());
                // The child is under the task's memory limit, which a second try would not raise.
                let code = transient::code_of(&error).filter(|&code| code != libc::ENOMEM);
                let _ = write!(error_writer, "{} {error}", code.unwrap_or(0));
                // SAFETY: it ends the child at once, with none of the parent's destructors run.
                unsafe { libc::_exit(127) }
            })
        });
        drop(error_writer);
        our_pids.as_ref().map_or(Ok(()), join)?;
        let (child, mut child_error) = (forked?, String::new());
        // Exec closes the pipe.
        error_reader.read_to_string(&mut child_error)?;
        if child_error.is_empty() {
            return Ok(child);
        }
        process::waitpid(Some(child), WaitOptions::empty())?;
        let (code, message) = child_error.split_once(' ').unwrap_or(("", &child_error));
        Err(transient::with_code(message.into(), code.parse().ok().filter(|&code| code != 0)))
    }

    /// Sets up the child and execs the program. It returns only on failure.
    fn exec_child(
        &self,
        argv: &[String],
        beside: Option<Pid>,
        streams: Streams,
        error_writer: BorrowedFd,
    ) -> io::Result<Infallible> {
        let (name, arguments) =
            argv.split_first().ok_or(io::Error::other("the command is empty"))?;
        signal::reset();
        process::setsid()?;
        self.membership.join()?;
        set_oom_score_adj(self.oom_score_adj)?;
        if let Some(path) = &self.network_namespace {
            File::open(path)
                .and_then(|file| join(&file))
                .doing(format_args!("join the network {path:?}"))?;
        }
        if let Some(text) = &self.resolv_conf {
            unshare(UnshareFlags::NEWNS)?;
            resolver::mount_resolv_conf(text, &self.dir)?;
        }
        if let Some(isolation) = &self.isolation {
            isolation.enter(beside, self.user.as_ref())?;
        }
        process::chdir(&self.dir).doing(format_args!("enter {:?}", self.dir))?;
        let program = self.find(name, self.prefer_local && beside.is_none())?;
        streams.install(self.user.as_ref())?;
        // Close-on-exec is too late: a path through /proc/self/fd would lead to the keeper's
        // directory on the host, as a working directory, a program or a script's interpreter.
        close_all_above_stderr_but(error_writer)?;
        match &self.isolation {
            Some(isolation) => isolation.privileges.confine(self.user.as_ref())?,
            None => self.user.as_ref().map_or(Ok(()), User::assume)?,
        }
        self.enter_work_dir()?;
        descriptors::restore_limit()?;
        // The task dies with its parent, since nothing else reads its output or its exit status. A
        // change of user clears the setting, so it is set afterwards.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let argv = [program.as_os_str()].into_iter().chain(arguments.iter().map(AsRef::as_ref));
        let (Ok(error) | Err(error)) = Exec::new(argv, &self.env).map(|exec| exec.run());
        Err(explained(error)).doing(format_args!("run {program:?}"))
    }

    /// Enters `work_dir` as the task's user, so that the user's permissions apply.
    fn enter_work_dir(&self) -> io::Result<()> {
        let Some(dir) = &self.work_dir else { return Ok(()) };
        if self.isolation.is_some() && !dir.exists() {
            fs::create_dir_all(dir).doing(format_args!("make the work_dir {dir:?}"))?;
        }
        process::chdir(dir).doing(format_args!("enter the work_dir {dir:?} as the task's user"))
    }

    fn find(&self, name: &str, prefer_local: bool) -> io::Result<PathBuf> {
        let relative = name.trim_start_matches('/');
        let own = [self.dir.join("local").join(relative), self.dir.join(relative)];
        if let Some(program) = own.into_iter().find(|path| prefer_local && path.is_file()) {
            // If this fails, so does the exec, with the better message.
            let _ = self.make_executable(&program);
            return Ok(program);
        }
        if name.contains('/') {
            return Ok(name.into());
        }
        let path = format!("{}:{USUAL_PATH}", self.env.get("PATH").map_or("", String::as_str));
        let runs = |file: &PathBuf| files::is_executable(file);
        let dirs = path.split(':').filter(|dir| dir.starts_with('/'));
        dirs.map(|dir| Path::new(dir).join(name)).find(runs).ok_or_else(|| {
            io::Error::other(format!(
                "cannot find the program {name:?}: give its full path, or put it on the task's PATH"
            ))
        })
    }

    /// A script from a template or a download seldom has the mode for it.
    ///
    /// This may run as root, and an earlier run may have put a link in the program's place. So
    /// through a link, symbolic or hard, it changes only a file that the task's user owns.
    fn make_executable(&self, program: &Path) -> io::Result<()> {
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_MAGICLINKS);
        let file = File::from(rustix::fs::openat2(CWD, program, flags, Mode::empty(), resolve)?);
        let (pinned, found) = (files::pinned(&file), file.metadata()?);
        let real = fs::read_link(&pinned)?;
        let Ok(inside) = real.strip_prefix(fs::canonicalize(&self.dir)?) else { return Ok(()) };
        let is_linked = self.dir.join(inside) != program || found.nlink() > 1;
        let is_users = self.user.as_ref().is_none_or(|user| user.uid == found.uid());
        if found.mode() & 0o111 == 0 && (is_users || !is_linked) {
            fs::set_permissions(pinned, Permissions::from_mode(found.mode() & 0o777 | 0o555))?;
        }
        Ok(())
    }
}

impl Isolation {
    fn enter(&self, beside: Option<Pid>, user: Option<&User>) -> io::Result<()> {
        self.cgroup.join()?;
        // Until exec this process holds the keeper's descriptors, where the task can see it.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        if let Some(task) = beside {
            return [namespace(task, "ipc")?, namespace(task, "mnt")?].iter().try_for_each(join);
        }
        unshare(if self.own_ipc {
            UnshareFlags::NEWNS | UnshareFlags::NEWIPC
        } else {
            UnshareFlags::NEWNS
        })?;
        // The task's user must be able to enter the directories that are made for mounts.
        process::umask(Mode::from_raw_mode(0o022));
        self.root.enter(user)
    }
}

impl Streams {
    fn install(self, user: Option<&User>) -> io::Result<()> {
        let streams = match self {
            Self::Given(streams) => streams,
            Self::Terminal(socket, size) => {
                let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
                // This runs as root. A task can make a mount namespace with any link at this path.
                let resolve = ResolveFlags::NO_MAGICLINKS;
                let master =
                    rustix::fs::openat2(CWD, "/dev/ptmx", flags.into(), Mode::empty(), resolve)
                        .doing("open a terminal")?;
                pty::unlockpt(&master)?;
                resize(&master, size)?;
                let terminal = pty::ioctl_tiocgptpeer(&master, flags)?;
                process::ioctl_tiocsctty(&terminal)?;
                if let Some((uid, _)) = user.map(User::ids) {
                    rustix::fs::fchown(&terminal, uid, None)?;
                }
                message::send(&socket, &(), &[master.as_fd()])?;
                [terminal.try_clone()?, terminal.try_clone()?, terminal]
            }
        };
        for stream in &streams {
            // Opening /dev/stdout is checked against the pipe's owner.
            if let Some((uid, _)) = user.map(User::ids)
                && FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode).is_fifo()
            {
                let _ = rustix::fs::fchown(stream, uid, None);
            }
        }
        rustix::stdio::dup2_stdin(&streams[0])?;
        rustix::stdio::dup2_stdout(&streams[1])?;
        Ok(rustix::stdio::dup2_stderr(&streams[2])?)
    }
}

/// A task does not share the protection from the OOM killer that its host may have.
fn set_oom_score_adj(score: i64) -> io::Result<()> {
    match fs::write("/proc/self/oom_score_adj", score.to_string()) {
        // Root has set a minimum above 0 for the host, so the task inherits no protection.
        Err(error) if score == 0 && error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        other => other.doing(format_args!("set oom_score_adj to {score}")),
    }
}

/// Closes descriptors that Rust values still own. Call it only in a child that then execs or calls
/// `_exit`.
fn close_all_above_stderr_but(kept: BorrowedFd) -> io::Result<()> {
    let kept = kept.as_raw_fd().unsigned_abs();
    for (first, last) in [(3, kept.saturating_sub(1)), (kept + 1, u32::MAX)] {
        // SAFETY: the call takes no pointer, and nothing uses these descriptors again.
        if first <= last && unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
            return Err(io::Error::last_os_error()).doing("close the keeper's descriptors");
        }
    }
    Ok(())
}

/// Sets a terminal's rows and columns.
pub(crate) fn resize(master: impl AsFd, (ws_row, ws_col): (u16, u16)) -> io::Result<()> {
    Ok(tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
}

fn namespace(task: Pid, kind: &str) -> io::Result<File> {
    File::open(format!("/proc/{}/ns/{kind}", task.as_raw_pid()))
        .doing(format_args!("find the task's {kind} namespace"))
}

fn join(namespace: &File) -> io::Result<()> {
    move_into_link_name_space(namespace.as_fd(), None).doing("join a namespace")
}

fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsafe, and no caller asks for that.
    unsafe { unshare_unsafe(namespaces) }.doing("make a namespace")
}
