//! `hostler run`, `hostler task` and `hostler validate JOB`.

use std::path::Path;

use crate::common::Common;
use crate::failure::{Failure, Outcome};

/// Run a job file's tasks
#[derive(clap::Args)]
pub struct RunArgs {}

/// Act on the agent's tasks
#[derive(clap::Args)]
pub struct TaskArgs {}

// The flags with which a job file is read. `validate` takes them too.
#[derive(clap::Args)]
pub struct JobFlags {}

pub fn run(RunArgs {}: RunArgs, _common: &Common) -> Outcome {
    Err(Failure::usage("this build cannot run a job"))
}

pub fn task(TaskArgs {}: TaskArgs, _common: &Common) -> Outcome {
    Err(Failure::usage("this build cannot act on tasks"))
}

/// Checks a job file against its drivers' schemas, and gives the warnings. The caller prints.
pub fn validate_job(
    _job: &Path,
    _flags: &JobFlags,
    _common: &Common,
) -> Result<Vec<String>, Failure> {
    Err(Failure::usage("this build cannot check a job"))
}
