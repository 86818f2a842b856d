//! Asks the agent about its tasks.

use hostler::control::tasks::{Reply, Request, TaskView};
use hostler::control::{self, Connection, ControlError};

use crate::common::Common;
use crate::failure::Failure;

pub fn open(request: Request, common: &Common) -> Result<Connection, Failure> {
    Ok(Connection::open(&common.settings()?.data_dir()?, &control::Request::Task(request))?)
}

/// The next line of the answer.
pub fn receive(agent: &mut Connection) -> Result<Reply, Failure> {
    match agent.receive() {
        Ok(Reply::Invalid(why)) => Err(Failure::usage(why)),
        Err(ControlError::Closed) => Err(Failure::failed("the agent has ended; its tasks go on")),
        other => Ok(other?),
    }
}

/// The next line that says something.
pub fn answer(agent: &mut Connection) -> Result<Reply, Failure> {
    loop {
        match receive(agent)? {
            Reply::Waiting => {}
            reply => return Ok(reply),
        }
    }
}

/// An answer that is a list of tasks.
pub fn tasks(agent: &mut Connection) -> Result<Vec<TaskView>, Failure> {
    match answer(agent)? {
        Reply::Tasks(tasks) => Ok(tasks),
        _ => Err(unexpected()),
    }
}

pub fn unexpected() -> Failure {
    Failure::failed(
        "the agent's answer makes no sense: use the same version of hostler as the agent",
    )
}
