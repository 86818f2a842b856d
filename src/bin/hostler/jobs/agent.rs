//! Asks the agent about its jobs, allocations and tasks.

use hostler::control::tasks::{
    AllocName, AllocRequest, AllocView, Event, JobRequest, JobView, Reply, Request, TaskView,
};
use hostler::control::{self, Connection, ControlError};

use super::tables;
use crate::common::Common;
use crate::failure::{Failure, InvalidRequest};
use crate::show;

pub fn open(request: Request, common: &Common) -> Result<Connection, Failure> {
    Ok(Connection::open(&common.settings()?.data_dir()?, &control::Request::Task(request))?)
}

/// The next line of the answer.
pub fn receive(agent: &mut Connection) -> Result<Reply, Failure> {
    match agent.receive() {
        Ok(Reply::Invalid { message, help }) => {
            Err(Failure::Invalid(InvalidRequest { message, help }))
        }
        Ok(Reply::Unplaced(why)) => Err(Failure::Unplaced(why)),
        Err(ControlError::Closed) => Err(Failure::failed("the agent has ended; its tasks go on")),
        other => Ok(other?),
    }
}

/// The next line that is a result. Events before it are shown as progress.
pub fn answer(agent: &mut Connection) -> Result<Reply, Failure> {
    loop {
        match receive(agent)? {
            Reply::Waiting => {}
            Reply::Event(Event { alloc_id, task, kind, message, .. }) => {
                show::note(format_args!("{alloc_id:.8} {task}: {kind}: {message}"));
            }
            Reply::DeploymentChanged(deployment) => {
                show::note(format_args!("{}", tables::deployment_progress(&deployment)));
            }
            reply => return Ok(reply),
        }
    }
}

pub fn ask(request: Request, common: &Common) -> Result<Reply, Failure> {
    answer(&mut open(request, common)?)
}

/// An answer that is a list of tasks.
pub fn tasks(agent: &mut Connection) -> Result<Vec<TaskView>, Failure> {
    match answer(agent)? {
        Reply::Tasks(tasks) => Ok(tasks),
        _ => Err(unexpected()),
    }
}

/// Makes a request whose answer is a list of jobs.
pub fn jobs(request: JobRequest, common: &Common) -> Result<Vec<JobView>, Failure> {
    match ask(Request::Job(request), common)? {
        Reply::Jobs(jobs) => Ok(jobs),
        _ => Err(unexpected()),
    }
}

/// Makes a request whose answer is the allocation.
pub fn alloc(
    name: AllocName,
    request: AllocRequest,
    common: &Common,
) -> Result<AllocView, Failure> {
    match ask(Request::Alloc(name, request), common)? {
        Reply::Alloc(alloc) => Ok(*alloc),
        _ => Err(unexpected()),
    }
}

pub fn unexpected() -> Failure {
    Failure::failed(
        "the agent's answer makes no sense: use the same version of hostler as the agent",
    )
}
