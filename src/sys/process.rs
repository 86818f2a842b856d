//! A handle on one process, which never reaches a stranger that has its pid.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use crate::model::ProcessId;

/// How often to look for an exit on a kernel that has no pidfd (before 5.3).
const LOOK_PERIOD: Duration = Duration::from_millis(10);

/// A process, whether or not it is our child.
#[derive(Debug)]
pub(crate) struct Process {
    id: ProcessId,
    pid: Pid,
    pidfd: Option<OwnedFd>,
}

/// What we use of `/proc/PID/stat`.
#[derive(Debug, PartialEq)]
pub(crate) struct Stat {
    pub(crate) pid: u32,
    pub(crate) session: u32,
    pub(crate) start_time: u64,
    pub(crate) exited: bool,
}

impl Stat {
    pub(crate) fn of(pid: u32) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        // The command's name stands between the parentheses, and may hold anything.
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        Some(Self {
            pid: text.split_once(' ')?.0.parse().ok()?,
            session: fields.get(3)?.parse().unwrap_or(0),
            start_time: fields.get(19)?.parse().ok()?,
            exited: matches!(fields[0], "Z" | "X"),
        })
    }
}

/// The id of this boot of the machine.
pub(crate) fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

impl Process {
    /// The process that has `pid` now. Safe from reuse only for a child that is not yet reaped.
    pub(crate) fn of_child(pid: u32) -> io::Result<Self> {
        let unknown = || io::Error::other(format!("/proc does not show process {pid}"));
        let start_time = Stat::of(pid).ok_or_else(unknown)?.start_time;
        Self::find(&ProcessId { pid, start_time, boot_id: boot_id()? }).ok_or_else(unknown)
    }

    /// The process `id`, if it is still there, be it as a zombie.
    pub(crate) fn find(id: &ProcessId) -> Option<Self> {
        let pid = Pid::from_raw(i32::try_from(id.pid).ok()?)?;
        // Open first and compare afterwards, so that the descriptor cannot be a stranger's.
        let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).ok();
        let found = Self { id: id.clone(), pid, pidfd };
        (boot_id().ok()? == id.boot_id && found.stat().is_some()).then_some(found)
    }

    fn stat(&self) -> Option<Stat> {
        Stat::of(self.id.pid).filter(|stat| stat.start_time == self.id.start_time)
    }

    pub(crate) fn id(&self) -> &ProcessId {
        &self.id
    }

    /// Turns readable when the process exits. Old kernels have none.
    pub(crate) fn pidfd(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.wait(Duration::ZERO)
    }

    /// Waits for at most `timeout`, and says whether it has exited. It does not reap it.
    pub(crate) fn wait(&self, timeout: Duration) -> bool {
        let start = Instant::now();
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            if let Some(pidfd) = &self.pidfd {
                let limit = Timespec::try_from(left).ok();
                match poll(&mut [PollFd::new(pidfd, PollFlags::IN)], limit.as_ref()) {
                    Err(Errno::INTR) => continue,
                    ready => return ready.is_ok_and(|count| count > 0),
                }
            }
            let exited = self.stat().is_none_or(|stat| stat.exited);
            if exited || left.is_zero() {
                return exited;
            }
            std::thread::sleep(left.min(LOOK_PERIOD));
        }
    }

    /// Sends `signal`. A process that is gone is no error.
    pub(crate) fn signal(&self, signal: Signal) -> io::Result<()> {
        let sent = match &self.pidfd {
            Some(pidfd) => process::pidfd_send_signal(pidfd, signal),
            None if self.stat().is_some() => process::kill_process(self.pid, signal),
            None => Ok(()),
        };
        match sent {
            Err(Errno::SRCH) => Ok(()),
            other => Ok(other?),
        }
    }

    /// Kills the process group that it leads or led. Call it before [`reap`](Self::reap).
    pub(crate) fn kill_group(&self) {
        // The kernel does not reuse a pid while a group has that id. So the group is a
        // stranger's only if a stranger has the pid.
        if Stat::of(self.id.pid).is_none_or(|stat| stat.start_time == self.id.start_time) {
            let _ = process::kill_process_group(self.pid, Signal::KILL);
        }
    }

    /// Collects its exit status, if it has exited and is our child.
    pub(crate) fn reap(&self) -> Option<ExitStatus> {
        self.stat()?;
        let (_, status) = process::waitpid(Some(self.pid), WaitOptions::NOHANG).ok()??;
        Some(ExitStatus::from_raw(status.as_raw()))
    }
}

#[cfg(test)]
impl Process {
    /// The same process as an old kernel shows it.
    pub(crate) fn without_pidfd(self) -> Self {
        Self { pidfd: None, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sleeper() -> Process {
        #[allow(clippy::zombie_processes)] // `Process::reap` waits for it.
        let child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        Process::of_child(child.id()).unwrap()
    }

    #[test]
    fn kills_and_reaps_with_and_without_a_pidfd() {
        for process in [sleeper(), sleeper().without_pidfd()] {
            assert!(!process.has_exited());
            process.signal(Signal::KILL).unwrap();
            assert!(process.wait(Duration::from_secs(30)));
            assert_eq!(process.reap().unwrap().signal(), Some(9));
            assert!(Process::find(process.id()).is_none());
        }
    }

    #[test]
    fn a_stranger_with_the_pid_is_not_found() {
        let ours = Process::of_child(std::process::id()).unwrap().id;
        assert!(Process::find(&ours).is_some());
        assert!(
            Process::find(&ProcessId { start_time: ours.start_time + 1, ..ours.clone() }).is_none()
        );
        assert!(Process::find(&ProcessId { boot_id: "another".into(), ..ours }).is_none());
    }

    #[test]
    fn a_name_cannot_forge_a_field() {
        let stat = Stat::parse("7 (a) Z 1) S 1 7 8 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99 0").unwrap();
        assert_eq!(stat, Stat { pid: 7, session: 8, start_time: 99, exited: false });
    }
}
