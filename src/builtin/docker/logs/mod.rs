//! Gets a container's output into its task's FIFOs, once and in order.
//!
//! A process of its own does the copying, so that the death of the host costs no line and repeats
//! none. It is `hostler-keeper`, run with other arguments. All that it shares with the driver is
//! one file in the allocation's directory, which holds how far it has come. The file is locked for
//! as long as the copier lives, and the copier ends when the file is removed.
//!
//! The copier reads the container's own streams: see [`attached`]. If that connection breaks, it goes
//! on from the engine's log.

mod attached;
mod copier;
mod position;

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(crate) use copier::copy_docker_logs;
use copier::{ATTACH_FIRST_FLAG, ATTACH_FLAG, FLAG};
use position::Position;

use super::shared::Shared;
use crate::keeper::{Executable, Keeper};
use crate::model::TaskConfig;
use crate::plugin::Cancel;
use crate::sys::files::{private_dir, private_file};
use crate::sys::isolation::Doing;
use crate::sys::{spawn, untrusted};

/// How long the end of a task waits for a copier that makes no progress.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The driver's end of one container's copier.
pub(super) struct Logs {
    file: PathBuf,
    /// The copier's arguments. `None` if the output is not wanted.
    arguments: Option<[PathBuf; 4]>,
    keeper: Option<PathBuf>,
    /// The process that reads the FIFOs, unless the host is Nomad.
    reader: Keeper,
}

impl Logs {
    pub(super) fn of(shared: &Shared, task: &TaskConfig, container: &str) -> Self {
        let (endpoint, keeper) = (shared.engine.endpoint(), shared.context.keeper.clone());
        let collect = !shared.settings.disable_log_collection;
        let dev_null = Path::new("/dev/null");
        let fifos = [&task.stdout_path, &task.stderr_path];
        let [stdout, stderr] = fifos.map(|it| std::path::absolute(it).unwrap_or(dev_null.into()));
        let wanted = collect && (stdout != dev_null || stderr != dev_null);
        let arguments = [endpoint.to_string().into(), container.into(), stdout, stderr];
        let name: String = container.chars().filter(char::is_ascii_alphanumeric).collect();
        let file = task.alloc_dir.join(".docker").join(name);
        Self {
            file,
            arguments: wanted.then_some(arguments),
            keeper,
            reader: Keeper::of(&task.alloc_dir, &task.name),
        }
    }

    /// Waits until an attached copier of the task's last run has written all that it holds.
    pub(super) fn wait_for_last_run(task: &TaskConfig, cancel: &Cancel) {
        // Nomad's reader would take the closing of this FIFO for the end of the output.
        if !Keeper::of(&task.alloc_dir, &task.name).is_followed().unwrap_or(false) {
            return;
        }
        let Ok(fifo) = untrusted::open_task_output(&task.stdout_path) else { return };
        while matches!(fifo.try_lock_shared(), Err(TryLockError::WouldBlock))
            && !cancel.wait(POLL_INTERVAL)
        {}
    }

    /// Whether it has been prepared and not ended. An I/O error counts as yes.
    pub(super) fn exists(&self) -> bool {
        self.file.try_exists().unwrap_or(true)
    }

    /// Opens the copier's file, and makes it first if need be.
    pub(super) fn create(&self) -> io::Result<File> {
        self.file.parent().map_or(Ok(()), private_dir)?;
        let file = private_file(&self.file)?;
        // This takes the file's space, so that a disk that fills up later repeats no output.
        if file.metadata()?.len() == 0 && file.try_lock().is_ok() {
            Position::default().write(&file)?;
            file.unlock()?;
        }
        Ok(file)
    }

