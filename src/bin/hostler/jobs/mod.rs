//! `hostler run`, `hostler task` and `hostler validate JOB`.

mod agent;
mod exec;
mod output;
mod run;
mod task;

use std::path::{Path, PathBuf};

use hostler::config::{AgentConfig, JobFile, JobVariables};
use hostler::task::{Job, TaskError};
pub use run::{RunArgs, run};
pub use task::{TaskArgs, task};

use crate::common::Common;
use crate::failure::Failure;
use crate::show::Progress;
use crate::signals::Interrupts;

// The flags with which a job file is read. `validate` takes them too.
#[derive(clap::Args)]
pub struct JobFlags {
    /// Set one of the job's variables; may be repeated. Nomad's -var works too
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment, requires = "job")]
    vars: Vec<(String, String)>,
    /// Set the job's variables from a file; may be repeated
    #[arg(long = "var-file", value_name = "FILE", requires = "job")]
    var_files: Vec<PathBuf>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

impl JobFlags {
    pub fn load(&self, path: &Path) -> Result<JobFile, Failure> {
        let variables = self.var_files.iter().fold(JobVariables::from_env(), JobVariables::file);
        let variables = self.vars.iter().fold(variables, |all, (name, value)| all.set(name, value));
        // An agent file is HCL 1, so as a job it would get only a syntax error. A pipe
        // cannot be read twice.
        let is_config = || {
            (path.is_file() || path.is_dir())
                && AgentConfig::load([path]).is_ok_and(|config| config.warnings().is_empty())
        };
        JobFile::load(path, &variables).map_err(|error| match is_config() {
            true => Failure::usage(format!(
                "{path:?} holds no job: if it is the agent's config, give it as --config"
            )),
            false => error.into(),
        })
    }
}

impl From<TaskError> for Failure {
    fn from(error: TaskError) -> Self {
        match error {
            TaskError::Invalid(error) => error.into(),
            other => Self::failed(other),
        }
    }
}

/// Checks a job file against its drivers' schemas, and gives the warnings. The caller prints.
pub fn validate_job(job: &Path, flags: &JobFlags, common: &Common) -> Result<Vec<String>, Failure> {
    let JobFile { job, warnings, .. } = flags.load(job)?;
    validate(job, common).map(|()| warnings)
}

fn validate(job: Job, common: &Common) -> Result<(), Failure> {
    let builder = common.settings()?.builder.stateless();
    let interrupts = Interrupts::catch()?;
    let _progress = Progress::new("asking the drivers");
    let host = builder.start()?;
    let tasks = host.tasks();
    Ok(interrupts.during(move || tasks.validate(&job))??)
}
