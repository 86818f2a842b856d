//! `hostler task exec`.

use std::io::{self, IsTerminal, Read};

use hostler::control::Connection;
use hostler::control::tasks::{Input, Reply, Request};
use rustix::termios::{self, OptionalActions, Termios};
use signal_hook::consts::SIGWINCH;

use super::agent;
use super::output::{Stream, exit_code};
use crate::common::Common;
use crate::failure::{Failure, Outcome};
use crate::signals::{self, Interrupts};

/// Run a command in a task, and exit with its code
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostler task exec web -- sh
  hostler task exec --no-tty web -- ls -l local")]
pub struct Args {
    /// A task's name, or the start of its id
    task: String,
    /// Give it a terminal [default: if stdin and stdout are one]
    #[arg(long, short)]
    tty: bool,
    /// Give it no terminal
    #[arg(long, short = 'T', conflicts_with = "tty")]
    no_tty: bool,
    /// The program and its arguments, which pass through no shell
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<String>,
}

pub fn run(Args { task, tty, no_tty, command }: Args, common: &Common) -> Outcome {
    let tty = tty || !no_tty && io::stdin().is_terminal() && io::stdout().is_terminal();
    let mut agent = agent::open(Request::Exec { task, command, tty }, common)?;
    // A command need not read its input.
    agent.send_timeout = None;
    let interrupts = Interrupts::catch()?;
    let _raw = tty.then(RawMode::enter);
    if tty {
        let resizer = agent.sender();
        send_size(&resizer);
        signals::catch(&[SIGWINCH], move |_| send_size(&resizer))?;
    }
    let sender = agent.sender();
    signals::spawn("stdin", move || send_input(&sender))?;
    interrupts.during(move || {
        loop {
            match agent::answer(&mut agent)? {
                Reply::Stdout(_, chunk) => Stream::Stdout.write(&Vec::from(chunk))?,
                Reply::Stderr(_, chunk) => Stream::Stderr.write(&Vec::from(chunk))?,
                Reply::Exit(exit) => match (exit.exit_code, exit.error) {
                    (Some(0), Some(error)) => return Err(Failure::failed(error)),
                    (code, _) => return Ok(exit_code(code.unwrap_or(1))),
                },
                _ => return Err(agent::unexpected()),
            }
        }
    })?
}

fn send_size(agent: &Connection) {
    let size = termios::tcgetwinsize(io::stdout()).or_else(|_| termios::tcgetwinsize(io::stdin()));
    if let Ok(size) = size {
        let _ = agent.send(&Input::Resize { rows: size.ws_row, columns: size.ws_col });
    }
}

fn send_input(agent: &Connection) {
    let mut buffer = vec![0; 1 << 15];
    loop {
        match io::stdin().read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return drop(agent.send(&Input::CloseStdin)),
            Ok(length) => {
                if agent.send(&Input::Stdin(buffer[..length].to_vec().into())).is_err() {
                    return;
                }
            }
        }
    }
}

/// Has the user's terminal pass every key on, Ctrl-C too, until this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