    /// Makes what [`ensure_copier`](Self::ensure_copier) needs, before the container starts.
    /// Without `may_attach`, only a host that follows the output gets an attached copier.
    pub(super) fn prepare(&self, may_attach: bool) -> io::Result<()> {
        if self.arguments.is_some() {
            Executable::find(self.keeper.as_deref())?;
        }
        let file = self.create()?;
        let Some(arguments) = &self.arguments else { return Ok(()) };
        let flag = if self.reader.is_followed()? { ATTACH_FLAG } else { ATTACH_FIRST_FLAG };
        if flag == ATTACH_FIRST_FLAG && !may_attach || file.try_lock().is_err() {
            return Ok(());
        }
        // It writes an empty line once it is attached, and otherwise the reason why it is not.
        let mut message = String::new();
        let stderr = self.launch(flag, arguments, file)?;
        BufReader::new(stderr.take(1000)).read_line(&mut message)?;
        match &*message {
            "\n" => Ok(()),
            why => Err(io::Error::other(format!("cannot attach to the container: {}", why.trim()))),
        }
    }

    /// Starts a copier, unless one runs. Gives how far it has come, or `None` if all is copied.
    pub(super) fn ensure_copier(&self) -> io::Result<Option<Position>> {
        let Some(arguments) = &self.arguments else { return Ok(None) };
        let file = match File::options().read(true).write(true).open(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let runs = match file.try_lock() {
            Ok(()) => false,
            Err(TryLockError::WouldBlock) => true,
            Err(TryLockError::Error(cause)) => return Err(cause),
        };
        let position = Position::read(&file);
        if position.done {
            return Ok(None);
        }
        if !runs {
            if position.attached {
                self.reader.report_loss("the connection to its container broke");
                Position::now().write(&file)?;
            }
            self.launch(FLAG, arguments, file)?;
        }
        Ok(Some(position))
    }

    /// The lock goes to the copier with the file, so there is no moment for a second to start.
    fn launch(&self, flag: &str, arguments: &[PathBuf], locked: File) -> io::Result<PipeReader> {
        let executable = Executable::find(self.keeper.as_deref())?;
        let mut command = executable.command();
        command.arg(flag).args(arguments);
        let (stderr, writer) = io::pipe()?;
        let stdio = [Some(locked.as_fd()), None, Some(writer.as_fd())];
        let pid = spawn::start(
            command,
            std::env::vars_os(),
            spawn::Setup { stdio, ..Default::default() },
        )
        .doing(format_args!("run {executable}"))?;
        drop((locked, writer));
        // The copier forks at once, so the driver need not reap it later.
        let status = spawn::wait(pid)?;
        if status.success() {
            return Ok(stderr);
        }
        let mut message = String::new();
        _ = stderr.take(1000).read_to_string(&mut message);
        Err(io::Error::other(format!(
            "hostler-keeper {flag} ended with {status}: {}",
            message.trim()
        )))
    }

    /// Returns when all of an ended container's output is in the FIFOs, or with an attached copier.
    pub(super) fn finish(&self, cancel: &Cancel) -> io::Result<()> {
        self.wait_until_done(cancel)
            .inspect_err(|cause| self.reader.report_loss(&cause.to_string()))
    }

    fn wait_until_done(&self, cancel: &Cancel) -> io::Result<()> {
        let (mut last, mut since) = (Position::default(), Instant::now());
        // An error such as a lack of descriptors is retried, since the engine still has the output.
        while let Some(revived) = self.ensure_copier().transpose() {
            match revived {
                Ok(position) if position != last => (last, since) = (position, Instant::now()),
                _ if since.elapsed() <= STALL_TIMEOUT => {}
                Ok(_) => {
                    let why = "nothing reads the task's FIFOs, or the engine is away";
                    return Err(io::Error::other(why));
                }
                Err(cause) => return Err(cause),
            }
            if cancel.wait(POLL_INTERVAL) {
                break;
            }
        }
        Ok(())
    }

    /// Ends the copier, if there still is one.
    pub(super) fn end(&self) {
        let _ = fs::remove_file(&self.file);
    }
}
