//! Checks a job against its drivers' schemas.

use std::path::Path;

use hostler::config::JobFile;
use hostler::control::tasks::{JobRequest, Request};
use hostler::task::Job;

use super::agent;
use super::flags::JobFlags;
use crate::common::Common;
use crate::failure::Failure;
use crate::show::Progress;
use crate::signals::Interrupts;

/// Checks a job file on a host of its own, and gives the warnings. The caller prints.
pub fn alone(path: &Path, flags: &JobFlags, common: &Common) -> Result<Vec<String>, Failure> {
    let JobFile { job, warnings, .. } = flags.load(path)?;
    on_own_host(job, common).map(|()| warnings)
}

/// The same with the agent's drivers, if an agent runs.
pub fn with_agent(path: &Path, flags: &JobFlags, common: &Common) -> Result<Vec<String>, Failure> {
    let JobFile { job, warnings, .. } = flags.load(path)?;
    match agent::open(Request::Job(JobRequest::Validate(job.clone().into())), common) {
        Ok(mut agent) => {
            agent::answer(&mut agent).map_err(|failure| locate(failure, &job, path, common))?;
        }
        Err(_) => on_own_host(job, common)?,
    }
    Ok(warnings)
}

fn on_own_host(job: Job, common: &Common) -> Result<(), Failure> {
    let builder = common.settings()?.builder.stateless().without_consul_and_vault();
    let interrupts = Interrupts::catch()?;
    let _progress = Progress::new("asking the drivers");
    let host = builder.start()?;
    let tasks = host.tasks();
    Ok(interrupts.during(move || tasks.validate(&job))??)
}

/// Adds the file to the agent's verdict that a job is invalid. The agent has no file, so the line
/// is known only if a host of our own finds the same fault.
pub fn locate(failure: Failure, job: &Job, path: &Path, common: &Common) -> Failure {
    let Failure::Invalid(fault) = failure else { return failure };
    match on_own_host(job.clone(), common) {
        Err(Failure::Config(own))
            if own.iter().all(|it| it.file().is_some() && fault == it.into()) =>
        {
            Failure::Config(own)
        }
        _ => Failure::usage(format_args!("{}: {fault}", path.display())),
    }
}
