//! Turns what tasks do into replies, for the agent's clients and for a job run in the foreground.

use std::io::Read;
use std::time::Duration;

use super::Reply;
use crate::task::{HostedTask, LogStream, Logs, Phase, TaskInfo};

/// Output is looked for this soon after there was some, and at least this often.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));
const CHUNK: usize = 1 << 16;

/// What to pass on, and for how long.
pub struct Watch {
    pub streams: Vec<LogStream>,
    pub messages: bool,
    /// A task is watched until this holds, and then its output so far has been passed on.
    pub until: fn(&TaskInfo) -> bool,
}

impl Watch {
    /// Everything, until the tasks have finished.
    pub fn to_the_end() -> Self {
        let streams = vec![LogStream::Stdout, LogStream::Stderr];
        Self { streams, messages: true, until: |task| task.phase.is_finished() }
    }

    /// Messages, until each task has started, or its first try has failed.
    pub(super) fn the_start() -> Self {
        let until = |task: &TaskInfo| {
            task.started_at.is_some() || task.error.is_some() || task.phase != Phase::Pending
        };
        Self { streams: Vec::new(), messages: true, until }
    }
}

struct Watched<'a> {
    number: usize,
    task: &'a HostedTask,
    logs: Vec<(LogStream, Logs)>,
    told: u64,
}

/// Gives `send` the tasks, what happens to them, and the tasks again. While nothing happens it
/// gives [`Reply::Waiting`], so that `send` can end the watch with an error.
pub fn watch<E>(
    tasks: &[HostedTask],
    what: &Watch,
    mut send: impl FnMut(Reply) -> Result<(), E>,
) -> Result<(), E> {
    let views = || Reply::Tasks(tasks.iter().map(|task| task.info().into()).collect());
    send(views())?;
    let logs = |task: &HostedTask| what.streams.iter().map(|&it| (it, task.logs(it))).collect();
    let watched = |(number, task)| Watched { number, task, logs: logs(task), told: 0 };
    let mut left: Vec<_> = tasks.iter().enumerate().map(watched).collect();
    let (mut pause, mut buffer) = (PAUSES.0, vec![0; CHUNK]);
    while !left.is_empty() {
        let (mut busy, mut going_on) = (false, Vec::new());
        for mut watched in left {
            // Before the output is read, so that none can come between the two.
            let info = watched.task.info();
            if watched.pass_output(&mut buffer, &mut send)? {
                busy = true;
                going_on.push(watched);
                continue;
            }
            for message in
                info.messages.iter().filter(|it| what.messages && it.serial > watched.told)
            {
                send(Reply::Message(watched.number, message.text.clone()))?;
            }
            watched.told = info.messages.last().map_or(0, |message| message.serial);
            if !(what.until)(&info) {
                going_on.push(watched);
            }
        }
        left = going_on;
        if busy {
            pause = PAUSES.0;
        } else if !left.is_empty() {
            send(Reply::Waiting)?;
            std::thread::sleep(pause);
            pause = (pause * 2).min(PAUSES.1);
        }
    }
    send(views())
}

impl Watched<'_> {
    /// Passes on one chunk of each stream, and says whether there was any.
    fn pass_output<E>(
        &mut self,
        buffer: &mut [u8],
        send: &mut impl FnMut(Reply) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut any = false;
        for (stream, mut logs) in std::mem::take(&mut self.logs) {
            match logs.read(buffer) {
                Ok(0) => {}
                Ok(length) => {
                    any = true;
                    let reply =
                        if stream == LogStream::Stdout { Reply::Stdout } else { Reply::Stderr };
                    send(reply(self.number, buffer[..length].to_vec().into()))?;
                }
                Err(cause) => {
                    send(Reply::Message(
                        self.number,
                        format!("its output cannot be read: {cause}"),
                    ))?;
                    continue;
                }
            }
            self.logs.push((stream, logs));
        }
        Ok(any)
    }
}
