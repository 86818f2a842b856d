//! Spawns a child in its own session, with only stdin, stdout and stderr open.

mod vfork;

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, waitpid};

use super::exec::{Exec, explained};
#[cfg(feature = "jobs")]
use super::isolation::landlock::Ruleset;

/// A file that was just written stays busy while any child of its writer has yet to exec.
const BUSY_TIME: Duration = Duration::from_secs(1);

/// What a child gets, besides its command.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setup<'a> {
    /// Its stdin, stdout and stderr. The default is `/dev/null`.
    pub(crate) stdio: [Option<BorrowedFd<'a>>; 3],
    /// The child appends its own `/proc/self/stat` to this file before it execs. So the program never
    /// runs without its identity on disk, whenever the parent dies.
    pub(crate) identity: Option<&'a File>,
    /// Whether the kernel kills the child when the *thread* that starts it ends.
    pub(crate) is_tied: bool,
    /// The default is the host's.
    pub(crate) umask: Option<rustix::fs::Mode>,
    /// The only files that it may use.
    #[cfg(feature = "jobs")]
    pub(crate) ruleset: Option<&'a Ruleset>,
}

/// Runs the program, arguments and directory of `command`. The program is a path, with no shell to
/// fall back on. Returns the pid of the child, for which the caller must [`wait`].
///
/// The child has the original limit on open files. Its environment is `inherited` with the changes
/// that `command` makes, and without `NOTIFY_SOCKET`.
pub(crate) fn start(
    mut command: Command,
    inherited: impl IntoIterator<Item = (OsString, OsString)>,
    setup: Setup,
) -> io::Result<Pid> {
    let mut env = BTreeMap::new();
    env.extend(inherited);
    for (name, value) in command.env_remove("NOTIFY_SOCKET").get_envs() {
        match value {
            Some(value) => env.insert(name.to_owned(), value.to_owned()),
            None => env.remove(name),
        };
    }
    let exec = Exec::new(std::iter::once(command.get_program()).chain(command.get_args()), env)?;
    let dir = command.get_current_dir().map(|dir| CString::new(dir.as_os_str().as_bytes()));
    let (dir, null) = (dir.transpose()?, File::options().read(true).write(true).open("/dev/null")?);
    let stdio = setup.stdio.map(|stream| stream.unwrap_or(null.as_fd()));
    let began = Instant::now();
    loop {
        match vfork::clone(&exec, dir.as_deref(), stdio, setup) {
            Err(error)
                if error.kind() == io::ErrorKind::ExecutableFileBusy
                    && began.elapsed() < BUSY_TIME =>
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            started => return started.map_err(explained),
        }
    }
}

/// Waits until a child has exited, and reaps it. This fails only if the embedder reaps every child.
pub(crate) fn wait(pid: Pid) -> io::Result<ExitStatus> {
    let ended = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?;
    let (_, status) = ended.ok_or(rustix::io::Errno::CHILD)?;
    Ok(ExitStatus::from_raw(status.as_raw()))
}

/// As [`start`], and waits until the child has exited and nothing holds its outputs open. Its stdout
/// is read last, so all of that must fit in a pipe.
#[cfg(feature = "tasks")]
pub(crate) fn output(
    command: Command,
    inherited: impl IntoIterator<Item = (OsString, OsString)>,
) -> io::Result<std::process::Output> {
    use std::io::Read;

    let ((mut from_stdout, stdout), (mut from_stderr, stderr)) = (io::pipe()?, io::pipe()?);
    let stdio = [None, Some(stdout.as_fd()), Some(stderr.as_fd())];
    let pid = start(command, inherited, Setup { stdio, ..Setup::default() })?;
    drop((stdout, stderr));
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let read = from_stderr.read_to_end(&mut stderr).and(from_stdout.read_to_end(&mut stdout));
    let status = wait(pid)?;
    read.map(|_| std::process::Output { status, stdout, stderr })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// Runs `command` with the files `id` and `out` in `dir` for its identity and its output.
    fn run_in(dir: &Path, command: Command, setup: Setup) -> io::Result<Pid> {
        let [identity, out] = ["id", "out"].map(|name| File::create(dir.join(name)).unwrap());
        let stdio = [None, Some(out.as_fd()), None];
        let pid = start(command, [], Setup { stdio, identity: Some(&identity), ..setup })?;
        wait(pid).map(|_| pid)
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
        let umask = Some(rustix::fs::Mode::from_raw_mode(0o027));
        let setup = Setup { is_tied: true, umask, ..Setup::default() };
        let pid = run_in(dir.path(), command, setup).unwrap();
        let printed = fs::read_to_string(dir.path().join("out")).unwrap();
        assert!(printed.starts_with(&format!("{pid} (")), "{printed}");
        assert!(printed.contains(&format!("NSsid:\t{pid}")), "{printed}");
        assert!(printed.contains("Umask:\t0027"), "{printed}");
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
    #[cfg(feature = "tasks")]
    fn arguments_and_changes_to_the_environment_arrive() {
        let mut command = Command::new("/bin/sh");
        let script = r#"echo "$0|$1|$ADDED|$KEPT|${GONE-}${NOTIFY_SOCKET-}${HOME-}""#;
        command.args(["-c", script, "a b", ""]).env("ADDED", "x=y").env_remove("GONE");
        let inherited = ["KEPT", "GONE", "NOTIFY_SOCKET"].map(|name| (name.into(), "it".into()));
        assert_eq!(output(command, inherited).unwrap().stdout, b"a b||x=y|it|\n");
    }

    #[test]
    fn a_nul_is_refused() {
        let started =
            start(Command::new("/bin/true"), [("A".into(), "\0".into())], Setup::default());
        assert_eq!(started.unwrap_err().kind(), io::ErrorKind::InvalidInput);
    }

    #[test]
    fn a_failed_exec_gives_its_cause_and_leaves_no_child() {
        let dir = tempfile::tempdir().unwrap();
        let absent = Command::new(dir.path().join("absent"));
        let error = run_in(dir.path(), absent, Setup::default()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::NotFound);
        let identity = fs::read_to_string(dir.path().join("id")).unwrap();
        assert!(!Path::new("/proc").join(identity.split(' ').next().unwrap()).exists());
    }
}
