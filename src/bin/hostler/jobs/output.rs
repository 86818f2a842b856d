//! Prints what tasks write, and what happens to them.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

use hostler::control::Connection;
use hostler::control::tasks::{Reply, TaskView};
use hostler::model::printable;
use serde_json::json;

use super::agent;
use crate::failure::Failure;
use crate::show;

/// A longer line is not held back until it is whole.
const LONGEST_LINE: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// Writes a task's own bytes as they are.
    pub fn write(self, bytes: &[u8]) -> Result<(), Failure> {
        if self == Self::Stderr {
            // With stderr closed there is nobody to tell.
            let _ = io::stderr().write_all(bytes);
            return Ok(());
        }
        let mut stdout = io::stdout().lock();
        stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
            _ => Failure::failed(format!("stdout cannot be written to: {error}")),
        })
    }

    fn is_terminal(self) -> bool {
        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
        }
    }
}

/// One task's output passes untouched. That of several passes in whole lines, which on a terminal
/// begin with the task's name.
#[derive(Default)]
pub struct Printer {
    json: bool,
    /// As last heard of.
    pub tasks: Vec<TaskView>,
    labels: Vec<String>,
    unfinished: BTreeMap<(usize, Stream), Vec<u8>>,
}

impl Printer {
    pub fn new(json: bool) -> Self {
        Self { json, ..Self::default() }
    }

    /// Prints the agent's replies, up to the second list of tasks.
    pub fn follow(&mut self, agent: &mut Connection) -> Result<(), Failure> {
        loop {
            let reply = agent::receive(agent)?;
            let is_last = matches!(reply, Reply::Tasks(_));
            self.print(reply)?;
            if is_last {
                return Ok(());
            }
        }
    }

    pub fn print(&mut self, reply: Reply) -> Result<(), Failure> {
        match reply {
            Reply::Waiting => show::check_reader(),
            Reply::Stdout(task, chunk) => self.output(task, Stream::Stdout, chunk.into()),
            Reply::Stderr(task, chunk) => self.output(task, Stream::Stderr, chunk.into()),
            Reply::Message(task, text) => {
                show::note(format_args!("{}: {text}", self.label(task)));
                Ok(())
            }
            Reply::Tasks(tasks) => {
                for ((task, stream), rest) in std::mem::take(&mut self.unfinished) {
                    self.lines(task, stream, &rest)?;
                }
                self.set_tasks(tasks);
                Ok(())
            }
            _ => Err(agent::unexpected()),
        }
    }

    pub fn set_tasks(&mut self, tasks: Vec<TaskView>) {
        let mut counts = BTreeMap::<_, usize>::new();
        tasks.iter().for_each(|task| *counts.entry(&task.name).or_default() += 1);
        let label = |task: &TaskView| match counts[&task.name] {
            1 => printable(&task.name).into_owned(),
            _ => format!("{} {:.8}", printable(&task.name), task.id),
        };
        self.labels = tasks.iter().map(label).collect();
        self.tasks = tasks;
    }

    fn label(&self, task: usize) -> &str {
        self.labels.get(task).map_or("", String::as_str)
    }

    fn output(&mut self, task: usize, stream: Stream, bytes: Vec<u8>) -> Result<(), Failure> {
        if self.tasks.len() == 1 && !self.json {
            return stream.write(&bytes);
        }
        let held = self.unfinished.entry((task, stream)).or_default();
        held.extend(bytes);
        let whole = held.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let due = if held.len() - whole > LONGEST_LINE { held.len() } else { whole };
        let lines: Vec<_> = held.drain(..due).collect();
        self.lines(task, stream, &lines)
    }

    fn lines(&self, task: usize, stream: Stream, bytes: &[u8]) -> Result<(), Failure> {
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
        if self.json {
            let (id, name) = self.tasks.get(task).map(|it| (&it.id, &it.name)).unzip();
            let stream = if stream == Stream::Stdout { "stdout" } else { "stderr" };
            return lines.map(String::from_utf8_lossy).try_for_each(|text| {
                show::json_line(&json!({ "ID": id, "Name": name, "Stream": stream, "Text": text }))
            });
        }
        let prefix =
            if stream.is_terminal() { format!("{} | ", self.label(task)) } else { String::new() };
        let mut text = Vec::with_capacity(bytes.len());
        for line in &mut lines {
            text.extend(
                [prefix.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat(),
            );
        }
        stream.write(&text)
    }
}

/// A task's or a command's code, as this process's own. One that does not fit is a plain failure.
pub fn exit_code(code: i32) -> std::process::ExitCode {
    u8::try_from(code).unwrap_or(1).into()
}
