//! Turns what tasks do into replies, for the agent's clients and for a job run in the foreground.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::protocol::{Chunk, Reply};
use crate::model::sort;
use crate::task::{
    Followed, Follower, HostedAlloc, HostedTask, Job, LifecycleHook, LogFiles, LogStream,
    LogUpdate, Tail, TaskError, TaskInfo, Tasks,
};

/// Output is looked for this soon after there was some, and at least this often.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));

/// Some tasks, and what to pass on of each.
pub struct Watch {
    tasks: Vec<HostedTask>,
    watched: Vec<Watched>,
    /// A task is watched until this holds, and then its output so far has been passed on.
    until: fn(&TaskInfo) -> bool,
}

struct Watched {
    number: usize,
    source: Source,
    /// The serial of the last message that was passed on.
    sent: u64,
}

enum Source {
    /// Messages, and all of the output.
    Keeper(Follower),
    /// The output that is in the log files.
    Files(LogFiles),
}

/// What a look at a task's output found.
#[derive(PartialEq)]
enum Output {
    Passed,
    /// The task's keeper has yet to say that there is no more.
    Awaited,
    None,
}

impl Watch {
    /// Runs a job, for all its output and messages. Its tasks wait while the watch is behind.
    pub fn run(tasks: &Tasks, job: &Job) -> Result<Self, TaskError> {
        let followed = tasks.run_followed(job)?.into_iter();
        let sources = followed.map(|(task, follower)| (task, Source::Keeper(follower)));
        Ok(Self::new(sources, |task| task.phase.is_finished()))
    }

    /// A task's log files: as they are now, or with `follow` until it has finished.
    pub(super) fn logs(
        task: HostedTask,
        streams: impl Iterator<Item = LogStream>,
        follow: bool,
        tail: Option<Tail>,
    ) -> io::Result<Self> {
        let mut files = LogFiles::open(&task, streams, tail)?;
        if !follow {
            files.end_at_present()?;
        }
        let until = if follow { |task: &TaskInfo| task.phase.is_finished() } else { |_: &_| true };
        Ok(Self::new([(task, Source::Files(files))].into_iter(), until))
    }

    fn new(all: impl Iterator<Item = (HostedTask, Source)>, until: fn(&TaskInfo) -> bool) -> Self {
        let watched = |(number, (task, source))| (task, Watched { number, source, sent: 0 });
        let (tasks, watched) = all.enumerate().map(watched).unzip();
        Self { tasks, watched, until }
    }

    pub fn tasks(&self) -> &[HostedTask] {
        &self.tasks
    }

    /// The allocations of its tasks.
    pub fn allocations(&self) -> Vec<HostedAlloc> {
        let mut seen = BTreeSet::new();
        let firsts = self.tasks.iter().filter(|task| seen.insert(task.info().alloc_id));
        firsts.map(HostedTask::alloc).collect()
    }

    /// Gives `send` the tasks, what happens to them, and the tasks again. While nothing happens it
    /// gives [`Reply::Waiting`], so that `send` can end the watch with an error.
    pub fn send_to<E>(self, mut send: impl FnMut(Reply) -> Result<(), E>) -> Result<(), E> {
        let Self { tasks, watched: mut left, until } = self;
        let views = || Reply::Tasks(tasks.iter().map(|task| task.info().into()).collect());
        send(views())?;
        sort::by_key(&mut left, |watched| start_order(&tasks[watched.number].info()));
        let (mut pause, mut buffer) = (PAUSES.0, vec![0; Follower::BUFFER_BYTES]);
        while !left.is_empty() {
            let (mut busy, mut going_on) = (false, Vec::new());
            for mut watched in left {
                let task = &tasks[watched.number];
                // Before the output is read, so that none can come between the two.
                let info = task.info();
                let mut output = watched.pass_output(&info, &mut buffer, &mut send)?;
                // The rest of a finished task's output comes before that of the tasks after it.
                while output == Output::Passed && info.phase.is_finished() {
                    output = watched.pass_output(&info, &mut buffer, &mut send)?;
                }
                if output == Output::Passed {
                    busy = true;
                } else {
                    watched.pass_messages(task, &info, &mut send)?;
                }
                if output != Output::None || !until(&info) {
                    going_on.push(watched);
                }
            }
            left = going_on;
            if busy {
                pause = PAUSES.0;
            } else if !left.is_empty() {
                send(Reply::Waiting)?;
                wait_for_output(&left, pause);
                pause = (pause * 2).min(PAUSES.1);
            }
        }
        send(views())
    }
}

fn start_order(task: &TaskInfo) -> u8 {
    match task.lifecycle.map(|it| it.hook) {
        Some(LifecycleHook::Prestart) => 0,
        None => 1,
        Some(LifecycleHook::Poststart) => 2,
        Some(LifecycleHook::Poststop) => 3,
    }
}

fn wait_for_output(all: &[Watched], limit: Duration) {
    let sockets = all.iter().filter_map(|watched| match &watched.source {
        Source::Keeper(follower) => follower.fd(),
        Source::Files(..) => None,
    });
    let mut fds: Vec<_> = sockets.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let _ = poll(&mut fds, Timespec::try_from(limit).ok().as_ref());
}

impl Watched {
    /// Passes on one chunk of each stream at most.
    fn pass_output<E>(
        &mut self,
        info: &TaskInfo,
        buffer: &mut [u8],
        send: &mut impl FnMut(Reply) -> Result<(), E>,
    ) -> Result<Output, E> {
        let number = self.number;
        let chunk = |stream, bytes| match stream {
            LogStream::Stdout => Reply::Stdout(number, Chunk(bytes)),
            LogStream::Stderr => Reply::Stderr(number, Chunk(bytes)),
        };
        match &mut self.source {
            Source::Keeper(follower) => match follower.read(buffer, info.phase.is_finished()) {
                Followed::Output(stream, bytes) => {
                    send(chunk(stream, bytes.to_vec())).map(|()| Output::Passed)
                }
                Followed::Lost(what) => send(Reply::Lost(number, what)).map(|()| Output::Passed),
                Followed::Pending => Ok(Output::Awaited),
                Followed::Ended => Ok(Output::None),
            },
            Source::Files(files) => {
                let mut output = Output::None;
                for update in files.read(buffer) {
                    output = Output::Passed;
                    send(match update {
                        LogUpdate::Output(stream, bytes) => chunk(stream, bytes),
                        LogUpdate::Lost(what) => Reply::Lost(number, what),
                    })?;
                }
                Ok(output)
            }
        }
    }

    fn pass_messages<E>(
        &mut self,
        task: &HostedTask,
        info: &TaskInfo,
        send: &mut impl FnMut(Reply) -> Result<(), E>,
    ) -> Result<(), E> {
        if let Source::Files(files) = &mut self.source {
            if let Some(text) = files.take_unlogged(task) {
                send(Reply::Message(self.number, text))?;
            }
            return Ok(());
        }
        for message in info.messages.iter().filter(|it| it.serial > self.sent) {
            send(Reply::Message(self.number, message.text.clone()))?;
        }
        self.sent = info.messages.last().map_or(0, |message| message.serial);
        Ok(())
    }
}
