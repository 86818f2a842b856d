//! Joins a remote user to a command in a task.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, never, select};

use super::{HostedTask, TaskError};
use crate::model::{ExecInput, ExecOutput, ExecResult, ExitResult};
use crate::plugin::{Cancel, ErrorKind, ExecSession};
use crate::sys::thread::Thread;

/// How soon a user who has gone is noticed.
const IDLE_INTERVAL: Duration = Duration::from_millis(200);
const CHUNK_BYTES: usize = 64 << 10;

/// Gives the user's next input, and `None` once there is no more or the token is cancelled.
type Receive<'a> = dyn FnMut(&Cancel) -> Option<ExecInput> + Send + 'a;
/// Takes output for the user, and `None` now and then while there is none.
type Deliver<'a, E> = dyn FnMut(Option<ExecOutput>) -> Result<(), E> + 'a;

impl HostedTask {
    /// Runs a command until it ends. If `deliver` fails first, the command is killed.
    pub(crate) fn attach<E: From<TaskError>>(
        &self,
        command: Vec<String>,
        tty: bool,
        receive: &mut Receive<'_>,
        deliver: &mut Deliver<'_, E>,
    ) -> Result<ExitResult, E> {
        let (session, input, output) = ExecSession::new(command, tty);
        let ((canceller, cancel), (sender, done)) = (Cancel::new(), bounded(1));
        let (task, own_cancel) = (self.clone(), cancel.clone());
        let run = move || drop(sender.send(task.run_session(session, &own_cancel)));
        Thread::spawn("hostler-exec", run).map_err(TaskError::Thread)?;
        std::thread::scope(|scope| {
            let _canceller = canceller;
            let reader = std::thread::Builder::new().name("hostler-input".into());
            let pass = || pass_input(receive, input, &cancel);
            reader.spawn_scoped(scope, pass).map_err(TaskError::Thread)?;
            pass_output(deliver, output, &done)
        })
    }

    /// Some drivers run commands only with no input, and give the output at the end.
    fn run_session(&self, session: ExecSession, cancel: &Cancel) -> Result<ExecResult, TaskError> {
        let (command, tty) = (session.command.clone(), session.tty);
        match self.exec_streaming(session, cancel) {
            Err(TaskError::Driver { source, .. })
                if source.kind() == ErrorKind::NotSupported && !tty =>
            {
                self.exec(&command, Duration::ZERO, cancel)
            }
            exit => Ok(ExecResult { exit: exit?, ..ExecResult::default() }),
        }
    }
}

fn pass_input(receive: &mut Receive<'_>, command: Sender<ExecInput>, cancel: &Cancel) {
    while let Some(input) = receive(cancel) {
        select! {
            send(command, input) -> _ => {}
            recv(cancel.channel()) -> _ => return,
        }
    }
}

fn pass_output<E: From<TaskError>>(
    deliver: &mut Deliver<'_, E>,
    mut output: Receiver<ExecOutput>,
    done: &Receiver<Result<ExecResult, TaskError>>,
) -> Result<ExitResult, E> {
    let result = loop {
        select! {
            recv(output) -> next => match next {
                Ok(next) => deliver(Some(next))?,
                Err(_) => output = never(),
            },
            recv(done) -> result => break result,
            default(IDLE_INTERVAL) => deliver(None)?,
        }
    };
    output.try_iter().try_for_each(|next| deliver(Some(next)))?;
    let panicked = || TaskError::Refused("the host has panicked over this command".into());
    let ExecResult { stdout, stderr, exit } = result.map_err(|_| panicked())??;
    let stdout = stdout.chunks(CHUNK_BYTES).map(|bytes| ExecOutput::Stdout(bytes.into()));
    let stderr = stderr.chunks(CHUNK_BYTES).map(|bytes| ExecOutput::Stderr(bytes.into()));
    stdout.chain(stderr).try_for_each(|next| deliver(Some(next)))?;
    Ok(exit)
}
