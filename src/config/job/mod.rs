//! Job files. HCL 2 and JSON each become one tree, in HCL's names, which `read` turns into a job.

mod api;
mod format;
mod functions;
mod hcl2;
mod keys;
mod read;
mod scope;
mod variables;

use std::path::Path;

pub use self::variables::JobVariables;
use super::source::{self, FileLimits};
use crate::schema::ConfigError;
use crate::task::Job;

/// A Nomad job file, read.
///
/// ```
/// use hostler::config::{JobFile, JobVariables};
///
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("web.nomad.hcl");
/// std::fs::write(&path, r#"
///     variable "copies" { default = 1 }
///     job "web" {
///       group "front" {
///         count = var.copies
///         task "serve" { driver = "exec" }
///       }
///     }
/// "#)?;
/// let file = JobFile::load(&path, &JobVariables::from_env().set("copies", "3"))?;
/// assert_eq!(file.job.groups[0].count, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobFile {
    /// What it says to run. Each task's `config` is checked later, against its driver's schema.
    pub job: Job,
    /// What was ignored, one line each.
    pub warnings: Vec<String>,
}

impl JobFile {
    /// Reads HCL 2, or the JSON that `nomad job run -output` prints.
    ///
    /// What would change a task's behaviour and is not supported is an error.
    pub fn load(path: impl AsRef<Path>, variables: &JobVariables) -> Result<Self, ConfigError> {
        Self::load_with(path, variables, FileLimits::default())
    }

    /// As [`JobFile::load`], with other bounds on each file.
    pub fn load_with(
        path: impl AsRef<Path>,
        variables: &JobVariables,
        limits: FileLimits,
    ) -> Result<Self, ConfigError> {
        let source = source::read(path.as_ref(), limits)?;
        let tree = match source::is_json(&source) {
            true if variables.any_given() => {
                let error =
                    ConfigError::new(format!("{:?} is JSON, which has no variables", source.path));
                return Err(error.with_help("leave them out, or use the job's HCL file"));
            }
            true => api::parse(&source, limits)?,
            false => hcl2::parse(&source, variables, limits)?,
        };
        read::job_file(&tree)
    }
}
