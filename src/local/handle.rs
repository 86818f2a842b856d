//! Starts and ends the jobs thread, and asks it for what other threads want.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use crossbeam_channel::{Sender, bounded, unbounded};

use super::command::{Child, Command, Reply, Submission};
use super::record::JobRecord;
use super::rollout::Action;
use super::thread::State;
use super::view::{JobSnapshot, Views};
use crate::alloc::{HostParts, Manager, TaskError};
use crate::job::{Job, JobId};
use crate::store::Record;
use crate::sys::thread::{Thread, lock};

/// The way to the jobs thread, and to the allocation manager below it.
pub(crate) struct LocalJobs {
    pub(crate) manager: Arc<Manager>,
    views: Arc<Views>,
    commands: Sender<Command>,
    thread: Mutex<Option<Thread>>,
}

impl LocalJobs {
    /// Goes on with the jobs in the store. Its allocations wait for [`Manager::resume`].
    pub(crate) fn start(host: HostParts) -> Result<Self, TaskError> {
        let (commands, receiver) = unbounded();
        let (store, sender) = (host.store.clone(), commands.clone());
        let on_finished = Box::new(move |id| _ = sender.send(Command::Recheck(id)));
        let manager = Arc::new(Manager::start(host, on_finished)?);
        let views = Arc::<Views>::default();
        let started = JobRecord::load_all(&*store).map_err(TaskError::from).and_then(|records| {
            let records = records.into_iter().map(|(_, record)| record);
            let state = State::new(manager.clone(), commands.clone(), views.clone(), records);
            Thread::spawn("hostler-jobs", move || state.run(&receiver)).map_err(TaskError::Thread)
        });
        let thread = started.inspect_err(|_| manager.end())?;
        Ok(Self { manager, views, commands, thread: Mutex::new(Some(thread)) })
    }

    pub(crate) fn view(&self, id: &JobId) -> Option<JobSnapshot> {
        self.views.get(id)
    }

    pub(crate) fn ids(&self) -> Vec<JobId> {
        self.views.ids()
    }

    /// The jobs that `id` has launched.
    pub(crate) fn children(&self, id: &JobId) -> Vec<JobSnapshot> {
        self.views.children(id)
    }

    fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, TaskError> {
        let (reply, result) = bounded(1);
        let _ = self.commands.send(command(reply));
        result.recv().unwrap_or(Err(TaskError::HostEnded))
    }

    /// Returns the job's latest version, and whether it is new.
    pub(crate) fn submit(&self, submission: Submission) -> Result<(u64, bool), TaskError> {
        self.ask(|reply| Command::Submit(submission, reply))
    }

    pub(crate) fn stop(&self, id: JobId, purge: bool, skip_delay: bool) -> Result<(), TaskError> {
        self.ask(|reply| Command::Stop { id, purge, skip_delay, reply })
    }

    /// Has those allocations of a running job stopped if need be, and replaced.
    pub(crate) fn replace(
        &self,
        id: JobId,
        alloc_ids: Vec<String>,
        skip_delay: bool,
    ) -> Result<(), TaskError> {
        self.ask(|reply| Command::Replace { id, alloc_ids, skip_delay, reply })
    }

    /// Acts on the deployment of `job` that has that `id`.
    pub(crate) fn act_on_deployment(
        &self,
        job: JobId,
        id: String,
        action: Action,
    ) -> Result<(), TaskError> {
        self.ask(|reply| Command::Deployment { job, id, action, reply })
    }

    pub(crate) fn force_launch(&self, id: JobId) -> Result<Child, TaskError> {
        self.ask(|reply| Command::ForceLaunch(id, reply))
    }

    /// Declares `child`, unless an earlier child of `parent` has the same `token`.
    pub(crate) fn dispatch(
        &self,
        parent: JobId,
        child: Job,
        token: Option<String>,
    ) -> Result<Child, TaskError> {
        self.ask(|reply| Command::Dispatch { parent, child: child.into(), token, reply })
    }

    /// Ends the jobs thread, and then the manager.
    pub(crate) fn end(&self) {
        let _ = self.commands.send(Command::Exit);
        let thread = lock(&self.thread).take();
        thread.map(|thread| thread.join(Instant::now() + self.manager.shared.host.timing.call));
        self.manager.end();
    }
}
